// Computes, in one run, every tensor that depends on constants alone. Exporters leave weights behind Transpose,
// Cast and Reshape nodes, where they would pass for activations.
#pragma once

#include "model/graph.h"
#include "tare/runtime.h"

namespace tare {

// Q/DQ nodes stay, and so do results far larger than the constants that they come from.
void fold_constants(Model& model, const Runtime& runtime);

}  // namespace tare
