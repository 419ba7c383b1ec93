// MatMul -> Add becomes Reshape -> Gemm -> Reshape, so that the bias is the layer's own and costs no pass over its
// result. TensorRT 8 also promises per-channel weights only for a product of two matrices.
#pragma once

#include "plan/layers.h"

namespace tare {

// Only in a model whose shapes cannot vary. `model` is a copy of the surveyed one, with any Q/DQ pairs; nodes for which
// `keep` holds stay as they are.
void merge_biases(Model& model, const Survey& survey, const std::vector<Layer>& layers,
                  const std::function<bool(const std::string&)>& keep);

}  // namespace tare
