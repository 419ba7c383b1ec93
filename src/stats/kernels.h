// The loops that touch every value of a tensor, written once with Highway and dispatched at run time.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

namespace tare {

// `rows` runs of `length` values. Each run is one channel or, if `across`, has one value of each channel.
struct Block {
  size_t offset, rows, length, first_channel;
  bool across;
};

// Adds the block to each channel's minimum, maximum, sum and sum of squares.
void add_moments(const float* values, const Block& block, const std::array<float*, 4>& into);

// With u = (x - centre) * up where that is positive, and d = (centre - x) * down likewise, adds for each channel
//   g^2,  g^2 where x is not 0,  g^2 u^4,  u^4,  g^2 d^4,  d^4.
struct TailScales {
  const float *centre, *up, *down;
};
void add_gradient_moments(const float* values, const float* gradient, const TailScales& scales, const Block& block,
                          const std::array<float*, 6>& into);

// For each channel: two steps to round with, and two edges to clip at.
struct TrialGrids {
  std::vector<float> fine, coarse, high, low;
};
// Adds for each channel the gradient times each of the four errors. The steps are multiplied by `stretch`, and their
// errors counted in steps.
void add_trial_errors(const float* values, const float* gradient, const TrialGrids& grids, float stretch,
                      const Block& block, const std::array<float*, 4>& into);

// Copies the values below `low` or above `high`, and returns their number. `into` needs room for all values.
size_t copy_outside(std::span<const float> values, float low, float high, float* into);

void exponentiate(std::span<float> values);

}  // namespace tare
