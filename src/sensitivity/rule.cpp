#include "sensitivity/rule.h"

#include <algorithm>
#include <numeric>

namespace tare {
namespace {

Names names_of(const GradientTerm& first, const std::vector<GradientTerm>& more) {
  Names names{first.name};
  for (const GradientTerm& term : more) names.push_back(term.name);
  return names;
}

}  // namespace

GradientTerm GradientTerm::then(const std::string& op, const std::vector<GradientTerm>& more,
                                Attributes attributes) const {
  return {tape, tape->editor.add(tape->nodes, "back", op, names_of(*this, more), std::move(attributes))};
}

GradientTerm GradientTerm::then(Kernel kernel, const std::vector<GradientTerm>& more) const {
  tape->nodes.push_back(hook_node(tape->editor, tape->kernels.size(), names_of(*this, more)));
  tape->kernels.push_back(std::move(kernel));
  return {tape, tape->nodes.back().outputs[0]};
}

GradientTerm GradientTerm::number(float value) const { return {tape, tape->editor.scalar(value)}; }
GradientTerm GradientTerm::ints(const Ints& values) const { return {tape, tape->editor.ints(values)}; }
const Tensor* GradientTerm::constant() const { return tape->model.constant(name); }
const Shape& GradientTerm::example() const { return *shape_of(tape->model, tape->survey, name); }

GradientTerm GradientTerm::swapped(int64_t a, int64_t b, int64_t rank) const {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[a], order[b]);
  return then("Transpose", {}, {{"perm", order}});
}

GradientTerm operator+(const GradientTerm& a, const GradientTerm& b) { return a.then("Add", {b}); }
GradientTerm operator-(const GradientTerm& a, const GradientTerm& b) { return a.then("Sub", {b}); }
GradientTerm operator*(const GradientTerm& a, const GradientTerm& b) { return a.then("Mul", {b}); }
GradientTerm operator/(const GradientTerm& a, const GradientTerm& b) { return a.then("Div", {b}); }
GradientTerm operator+(const GradientTerm& a, float b) { return a + a.number(b); }
GradientTerm operator-(float a, const GradientTerm& b) { return b.number(a) - b; }
GradientTerm operator*(const GradientTerm& a, float b) { return b == 1 ? a : a * a.number(b); }

GradientTerm concat(const std::vector<GradientTerm>& parts, int64_t axis) {
  return parts[0].then("Concat", {parts.begin() + 1, parts.end()}, {{"axis", axis}});
}

GradientTerm Step::unbroadcast(const GradientTerm& gradient) const {
  const Seen &from = x.tape->survey.at(x.name), &to = x.tape->survey.at(y.name);
  // Equal examples settle it, unless a size of one may be what keeps them equal.
  const bool ones = std::ranges::contains(from.shape | std::views::drop(1), 1);
  if (from.shape == to.shape && (to.fixed || (!from.fixed && !ones))) return gradient;
  const GradientTerm aligned = concat({x.ints(Ints(y.rank() - x.rank(), 1)), x.shape()}, 0);
  const GradientTerm axes = aligned.then("Equal", {x.ints({1})}).then("NonZero").reshaped(x.ints({-1}));
  return gradient.then("ReduceSum", {axes}, {{"noop_with_empty_axes", int64_t{1}}}).reshaped(x.shape());
}

}  // namespace tare
