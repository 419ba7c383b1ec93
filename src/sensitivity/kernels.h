// The steps of a backward pass that ONNX's operators would do slowly or not at all. Each is the body of a hook node,
// whose inputs are named beside it; g is the gradient at the result y of the input x.
#pragma once

#include "sensitivity/rule.h"

namespace tare {

// (g, v): g times `inside` where low < v < high, and times `outside` elsewhere.
Kernel gate_kernel(float low, float high, float inside, float outside);
// (g, y) of Sigmoid.
void sigmoid_kernel(std::span<const Tensor> inputs);
// (g, x, s) of x * s, where s = Sigmoid(x).
void swish_kernel(std::span<const Tensor> inputs);
// (g, y) of Softmax along the last axis.
void softmax_kernel(std::span<const Tensor> inputs);

// (g, places, shape of x): adds each g to the element of x at its place. Places count from `first`; lower ones are
// nowhere.
Kernel scatter_kernel(int first);
// (g, x, y) of a 2-D MaxPool without dilation.
Kernel max_pool_kernel(const Node& pool);
// (g, shape of x) of a 2-D Conv: g with zeros between and around, so that a Conv of stride one finishes the job.
Kernel spread_kernel(const Node& conv, const Ints& kernel);

// (g, x) of x / sqrt(mean(x^2) + epsilon), after taking off the mean if `centred`. The axes from `axis` on are split
// into `groups` runs, each normalized by itself.
Kernel normalization_kernel(int axis, int64_t groups, float epsilon, bool centred);

// (g, x, grid) of a bilinear or nearest 2-D GridSample, for input 0 or 1.
Kernel grid_sample_kernel(const Node& node, size_t input);

}  // namespace tare
