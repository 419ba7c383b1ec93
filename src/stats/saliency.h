// A mean over a feature map counts every position alike, though a letterbox border or a blank sky matters little to
// the outputs and is rounded the same way all over. Weighing positions by their gradient leaves such parts out.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tare/tensor.h"

namespace tare {

// For each position, from 0 to 255.
using Saliency = std::vector<uint8_t>;

// `channels` varies along one axis.
Saliency saliency_of(const Tensor& gradient, const Shape& channels);

// The squared gradient where the value is negative, against that where it is positive, and at most 1. It is 0 before a
// ReLU, and about 1 where no such function follows.
float leak_of(const Tensor& value, const Tensor& gradient);

// For each channel: the mean of x - knee, with its negative values times `leak`, and how that grows with a shift of x.
struct Response {
  std::vector<float> mean, slope;
};
// Empty if the tensor has other positions than the saliency.
Response response_of(const Tensor& tensor, const Shape& channels, const Saliency& saliency, float leak,
                     std::span<const float> knees);

}  // namespace tare
