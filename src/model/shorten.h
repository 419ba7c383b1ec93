// Exporters spell out arithmetic that needs fewer passes over a tensor. ONNX Runtime makes each pass by itself, so
// these rewrites speed up both calibration and the result.
#pragma once

#include "model/graph.h"

namespace tare {

// x * Clip(x + 3, 0, 6) / 6 becomes x * HardSigmoid(x) * 1. The one is a free place for equalization's gains, and
// runtimes drop it if it stays.
void shorten_hard_swish(Model& model);

// Three or more Mul, Div, Add and Sub by constants in a row become one Mul and one Add.
void shorten_arithmetic(Model& model);

}  // namespace tare
