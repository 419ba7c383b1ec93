#include "target/shield.h"

#include <algorithm>
#include <utility>

#include "model/layer.h"
#include "target/facts.h"

namespace tare {
namespace {

// ONNX Runtime carries pairs through nodes that move data, and folds a Pad into its Conv.
bool follows_dq(const Index& index, const Node& node) {
  const Node* source = node.has_input(0) ? index.producer(node.inputs[0]) : nullptr;
  return is_dq(source) ||
         (source != nullptr && (moves_data(*source) || source->is("Pad")) && follows_dq(index, *source));
}

bool precedes_q(const Index& index, const Node& node) {
  const auto readers = index.readers(node.outputs[0]);
  return !readers.empty() && std::ranges::all_of(readers, [&](const Index::Use& use) {
    const bool passes = use.input == 0 && (moves_data(*use.node) || use.node->is_any({"Relu", "Clip"}));
    return is_q(use.node) || (passes && precedes_q(index, *use.node));
  });
}

const Node* last_folded(const Model& model, const Index& index, const Node& node) {
  const Node* next = index.sole_reader(node.outputs[0]);
  const bool folds =
      next != nullptr && next->is_any({"Add", "Mul", "BatchNormalization"}) &&
      (constant_behind(model, index, *next, 0) != nullptr || constant_behind(model, index, *next, 1) != nullptr);
  return folds ? last_folded(model, index, *next) : &node;
}

}  // namespace

const Node* needs_shield(const Model& model, const Index& index, const Node& layer) {
  const Tensor* weight = is_layer(layer) ? constant_behind(model, index, layer, 1) : nullptr;
  if (weight == nullptr || weight->type != DType::f32 || !follows_dq(index, layer)) return nullptr;
  const Node* last = last_folded(model, index, layer);
  // A MatMul becomes a Gemm only together with its bias.
  return !last->is("MatMul") && precedes_q(index, *last) ? last : nullptr;
}

void add_shields(Model& model) {
  const Index index(model.graph);
  std::unordered_set<std::string> exposed;
  for_each_node(std::as_const(model.graph), [&](const Node& node) {
    if (const Node* last = needs_shield(model, index, node)) exposed.insert(last->outputs[0]);
  });
  if (exposed.empty()) return;
  Editor editor(model);
  for_each_graph(model.graph, [&](Graph& graph) {
    std::vector<Node> shields;
    for (Node& node : graph.nodes) {
      for (std::string& input : node.inputs) {
        if (exposed.contains(input))
          input = editor.add(shields, input + "/shield", "LeakyRelu", {input}, {{"alpha", 1.F}});
      }
    }
    graph.nodes.append_range(std::move(shields));
  });
  tidy(model);
}

}  // namespace tare
