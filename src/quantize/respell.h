// ONNX Runtime's CPU provider runs float arithmetic node by node, and is far quicker at some spellings than at others.
// Once the layers are INT8, that arithmetic is much of the time that is left. No value changes but for FP32's rounding.
#pragma once

#include "model/graph.h"

namespace tare {

// - A Mul and an Add by constants for each channel become a BatchNormalization: one pass instead of two.
// - An operand that broadcasts in runs of a few values, such as (x, y) pairs against a window of offsets, is expanded
//   first, since each run costs as much as a hundred values.
// - An image's four phases are not sliced out for a convolution (interleave.h).
// - A model with an AveragePool leaves opset 19, whose kernel for it is four times slower.
void respell_for_cpu(Model& model);

}  // namespace tare
