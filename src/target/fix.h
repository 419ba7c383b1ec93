// Mends a model one rule at a time, and runs it after each mend to see what changed.
#pragma once

#include "model/graph.h"
#include "tare/check.h"
#include "target/platform.h"

namespace tare {

struct Mended {
  Model model;
  std::vector<Fix> fixes;
  std::optional<Change> total;  // against the original, or the reference if that cannot run
};

// `reference`, which may be null, must have the model's inputs and outputs. A mend after which a model that ran no
// longer runs is left out.
Mended fix_model(Model model, const Platform& platform, const Names& keep_float, const std::vector<Sample>& samples,
                 const Model* reference, const Runtime& runtime);

}  // namespace tare
