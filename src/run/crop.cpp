#include "run/crop.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

namespace tare {
namespace {

constexpr int64_t most_pixels = 1 << 19, longest_side = 704, pitch = 64;

// The first of an image's two open axes: 2 for NCHW and 1 for NHWC.
std::optional<size_t> height_axis(const Value& input) {
  if (!input.shape || input.shape->size() != 4) return {};
  const Shape& shape = *input.shape;
  if (shape[2] >= 0 || (shape[1] < 0) == (shape[3] < 0)) return {};
  return shape[3] < 0 ? 2 : 1;
}

// Shortened by multiples of the pitch, so that the model can halve it as often as before.
Tensor shortened(const Tensor& image, size_t axis, double position) {
  const int64_t size = image.shape[axis], spare = std::max<int64_t>(size - longest_side + pitch - 1, 0) / pitch;
  Shape shape = image.shape;
  shape[axis] -= spare * pitch;
  const size_t step = byte_count(image.type, element_count(std::span(shape).subspan(axis + 1)));
  const size_t first = std::lround(position * spare) * pitch;
  std::vector<char> bytes;
  for (size_t at = 0; at < image.bytes(); at += size * step)
    bytes.append_range(image.values<char>().subspan(at + first * step, shape[axis] * step));
  return make_tensor(shape, std::move(bytes), image.type);
}

}  // namespace

Cropped crop(const Sample& sample, const std::vector<Value>& inputs, size_t place) {
  std::set<Shape> sizes;
  for (const Value& input : inputs) {
    if (const auto axis = height_axis(input)) {
      const Shape& shape = sample.at(input.name).shape;
      sizes.insert({shape[*axis], shape[*axis + 1]});
    } else if (!input.shape || std::ranges::contains(*input.shape | std::views::drop(1), -1)) {
      return {sample};
    }
  }
  if (sizes.size() != 1 || element_count(*sizes.begin()) <= most_pixels) return {sample};
  Cropped result{sample};
  for (const Value& input : inputs) {
    const auto axis = height_axis(input);
    if (!axis) continue;
    const Tensor& whole = sample.at(input.name);
    // The plastic number's powers spread points evenly over a square.
    const Tensor rows = shortened(whole, *axis, std::fmod(0.5 + place * 0.754878, 1));
    const Tensor& window = result.sample[input.name] = shortened(rows, *axis + 1, std::fmod(0.5 + place * 0.569840, 1));
    result.part = static_cast<double>(window.size()) / whole.size();
  }
  return result;
}

}  // namespace tare
