// Writes FP16 into a graph's types, as strongly typed TensorRT needs it.
//
// Each node computes in one precision, and a Cast stands wherever a reader's differs from the writer's. A Q takes its
// input's type and a DQ its reader's, so no Cast parts a Q from its DQ or a DQ from its layer.
#pragma once

#include "half/regions.h"

namespace tare {

// `model` is FP32 inside and may have gained nodes, Q/DQ pairs among them, since `survey`. Besides `fp32`, a node stays
// FP32 if its schema demands it or if its constants or scales do not fit FP16: nothing is clamped.
// Inputs and outputs keep their types, unless `half_io` makes those FP16 that FP16 nodes read or write.
Model to_half(Model model, const Survey& survey, const Fp32Nodes& fp32, bool half_io);

}  // namespace tare
