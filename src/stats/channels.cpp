#include "stats/channels.h"

#include <algorithm>
#include <cmath>

namespace tare {
namespace {

struct Axis {
  size_t size;
  bool channel;
};

Moments no_moments(int64_t values, const Shape& channels) {
  const auto filled = [count = element_count(channels)](float value) { return std::vector<float>(count, value); };
  return {filled(INFINITY), filled(-INFINITY), filled(0), filled(0), values / element_count(channels)};
}

void add_extreme(Reach& reach, float extreme) {
  reach.sum += extreme;
  for (float& kept : reach.top) {
    if (extreme > kept) std::swap(extreme, kept);
  }
}

}  // namespace

bool for_each_block(const Shape& tensor, const Shape& channels, const std::function<void(const Block&)>& visit) {
  if (!channels.empty() && channels.size() != tensor.size()) return false;
  // Neighbouring axes of one sort merge, so that the sorts alternate and the last two axes form a block.
  std::vector<Axis> axes{{1, true}, {1, false}};
  for (size_t i = 0; i < tensor.size(); ++i) {
    const bool channel = !channels.empty() && channels[i] != 1;
    if (channel && channels[i] != tensor[i]) return false;
    if (tensor[i] == 1) continue;
    if (axes.back().channel != channel) axes.push_back({1, channel});
    axes.back().size *= tensor[i];
  }
  const Axis inner = axes.back(), outer = axes[axes.size() - 2];
  axes.resize(axes.size() - 2);
  for (size_t offset = 0, n = 0; offset < element_count(tensor); offset += outer.size * inner.size, ++n) {
    size_t first = 0, stride = inner.channel ? inner.size : outer.size, rest = n;
    for (size_t i = axes.size(); i-- > 0; rest /= axes[i].size) {
      if (!axes[i].channel) continue;
      first += rest % axes[i].size * stride;
      stride *= axes[i].size;
    }
    visit({offset, outer.size, inner.size, first, inner.channel});
  }
  return true;
}

Shape along(size_t rank, int axis, int64_t size) {
  Shape shape(rank, 1);
  shape[axis] = size;
  return shape;
}

bool Moments::finite() const {
  return std::ranges::all_of(sum, [](float value) { return std::isfinite(value); });
}

Moments moments_of(const Tensor& tensor, const Shape& channels) {
  Moments result = no_moments(tensor.size(), channels);
  const std::array into{result.low.data(), result.high.data(), result.sum.data(), result.squares.data()};
  if (for_each_block(tensor.shape, channels, [&](const Block& b) { add_moments(tensor.values().data(), b, into); }))
    return result;
  const Moments whole = moments_of(tensor);
  const auto filled = [&](float value) { return std::vector<float>(result.sum.size(), value); };
  return {filled(whole.low[0]), filled(whole.high[0]), filled(whole.sum[0]), filled(whole.squares[0]), whole.positions};
}

PairMoments pair_moments_of(const float* first, const float* second, const Shape& shape, const Shape& channels) {
  const Moments none = no_moments(element_count(shape), channels);
  PairMoments result{none, none, none};
  auto& [x, y, d] = result;
  const std::array into{d.low.data(), d.high.data(),    d.sum.data(), d.squares.data(),
                        x.sum.data(), x.squares.data(), y.sum.data(), y.squares.data()};
  for_each_block(shape, channels, [&](const Block& block) { add_pair_moments(first, second, block, into); });
  return result;
}

void ChannelStats::add(const Moments& moments) {
  channels.resize(moments.sum.size());
  for (size_t c = 0; c < channels.size(); ++c) {
    add_extreme(channels[c].up, moments.high[c]);
    add_extreme(channels[c].down, -moments.low[c]);
    channels[c].sum += moments.sum[c];
    channels[c].squares += moments.squares[c];
    channels[c].means_squared += 1.0 * moments.sum[c] * moments.sum[c] / moments.positions;
  }
  ++runs;
  positions += moments.positions;
}

double ChannelStats::variance(size_t channel) const {
  return std::max(0.0, channels[channel].squares / positions - mean(channel) * mean(channel));
}

}  // namespace tare
