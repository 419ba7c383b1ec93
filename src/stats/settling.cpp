#include "stats/settling.h"

#include <algorithm>
#include <cmath>

#include "stats/ranges.h"

namespace tare {
namespace {

constexpr size_t most_judged = 32;
constexpr double settled_db = 0.25;

double limit_of(const Histogram& histogram) {
  const Range range = choose_range(histogram, Method::mse, true);
  return std::max(-range.low, range.high);
}

double squared_error(const std::vector<Bin>& bins, double limit) {
  double sum = 0;
  for (const Bin& bin : bins) {
    const double clipped = std::max(0., std::abs(bin.value) - limit), step = bin.value == 0 ? 0 : limit / 127;
    sum += (clipped * clipped + step * step / 12) * static_cast<double>(bin.count);
  }
  return sum;
}

void judge(std::span<const Histogram* const> histograms, std::vector<double>& limits, Settling& result) {
  double drift = 0, excess = 0, count = 0;
  for (size_t i = 0; i < histograms.size(); ++i) {
    const double limit = limit_of(*histograms[i]), earlier = std::exchange(limits[i], limit);
    if (limit == 0 || earlier == 0) continue;
    const std::vector<Bin> bins = histograms[i]->bins();
    drift += std::abs(earlier - limit) / std::max(earlier, limit);
    excess += 10 * std::log10(squared_error(bins, earlier) / squared_error(bins, limit));
    ++count;
  }
  result.drift = count > 0 ? drift / count : 0;
  result.excess_db = count > 0 ? std::max(0., excess / count) : 0;
  result.settled = result.excess_db <= settled_db && result.samples >= least_to_settle;
}

}  // namespace

Settling observe_until_settled(size_t count, bool stop, std::span<const Histogram* const> histograms,
                               const std::function<void(size_t, size_t)>& observe) {
  std::vector<const Histogram*> judged;
  const size_t step = histograms.size() / most_judged + 1;
  for (size_t i = 0; i < histograms.size(); i += step) judged.push_back(histograms[i]);
  // Halving from the end keeps each check at twice the samples of the one before.
  std::vector<size_t> ends{count};
  while (ends.back() > 1 && (ends.size() < 2 || (stop && ends.back() >= least_to_stop)))
    ends.push_back(ends.back() / 2);
  Settling result{.judged = !histograms.empty()};
  std::vector<double> limits(judged.size());
  for (; !ends.empty(); ends.pop_back()) {
    const size_t first = std::exchange(result.samples, ends.back());
    observe(first, result.samples);
    judge(judged, limits, result);
    if (stop && first > 0 && result.settled && result.samples >= least_to_stop) break;
  }
  return result;
}

}  // namespace tare
