#include "quantize/search.h"

#include <algorithm>
#include <utility>

#include "stats/error_measure.h"

namespace tare {
namespace {

constexpr double least_gain_in_share = 0.04;  // that is worth another candidate
constexpr size_t most_refinements = 4;
constexpr double least_margin_db = 0.3, misleading_db = 1.5;

size_t first_reaching(const std::vector<Rung>& ladder, double db) {
  const auto found = std::ranges::find_if(ladder, [&](const Rung& rung) { return decibels(rung.harm) >= db; });
  return std::min<size_t>(found - ladder.begin(), ladder.size() - 1);
}

}  // namespace

Found search(const std::vector<Rung>& ladder, const Candidate& first, const std::function<Candidate(size_t)>& try_rung,
             std::function<bool()> has_cause) {
  Found found{first};
  size_t lowest = 0, end = ladder.size();  // the rungs that are still open
  double margin = least_margin_db, missed_by = 0;
  Candidate candidate = first;
  for (size_t rung = 0;; candidate = try_rung(rung)) {
    found.losses[rung] = candidate.score.loss;
    const bool met = candidate.shortfall <= 0;
    (met ? end : lowest) = met ? rung : rung + 1;
    if (!met) missed_by = candidate.shortfall;
    if (met || candidate.shortfall < found.candidate.shortfall)
      std::tie(found.candidate, found.rung) = std::pair(candidate, rung);
    if (lowest >= end) return found;
    const auto expected = [&](size_t at) { return decibels(ladder[at].harm); };
    const double gained = decibels(candidate.score.loss) - decibels(first.score.loss);
    if (has_cause && end == ladder.size() && gained < expected(rung) - expected(0) - misleading_db)
      found.misled = std::exchange(has_cause, {})();
    if (found.misled) return found;
    size_t next = first_reaching(ladder, expected(rung) + candidate.shortfall + margin);
    if (end == ladder.size()) {
      margin *= 2;  // the estimates have misled, so trust them less each time
      rung = std::clamp(next, lowest, end - 1);
      continue;
    }
    // Between a rung that missed and one that met, their real distance tells what the estimates are worth. One without
    // INT8 tells nothing.
    const double spare = -found.candidate.shortfall;
    if (lowest > 0 && ladder[end].share > 0)
      next = first_reaching(
          ladder, std::lerp(expected(lowest - 1), expected(end), (missed_by + least_margin_db) / (missed_by + spare)));
    rung = std::max(spare > 2 ? std::min(next, end - 1) : next, lowest);
    if (rung >= end || found.losses.size() > most_refinements ||
        ladder[rung].share - ladder[end].share < least_gain_in_share)
      return found;
  }
}

std::vector<TradeOff> trade_off(const std::vector<Rung>& ladder, const Found& found) {
  std::set<size_t> rungs = found.losses | std::views::keys | std::ranges::to<std::set>();
  for (const double share : {1.0, 0.95, 0.9, 0.8, 0.7, 0.5, 0.25}) {
    const size_t after =
        std::ranges::find_if(ladder, [&](const Rung& rung) { return rung.share < share; }) - ladder.begin();
    const size_t rung = share == 1 ? 0 : std::max<size_t>(after, 1) - 1;
    if (std::ranges::none_of(rungs,
                             [&](size_t other) { return std::abs(ladder[other].share - ladder[rung].share) < 0.02; }))
      rungs.insert(rung);
  }
  std::vector<TradeOff> points;
  for (const size_t rung : rungs) {
    // A rung without INT8 says nothing about the scale of INT8's error.
    const auto distance = [&](const auto& run) {
      return run.first == rung
                 ? 0
                 : std::abs(ladder[run.first].share - ladder[rung].share) + (ladder[run.first].share < 1e-9 ? 9 : 1);
    };
    const auto& [nearest, loss] = *std::ranges::min_element(found.losses, {}, distance);
    points.push_back({ladder[rung].share, decibels(loss) + decibels(ladder[rung].harm) - decibels(ladder[nearest].harm),
                      nearest == rung});
  }
  return points;
}

}  // namespace tare
