// Statistics for each channel of a tensor. Channels are given as a shape that broadcasts against it: [1,C,1,1] for a
// feature map, [1,H,1,D] for attention heads, [] for the whole tensor as one channel.
#pragma once

#include <array>
#include <functional>
#include <limits>
#include <vector>

#include "stats/kernels.h"
#include "tare/tensor.h"

namespace tare {

// Covers the tensor with blocks. Returns false, having done nothing, if the channels do not broadcast against it.
bool for_each_block(const Shape& tensor, const Shape& channels, const std::function<void(const Block&)>& visit);

// [1,..,size,..,1]
Shape along(size_t rank, int axis, int64_t size);

// Of one tensor in one run.
struct Moments {
  std::vector<float> low, high, sum, squares;
  int64_t positions = 0;  // values in each channel

  bool finite() const;
};

// If the channels do not fit this tensor, each gets the moments of the whole.
Moments moments_of(const Tensor& tensor, const Shape& channels = {});

// Of two tensors of one shape in one run. The extremes are only those of the difference.
struct PairMoments {
  Moments first, second, difference;
};

// The channels must fit the shape.
PairMoments pair_moments_of(const float* first, const float* second, const Shape& shape, const Shape& channels = {});

// How far a channel reaches to one side, from its extreme in each run. The lower side is negated.
struct Reach {
  static constexpr float none = -std::numeric_limits<float>::infinity();
  std::array<float, 4> top{none, none, none, none};  // the largest first
  double sum = 0;
};

struct Channel {
  Reach up, down;
  double sum = 0, squares = 0;
  double means_squared = 0;  // the part of `squares` that each run's own mean makes
};

struct ChannelStats {
  std::vector<Channel> channels;
  int64_t runs = 0, positions = 0;  // positions over all runs

  void add(const Moments& moments);
  double mean(size_t channel) const { return channels[channel].sum / positions; }
  double variance(size_t channel) const;
};

}  // namespace tare
