// Rewrites the float model so that each tensor holds gain * (x - offset), as a balance has chosen. The outputs stay the
// same, except that a Clip whose upper bound the Q takes over no longer has it.
#pragma once

#include "repair/balance.h"

namespace tare {

struct Transform {
  std::vector<float> gain, offset;
};

struct Equalized {
  Model model;
  // For each layer with a layout, by channel: what it now reads and writes, in terms of what it did.
  std::vector<Transform> inputs, outputs;
  std::map<std::string, std::string> renamed;  // the tensors of `undone` sites, which now end at their Mul
};

Equalized equalize(const Evidence& evidence, const std::vector<Site>& sites, const Flow& flow, const Balance& balance);

// The subject's model as it is.
Equalized unequalized(const Model& model, const std::vector<Layer>& layers);

}  // namespace tare
