// ONNX Runtime's CPU provider runs an FP16 graph in FP32 and drops the Casts between neighbours, so it neither rounds
// nor overflows. It does keep a Cast to FP16 that is followed at once by a Cast back, and that is a GPU's storage.
#pragma once

#include "model/graph.h"

namespace tare {

// An FP32 model that rounds each FP16 result, except a DequantizeLinear's, which an engine fuses into its reader.
// Rounded tensors keep their names, inputs and outputs their types. A model without FP16 comes back unchanged.
// Sums within one operator stay FP32.
Model with_half_rounding(Model model);

// Whether each value of the result is one of the inputs' values, so that it needs no rounding of its own.
bool only_selects(const Node& node);

}  // namespace tare
