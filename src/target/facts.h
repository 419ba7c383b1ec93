// What rules ask about a model, worked out once.
//
// Types come from ONNX's inference and are then settled: where a node's inputs disagree, its result takes the type
// that it will have once mended. So a mismatch is reported where it arises and not at every node after it.
#pragma once

#include "model/io.h"
#include "tare/runtime.h"
#include "target/platform.h"

namespace tare {

// An operator's typing, from ONNX's schema. Parameters of one group must have one type.
struct Signature {
  struct Parameter {
    std::string group;  // empty: free
    std::vector<DType> allowed;
  };
  std::vector<Parameter> inputs, outputs;  // the last of each stands for all further ones
  int since = 0;
};
std::optional<Signature> find_signature(const std::string& op, int opset);

// An input whose type its operator does not take, at all or beside the input `other`.
struct WrongType {
  size_t input;
  DType wanted;
  std::optional<size_t> other;
};

// Sees through Identity, as parsers do.
const Tensor* constant_behind(const Model& model, const Index& index, const Node& node, size_t input);

struct Facts {
  const Model& model;
  Platform platform;
  const Runtime* runtime = nullptr;
  Index index;
  Types types;
  std::unordered_map<std::string, std::vector<WrongType>> wrong_types;  // by node name
  std::unordered_map<std::string, std::string> type_source;  // the tensor that handed its type on to this one
  std::unordered_set<std::string> fixed;                     // computed from constants alone

  Facts(const Model& model, const Platform& platform);

  DType type(const std::string& tensor) const;
  DType type(const Node& node, size_t input) const;
  const Shape* shape(const std::string& tensor) const;
  const Shape* shape(const Node& node, size_t input) const;
  int rank(const Node& node, size_t input) const;  // -1 if unknown
  const Tensor* constant(const Node& node, size_t input) const { return constant_behind(model, index, node, input); }
  const Node* producer(const Node& node, size_t input) const;
  bool is_fixed(const Node& node, size_t input) const {
    return node.has_input(input) && fixed.contains(node.inputs[input]);
  }
  // "'a' is int64 (from Shape node 'b')"
  std::string describe(const std::string& tensor) const;

  // The DQ that gives this input, perhaps through nodes that only move data.
  const Node* dequantizer(const Node& node, size_t input) const;
  // The integer (or FP8, FP4) type on the quantized side of a Q or DQ.
  DType stored_type(const Node& node) const;
  // A layer with both factors quantized.
  bool is_quantized_layer(const Node& node) const;
};

// By name alone: TensorRT ignores an operator's domain, and ONNX Runtime's own domain has both.
inline bool is_q(const Node* node) { return node != nullptr && node->op == "QuantizeLinear"; }
inline bool is_dq(const Node* node) { return node != nullptr && node->op == "DequantizeLinear"; }
// Whether the node only moves or picks elements of input 0, so that Q and DQ commute with it.
bool moves_data(const Node& node);
bool is_half(DType type);
bool is_float(DType type);

constexpr float largest_half = 65504;

}  // namespace tare
