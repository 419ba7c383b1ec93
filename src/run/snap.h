// ONNX Runtime takes a Q/DQ pair in two slow passes, which are up to half of a simulated run. A snap does the same
// arithmetic in one, bit for bit.
#pragma once

#include "model/graph.h"

struct OrtCustomOp;

namespace tare {

inline constexpr const char* own_domain = "tare";

const OrtCustomOp* snap_operator();

// Replaces the pairs that round an FP32 activation with one scale. They then run only on the processor.
void snap_pairs(Model& model);

}  // namespace tare
