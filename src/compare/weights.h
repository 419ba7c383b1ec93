// Puts the float model's weights back into the other model, and keeps what they differ by as sources of error.
//
// Equalization makes a layer's weight r W c, with a gain r for each output channel and c for each input channel. Those
// are fitted, and only what is left counts as error. The fit is too rough to compute with, so there the node keeps the
// other's weights and its twin has the fitted ones.
#pragma once

#include "compare/alignment.h"
#include "compare/drift.h"

namespace tare {

// Whether the second layer's weight is far from the first's, and such gains account for that.
bool differs_by_gains(const Model& reference, const Node& first, const Model& other, const Node& second);

// Computes what the float model does, in the other model's tensors. Each source of weights has a twin of its node, with
// the other's constants, and the difference of the two as its `shown`.
struct Clean {
  Model model;
  std::vector<ErrorSource> sources;  // in running order, activations first
  bool rounded_weights = false;      // the model was rescaled, and keeps the other's
};

// `drifts` are of what the layers read, by the other's node name. In a rescaled model biases cannot be compared, and
// are taken to cancel the mean effect of the weights' error.
Clean clean_model(const Model& reference, const Alignment& alignment, const Drifts& drifts);

}  // namespace tare
