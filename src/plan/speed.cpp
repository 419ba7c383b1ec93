#include "plan/speed.h"

#include <algorithm>

namespace tare {
namespace {

// The exclusions of NVIDIA's Model Optimizer. INT8 kernels work on 32 channels, and pad anything less.
std::string slow_on_tensor_cores(const Subject& subject, const Layer& layer) {
  const Node& node = *layer.node;
  const auto shape = [&](const std::string& tensor) { return *shape_of(subject.model, subject.survey, tensor); };
  if (node.is_any({"MatMul", "Gemm"})) {
    const Shape result = shape(node.outputs[0]);
    const int64_t columns = result.empty() ? 1 : result.back(), depth = layer.multiply_adds / element_count(result);
    if (columns == 1 || element_count(result) == columns) return "a matrix-vector product is no faster in INT8";
    return depth < 16 || columns < 16 ? "it has too few channels for INT8 kernels" : "";
  }
  const WeightLayout& layout = *layer.layout;
  const Shape weight = shape(node.inputs[1]);
  const auto [narrowest, widest] = std::ranges::minmax(std::span(weight).subspan(2));
  if (element_count(shape(node.outputs[0])) == layout.rows()) return "a matrix-vector product is no faster in INT8";
  if (layout.rows() >= 16 && layout.inputs >= 16) return "";
  const bool has_kernel = layout.groups > 1
                              ? layout.rows() % 8 == 0 && narrowest >= 3
                              : (layout.outputs % 8 == 0 || layout.inputs % 8 == 0) && narrowest == widest &&
                                    (std::max(layout.outputs, layout.inputs) >= 16 ||
                                     std::ranges::contains(subject.model.graph.inputs, node.inputs[0], &Value::name));
  return has_kernel ? "" : "it has too few channels for INT8 kernels";
}

Names slow_on_tensorrt(const Subject& subject, const std::vector<Layer>& layers, const Choice& int8) {
  Names reasons(layers.size());
  for (size_t i = 0; i < layers.size(); ++i) reasons[i] = int8[i] ? slow_on_tensor_cores(subject, layers[i]) : "";
  const auto stays = [&](size_t i) { return int8[i] && reasons[i].empty(); };
  std::vector<bool> has_neighbour(layers.size()), has_int8_neighbour(layers.size());
  for (const auto& [i, before] : std::views::enumerate(layers_before(subject.model, layers))) {
    for (const size_t other : before) {
      has_neighbour[i] = has_neighbour[other] = true;
      if (stays(i) && stays(other)) has_int8_neighbour[i] = has_int8_neighbour[other] = true;
    }
  }
  // Between float layers, one with little work for each value spends its gain on converting them.
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!stays(i) || !has_neighbour[i] || has_int8_neighbour[i]) continue;
    if (layers[i].multiply_adds < 128 * element_count(subject.survey.at(layers[i].node->outputs[0]).shape))
      reasons[i] = "it would be a lone INT8 layer between float ones";
  }
  return reasons;
}

}  // namespace

Names slow_in_int8(const Subject& subject, const std::vector<Layer>& layers, const Choice& int8, Target target,
                   const std::vector<LayerTime>& times) {
  if (target != Target::onnxruntime) return slow_on_tensorrt(subject, layers, int8);
  Names reasons;
  for (const auto& [chosen, fast] : std::views::zip(int8, fastest_on_cpu(subject, layers, int8, times)))
    reasons.emplace_back(chosen && !fast ? "with the conversions around it, it is no faster in INT8" : "");
  return reasons;
}

}  // namespace tare
