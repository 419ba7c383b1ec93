#include "verdict/tally.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "table/hash.h"

namespace tare {
namespace {

struct Moments {
  float low = INFINITY, high = -INFINITY;
  double sum = 0, squares = 0;
};

// In lanes, so that the compiler can vectorize it. With interleaved colours, lane i holds colour i % colours.
void add_values(std::span<const float> values, std::span<Moments> colours) {
  constexpr size_t lanes = 24, block = lanes * 128;
  for (size_t start = 0; start < values.size(); start += block) {
    std::array<float, lanes> low, high, sum{}, squares{};
    low.fill(INFINITY);
    high.fill(-INFINITY);
    const auto add = [&](size_t lane, float value) {
      low[lane] = value < low[lane] ? value : low[lane];
      high[lane] = value > high[lane] ? value : high[lane];
      sum[lane] += value;
      squares[lane] += value * value;
    };
    const size_t end = std::min(values.size(), start + block);
    size_t at = start;
    for (; at + lanes <= end; at += lanes) {
      for (size_t lane = 0; lane < lanes; ++lane) add(lane, values[at + lane]);
    }
    for (size_t lane = 0; at + lane < end; ++lane) add(lane, values[at + lane]);
    for (size_t lane = 0; lane < lanes; ++lane) {
      Moments& m = colours[lane % colours.size()];
      m = {std::min(m.low, low[lane]), std::max(m.high, high[lane]), m.sum + sum[lane], m.squares + squares[lane]};
    }
  }
}

std::vector<Moments> colour_moments(const Tensor& tensor) {
  const Tensor wide = cast(tensor, DType::f32);
  const auto axis = colour_axis(tensor.shape);
  std::vector<Moments> colours(axis ? tensor.shape[*axis] : 1);
  if (axis != 1) {
    add_values(wide.values(), colours);
    return colours;
  }
  const size_t plane = tensor.shape[2] * tensor.shape[3];
  for (size_t i = 0; i * plane < wide.values().size(); ++i)
    add_values(wide.values().subspan(i * plane, plane), std::span(colours).subspan(i % colours.size(), 1));
  return colours;
}

}  // namespace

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
    if (tensor.size() == 0) continue;
    const std::vector<Moments> colours = colour_moments(tensor);
    const auto count = static_cast<double>(tensor.size()) / static_cast<double>(colours.size());
    InputTally input{.samples = 1, .is_image = colour_axis(tensor.shape).has_value()};
    for (const Moments& m : colours) {
      input.low = std::min<double>(input.low, m.low);
      input.high = std::max<double>(input.high, m.high);
      input.means.push_back(m.sum / count);
      input.spread += std::sqrt(std::max(0., m.squares / count - std::pow(m.sum / count, 2))) / std::ssize(colours);
      flat &= m.low == m.high;
    }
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
  if (into.flat == 0) into.first_flat = other.first_flat;
  into.flat += other.flat;
  into.samples += other.samples;
}

}  // namespace tare
