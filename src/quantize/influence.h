// The second look at the samples, with a backward pass: how much each channel of each site matters to the outputs, and
// which positions matter to each layer.
#pragma once

#include "plan/sites.h"
#include "repair/evidence.h"

namespace tare {

// Fills the influences and means of observed evidence, and adds the patches that matter to its Gram matrices.
void probe(Evidence& evidence, const std::vector<Site>& sites);

}  // namespace tare
