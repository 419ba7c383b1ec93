// A rule turns the gradient at a node's results into the gradient at one of its inputs, by appending nodes.
// The survey's shapes are only examples: rules take ranks from it, and sizes from Shape nodes.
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
struct GradientTerm {
  Tape* tape = nullptr;
  std::string name;

  explicit operator bool() const { return !name.empty(); }
  // The operator `op` on this and further inputs.
  GradientTerm then(const std::string& op, const std::vector<GradientTerm>& more = {},
                    Attributes attributes = {}) const;
  GradientTerm then(Kernel kernel, const std::vector<GradientTerm>& more) const;
  GradientTerm number(float value) const;
  GradientTerm ints(const Ints& values) const;

  const Tensor* constant() const;
  const Shape& example() const;
  int64_t rank() const { return std::ssize(example()); }
  GradientTerm shape() const { return then("Shape"); }
  GradientTerm sizes(int64_t start, int64_t end) const { return then("Shape", {}, {{"start", start}, {"end", end}}); }
  GradientTerm reshaped(const GradientTerm& shape) const {
    return then("Reshape", {shape}, {{"allowzero", int64_t{1}}});
  }
  GradientTerm sum(const Ints& axes) const { return then("ReduceSum", {ints(axes)}); }
  GradientTerm mask() const { return then("Cast", {}, {{"to", static_cast<int64_t>(DType::f32)}}); }
  GradientTerm swapped(int64_t a, int64_t b, int64_t rank) const;
};

GradientTerm operator+(const GradientTerm& a, const GradientTerm& b);
GradientTerm operator-(const GradientTerm& a, const GradientTerm& b);
GradientTerm operator*(const GradientTerm& a, const GradientTerm& b);
GradientTerm operator/(const GradientTerm& a, const GradientTerm& b);
GradientTerm operator+(const GradientTerm& a, float b);
GradientTerm operator-(float a, const GradientTerm& b);
GradientTerm operator*(const GradientTerm& a, float b);
GradientTerm concat(const std::vector<GradientTerm>& parts, int64_t axis);

struct Step {
  const Node& node;
  size_t input;                         // whose gradient is wanted
  GradientTerm x, y, g;                 // that input, the first result, and its gradient
  std::vector<GradientTerm> gradients;  // of all results; empty where none came back

  GradientTerm in(size_t index) const { return {x.tape, node.has_input(index) ? node.inputs[index] : ""}; }
  // Sums a gradient of the result's shape over the axes along which x was broadcast.
  GradientTerm unbroadcast(const GradientTerm& gradient) const;
};

using Rule = GradientTerm (*)(const Step&);
using Rules = std::map<std::string_view, Rule>;

Rules elementwise_rules();
Rules layer_rules();
Rules movement_rules();

// The gradient at x of x * s, where s = Sigmoid(x): one pass instead of four.
GradientTerm swish_gradient(const GradientTerm& g, const GradientTerm& x, const GradientTerm& s);

}  // namespace tare
