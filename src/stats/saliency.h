// A mean over a feature map counts every position alike, though a letterbox border or a blank sky matters little to
// the outputs and is rounded the same way all over. Weighing positions by their gradient leaves such parts out.
#pragma once

#include <cstdint>
#include <vector>

#include "tare/tensor.h"

namespace tare {

// For each position, from 0 to 255.
using Saliency = std::vector<uint8_t>;

// `channels` varies along one axis.
Saliency saliency_of(const Tensor& gradient, const Shape& channels);

// For each channel. Empty if the tensor has other positions than the saliency.
std::vector<float> weighted_means(const Tensor& tensor, const Shape& channels, const Saliency& saliency);

}  // namespace tare
