#include "repair/gram.h"

#include <cblas.h>

#include <algorithm>
#include <random>

namespace tare {
namespace {

constexpr int64_t widest_part = 1152;

// Where each tap of the kernel reads within one channel, at a random position of the result; -1 is padding.
Ints tap_offsets(const Node& conv, const Shape& weight, const Shape& input, std::mt19937_64& random) {
  const Ints kernel(weight.begin() + 2, weight.end()), pads = conv_pads(conv, input, kernel), ones(kernel.size(), 1);
  const Ints strides = conv.integers("strides", ones), dilations = conv.integers("dilations", ones);
  Ints offsets{0};
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t size = input[axis + 2],
                  room = size + pads[axis] + pads[axis + kernel.size()] - (kernel[axis] - 1) * dilations[axis] - 1;
    const int64_t start = static_cast<int64_t>(random() % (room / strides[axis] + 1)) * strides[axis] - pads[axis];
    Ints longer;
    for (const int64_t offset : offsets) {
      for (int64_t k = 0, at = start; k < kernel[axis]; ++k, at += dilations[axis])
        longer.push_back(offset < 0 || at < 0 || at >= size ? -1 : offset * size + at);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

}  // namespace

Gram empty_gram(const Layer& layer) {
  if (!layer.layout || layer.node->is("ConvTranspose")) return {};
  openblas_set_num_threads(1);  // our own threads work on different layers
  const WeightLayout& layout = *layer.layout;
  Gram gram{.width = static_cast<size_t>(layout.groups * layout.row_size())};
  const int64_t count = (layout.row_size() + widest_part - 1) / widest_part;
  for (int64_t group = 0; group < layout.groups; ++group) {
    for (int64_t i = 0; i < count; ++i) {
      const size_t first = i * layout.row_size() / count, size = (i + 1) * layout.row_size() / count - first;
      gram.parts.push_back({group * layout.row_size() + first, size, std::vector<float>(size * size)});
    }
  }
  return gram;
}

std::vector<float> draw_patches(const Layer& layer, const Shape& weight, const Tensor& input, size_t samples,
                                uint64_t seed) {
  const WeightLayout& layout = *layer.layout;
  const int64_t channels = layout.groups * layout.inputs, positions = input.size() / channels;
  const int64_t plane =
      element_count(std::span(input.shape).subspan(input_channel_axis(*layer.node, input.shape.size()) + 1));
  const int64_t wanted = std::clamp<int64_t>(6 * layout.row_size(), 512, 4096);
  const int64_t rows = std::min<int64_t>(positions, (wanted + samples - 1) / samples);
  std::mt19937_64 random(seed);
  std::vector<Ints> places;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t position = row * positions / rows + static_cast<int64_t>(random() % (positions / rows));
    places.push_back(layout.taps == 1 ? Ints{position % plane} : tap_offsets(*layer.node, weight, input.shape, random));
    for (int64_t& offset : places.back()) offset += offset < 0 ? 0 : position / plane * plane * channels;
  }
  std::vector<float> patches(rows * channels * layout.taps);
  const float* values = input.values().data();
  float* to = patches.data();
  for (const Ints& offsets : places) {
    for (int64_t c = 0; c < channels; ++c) {
      for (const int64_t offset : offsets) *to++ = offset < 0 ? 0 : values[c * plane + offset];
    }
  }
  return patches;
}

void Gram::add(std::span<const float> patches) {
  waiting.append_range(patches);
  if (waiting.size() >= 128 * width) flush();
}

void Gram::flush() {
  if (waiting.empty()) return;
  const size_t count = waiting.size() / width;
  if (rows == 0) {
    pivot.resize(width);
    sums.resize(width);
    for (size_t i = 0; i < waiting.size(); i += width) {
      for (size_t j = 0; j < width; ++j) pivot[j] += waiting[i + j] / count;
    }
  }
  for (size_t i = 0; i < waiting.size(); i += width) {
    for (size_t j = 0; j < width; ++j) sums[j] += waiting[i + j] -= pivot[j];
  }
  for (Part& part : parts) {
    cblas_ssyrk(CblasRowMajor, CblasLower, CblasTrans, part.size, count, 1, &waiting[part.first], width, 1,
                part.products.data(), part.size);
  }
  rows += count;
  waiting = {};
}

float Gram::covariance(const Part& part, size_t i, size_t j) const {
  const double product = part.products[std::max(i, j) * part.size + std::min(i, j)];
  return static_cast<float>((product - sums[part.first + i] * sums[part.first + j] / rows) / rows);
}

}  // namespace tare
