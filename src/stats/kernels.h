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

// Adds for each channel the four moments of y - x, and then the sum and the sum of squares of x and of y.
void add_pair_moments(const float* x, const float* y, const Block& block, const std::array<float*, 8>& into);

// Adds for each channel how far its values lie above its knee, how far below, and how many above. `weights` has one
// factor for each of the block's positions.
void add_sides(const float* values, const float* weights, const float* knees, const Block& block,
               const std::array<float*, 3>& into);

// A value is meant to be clamped to floor and ceiling, and its error is what was stored less that. One larger than
// `limit` is clipping, unless it lets a value through the ceiling. What is not finite counts as 0 in the sums.
struct Storage {
  float floor, ceiling, limit;
};
// Adds to the least and the greatest meant value, their squares, the errors' squares, the number clipped, and the
// gradient times the errors of rounding and of clipping.
void add_storage_errors(const float* values, const float* stored, const float* gradient, size_t size,
                        const Storage& storage, const std::array<float*, 7>& into);

// Adds the products of the finite errors with the gradient, and their squares.
void add_effects(std::span<const float> errors, const float* gradient, const std::array<float*, 2>& into);

// Copies the values below `low` or above `high`, and returns their number. `into` needs room for all values.
size_t copy_outside(std::span<const float> values, float low, float high, float* into);

// Rounds to the nearest multiple of `step`, from `least` to `greatest` steps. `into` may be the values' own place.
void snap(std::span<const float> values, float step, float least, float greatest, float* into);
// Rounds to the nearest value of FP16, which may be infinite.
void snap_to_half(std::span<const float> values, float* into);

}  // namespace tare
