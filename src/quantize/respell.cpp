#include "quantize/respell.h"

#include "model/fold.h"
#include "model/opset.h"
#include "quantize/interleave.h"

namespace tare {
namespace {

struct Speller {
  Model& model;
  const Types types = infer_types(model);
  const Index index{model.graph};
  Editor editor{model};
  std::vector<Node> added;

  // Empty unless the tensor is known to be FP32.
  Shape shape(const std::string& tensor) const {
    const auto found = types.find(tensor);
    return found != types.end() && found->second.type == DType::f32 ? found->second.shape.value_or(Shape{}) : Shape{};
  }

  void merge_affine(Node& sum) {
    const Shape result = shape(sum.outputs[0]);
    if (!sum.is("Add") || result.size() < 3 || result[1] < 1) return;
    const auto affine = [&](const Node& node) { return as_affine(model, node, result.size(), 1, result[1]); };
    const auto shift = affine(sum);
    const Node* product = shift ? index.producer(sum.inputs[shift->data]) : nullptr;
    if (product == nullptr || !product->is("Mul") || index.sole_reader(product->outputs[0]) != &sum) return;
    const auto scale = affine(*product);
    const Shape input = scale ? shape(product->inputs[scale->data]) : Shape{};
    if (input.size() != result.size() || input[1] != result[1]) return;
    const auto each = [&](const std::string& part, std::vector<float> values) {
      return editor.constant(sum.name + part, make_tensor({result[1]}, std::move(values)));
    };
    sum.op = "BatchNormalization";
    sum.inputs = {product->inputs[scale->data], each("/scale", scale->scale), each("/shift", shift->shift),
                  each("/mean", std::vector(result[1], 0.F)), each("/variance", std::vector(result[1], 1.F))};
    sum.attributes = {{"epsilon", 0.F}};
  }

  void expand_short_runs(Node& node) {
    if (!node.is_any({"Add", "Sub", "Mul", "Div"})) return;
    const size_t data = model.constant(node, 0) != nullptr ? 1 : 0;
    const Tensor* constant = model.constant(node, 1 - data);
    const Shape operand = shape(node.inputs[data]);
    if (constant == nullptr || constant->size() < 32) return;
    int64_t run = 1;
    for (const auto [own, other] :
         std::views::zip(operand | std::views::reverse, constant->shape | std::views::reverse)) {
      if (own == other) {
        run *= own;
        continue;
      }
      if (own == 1 && run > 1 && run <= 8)
        node.inputs[data] =
            editor.add(added, node.name + "/expanded", "Expand", {node.inputs[data], editor.ints(constant->shape)});
      return;
    }
  }
};

}  // namespace

void respell_for_cpu(Model& model) {
  Speller speller{model};
  for (Node& node : model.graph.nodes) {
    speller.merge_affine(node);
    speller.expand_short_runs(node);
  }
  interleave_phases(model, speller.types);
  model.graph.nodes.append_range(std::move(speller.added));
  tidy(model);
  if (model.opset == 19 && std::ranges::contains(model.graph.nodes, "AveragePool", &Node::op))
    model = lowered_if_possible(model, 18);
}

}  // namespace tare
