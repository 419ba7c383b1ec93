#include "stats/settling.h"

#include <algorithm>
#include <cmath>

#include "stats/ranges.h"

namespace tare {
namespace {

constexpr size_t most_judged = 32;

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
}

}  // namespace

Settling observe_until_settled(size_t count, Enough enough, std::span<const Histogram* const> histograms,
                               const std::function<void(size_t, size_t)>& observe) {
  std::vector<const Histogram*> judged;
  const size_t step = histograms.size() / most_judged + 1;
  for (size_t i = 0; i < histograms.size(); i += step) judged.push_back(histograms[i]);
  // Each check has at least twice the samples of the one before.
  std::vector<size_t> ends;
  for (size_t end = enough.samples; end <= count / 2; end *= 2) ends.push_back(end);
  ends.push_back(count);
  if (count > 1) ends.insert(ends.begin(), ends[0] / 2);
  Settling result{.judged = !histograms.empty()};
  std::vector<double> limits(judged.size());
  for (const size_t end : ends) {
    observe(std::exchange(result.samples, end), end);
    judge(judged, limits, result);
    result.settled = result.excess_db <= enough.db && end >= least_to_settle;
    if (result.settled && end >= enough.samples) break;
  }
  return result;
}

}  // namespace tare
