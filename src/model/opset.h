// Moves a model to another opset without changing what it computes.
//
// Most changes between opsets turn an attribute into an input, so one table serves both directions. libonnx's
// converter is not used: it moves Upsample's sampling points, and lowers almost nothing.
#pragma once

#include "model/graph.h"

namespace tare {

// Raises from 7 or later to at most 19, or lowers to 13 or later, spelling out operators that the older opset lacks.
// Throws Error, naming the node, if something has no equivalent there; the model is then unchanged.
void convert_opset(Model& model, int opset);

// The same, but where that fails or leaves an invalid model, the model as it is.
Model lowered_if_possible(const Model& model, int opset);

}  // namespace tare
