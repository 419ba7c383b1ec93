// The best that a table can do. It cannot rescale channels, round weights or move biases, so of quantize's means it
// has two: ranges chosen by their effect on the outputs, and layers left out of INT8.
#pragma once

#include "quantize/candidate.h"
#include "tare/table.h"

namespace tare {

struct Hybrid {
  Draft draft;
  Candidate candidate;
};

// As much INT8 as meets the budget. If only a model without INT8 would, the best with all of it.
Hybrid search_hybrid(Evidence& evidence, Bench& bench, const Choice& allowed);

// Puts the draft's ranges into the table. With `trim`, it then drops every tensor that the INT8 layers do not need,
// so that TensorRT runs nothing else in INT8: no other layer, no softmax or norm, and no decoding head.
void write_draft(Table& table, const Model& original, const Bench& bench, const Draft& draft, bool trim);

}  // namespace tare
