#include "model/fold.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "model/layer.h"

namespace tare {
namespace {

// The constant's value for each channel, if it varies along no other axis and does not raise the rank.
std::optional<std::vector<float>> by_channel(const Tensor* constant, size_t rank, int axis, int64_t channels) {
  if (constant == nullptr || constant->type != DType::f32 || constant->shape.size() > rank) return {};
  if (constant->size() == 1) return std::vector(channels, constant->values()[0]);
  const int64_t own_axis = axis - static_cast<int64_t>(rank - constant->shape.size());
  if (own_axis < 0 || constant->size() != channels || constant->shape[own_axis] != channels) return {};
  return to_vector<float>(*constant);
}

std::optional<Affine> batch_norm_affine(const Model& model, const Node& node, int64_t channels) {
  std::vector<std::vector<float>> parts;
  for (size_t i = 1; i <= 4; ++i) {
    auto part = by_channel(model.constant(node, i), 1, 0, channels);
    if (!part || node.outputs.size() != 1) return {};
    parts.push_back(std::move(*part));
  }
  Affine result{0, parts[0], parts[1]};
  for (int64_t c = 0; c < channels; ++c) {
    result.scale[c] /= std::sqrt(parts[3][c] + node.real("epsilon", 1e-5F));
    result.shift[c] -= result.scale[c] * parts[2][c];
  }
  return result;
}

// Folds the chain of affine nodes after the layer, and leaves them without results.
void fold_chain(Model& model, Editor& editor, const Index& index, Node& layer) {
  const Tensor* weight = model.constant(layer, 1);
  if (weight == nullptr || weight->type != DType::f32) return;
  const auto layout = weight_layout(layer, weight->shape);
  if (!layout) return;
  const int64_t channels = layout->rows();
  auto bias = layer.has_input(2)
                  ? by_channel(model.constant(layer, 2), layer.is("Gemm") ? 2 : 1, layer.is("Gemm"), channels)
                  : std::vector<float>(channels);
  if (!bias) return;
  std::vector scale(channels, layer.real("alpha", 1));
  for (float& value : *bias) value *= layer.real("beta", 1);
  bool changed = scale[0] != 1 || layer.real("beta", 1) != 1 ||
                 (layer.has_input(2) && model.constant(layer, 2)->shape != Shape{channels});
  while (const Node* next = index.sole_reader(layer.outputs[0])) {
    const auto affine = as_affine(model, *next, weight->shape.size(), 1, channels);
    if (!affine) break;
    for (int64_t c = 0; c < channels; ++c) {
      scale[c] *= affine->scale[c];
      (*bias)[c] = (*bias)[c] * affine->scale[c] + affine->shift[c];
    }
    layer.outputs[0] = std::exchange(const_cast<Node*>(next)->outputs[0], "");
    changed = true;
  }
  if (!changed) return;
  std::vector<float> rows = to_rows(*layout, weight->values());
  for (int64_t c = 0; c < channels; ++c) {
    for (float& value : std::span(rows).subspan(c * layout->row_size(), layout->row_size())) value *= scale[c];
  }
  layer.inputs = {layer.inputs[0],
                  editor.constant(layer.inputs[1], make_tensor(weight->shape, from_rows(*layout, rows))),
                  editor.constant(layer.name + "/bias", make_tensor({channels}, std::move(*bias)))};
  layer.attributes.erase("alpha");
  layer.attributes.erase("beta");
}

bool is_identity(const Model& model, const Index& index, const Node& node) {
  if (node.is("Dropout"))
    return node.outputs.size() == 1 ||
           (index.readers(node.outputs[1]).empty() && !index.outputs.contains(node.outputs[1]));
  const Tensor* factor = node.is_any({"Mul", "Div"}) ? model.constant(node, 1) : nullptr;
  return node.is("Identity") ||
         (factor != nullptr && factor->shape.empty() && factor->type == DType::f32 && factor->values()[0] == 1);
}

}  // namespace

std::optional<Affine> as_affine(const Model& model, const Node& node, size_t rank, int axis, int64_t channels) {
  if (node.is("BatchNormalization") && axis == 1) return batch_norm_affine(model, node, channels);
  if (!node.is_any({"Mul", "Div", "Add", "Sub"})) return {};
  const size_t data = model.constant(node, 0) != nullptr ? 1 : 0;
  const auto operand = by_channel(model.constant(node, 1 - data), rank, axis, channels);
  if (!operand || (node.is("Div") && data == 1)) return {};
  Affine result{data, std::vector(channels, node.is("Sub") && data == 1 ? -1.F : 1.F), std::vector(channels, 0.F)};
  for (int64_t c = 0; c < channels; ++c) {
    const float value = (*operand)[c];
    if (node.is_any({"Mul", "Div"})) {
      result.scale[c] = node.is("Mul") ? value : 1 / value;
    } else {
      result.shift[c] = node.is("Sub") && data == 0 ? -value : value;
    }
    if (!std::isfinite(result.scale[c] + result.shift[c])) return {};
  }
  return result;
}

void merge_slices(Model& model) {
  const Index index(model.graph);
  std::map<std::pair<std::string, std::vector<Ints>>, std::string> first;
  for (const Node& node : model.graph.nodes) {
    if (!node.is("Slice") || index.outputs.contains(node.outputs[0])) continue;
    std::vector<Ints> operands;
    for (size_t i = 1; model.constant(node, i) != nullptr; ++i)
      operands.push_back(to_vector<int64_t>(*model.constant(node, i)));
    if (operands.size() + 1 != node.inputs.size()) continue;
    const std::string& kept = first.try_emplace({node.inputs[0], operands}, node.outputs[0]).first->second;
    for (const auto& [reader, input] : index.readers(node.outputs[0])) const_cast<Node*>(reader)->inputs[input] = kept;
  }
  tidy(model);
}

void fold_padding(Model& model) {
  const Index index(model.graph);
  for_each_node(model.graph, [&](Node& node) {
    const Node* pad = node.is_any({"Conv", "AveragePool"}) ? index.producer(node.inputs[0]) : nullptr;
    if (pad == nullptr || !pad->is("Pad") || pad->text("mode", "constant") != "constant" || pad->has_input(3)) return;
    const Tensor *amounts = model.constant(*pad, 1), *value = model.constant(*pad, 2);
    if (amounts == nullptr || (pad->has_input(2) && (value == nullptr || to_vector<float>(*value) != std::vector{0.F})))
      return;
    Ints pads = to_vector<int64_t>(*amounts);
    const size_t rank = pads.size() / 2;
    if (rank < 3 || std::ranges::min(pads) < 0 || pads[0] + pads[1] + pads[rank] + pads[rank + 1] != 0) return;
    for (const size_t at : {rank, size_t{0}}) pads.erase(pads.begin() + at, pads.begin() + at + 2);
    const bool unpadded =
        std::ranges::max(node.integers("pads", {0})) == 0 && !node.text("auto_pad", "").starts_with("SAME");
    if (!unpadded || node.integer("ceil_mode", 0) != 0) return;
    if (node.is("AveragePool")) {
      // Engines disagree on the divisor if the two sides differ.
      const bool even = std::ranges::equal(std::span(pads).first(rank - 2), std::span(pads).last(rank - 2));
      if (!even || std::ranges::max(pads) >= std::ranges::min(node.integers("kernel_shape", {0}))) return;
      node.attributes["count_include_pad"] = int64_t{1};
    }
    node.attributes.erase("auto_pad");
    node.attributes["pads"] = pads;
    node.inputs[0] = pad->inputs[0];
  });
  tidy(model);
}

void fold_affine(Model& model) {
  Editor editor(model);
  const Index index(model.graph);
  for_each_node(model.graph, [&](Node& node) {
    if (is_layer(node) && !node.is("MatMul")) fold_chain(model, editor, index, node);
  });
  tidy(model);
}

void drop_identities(Model& model) {
  const Index index(model.graph);
  std::unordered_map<std::string, std::string> source;
  for_each_node(model.graph, [&](Node& node) {
    for (std::string& input : node.inputs) {
      if (const auto found = source.find(input); found != source.end()) input = found->second;
    }
    if (is_identity(model, index, node)) source[node.outputs[0]] = node.inputs[0];
  });
  tidy(model);  // an identity that names a graph's output is still needed, and stays
}

void widen_half(Model& model) {
  const auto widen = [](Tensor& tensor) {
    if (tensor.type == DType::f16) tensor = cast(tensor, DType::f32);
  };
  const auto widen_types = [](std::vector<Value>& values) {
    for (Value& value : values) value.type = value.type == DType::f16 ? DType::f32 : value.type;
  };
  for (auto& [name, tensor] : model.constants) widen(tensor);
  widen_types(model.declared);
  Editor editor(model);
  std::unordered_map<std::string, std::string> inner;
  std::vector<Node> casts;
  const auto to = [](DType type) { return Attributes{{"to", static_cast<int64_t>(type)}}; };
  for (const Value& input : model.graph.inputs) {
    if (input.type == DType::f16)
      inner[input.name] = editor.add(casts, input.name + "/fp32", "Cast", {input.name}, to(DType::f32));
  }
  for (const Value& output : model.graph.outputs) {
    if (output.type != DType::f16 || inner.contains(output.name) || model.constants.contains(output.name)) continue;
    inner[output.name] = editor.fresh(output.name + "/fp32");
    casts.push_back({"Cast", {inner[output.name]}, {output.name}, to(DType::f16), editor.fresh(output.name + "/fp16")});
  }
  for_each_node(model.graph, [&](Node& node) {
    for (Names* names : {&node.inputs, &node.outputs}) {
      for (std::string& name : *names) name = inner.contains(name) ? inner[name] : name;
    }
    for (auto& [key, value] : node.attributes) {
      if (auto* tensor = std::get_if<Tensor>(&value)) widen(*tensor);
      auto* type = key == "to" || key == "dtype" ? std::get_if<int64_t>(&value) : nullptr;
      if (type != nullptr && *type == static_cast<int64_t>(DType::f16)) *type = static_cast<int64_t>(DType::f32);
    }
    for (Graph& body : node.bodies) {
      widen_types(body.inputs);
      widen_types(body.outputs);
    }
  });
  model.graph.nodes.append_range(casts);
  tidy(model);
}

}  // namespace tare
