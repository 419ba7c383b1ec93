#include "run/simulate.h"

#include <algorithm>
#include <set>

#include "model/fold.h"
#include "model/io.h"

namespace tare {
namespace {

bool has_half(const Model& model) {
  const auto is_half = [](const auto& value) { return value.type == DType::f16; };
  bool found = std::ranges::any_of(model.graph.inputs, is_half) ||
               std::ranges::any_of(model.constants, is_half, [](const auto& entry) { return entry.second; });
  for_each_node(model.graph, [&](const Node& node) {
    found |= node.is("Cast") && node.integer("to", 0) == static_cast<int64_t>(DType::f16);
  });
  return found;
}

// As pairs of node name and result, because widening renames the model's outputs.
std::set<std::pair<std::string, size_t>> results_to_round(const Model& model) {
  const Types types = infer_types(model);
  const Index index(model.graph);
  std::set<std::pair<std::string, size_t>> results;
  for_each_node(model.graph, [&](const Node& node) {
    if (only_selects(node) || node.op == "DequantizeLinear") return;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const auto found = types.find(node.outputs[i]);
      if (found == types.end() || found->second.type != DType::f16) continue;
      // Rounding commutes with these, and left until after them it lets ONNX Runtime fuse them into a Conv.
      const Node* reader = index.sole_reader(node.outputs[i]);
      if (!node.is("Conv") || reader == nullptr || !reader->is_any({"Relu", "Clip"})) results.emplace(node.name, i);
    }
  });
  return results;
}

Attributes to(DType type) { return {{"to", static_cast<int64_t>(type)}}; }

}  // namespace

bool only_selects(const Node& node) {
  return node.is_any(
             {"Identity", "Reshape", "Transpose", "Flatten",        "Squeeze",  "Unsqueeze",    "Slice",
              "Split",    "Concat",  "Gather",    "GatherElements", "GatherND", "ScatterND",    "ScatterElements",
              "Expand",   "Tile",    "Pad",       "Where",          "MaxPool",  "DepthToSpace", "SpaceToDepth"}) &&
         node.text("reduction", "none") == "none";
}

Model with_half_rounding(Model model) {
  if (!has_half(model)) return model;
  const auto results = results_to_round(model);
  widen_half(model);
  Editor editor(model);
  for_each_graph(model.graph, [&](Graph& graph) {
    std::vector<Node> nodes;
    for (Node& node : graph.nodes) {
      std::vector<Node> casts;
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (!results.contains({node.name, i})) continue;
        const std::string name = node.outputs[i];
        node.outputs[i] = editor.fresh(name + "/exact");
        const std::string stored = editor.add(casts, name + "/stored", "Cast", {node.outputs[i]}, to(DType::f16));
        casts.push_back({"Cast", {stored}, {name}, to(DType::f32), editor.fresh(name + "/rounded")});
      }
      nodes.push_back(std::move(node));
      nodes.append_range(casts);
    }
    graph.nodes = std::move(nodes);
  });
  return model;
}

}  // namespace tare
