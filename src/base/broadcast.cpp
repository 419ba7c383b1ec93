#include "base/broadcast.h"

#include <algorithm>
#include <ranges>

namespace tare {

std::vector<size_t> strided(const Shape& shape, const std::vector<int64_t>& strides) {
  std::vector<size_t> indices{0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    std::vector<size_t> longer;
    longer.reserve(indices.size() * shape[axis]);
    for (const size_t index : indices) {
      for (int64_t i = 0; i < shape[axis]; ++i) longer.push_back(index + i * strides[axis]);
    }
    indices = std::move(longer);
  }
  return indices;
}

int64_t stride_of(const Shape& shape, size_t axis) { return element_count(std::span(shape).subspan(axis + 1)); }

std::optional<Shape> joint_shape(const Shape& a, const Shape& b) {
  Shape joint = a.size() < b.size() ? b : a;
  const Shape& shorter = a.size() < b.size() ? a : b;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = joint[joint.size() - shorter.size() + i];
    if (size != shorter[i] && size != 1 && shorter[i] != 1) return {};
    size = std::max(size, shorter[i]);
  }
  if (element_count(joint) > std::max({most_channels, element_count(a), element_count(b)})) return {};
  return joint;
}

std::vector<size_t> broadcast_indices(const Shape& from, const Shape& to) {
  std::vector<int64_t> strides(to.size());
  for (size_t i = 0; i < from.size(); ++i) strides[to.size() - from.size() + i] = from[i] == 1 ? 0 : stride_of(from, i);
  return strided(to, strides);
}

Tensor resized(const Tensor& tensor, const Shape& shape) {
  Shape common;
  std::vector<int64_t> from, to;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    common.push_back(std::min(tensor.shape[axis], shape[axis]));
    from.push_back(stride_of(tensor.shape, axis));
    to.push_back(stride_of(shape, axis));
  }
  const std::vector<double> given = to_vector<double>(tensor);
  std::vector<double> values(element_count(shape));
  for (const auto [source, place] : std::views::zip(strided(common, from), strided(common, to)))
    values[place] = given[source];
  return cast(make_tensor(shape, std::move(values)), tensor.type);
}

}  // namespace tare
