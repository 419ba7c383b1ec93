#include "compare/source.h"

#include <algorithm>

#include "model/layer.h"
#include "stats/channels.h"

namespace tare {
namespace {

Levels grid_for(const ErrorSource& source, const Tensor& shown) {
  if (source.kind != ErrorSource::Kind::dynamic) return source.grid;
  const Moments all = moments_of(shown);
  const float low = std::min(all.low[0], 0.F), high = std::max(all.high[0], 0.F);
  const float scale = high > low ? (high - low) / 255 : 1;
  return {{scale}, {std::nearbyint(-low / scale)}};
}

// Shows what an activation is stored as, in pieces that stay in the cache and over which a float sum is exact enough.
using Piece = std::function<void(size_t start, std::span<const float> stored, const Storage& storage)>;

void for_each_stored(const ErrorSource& source, const Tensor& shown, const Piece& visit) {
  const auto x = shown.values();
  const Levels grid = grid_for(source, shown);
  const bool half = source.kind == ErrorSource::Kind::half;
  const Storage storage{source.floor, source.ceiling, half ? 32 : 0.501F * std::ranges::max(grid.scales)};
  const size_t channels = grid.scales.size();
  const size_t run =
      channels <= 1 ? x.size()
                    : element_count(std::span(shown.shape).subspan(positive_axis(grid.axis, shown.shape.size()) + 1));
  std::array<float, 4096> stored;
  for (size_t start = 0; start < x.size();) {
    const auto piece = x.subspan(start, std::min(stored.size(), run - start % run));
    if (half) {
      snap_to_half(piece, stored.data());
    } else {
      const size_t c = start / run % channels;
      snap(piece, grid.scales[c], grid.least - grid.zeros[c], grid.greatest - grid.zeros[c], stored.data());
    }
    visit(start, std::span(stored).first(piece.size()), storage);
    start += piece.size();
  }
}

}  // namespace

void write_error(const ErrorSource& source, const Tensor& shown, std::span<float> error) {
  const auto x = shown.values();
  if (source.kind == ErrorSource::Kind::weights) {
    std::ranges::copy(x, error.begin());
    return;
  }
  for_each_stored(source, shown, [&](size_t start, std::span<const float> stored, Storage storage) {
    for (size_t i = 0; i < stored.size(); ++i) {
      const float meant = std::min(std::max(x[start + i], storage.floor), storage.ceiling);
      error[start + i] = std::abs(meant) < INFINITY ? stored[i] - meant : 0;
    }
  });
}

ErrorTally tally_error(const ErrorSource& source, const Tensor& shown, const Tensor& gradient) {
  const float *x = shown.values().data(), *g = gradient.values().data();
  ErrorTally tally{.count = static_cast<double>(shown.size())};
  if (source.kind == ErrorSource::Kind::weights) {
    float product = 0, squares = 0;
    add_effects(shown.values(), g, {&product, &squares});
    tally.rounding = product;
    return tally;
  }
  for_each_stored(source, shown, [&](size_t start, std::span<const float> stored, const Storage& storage) {
    float signal = 0, noise = 0, clipped = 0, rounding = 0, clipping = 0;
    add_storage_errors(x + start, stored.data(), g + start, stored.size(), storage,
                       {&tally.lowest, &tally.highest, &signal, &noise, &clipped, &rounding, &clipping});
    tally.signal += signal;
    tally.noise += noise;
    tally.clipped += clipped;
    tally.rounding += rounding;
    tally.clipping += clipping;
  });
  return tally;
}

}  // namespace tare
