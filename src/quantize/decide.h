// From the layers that may be INT8 to the finished candidate: repairs and verifies one choice and, if the precision is
// Tare's to choose, leaves out what is slow and then what the budget cannot bear.
#pragma once

#include "quantize/outcome.h"

namespace tare {

constexpr double half_goal_db = 45;  // for FP16 alone

// `reasons` has, for each layer, why it is not to be INT8; empty if it may be. `evidence` gains the probes if needed.
Outcome decide(Evidence& evidence, Bench& bench, Names reasons);

// The sites of every layer without a reason.
std::vector<Site> sites_without(const Evidence& evidence, const Names& reasons);

}  // namespace tare
