// The other model laid beside the float one: which node is which, where it rounds, and who is charged for that.
#pragma once

#include "compare/pairing.h"
#include "compare/strip.h"

namespace tare {

struct Alignment {
  Model simulated;    // the other model as it runs: in Q/DQ form, with real FP16 rounding
  Stripped stripped;  // without its activations' rounding; the sources are charged
  Model folded;       // the same in plain form, which is what gets paired
  Pairs pairs;
  bool rescaled = false;
  std::unordered_map<std::string, std::string> precisions;  // by the other model's node name

  // The other model's name for a tensor of the float model; empty if it has none.
  std::string counterpart(const Model& reference, const std::string& tensor) const;
  // The float model's name for one of the other's nodes, or else the node's own.
  const std::string& name_of(const Node& node) const;
};

// `reference` is normalized, and must outlive the result.
Alignment align(const Model& reference, const Model& other, const Runtime& runtime);

// The model with no Q/DQ and no FP16. Weights that the file holds only as integers stay rounded.
Model without_rounding(const Model& model, const Runtime& runtime);

}  // namespace tare
