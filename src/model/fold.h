// Float-to-float rewrites that bring an exported graph to its plain form. None changes what the model computes.
#pragma once

#include "model/graph.h"

namespace tare {

// Makes all FP16 tensors FP32, with Casts at the inputs and outputs so that their types stay.
void widen_half(Model& model);

// Removes Identity, Dropout, and multiplication by one.
void drop_identities(Model& model);

// Equal Slices of one tensor become one. Exporters repeat them for x[..., ::2, ::2] and x[..., ::2, 1::2].
void merge_slices(Model& model);

// Zero padding before a Conv or an AveragePool becomes that node's own.
void fold_padding(Model& model);

// layer -> BatchNormalization, or a Mul, Div, Add or Sub by a constant for each channel, becomes one layer:
//   a * (W x + b) + c = (a W) x + (a b + c)
// Gemm's alpha and beta go into its constants too. The layer keeps its name and takes over the later result's.
void fold_affine(Model& model);

// A node that computes scale * x + shift along one axis from constants.
struct Affine {
  size_t data;  // the input that is x
  std::vector<float> scale, shift;
};
std::optional<Affine> as_affine(const Model& model, const Node& node, size_t rank, int axis, int64_t channels);

}  // namespace tare
