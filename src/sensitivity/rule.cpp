#include "sensitivity/rule.h"

#include <algorithm>
#include <numeric>

namespace tare {
namespace {

Names names_of(const Term& first, const std::vector<Term>& more) {
  Names names{first.name};
  for (const Term& term : more) names.push_back(term.name);
  return names;
}

}  // namespace

Term Term::then(const std::string& op, const std::vector<Term>& more, Attributes attributes) const {
  return {tape, tape->editor.add(tape->nodes, "back", op, names_of(*this, more), std::move(attributes))};
}

Term Term::then(Kernel kernel, const std::vector<Term>& more) const {
  tape->nodes.push_back(hook_node(tape->editor, tape->kernels.size(), names_of(*this, more)));
  tape->kernels.push_back(std::move(kernel));
  return {tape, tape->nodes.back().outputs[0]};
}

Term Term::number(float value) const { return {tape, tape->editor.scalar(value)}; }
Term Term::ints(const Ints& values) const { return {tape, tape->editor.ints(values)}; }
const Tensor* Term::constant() const { return tape->model.constant(name); }
const Shape& Term::example() const { return *shape_of(tape->model, tape->survey, name); }

Term Term::swapped(int64_t a, int64_t b, int64_t rank) const {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[a], order[b]);
  return then("Transpose", {}, {{"perm", order}});
}

Term operator+(const Term& a, const Term& b) { return a.then("Add", {b}); }
Term operator-(const Term& a, const Term& b) { return a.then("Sub", {b}); }
Term operator*(const Term& a, const Term& b) { return a.then("Mul", {b}); }
Term operator/(const Term& a, const Term& b) { return a.then("Div", {b}); }
Term operator+(const Term& a, float b) { return a + a.number(b); }
Term operator-(float a, const Term& b) { return b.number(a) - b; }
Term operator*(const Term& a, float b) { return b == 1 ? a : a * a.number(b); }

Term concat(const std::vector<Term>& parts, int64_t axis) {
  return parts[0].then("Concat", {parts.begin() + 1, parts.end()}, {{"axis", axis}});
}

Term Step::unbroadcast(const Term& gradient) const {
  const Seen &from = x.tape->survey.at(x.name), &to = x.tape->survey.at(y.name);
  // Equal examples settle it, unless a size of one may be what keeps them equal.
  const bool ones = std::ranges::contains(from.shape | std::views::drop(1), 1);
  if (from.shape == to.shape && (to.fixed || (!from.fixed && !ones))) return gradient;
  const Term aligned = concat({x.ints(Ints(y.rank() - x.rank(), 1)), x.shape()}, 0);
  const Term axes = aligned.then("Equal", {x.ints({1})}).then("NonZero").reshaped(x.ints({-1}));
  return gradient.then("ReduceSum", {axes}, {{"noop_with_empty_axes", int64_t{1}}}).reshaped(x.shape());
}

}  // namespace tare
