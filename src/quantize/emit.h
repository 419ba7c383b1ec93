// Turns a draft into Q/DQ nodes in the target's form, in an FP32 graph.
//
//                 activations             weights            bias
//   tensorrt      int8, zero point 0      int8 -> DQ         float
//   tensorrt-8    int8, zero point 0      float -> Q -> DQ   float
//   onnxruntime   uint8, any zero point   int8 -> DQ         int32 -> DQ
#pragma once

#include "quantize/draft.h"

namespace tare {

// `model` is the draft's equalized model, or a copy of it with more nodes.
Model emit(const Evidence& evidence, const Draft& draft, Model model);
inline Model emit(const Evidence& evidence, const Draft& draft) { return emit(evidence, draft, draft.equalized.model); }

}  // namespace tare
