// From what the search found to what the user is told.
#pragma once

#include "quantize/candidate.h"

namespace tare {

struct Outcome {
  Candidate candidate;
  Names reasons;  // for each layer; empty for one that only its error kept out of INT8
  std::vector<Term> terms;
  std::vector<Repair> repairs;
  std::vector<TradeOff> trade_off;
};

inline bool dictates_precision(const QuantizeOptions& options) {
  return options.precision != Precision::automatic || options.int8_share || !options.plan.empty();
}

QuantizeResult report(const Bench& bench, const Outcome& outcome);
void report_budget(QuantizeResult& result, const Bench& bench, const Candidate& candidate);
// Adds the verdict on the data or, if there was none, takes out all that was measured on noise.
void report_data(QuantizeResult& result, const Model& original, const Evidence& evidence,
                 const QuantizeOptions& options);

}  // namespace tare
