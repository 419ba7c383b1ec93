#include "stats/ranges.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

namespace tare {
namespace {

using Bins = std::vector<Bin>;

// The positive values of one side or, with a sign of 0, the magnitudes of both. Largest first.
Bins side_of(const Bins& bins, int sign) {
  Bins side;
  for (const Bin& bin : bins) {
    const float value = sign == 0 ? std::abs(bin.value) : bin.value * sign;
    if (value > 0) side.push_back({value, bin.count});
  }
  std::ranges::stable_sort(side, std::greater{}, &Bin::value);
  return side;
}

double total_of(const Bins& bins) {
  return std::ranges::fold_left(bins | std::views::transform(&Bin::count), 0.0, std::plus{});
}

float percentile(const Bins& side, double total) {
  double dropped = 0;
  for (const Bin& bin : side) {
    if ((dropped += bin.count) > 1e-5 * total) return bin.value;
  }
  return 0;
}

// The limit at which rounding plus weighted clipping is least, for a step of (limit + other) / levels.
float least_error(const Bins& side, float peak, float other, double levels, double rounded, double clip_weight) {
  const auto rounding = [&](double limit) { return rounded * std::pow((limit + other) / levels, 2) / 12; };
  double best = rounding(peak), count = 0, sum = 0, squares = 0;
  for (const Bin& bin : side) {
    const double x = bin.value, error = rounding(x) + clip_weight * (squares - 2 * x * sum + x * x * count);
    if (count > 0 && error < best) std::tie(best, peak) = std::pair(error, bin.value);
    count += bin.count;
    sum += x * bin.count;
    squares += x * x * bin.count;
  }
  return peak;
}

// Few values understate a range. Beyond the largest of n, a share exp(-h / b) / n lies more than h further out, where b
// is the mean excess of the top few; this is the h at which clipping those costs as much as the coarser step.
float headroom(const Bins& side, double step, double levels, double rounded, double clip_weight) {
  constexpr double top = 8;
  double count = 0, sum = 0;
  for (const Bin& bin : side) {
    if (count + bin.count > top) {
      const double b = (sum - count * bin.value) / top;
      return b * std::log(std::max(1.0, 12 * clip_weight * b * levels / (rounded * step)));
    }
    count += bin.count;
    sum += bin.count * bin.value;
  }
  return 0;
}

// Spreads the bins, which widen with their value, over equal ones.
std::vector<double> linear_bins(const Bins& side, float peak, size_t size) {
  std::vector<double> counts(size);
  for (const Bin& bin : side) {
    const double half = std::ldexp(1.0, std::ilogb(bin.value) - 8);
    const double from = (bin.value - half) / peak * size, to = std::min((bin.value + half) / peak, 1.0) * size;
    for (size_t i = from; i < to; ++i)
      counts[i] += bin.count * (std::min<double>(to, i + 1) - std::max<double>(from, i)) / (to - from);
  }
  return counts;
}

float least_divergence(const Bins& side, float peak) {
  constexpr size_t size = 2048, levels = 128;
  std::vector<double> p = linear_bins(side, peak, size);
  p[0] = p[1];  // the spike near zero is kept by any range
  std::vector<double> mass(size + 1), filled(size + 1), entropy(size + 1);
  for (size_t i = 0; i < size; ++i) {
    mass[i + 1] = mass[i] + p[i];
    filled[i + 1] = filled[i] + (p[i] > 0);
    entropy[i + 1] = entropy[i] + (p[i] > 0 ? p[i] * std::log(p[i]) : 0);
  }
  double best = INFINITY;
  size_t best_end = size;
  for (size_t end = levels; end <= size; ++end) {
    if (p[end - 1] == 0) continue;
    // The reference has all clipped values in its last bin; the candidate spreads each level over its filled bins.
    const double clipped = mass[size] - mass[end], last = p[end - 1] + clipped;
    double sum = entropy[end - 1] + last * std::log(last);
    for (size_t level = 0; level < levels; ++level) {
      const size_t from = level * end / levels, to = (level + 1) * end / levels;
      const double own = mass[to] - mass[from];
      if (own > 0) sum -= (own + (to == end ? clipped : 0)) * std::log(own / (filled[to] - filled[from]));
    }
    const double divergence = sum / mass[size] + std::log(mass[end] / mass[size]);
    if (divergence <= best) std::tie(best, best_end) = std::pair(divergence, end);
  }
  return peak * (static_cast<float>(best_end) / size);
}

}  // namespace

Range choose_range(const Histogram& histogram, Method method, bool symmetric) {
  const float low = std::min(histogram.low, 0.F), high = std::max(histogram.high, 0.F), peak = std::max(-low, high);
  if (method == Method::minmax || peak == 0) return {low, high};
  const Bins bins = histogram.bins(), magnitudes = side_of(bins, 0);
  // Large values matter more than their squares say, and they come in patches whose errors add up.
  const double clip_weight = method == Method::mse ? 1 : 2, rounded = total_of(magnitudes);
  const auto limit = [&](const Bins& side, float own, float other, double levels) {
    if (method == Method::percentile) return percentile(side, total_of(bins));
    const float best = least_error(side, own, other, levels, rounded, clip_weight);
    if (method == Method::mse || best < own) return best;
    const float room = headroom(side, (best + other) / levels, levels, rounded, clip_weight);
    return best + std::min({best / 2, room, std::numeric_limits<float>::max() - best});
  };
  if (symmetric || method == Method::entropy) {
    const float both = method == Method::entropy ? least_divergence(magnitudes, peak) : limit(magnitudes, peak, 0, 127);
    const float growth = std::max(1.F, both / peak);
    return both > 0 ? Range{std::max(low * growth, -both), std::min(high * growth, both)} : Range{low, high};
  }
  const float up = limit(side_of(bins, 1), high, -low, 255), down = limit(side_of(bins, -1), -low, up, 255);
  return up + down > 0 ? Range{-down, up} : Range{low, high};
}

}  // namespace tare
