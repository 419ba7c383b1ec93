// The first look at the samples: one forward pass that sees the values at every site.
#pragma once

#include "plan/sites.h"
#include "repair/evidence.h"

namespace tare {

// Fills `tensors` for the sites and, with `grams`, each layer's Gram matrix. A layer whose input was not finite gets
// a barrier. Returns the session, which also serves as the float reference.
Session observe(Evidence& evidence, const std::vector<Site>& sites, bool grams);

}  // namespace tare
