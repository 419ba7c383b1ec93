#include "repair/gram.h"

#include <cblas.h>

#include <algorithm>
#include <memory>
#include <random>

namespace tare {
namespace {

constexpr int64_t widest_part = 1152;

size_t triangle(size_t rows) { return rows * (rows + 1) / 2; }

// Where a kernel lies on its input. A matrix product has no axes here, and one tap.
struct Sweep {
  Ints sizes, kernel, pads, strides, dilations;
  Ints steps;  // positions of the result along each axis
};

Sweep sweep_of(const Layer& layer, const Shape& weight, const Shape& input) {
  if (!layer.node->is("Conv")) return {};
  const Ints kernel(weight.begin() + 2, weight.end()), ones(kernel.size(), 1);
  Sweep s{{input.begin() + 2, input.end()},
          kernel,
          conv_pads(*layer.node, input, kernel),
          layer.node->integers("strides", ones),
          layer.node->integers("dilations", ones)};
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t room =
        s.sizes[axis] + s.pads[axis] + s.pads[axis + kernel.size()] - (kernel[axis] - 1) * s.dilations[axis] - 1;
    s.steps.push_back(room / s.strides[axis] + 1);
  }
  return s;
}

// Where each tap reads within one channel, for a position in one plane of the result; -1 is padding.
Ints tap_offsets(const Sweep& s, int64_t position) {
  if (s.steps.empty()) return {position};
  Ints offsets{0};
  int64_t inner = element_count(s.steps);
  for (size_t axis = 0; axis < s.steps.size(); ++axis) {
    inner /= s.steps[axis];
    const int64_t size = s.sizes[axis], start = position / inner % s.steps[axis] * s.strides[axis] - s.pads[axis];
    Ints longer;
    for (const int64_t offset : offsets) {
      for (int64_t k = 0, at = start; k < s.kernel[axis]; ++k, at += s.dilations[axis])
        longer.push_back(offset < 0 || at < 0 || at >= size ? -1 : offset * size + at);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

// One position from each of `count` equal parts: equal in length or, with a saliency, in its squares.
Ints draw_positions(int64_t positions, int64_t count, uint64_t seed, const Saliency& saliency) {
  std::mt19937_64 random(seed);
  std::vector<int64_t> running;
  for (const uint8_t size : saliency) running.push_back((running.empty() ? 0 : running.back()) + size * size + 1);
  const int64_t total = running.empty() ? positions : running.back();
  Ints drawn;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t at = i * total / count + static_cast<int64_t>(random() % (total / count));
    drawn.push_back(running.empty() ? at : std::ranges::upper_bound(running, at) - running.begin());
  }
  return drawn;
}

}  // namespace

Gram empty_gram(const WeightLayout& layout) {
  openblas_set_num_threads(1);  // our own threads work on different layers
  Gram gram{.width = static_cast<size_t>(layout.groups * layout.row_size())};
  const int64_t count = (layout.row_size() + widest_part - 1) / widest_part;
  for (int64_t group = 0; group < layout.groups; ++group) {
    for (int64_t i = 0; i < count; ++i) {
      const size_t first = i * layout.row_size() / count, size = (i + 1) * layout.row_size() / count - first;
      gram.parts.push_back({group * layout.row_size() + first, size, std::vector<float>(triangle(size))});
    }
  }
  return gram;
}

std::vector<float> draw_patches(const Layer& layer, const Shape& weight, const Tensor& input, size_t samples,
                                uint64_t seed, const Saliency& saliency) {
  const WeightLayout& layout = *layer.layout;
  const Sweep sweep = sweep_of(layer, weight, input.shape);
  const int64_t channels = layout.groups * layout.inputs,
                plane = element_count(
                    std::span(input.shape).subspan(input_channel_axis(*layer.node, input.shape.size()) + 1)),
                result_plane = sweep.steps.empty() ? plane : element_count(sweep.steps),
                positions = input.size() / channels / plane * result_plane;
  if (!saliency.empty() && std::ssize(saliency) != positions) return {};
  const int64_t wanted = std::clamp<int64_t>(6 * layout.row_size(), 512, 4096);
  const int64_t rows = std::min<int64_t>(positions, (wanted + samples - 1) / samples);
  std::vector<Ints> places;
  for (const int64_t position : draw_positions(positions, rows, seed, saliency)) {
    places.push_back(tap_offsets(sweep, position % result_plane));
    for (int64_t& offset : places.back()) offset += offset < 0 ? 0 : position / result_plane * plane * channels;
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
  // Only a large block needs many rows at once to be multiplied at full speed.
  if (waiting.size() >= std::clamp<size_t>(parts[0].size / 4, 32, 128) * width) flush();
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
    const auto square = std::make_unique_for_overwrite<float[]>(part.size * part.size);
    cblas_ssyrk(CblasRowMajor, CblasLower, CblasTrans, part.size, count, 1, &waiting[part.first], width, 0,
                square.get(), part.size);
    for (size_t i = 0; i < part.size; ++i) {
      float* row = &part.products[triangle(i)];
      std::transform(row, row + i + 1, &square[i * part.size], row, std::plus{});
    }
  }
  rows += count;
  waiting = std::vector<float>();  // frees it, unlike `clear`
}

float Gram::covariance(const Part& part, size_t i, size_t j) const {
  const double product = part.products[triangle(std::max(i, j)) + std::min(i, j)];
  return static_cast<float>((product - sums[part.first + i] * sums[part.first + j] / rows) / rows);
}

}  // namespace tare
