// Chooses every site's grid, and every free gain and offset of a flow, so that the expected loss is least. Ranges,
// equalization, SmoothQuant and centring are one problem here, solved by coordinate descent.
#pragma once

#include "repair/flow.h"
#include "repair/harm.h"

namespace tare {

// For each channel of a site, where its grid ends, in the float model's own values.
struct Edges {
  std::vector<float> low, high;
};

struct Balance {
  std::vector<Grid> grids;                     // for each site
  std::vector<float> gain, offset;             // for each id of the flow
  std::vector<double> site_harm, weight_harm;  // expected, for each site and each layer

  std::vector<Edges> edges;  // for each site; empty for an exact one

  double total() const;
};

// For each layer; empty where it is not INT8.
using WeightHarms = std::vector<std::vector<WeightHarm>>;

// Without `equalize`, all gains stay 1 and all offsets 0.
Balance balance(const Evidence& evidence, const std::vector<Site>& sites, const Flow& flow, const WeightHarms& weights,
                bool equalize);

}  // namespace tare
