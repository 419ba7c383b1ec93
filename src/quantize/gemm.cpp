#include "quantize/gemm.h"

#include <algorithm>

#include "engine/commands.h"

namespace tare {

void merge_biases(Model& model, const Survey& survey, const std::vector<Layer>& layers,
                  const std::function<bool(const std::string&)>& keep) {
  const auto sizes_by_value = [](const Node& node) {
    return node.is_any({"NonZero", "NonMaxSuppression", "Unique", "Compress"}) || !node.bodies.empty();
  };
  const auto is_integer = [](const Value& input) {
    return input.type == DType::i64 && element_count(*input.shape) <= 8;
  };  // perhaps a shape
  if (std::ranges::any_of(model.graph.inputs, is_dynamic) || std::ranges::any_of(model.graph.inputs, is_integer) ||
      std::ranges::any_of(model.graph.nodes, sizes_by_value))
    return;
  Rewriter rewriter(model);
  Editor& editor = rewriter.editor;
  const Index index(model.graph);
  std::vector<Node> added;
  std::unordered_map<std::string, std::string> flattened;
  // The Reshape goes before the Q, so that the DQ stays next to its layer.
  const auto flatten = [&](this const auto& self, const std::string& tensor, int64_t columns) -> std::string {
    if (flattened.contains(tensor)) return flattened.at(tensor);
    const Node* node = index.producer(tensor);
    if (node == nullptr || !node->is_any({"QuantizeLinear", "DequantizeLinear"}))
      return flattened[tensor] = editor.add(added, tensor + "_rows", "Reshape", {tensor, editor.ints({-1, columns})});
    Names inputs = node->inputs;
    inputs[0] = self(inputs[0], columns);
    return flattened[tensor] = editor.add(added, tensor + "_rows", node->op, inputs);
  };
  for (const Layer& layer : layers) {
    if (layer.biased == nullptr || layer.biased == layer.node || keep(layer.node->name) || keep(layer.biased->name))
      continue;
    Node &product = rewriter[layer.node], &sum = rewriter[layer.biased];
    product.op = "Gemm";
    product.inputs = {flatten(product.inputs[0], layer.layout->inputs), product.inputs[1],
                      sum.inputs[layer.bias_input]};
    product.outputs = {editor.fresh(product.outputs[0] + "_rows")};
    sum.op = "Reshape";
    sum.inputs = {product.outputs[0], editor.ints(survey.at(layer.result()).shape)};
  }
  model.graph.nodes.append_range(std::move(added));
  tidy(model);
}

}  // namespace tare
