// Ranges for a model whose channels stay unequal, as they do under a table.
//
// Clipping a few loud channels hard often pays there, for the sake of the quiet ones, and as often ruins the model. No
// rule that reads only a histogram can tell which. So a backward pass weighs each limit's errors by their gradients,
// and real runs choose between its ranges and those of the plain methods.
#pragma once

#include "plan/sites.h"
#include "repair/evidence.h"
#include "run/score.h"
#include "stats/ranges.h"

namespace tare {

inline void fix_range(Evidence& evidence, const std::string& tensor, Range range) {
  evidence.tensors[tensor].fixed = range;
}

// Fixes the best ranges for the `open` sites, which were observed. The other sites' ranges must be fixed already.
void fix_best_ranges(Evidence& evidence, const Scorer& scorer, const std::vector<Site>& open);

}  // namespace tare
