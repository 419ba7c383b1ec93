// Rounds a layer's weights to INT8.
//
// With the covariance H of its patches and the variance N of its input's own rounding, the layer's error is least for
// the weights W H (H + N)^-1. They are rounded one input at a time, and each error is made up for by the inputs that
// are still to come, as in GPTQ. The bias takes what that does to the mean.
//
// Processors without VNNI add two neighbouring products in 16 bits, which saturate. For ONNX Runtime, neighbours of one
// sign therefore add up to at most 128; 7-bit weights would be as safe, but coarser on every row.
#pragma once

#include "repair/equalize.h"

namespace tare {

struct Rounded {
  Tensor integers;                 // in the file's layout
  std::vector<float> scales;       // one, or one for each row
  std::vector<float> bias_change;  // empty if there is none
  std::vector<float> mean_sums;    // beside it: each row's integers times the mean input
};

struct RoundingJob {
  const Layer& layer;
  Tensor weight;
  Target target;
  float input_step;
  const Transform& input;
  const Gram* gram;  // without it, each weight goes to its nearest level
  std::vector<float> bias;
};

Rounded round_weights(const RoundingJob& job);

// A bias that undoes large offsets needs more than FP16's 11 bits, and its error is the same at every position. Each
// scale moves by a few of its last bits, which shifts the row's mean, until the bias that is then needed is an FP16
// number.
void fit_to_half(std::vector<float>& bias, Rounded& rounded);

// For a constant factor that is no plain weight: one scale, nearest levels.
Rounded round_constant(const Tensor& constant, Target target);

}  // namespace tare
