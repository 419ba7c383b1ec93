// The two passes over the samples: a forward one that sees values, and a backward one that sees what they matter.
#pragma once

#include "plan/sites.h"
#include "repair/evidence.h"

namespace tare {

// Fills `tensors` for the sites and, with `grams`, each layer's Gram matrix. A layer whose input was not finite gets
// a barrier. Returns the session, which also serves as the float reference.
Session observe(Evidence& evidence, const std::vector<Site>& sites, bool grams);

// Sends a random vector back from the outputs of a few samples, and fills in the influences and the layers' means.
void probe(Evidence& evidence, const std::vector<Site>& sites);

}  // namespace tare
