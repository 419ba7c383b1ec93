#include "half/limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "model/io.h"
#include "model/layer.h"

namespace tare {
namespace {

// Infinity is left out: FP16 has it too.
float finite_peak(const Tensor& tensor) {
  float peak = 0;
  for (const float value : tensor.values()) peak = std::isfinite(value) ? std::max(peak, std::abs(value)) : peak;
  return peak;
}

std::string scale_obstacle(const std::string& name, const Tensor& scales) {
  const Tensor rounded = cast(cast(scales, DType::f16), DType::f32);
  for (size_t i = 0; i < scales.values().size(); ++i) {
    const float scale = scales.values()[i];
    if (scale * 128 > largest_fp16 || std::abs(rounded.values()[i] - scale) > scale * 0x1p-10F)
      return fmt::format("the scale {:g} in '{}' does not suit FP16", scale, name);
  }
  return "";
}

std::string constant_obstacle(const Node& node, size_t input, const Tensor& value) {
  const float peak = finite_peak(value);
  // A bound that no FP16 number passes acts as infinity does.
  const bool is_idle_bound = node.is("Clip") && value.size() == 1 && input == (value.values()[0] < 0 ? 1 : 2);
  if (peak > largest_fp16 && !is_idle_bound)
    return fmt::format("the constant '{}' reaches {:g}, beyond FP16's 65504", node.inputs[input], peak);
  const bool is_bias =
      node.is_any({"Add", "Sub"}) || (input >= 2 && (is_layer(node) || node.op.ends_with("Normalization")));
  if (peak > 0 && peak < smallest_normal_fp16 && !is_bias)
    return fmt::format("the constant '{}' is only {:g}, which FP16 blurs or makes 0", node.inputs[input], peak);
  return "";
}

bool schema_allows_half(const Model& model, const TensorTypes& types, const Node& node) {
  // These take their result's type from an attribute, or are FP32 only in TensorRT.
  if (node.op.starts_with("Random") || node.op.ends_with("Window") ||
      node.is_any({"Bernoulli", "EyeLike", "MelWeightMatrix", "OneHot", "DFT", "STFT", "QLinearMatMul"})) {
    return false;
  }
  if (node.is("MeanVarianceNormalization")) return false;  // ONNX defines it with FP32 constants
  if (node.op.starts_with("Scatter") && node.text("reduction", "none") != "none") return false;  // in ONNX Runtime
  if (node.op.contains("Sequence") && !node.is("ReverseSequence")) return false;
  if (node.op.starts_with("Optional")) return false;
  return types.is_fp32(node.outputs[0]) ? output_takes_half(node, 0, model.opset)
                                        : input_takes_half(node, 0, model.opset);
}

}  // namespace

TensorTypes::TensorTypes(const Model& model, const Survey& survey) {
  Model known = model;
  for_each_node(model.graph, [&](const Node& node) {
    for (const std::string& name : node.outputs) {
      const auto seen = node.domain.empty() ? survey.end() : survey.find(name);
      if (seen == survey.end() || seen->second.type == DType::unknown) continue;
      if (!std::ranges::contains(known.declared, name, &Value::name))
        known.declared.push_back({name, seen->second.type});
    }
  });
  for (const auto& [name, seen] : survey) types_[name] = seen.type;
  for (const auto& [name, value] : infer_types(known)) {
    if (value.type != DType::unknown) types_[name] = value.type;
  }
  declared_ = std::move(known.declared);
}

DType TensorTypes::of(const std::string& tensor) const {
  const auto found = types_.find(tensor);
  return found == types_.end() ? DType::unknown : found->second;
}

bool TensorTypes::touches_fp32(const Node& node) const {
  const auto wide = [&](const std::string& name) { return is_fp32(name); };
  return std::ranges::any_of(node.inputs, wide) || std::ranges::any_of(node.outputs, wide);
}

std::string fp16_obstacle(const Model& model, const TensorTypes& types, const Node& node) {
  if (!node.domain.empty()) return fmt::format("{} is a custom operator, whose types are unknown", node.op);
  if (!node.bodies.empty()) return fmt::format("{} exchanges values with its subgraphs in FP32", node.op);
  if (node.is_any({"QuantizeLinear", "DequantizeLinear"})) {
    const Tensor* scale = model.constant(node, 1);
    if (scale == nullptr || scale->type != DType::f32) return "its scale is not an FP32 constant";
    return scale_obstacle(node.inputs[1], *scale);
  }
  if (!schema_allows_half(model, types, node)) return fmt::format("{} does not take FP16", node.op);
  for (const std::string& name : node.outputs) {
    if (!name.empty() && types.of(name) == DType::unknown) return fmt::format("the type of '{}' is unknown", name);
  }
  if (const auto fill = node.attributes.find("value"); node.is("ConstantOfShape") && fill != node.attributes.end()) {
    const float peak = finite_peak(cast(std::get<Tensor>(fill->second), DType::f32));
    if (peak > largest_fp16 || (peak > 0 && peak < smallest_normal_fp16))
      return fmt::format("it fills '{}' with a value of size {:g}, outside FP16's range", node.outputs[0], peak);
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor* value = model.constant(node, i);
    if (value == nullptr || value->type != DType::f32 || !input_becomes_half(node, i, model.opset)) continue;
    if (std::string reason = constant_obstacle(node, i, *value); !reason.empty()) return reason;
  }
  return "";
}

bool input_becomes_half(const Node& node, size_t input, int opset) {
  return !(node.is("Resize") && input > 0) && input_takes_half(node, input, opset);
}

}  // namespace tare
