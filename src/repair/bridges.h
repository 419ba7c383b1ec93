// Behind SiLU, GELU or an input, no constant can take a gain or an offset, and a padded Conv allows no offset. An added
// node bridges that, but costs the engine time. So does a residual skip left in float. Both are spent where the
// expected loss falls most, and all added nodes together write at most 0.148 of what the layers write.
#pragma once

#include "repair/balance.h"

namespace tare {

// For each use of a site, its part of the site's harm.
std::vector<double> harm_by_use(const Evidence& evidence, const Site& site, const Label& label, const Balance& balance,
                                size_t index);

// `place_sites`, with the bridges and the exits from integers that pay.
std::vector<Site> bridged_sites(const Evidence& evidence, const Choice& int8, const WeightHarms& weights);

}  // namespace tare
