#include "model/shorten.h"

#include <algorithm>
#include <cmath>

#include "base/broadcast.h"

namespace tare {
namespace {

// A node that adds a finite FP32 constant to its data, or multiplies it by one.
struct Operation {
  Node* node;
  std::string data;
  bool multiplies;
  Shape shape;
  std::vector<double> operand;
};

std::optional<Operation> as_operation(const Model& model, const Node* node) {
  if (node == nullptr || !node->is_any({"Mul", "Div", "Add", "Sub"})) return {};
  const size_t data = node->is_any({"Mul", "Add"}) && model.constant(*node, 0) != nullptr ? 1 : 0;
  const Tensor* constant = model.constant(*node, 1 - data);
  if (constant == nullptr || constant->type != DType::f32) return {};
  Operation result{const_cast<Node*>(node), node->inputs[data], node->is_any({"Mul", "Div"}), constant->shape};
  for (const double value : constant->values()) {
    result.operand.push_back(node->is("Div") ? 1 / value : node->is("Sub") ? -value : value);
    if (!std::isfinite(result.operand.back())) return {};
  }
  return result;
}

bool is_scalar(const std::optional<Operation>& operation, bool multiplies, double value) {
  return operation && operation->multiplies == multiplies && operation->shape.size() <= 1 &&
         operation->operand.size() == 1 && std::abs(operation->operand[0] / value - 1) < 1e-6;
}

bool is_relu6(const Model& model, const Node& node) {
  const auto bound = [&](size_t input, float value) {
    const Tensor* constant = model.constant(node, input);
    return constant != nullptr && to_vector<float>(*constant) == std::vector{value};
  };
  return node.is("Clip") && bound(1, 0) && bound(2, 6);
}

// The chain as scale * x + shift. None if a constant would grow, or leave the range in which that is as exact.
std::optional<std::array<Tensor, 2>> combined(std::span<const Operation> chain) {
  std::array<Shape, 2> shapes;
  std::array<std::vector<double>, 2> parts{{{1}, {0}}};
  for (const Operation& step : chain) {
    for (size_t k = step.multiplies ? 0 : 1; k < 2; ++k) {
      const auto joint = joint_shape(shapes[k], step.shape);
      if (!joint || element_count(*joint) > std::max(element_count(shapes[k]), element_count(step.shape))) return {};
      std::vector<double> next;
      for (const auto [own, other] :
           std::views::zip(broadcast_indices(shapes[k], *joint), broadcast_indices(step.shape, *joint)))
        next.push_back(step.multiplies ? parts[k][own] * step.operand[other] : parts[k][own] + step.operand[other]);
      std::tie(shapes[k], parts[k]) = std::pair(*joint, std::move(next));
    }
  }
  // A large shift would cancel a large product, which FP16 holds too coarsely.
  const auto large = [](double value) { return std::abs(value) > 16; };
  if (std::ranges::any_of(parts[1], large) || std::ranges::any_of(parts[0], large)) return {};
  const auto tensor = [&](size_t k) {
    return make_tensor(shapes[k], std::vector<float>(parts[k].begin(), parts[k].end()));
  };
  return std::array{tensor(0), tensor(1)};
}

}  // namespace

void shorten_hard_swish(Model& model) {
  Editor editor(model);
  const Index index(model.graph);
  for (Node& clip : model.graph.nodes) {
    if (!is_relu6(model, clip) || index.sole_reader(clip.inputs[0]) != &clip) continue;
    const auto shift = as_operation(model, index.producer(clip.inputs[0]));
    const Node* next = index.sole_reader(clip.outputs[0]);
    if (!is_scalar(shift, false, 3) || next == nullptr) continue;
    // The sixth comes before or after the product with x.
    const bool gates = next->is("Mul") && std::ranges::contains(next->inputs, shift->data);
    const auto sixth = as_operation(model, gates ? index.sole_reader(next->outputs[0]) : next);
    if (!is_scalar(sixth, true, 1.0 / 6)) continue;
    clip.op = "HardSigmoid";
    clip.inputs = {shift->data};
    clip.attributes = {{"alpha", 1.F / 6}, {"beta", 0.5F}};
    // These hold a sixth of what they did, so they must not be taken for those tensors.
    std::string tensor = clip.outputs[0] = editor.fresh(clip.outputs[0] + "/sixth");
    if (gates) {
      Node& product = const_cast<Node&>(*next);
      product.inputs = {shift->data, tensor};
      tensor = product.outputs[0] = editor.fresh(product.outputs[0] + "/sixth");
    }
    sixth->node->op = "Mul";
    sixth->node->inputs = {tensor, editor.scalar(1)};
  }
  tidy(model);
}

void shorten_arithmetic(Model& model) {
  Editor editor(model);
  const Index index(model.graph);
  std::unordered_set<const Node*> seen;
  for (const Node& first : model.graph.nodes) {
    std::vector<Operation> chain;
    for (auto step = as_operation(model, &first); step && seen.insert(step->node).second;
         step = as_operation(model, index.sole_reader(step->node->outputs[0])))
      chain.push_back(*step);
    const auto parts = chain.size() < 3 ? std::nullopt : combined(chain);
    if (!parts) continue;
    Node &product = *chain.front().node, &sum = *chain.back().node;
    product.op = "Mul";
    product.inputs = {chain.front().data, editor.constant(product.name + "/scale", (*parts)[0])};
    product.outputs[0] = editor.fresh(product.name + "/scaled");
    sum.op = "Add";
    sum.inputs = {product.outputs[0], editor.constant(sum.name + "/shift", (*parts)[1])};
  }
  tidy(model);
}

}  // namespace tare
