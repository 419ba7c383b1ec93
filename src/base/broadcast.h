// Index arithmetic for small arrays that broadcast against tensors, such as a value for each channel.
#pragma once

#include <optional>

#include "tare/tensor.h"

namespace tare {

constexpr int64_t most_channels = 1 << 16;

int64_t stride_of(const Shape& shape, size_t axis);

// Walks `shape` in order, and gives the sum of each coordinate times its stride.
std::vector<size_t> strided(const Shape& shape, const std::vector<int64_t>& strides);

// Ranks are aligned at the end, as in ONNX. None if the shapes clash or the result would be large.
std::optional<Shape> joint_shape(const Shape& a, const Shape& b);

// For each element of `to`, the index of the element of `from` that broadcasts to it.
std::vector<size_t> broadcast_indices(const Shape& from, const Shape& to);

// The tensor cut, or extended with zeros, at the end of each axis.
Tensor resized(const Tensor& tensor, const Shape& shape);

}  // namespace tare
