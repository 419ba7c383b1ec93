// A draft is a quantized model as plain data: which layers are INT8, where the grids are, and the integer weights.
// Each step below makes or improves one; `emit` alone turns it into nodes.
#pragma once

#include "repair/balance.h"
#include "repair/rounding.h"
#include "tare/method.h"

namespace tare {

// A part of the expected loss, which is there as long as any of its owners is INT8.
struct Term {
  double harm;
  std::vector<size_t> owners;
  // Of a site's term. A null reader stands for all.
  std::string tensor;
  const Node* reader = nullptr;
  Edges edges;
};

struct Draft {
  Choice int8;
  std::vector<Site> sites;
  std::vector<Grid> grids;  // beside `sites`
  Equalized equalized;
  std::vector<Term> terms;  // only from `balanced_draft`
  // For each layer:
  std::vector<std::array<std::optional<Rounded>, 2>> factors;  // those that are constants
  std::vector<float> input_steps;                              // of the grid of its first input
  std::vector<std::vector<float>> bias_changes;                // empty if there is none
};

// Each range from its own histogram.
Draft plain_draft(const Evidence& evidence, const Choice& int8, Method method);

// Ranges by their effect on the outputs and, with `equalized`, gains, offsets and bridges. Needs the probes.
Draft balanced_draft(const Evidence& evidence, const Choice& int8, bool equalized);

// Fills `input_steps` and `factors`, and starts `bias_changes` anew.
void round_draft(const Evidence& evidence, Draft& draft, bool compensate);

}  // namespace tare
