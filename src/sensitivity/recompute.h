// A backward pass reads most activations, and all that it reads stays in memory until the forward pass has ended. But
// most of them follow cheaply from others: an activation function, a sum or a Concat of layers' results. Those are
// computed a second time, just before they are needed, and the first copy is freed as in any forward run.
#pragma once

#include "sensitivity/rule.h"

namespace tare {

// Adds the second copies to the tape's nodes, and makes those nodes and the hooks read them. `tidy` then drops the
// copies that nothing reads.
void recompute_cheap_tensors(Tape& tape, std::span<Node> hooks);

}  // namespace tare
