#include "compare/drift.h"

#include <algorithm>
#include <cmath>

#include "stats/channels.h"
#include "stats/error_measure.h"

namespace tare {

void Drift::add(const Drift& other) {
  if (channels.empty()) channels.resize(other.channels.size());
  if (channels.size() != other.channels.size()) return;
  for (size_t c = 0; c < channels.size(); ++c) {
    for (const auto sum : {&Sums::x, &Sums::y, &Sums::xx, &Sums::yy, &Sums::dd})
      channels[c].*sum += other.channels[c].*sum;
  }
  count += other.count;
}

std::optional<double> Drift::sqnr_db(bool fitted) const {
  if (count < (fitted ? 3 : 1)) return {};
  double signal = 1e-30, noise = 0;
  for (const Sums& s : channels) {
    const double xx = s.xx - s.x * s.x / count, yy = s.yy - s.y * s.y / count;
    const double xy = (s.xx + s.yy - s.dd) / 2 - s.x * s.y / count;
    const double left = std::max(xx - (yy > 1e-6 * s.yy ? xy * xy / yy : 0), 0.0);
    signal += s.xx;
    noise += fitted ? left * count / (count - 2) : s.dd;  // the fit has swallowed two values' worth of noise
  }
  return decibels(std::isfinite(noise) ? noise / signal : INFINITY);
}

double Drift::mean(size_t channel) const {
  return std::isfinite(channels[channel].y) ? channels[channel].y / count : 0;
}

Drift drift_of(const Tensor& want, const Tensor& got, const Shape& channels) {
  if (want.shape != got.shape || want.type != DType::f32 || got.type != DType::f32 || want.size() == 0) return {};
  if (!for_each_block(want.shape, channels, [](const Block&) {})) return {};
  const auto [x, y, d] = pair_moments_of(want.values().data(), got.values().data(), want.shape, channels);
  if (!x.finite()) return {};
  Drift drift{.count = static_cast<double>(x.positions)};
  for (size_t c = 0; c < x.sum.size(); ++c)
    drift.channels.push_back({x.sum[c], y.sum[c], x.squares[c], y.squares[c], d.squares[c]});
  return drift;
}

}  // namespace tare
