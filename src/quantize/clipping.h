// The expected loss knows only the fitted samples. A held-out one may pass some range by far, and that one layer then
// spoils every candidate that has it, wherever the ladder put it. So the worst held-out samples are probed for what the
// ranges cut off. This only reorders the ladder: no range or weight learns from them.
#pragma once

#include "quantize/draft.h"
#include "run/score.h"

namespace tare {

// For each site's term of a candidate, what its clipping did to the samples that lost most in its `score`.
std::vector<Term> held_out_clipping(const Evidence& evidence, const Score& score, std::vector<Term> terms);

}  // namespace tare
