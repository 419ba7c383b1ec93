// ONNX Runtime executes everything; this is the only door to it.
//
// A session runs each sample on one thread, and any number of threads may run it at once. That is faster than
// threads within an operator, and makes results independent of the thread count.
//
// A hook is a node that calls back into C++ in the middle of a run. It sees a tensor while that is still in the
// cache, and the tensor is freed at once, where an extra graph output would live until the run ends.
#pragma once

#include <memory>

#include "model/graph.h"
#include "tare/runtime.h"

namespace tare {

enum class Kernels {
  as_written,   // Q/DQ pairs are evaluated as they stand, around float kernels: the same on any processor
  backward,     // the same, but nothing stays in memory past its last reader, and no two nodes are merged
  integer,      // fused into integer kernels, as a deployed ONNX Runtime does
  unoptimized,  // no graph optimization at all: quickest to open, for a run or two
};

// The inputs are valid only during the call. Returns the hook node's FP32 result, or nothing if no node reads it.
using Hook = std::function<Tensor(size_t id, std::span<const Tensor> inputs)>;

// Within a hook: uninitialized room for its result, which saves a copy. The hook fills it and returns nothing.
std::span<float> hook_result(const Shape& shape);

Node hook_node(Editor& editor, size_t id, Names inputs);

// Adds hook i on the tensors taps[i], in the graph that defines the first of them. List taps in running order.
Model with_taps(Model model, const std::vector<Names>& taps);

class Session {
 public:
  // Throws Error with ONNX Runtime's reason if it refuses the model.
  // With `fused_copy`, the graph is also written there as fused, before any change of layout.
  Session(const Model& model, const Runtime& runtime, Kernels kernels = Kernels::as_written,
          const std::filesystem::path& fused_copy = {});

  // The graph's outputs in order; one that is no numeric tensor comes back with the type `unknown`.
  std::vector<Tensor> run(const Sample& sample, const Hook& hook = {}) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tare
