#include "quantize/start.h"

#include <ranges>

#include "base/fail.h"

namespace tare {

void refuse_quantized(const Model& model, const std::filesystem::path& path) {
  for_each_node(model.graph, [&](const Node& node) {
    if (!node.op.contains("uantizeLinear") && !node.op.starts_with("QLinear") && !node.op.contains("Integer")) return;
    fail(
        "{}: the model is already quantized ('{}' is a {}). Start from the float model; tare check and tare compare "
        "take this one.",
        path.string(), node.name, node.op);
  });
}

Fp32Nodes first_fp32(const Subject& subject) {
  Fp32Nodes nodes = choose_fp32(subject.model, subject.survey);
  for (const std::string& name : subject.decoding) nodes.try_emplace(name, "it decodes the outputs");
  return nodes;
}

Choice unbarred(const std::vector<Layer>& layers) {
  return layers | std::views::transform([](const Layer& layer) { return layer.barrier.empty(); }) |
         std::ranges::to<Choice>();
}

}  // namespace tare
