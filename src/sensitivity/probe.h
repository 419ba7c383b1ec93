// One backward pass tells how much every tensor matters: with a random vector sent back from the outputs, the
// gradient at a tensor, dotted with an error made there and squared, estimates that error's share of the output error.
//
// The pass is a graph of ordinary operators appended to the model (backward.h), so ONNX Runtime runs it. A watch from
// which no gradient can come back (inside a body, or before an operator without a rule) is blind: an extra forward run
// with a little noise added there measures the gradient's size, and its signs are random.
#pragma once

#include "run/survey.h"

namespace tare {

struct Watch {
  std::string tensor;  // an FP32 activation or graph input
  Names readers;       // the gradient that comes back through the nodes with these names only; empty: through all
  std::string shown;   // if set, `see` gets this tensor of the same shape in place of the watched one's value
};

// Given the values of all `outputs`, the gradient to send back from each (same shapes, FP32).
using Seed = std::function<std::vector<Tensor>(std::span<const Tensor> outputs)>;
// Called inside the run, so the gradient is freed at once. Both have the same shape. Called once per watch and run,
// except that a watch in a branch that was not taken is skipped.
using See = std::function<void(size_t watch, const Tensor& value, const Tensor& gradient)>;

class Probe {
 public:
  // `outputs` are any FP32 tensors of the main graph.
  Probe(const Model& model, const Survey& survey, const Names& outputs, const std::vector<Watch>& watches,
        const Runtime& runtime);
  // Thread-safe and deterministic.
  void run(const Sample& sample, const Seed& seed, const See& see) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace tare
