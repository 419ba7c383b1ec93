// Reverse-mode differentiation: walks the main graph from its end, and asks each node's rule for the gradients at
// those of its inputs that depend on a watch.
#pragma once

#include "sensitivity/probe.h"
#include "sensitivity/rule.h"

namespace tare {

struct Arrival {
  GradientTerm gradient;  // empty if no output depends on the watch, or if it is blind
  bool blind = false;     // some of the way back has no rule
  size_t turn = 0;        // of two gradients, the one with the lower turn is complete first
};

// Sends `seeds` back from `outputs`. Returns what arrives at each watch.
std::vector<Arrival> differentiate(Tape& tape, const Names& outputs, const std::vector<GradientTerm>& seeds,
                                   const std::vector<Watch>& watches);

}  // namespace tare
