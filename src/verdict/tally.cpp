#include "verdict/tally.h"

#include <algorithm>
#include <cmath>

#include "stats/channels.h"
#include "table/hash.h"

namespace tare {

std::optional<size_t> colour_axis(const Shape& shape) {
  constexpr int64_t least_side = 4;
  if (shape.size() != 4) return {};
  const auto holds_colours = [&](size_t axis) { return shape[axis] == 1 || shape[axis] == 3; };
  if (holds_colours(1) && shape[2] >= least_side && shape[3] >= least_side) return 1;
  if (holds_colours(3) && shape[1] >= least_side && shape[2] >= least_side) return 3;
  return {};
}

Tally tally_sample(const Sample& sample, size_t index) {
  Tally tally{.samples = 1, .first_flat = index};
  Hash hash;
  bool flat = true, has_values = false;
  for (const auto& [name, tensor] : sample) {
    hash.add(tensor);
    tally.shapes[name] = {tensor.shape};
    if (tensor.size() == 0) continue;
    const auto axis = colour_axis(tensor.shape);
    const Moments moments =
        moments_of(cast(tensor, DType::f32), axis ? along(4, static_cast<int>(*axis), tensor.shape[*axis]) : Shape{});
    const auto count = static_cast<double>(moments.positions);
    InputTally input{std::ranges::min(moments.low), std::ranges::max(moments.high), 1};
    input.is_image = axis.has_value();
    for (size_t c = 0; c < moments.sum.size(); ++c) {
      const double mean = input.means.emplace_back(moments.sum[c] / count);
      input.spread += std::sqrt(std::max(0., moments.squares[c] / count - mean * mean)) / std::ssize(moments.sum);
    }
    flat &= moments.low == moments.high;
    has_values |= count > 1;
    input.tilt = input.means.front() - input.means.back();
    input.tilt_squared = input.tilt * input.tilt;
    tally.inputs[name] = std::move(input);
  }
  tally.flat = flat && has_values ? 1 : 0;
  tally.first_seen[hash.value] = index;
  return tally;
}

void merge(Tally& into, const Tally& other) {
  for (const auto& [name, more] : other.inputs) {
    const auto [place, is_new] = into.inputs.emplace(name, more);
    InputTally& input = place->second;
    if (is_new) continue;
    input.low = std::min(input.low, more.low);
    input.high = std::max(input.high, more.high);
    if (input.means.size() != more.means.size()) continue;
    std::ranges::transform(input.means, more.means, input.means.begin(), std::plus{});
    input.samples += more.samples;
    input.spread += more.spread;
    input.tilt += more.tilt;
    input.tilt_squared += more.tilt_squared;
  }
  for (const auto& [hash, index] : other.first_seen) {
    const auto [place, is_new] = into.first_seen.emplace(hash, index);
    if (!is_new && !into.first_twins) into.first_twins = std::minmax(place->second, index);
  }
  for (const auto& [name, shapes] : other.shapes) into.shapes[name].append_range(shapes);
  if (into.flat == 0) into.first_flat = other.first_flat;
  into.flat += other.flat;
  into.samples += other.samples;
}

}  // namespace tare
