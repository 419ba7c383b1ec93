// As it loads a model, ONNX Runtime quantizes any float Conv, ConvTranspose or Gemm that stands between a DQ and a Q,
// with one scale for the whole weight. A layer that was left float to spare it is then the coarsest of all.
//
// A shield is a LeakyRelu with a slope of 1 behind the layer. It changes no value and hides the Q, and only later is it
// fused into the layer's kernel.
#pragma once

#include "model/graph.h"

namespace tare {

// For a layer that ONNX Runtime would quantize, the last node that it folds into that layer. Otherwise null.
const Node* needs_shield(const Model& model, const Index& index, const Node& layer);

void add_shields(Model& model);

inline bool is_shield(const Node& node) { return node.is("LeakyRelu") && node.real("alpha", 0) == 1; }

}  // namespace tare
