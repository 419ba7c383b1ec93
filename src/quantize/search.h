// Finds the highest rung of the ladder that meets the budget. The ladder's estimates say how far to step, and a real
// run of each candidate says where that led, so two or three candidates are usually enough.
#pragma once

#include "quantize/candidate.h"
#include "quantize/ladder.h"

namespace tare {

struct Found {
  Candidate candidate;  // that met the budget with the most INT8 or, if none did, came closest
  size_t rung = 0;
  std::map<size_t, double> losses;  // of every rung that was run
  bool misled = false;              // the last of them gained far less than the ladder said, for a known cause
};

// `first` is the candidate for the first rung. When the ladder misleads, `has_cause` is asked whether a better one can
// be made. If so the search ends there, and otherwise it goes on without asking again.
Found search(const std::vector<Rung>& ladder, const Candidate& first,
             const std::function<Candidate(size_t rung)>& try_rung, std::function<bool()> has_cause = {});

// A few points from all INT8 down, measured or scaled to the nearest that was.
std::vector<TradeOff> trade_off(const std::vector<Rung>& ladder, const Found& found);

}  // namespace tare
