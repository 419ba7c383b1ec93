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
};

struct RoundingJob {
  const Layer& layer;
  Tensor weight;
  Target target;
  float input_step;
  std::vector<float> bias;
  // Without these, each weight goes to its nearest level.
  const Gram* gram = nullptr;
  const Transform* input = nullptr;
};

Rounded round_weights(const RoundingJob& job);

// For a constant factor that is no plain weight: one scale, nearest levels.
Rounded round_constant(const Tensor& constant, Target target);

}  // namespace tare
