#include "run/fold_constants.h"

#include <algorithm>

#include "run/session.h"

namespace tare {
namespace {

constexpr size_t most_growth = 16 << 20;

bool may_fold(const Node& node) {
  return node.domain.empty() && node.bodies.empty() && !node.op.starts_with("Random") &&
         !node.op.contains("Sequence") && !node.op.starts_with("Optional") &&
         !node.is_any({"Constant", "Bernoulli", "Multinomial", "QuantizeLinear", "DequantizeLinear"});
}

}  // namespace

void fold_constants(Model& model, const Runtime& runtime) {
  const Index index(model.graph);
  Model part{.constants = model.constants, .opset = model.opset};
  std::unordered_map<std::string, size_t> source_bytes;  // for all that is constant, how much stored data it stems from
  for (const auto& [name, tensor] : model.constants) source_bytes[name] = tensor.bytes();
  const auto known = [&](const std::string& name) { return name.empty() || source_bytes.contains(name); };
  const auto is_output = [&](const std::string& name) { return index.outputs.contains(name); };
  for_each_node(model.graph, [&](const Node& node) {
    if (!may_fold(node) || !std::ranges::all_of(node.inputs, known) || std::ranges::any_of(node.outputs, is_output))
      return;
    size_t bytes = 0;
    for (const std::string& name : node.inputs) bytes += source_bytes[name];
    for (const std::string& name : node.outputs) source_bytes[name] = bytes;
    part.graph.nodes.push_back(node);
  });
  for (const Node& node : part.graph.nodes) {
    for (const std::string& name : node.outputs) {
      const auto stays = [&](const Index::Use& use) { return !source_bytes.contains(use.node->outputs[0]); };
      if (std::ranges::any_of(index.readers(name), stays)) part.graph.outputs.push_back({name});
    }
  }
  if (part.graph.outputs.empty()) return;
  tidy(part);
  const std::vector<Tensor> values = Session(part, runtime, Kernels::unoptimized).run({});

  Editor editor(model);
  std::unordered_set<std::string> folded;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string& name = part.graph.outputs[i].name;
    if (values[i].type == DType::unknown || values[i].bytes() > source_bytes[name] + most_growth) continue;
    model.constants[name] = values[i];
    folded.insert(name);
  }
  // A producer may still be needed for its other results.
  for_each_node(model.graph, [&](Node& node) {
    for (std::string& name : node.outputs) name = folded.contains(name) ? editor.fresh(name) : name;
  });
  tidy(model);
}

}  // namespace tare
