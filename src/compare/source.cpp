#include "compare/source.h"

#include <algorithm>
#include <bit>

#include "model/layer.h"

namespace tare {
namespace {

// To the nearest even integer, for magnitudes below 2^22, in a form that vectorizes.
float rounded(float value) { return (value + 0x1.8p23F) - 0x1.8p23F; }

float to_half(float value) {
  const float magnitude = std::abs(value);
  const float power = std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) & 0x7F800000U);
  const float shift = std::max(power, 0x1p-14F) * 0x1p13F;  // adding it drops the bits that FP16 lacks
  return std::copysign(magnitude < 65520 ? (magnitude + shift) - shift : INFINITY, value);
}

Levels grid_for(const ErrorSource& source, std::span<const float> values) {
  if (source.kind != ErrorSource::Kind::dynamic) return source.grid;
  float low = 0, high = 0;
#pragma omp simd reduction(min : low) reduction(max : high)
  for (size_t i = 0; i < values.size(); ++i) {
    low = values[i] < low ? values[i] : low;
    high = values[i] > high ? values[i] : high;
  }
  const float scale = high > low ? (high - low) / 255 : 1;
  return {{scale}, {rounded(-low / scale)}};
}

// Returns the largest error that is still rounding.
float fill_error(const ErrorSource& source, const Tensor& shown, std::span<float> error) {
  const auto x = shown.values();
  if (source.kind == ErrorSource::Kind::weights) {
    std::ranges::copy(x, error.begin());
    return INFINITY;
  }
  if (source.kind == ErrorSource::Kind::half) {
    for (size_t i = 0; i < x.size(); ++i) error[i] = std::abs(x[i]) < INFINITY ? to_half(x[i]) - x[i] : 0;
    return 32;
  }
  const Levels grid = grid_for(source, x);
  const size_t channels = grid.scales.size();
  const size_t run =
      channels == 1 ? x.size()
                    : element_count(std::span(shown.shape).subspan(positive_axis(grid.axis, shown.shape.size()) + 1));
  const float floor = source.floor, ceiling = source.ceiling;
  for (size_t start = 0; start < x.size(); start += run) {
    const float scale = grid.scales[start / run % channels], zero = grid.zeros[start / run % channels];
    const float least = grid.least - zero, greatest = grid.greatest - zero;
    for (size_t i = start; i < start + run; ++i) {
      const float meant = std::min(std::max(x[i], floor), ceiling);
      const float stored = rounded(std::min(std::max(x[i] / scale, least), greatest)) * scale;
      error[i] = std::abs(meant) < INFINITY ? stored - meant : 0;
    }
  }
  return 0.501F * std::ranges::max(grid.scales);
}

}  // namespace

void write_error(const ErrorSource& source, const Tensor& shown, std::span<float> error) {
  fill_error(source, shown, error);
}

ErrorTally tally_error(const ErrorSource& source, const Tensor& shown, const Tensor& gradient) {
  const size_t count = shown.size();
  const auto error = std::make_unique_for_overwrite<float[]>(count);
  const float limit = fill_error(source, shown, {error.get(), count}), floor = source.floor, ceiling = source.ceiling;
  const float *x = shown.values().data(), *g = gradient.values().data(), *e = error.get();
  ErrorTally tally{.count = static_cast<double>(count)};
  constexpr size_t block = 4096;  // over which a float sum is exact enough
  for (size_t start = 0; start < count; start += block) {
    float signal = 0, noise = 0, clipped = 0, rounding = 0, clipping = 0, low = tally.lowest, high = tally.highest;
    const size_t end = std::min(count, start + block);
#pragma omp simd reduction(+ : signal, noise, clipped, rounding, clipping) reduction(min : low) reduction(max : high)
    for (size_t i = start; i < end; ++i) {
      const float raised = x[i] > floor ? x[i] : floor, meant = raised < ceiling ? raised : ceiling;
      const float value = std::abs(meant) < INFINITY ? meant : 0, finite = std::abs(e[i]) < INFINITY ? e[i] : 0;
      // A grid that is too wide to stand for its Clip lets values through, which is not clipping.
      const float beyond = (x[i] > ceiling ? -e[i] : std::abs(e[i])) > limit ? 1 : 0;
      signal += value * value;
      noise += finite * finite;
      clipped += beyond;
      rounding += g[i] * finite * (1 - beyond);
      clipping += g[i] * finite * beyond;
      low = value < low ? value : low;
      high = value > high ? value : high;
    }
    tally = {tally.count,
             tally.signal + signal,
             tally.noise + noise,
             tally.clipped + clipped,
             tally.rounding + rounding,
             tally.clipping + clipping,
             low,
             high};
  }
  return tally;
}

}  // namespace tare
