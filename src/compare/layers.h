// From sources and their blame to the table of layers.
#pragma once

#include "compare/blame.h"
#include "compare/measure.h"

namespace tare {

// Sets `layers`, `unexplained` and the lists of what has no partner.
void list_layers(Comparison& comparison, const Model& reference, const Alignment& alignment, const Clean& clean,
                 const Measured& measured, const Blame& blame);

// For saved inner tensors: a row for the node that writes each, with the error that it has and that it adds.
void list_saved_layers(Comparison& comparison, const Model& model, const Measured& measured);

}  // namespace tare
