// A rule turns the gradient at a node's results into the gradient at one of its inputs, by appending nodes.
// The survey's shapes are only examples: rules take ranks from it, and sizes from Shape nodes, which ONNX Runtime
// folds away where they are static.
#pragma once

#include "run/survey.h"

namespace tare {

// The body of a hook node that computes: it writes to hook_result.
using Kernel = std::function<void(std::span<const Tensor> inputs)>;

// The graph under construction.
struct Tape {
  Model& model;
  const Survey& survey;
  Editor editor{model};
  std::vector<Node> nodes;
  std::vector<Kernel> kernels;  // by hook id
};

// A tensor on the tape, so that formulas read as formulas. An empty one is a rule's "I cannot".
struct Term {
  Tape* tape = nullptr;
  std::string name;

  explicit operator bool() const { return !name.empty(); }
  // The operator `op` on this and further inputs.
  Term then(const std::string& op, const std::vector<Term>& more = {}, Attributes attributes = {}) const;
  Term then(Kernel kernel, const std::vector<Term>& more) const;
  Term number(float value) const;
  Term ints(const Ints& values) const;

  const Tensor* constant() const;
  const Shape& example() const;
  int64_t rank() const { return std::ssize(example()); }
  Term shape() const { return then("Shape"); }
  Term sizes(int64_t start, int64_t end) const { return then("Shape", {}, {{"start", start}, {"end", end}}); }
  Term reshaped(const Term& shape) const { return then("Reshape", {shape}, {{"allowzero", int64_t{1}}}); }
  Term sum(const Ints& axes) const { return then("ReduceSum", {ints(axes)}); }
  Term mask() const { return then("Cast", {}, {{"to", static_cast<int64_t>(DType::f32)}}); }
  Term swapped(int64_t a, int64_t b, int64_t rank) const;
};

Term operator+(const Term& a, const Term& b);
Term operator-(const Term& a, const Term& b);
Term operator*(const Term& a, const Term& b);
Term operator/(const Term& a, const Term& b);
Term operator+(const Term& a, float b);
Term operator-(float a, const Term& b);
Term operator*(const Term& a, float b);
Term concat(const std::vector<Term>& parts, int64_t axis);

struct Step {
  const Node& node;
  size_t input;                 // whose gradient is wanted
  Term x, y, g;                 // that input, the first result, and its gradient
  std::vector<Term> gradients;  // of all results; empty where none came back

  Term in(size_t index) const { return {x.tape, node.has_input(index) ? node.inputs[index] : ""}; }
  // Sums a gradient of the result's shape over the axes along which x was broadcast.
  Term unbroadcast(const Term& gradient) const;
};

using Rule = Term (*)(const Step&);
using Rules = std::map<std::string_view, Rule>;

Rules elementwise_rules();
Rules layer_rules();
Rules movement_rules();

// The gradient at x of x * s, where s = Sigmoid(x): one pass instead of four.
Term swish_gradient(const Term& g, const Term& x, const Term& s);

}  // namespace tare
