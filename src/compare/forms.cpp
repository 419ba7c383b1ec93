#include "compare/forms.h"

#include <algorithm>
#include <cmath>

#include "model/align.h"
#include "model/layer.h"
#include "target/facts.h"
#include "target/shield.h"

namespace tare {
namespace {

std::string without(const std::string& name, std::string_view suffix) {
  return name.ends_with(suffix) ? name.substr(0, name.size() - suffix.size()) : name;
}

Attributes along(int64_t axis) { return {{"axis", axis}}; }

struct Speller {
  Model& model;
  const Index& index;  // of the model as it was
  Editor editor{model};
  std::vector<Node> added;

  // Of the inputs `first` (integers), `first + 1` (scale) and `first + 2` (zero point).
  std::string dequantized(const Node& node, size_t first, int64_t axis = 0) {
    const Names& in = node.inputs;
    return editor.add(added, in[first] + "/real", "DequantizeLinear",
                      {in[first], in[first + 1], node.has_input(first + 2) ? in[first + 2] : ""}, along(axis));
  }

  std::string bias(const Node& node, size_t input) {
    if (!node.has_input(input)) return "";
    const std::string scale = editor.add(added, "bias_scale", "Mul", {node.inputs[1], node.inputs[4]});
    const std::string whole =
        editor.add(added, "bias", "Cast", {node.inputs[input]}, {{"to", static_cast<int64_t>(DType::f32)}});
    return editor.add(added, "bias", "Mul", {whole, scale});
  }

  // The node becomes `op`, followed by a Q with the scale that is its input `scale`, if it has that.
  void become(Node& node, const std::string& op, Names inputs, size_t scale) {
    Node plain{op, std::move(inputs), node.outputs, node.attributes, without(node.name, "_quant")};
    for (const char* foreign : {"channels_last", "opset"}) plain.attributes.erase(foreign);
    if (plain.name != node.name) plain.name = editor.fresh(plain.name);
    if (node.has_input(scale)) {
      plain.outputs[0] = editor.fresh(without(node.outputs[0], "_quantized"));
      const std::string zero = node.has_input(scale + 1) ? node.inputs[scale + 1] : "";
      added.push_back(
          {"QuantizeLinear", {plain.outputs[0], node.inputs[scale], zero}, node.outputs, {}, editor.fresh("Q")});
    }
    node = std::move(plain);
  }

  void spell_static(Node& node) {
    const std::string op = node.op.starts_with("QLinear") ? node.op.substr(7) : "";
    const auto is = [&](std::initializer_list<std::string_view> ops) { return std::ranges::contains(ops, op); };
    if (node.integer("channels_last", 0) != 0) return;
    if (op == "Conv") {
      become(node, op, {dequantized(node, 0), dequantized(node, 3), bias(node, 8)}, 6);
    } else if (node.op == "QGemm") {
      become(node, "Gemm", {dequantized(node, 0), dequantized(node, 3, 1 - node.integer("transB", 0)), bias(node, 6)},
             7);
    } else if (is({"MatMul", "Add", "Mul"})) {
      become(node, op, {dequantized(node, 0), dequantized(node, 3, -1)}, 6);
    } else if (is({"Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Softmax"})) {
      become(node, op, {dequantized(node, 0)}, 3);
    } else if (op == "Where") {
      become(node, op, {node.inputs[0], dequantized(node, 1), dequantized(node, 4)}, 7);
    } else if (op == "Concat") {
      Names parts;
      for (size_t i = 2; i + 1 < node.inputs.size(); i += 3) parts.push_back(dequantized(node, i));
      become(node, op, parts, 0);
    }
  }

  // Mul(Cast(MatMulInteger(a, b)), Mul(scale of a, scale of b)) becomes MatMul(DQ(a), DQ(b)).
  void spell_dynamic(Node& node) {
    const Node *cast = index.producer(node.inputs[0]), *scales = index.producer(node.inputs[1]);
    if (cast == nullptr || !cast->is("Cast") || scales == nullptr || !scales->is("Mul")) return;
    const Node* layer = index.producer(cast->inputs[0]);
    if (layer == nullptr || !layer->is_any({"MatMulInteger", "ConvInteger"})) return;
    const Node* first = index.producer(layer->inputs[0]);
    const size_t swapped = first != nullptr && std::ranges::contains(first->outputs, scales->inputs[1]) ? 1 : 0;
    Names in = layer->inputs;
    in.resize(4);
    node = {"",
            {in[0], scales->inputs[swapped], in[2], in[1], scales->inputs[1 - swapped], in[3]},
            node.outputs,
            layer->attributes,
            editor.fresh(without(layer->name, "_quant"))};
    become(node, without(layer->op, "Integer"),
           {dequantized(node, 0), dequantized(node, 3, layer->is("ConvInteger") ? 0 : -1)}, 6);
  }

  // DQ(Gather(table)) becomes Gather(DQ(table)), which makes the table a weight like any other.
  void spell_embedding(Node& dq) {
    const Node* gather = index.producer(dq.inputs[0]);
    if (gather == nullptr || !gather->is("Gather") || model.constant(*gather, 0) == nullptr ||
        model.constant(dq, 1) == nullptr || model.constant(dq, 1)->size() != 1)
      return;
    dq.inputs[0] = gather->inputs[0];
    dq = {"Gather", {dequantized(dq, 0), gather->inputs[1]}, dq.outputs, gather->attributes, dq.name};
  }

  void spell_fused(Node& node) {
    const Names parts{editor.fresh("integers"), editor.fresh("scale"), editor.fresh("zero")};
    added.push_back({"DynamicQuantizeLinear", {node.inputs[0]}, parts, {}, editor.fresh("Q")});
    Node sum{"Add", {"", node.has_input(4) ? node.inputs[4] : ""}, node.outputs, {}, editor.fresh("bias")};
    if (node.has_input(4)) sum.inputs[0] = node.outputs[0] = editor.fresh("product");
    if (node.has_input(4)) added.push_back(sum);
    become(node, "MatMul", {editor.add(added, "real", "DequantizeLinear", parts), dequantized(node, 1, -1)}, 5);
  }
};

std::string round_trip(Editor& editor, std::vector<Node>& nodes, const std::string& tensor, std::vector<float> scales,
                       int axis) {
  const Shape shape = scales.size() > 1 ? Shape{std::ssize(scales)} : Shape{};
  const std::string zero = editor.constant("zero", make_tensor(shape, std::vector<int8_t>(scales.size())));
  const std::string scale = editor.constant("scale", make_tensor(shape, std::move(scales)));
  const std::string stored = editor.add(nodes, tensor + "/Q", "QuantizeLinear", {tensor, scale, zero}, along(axis));
  return editor.add(nodes, tensor + "/DQ", "DequantizeLinear", {stored, scale, zero}, along(axis));
}

std::vector<float> channel_scales(const Tensor& weight, int axis) {
  std::vector<float> scales(weight.shape[axis], 1e-20F);
  const size_t inner = element_count(std::span(weight.shape).subspan(axis + 1));
  const auto values = weight.values();
  for (size_t i = 0; i < values.size(); ++i) {
    float& scale = scales[i / inner % scales.size()];
    scale = std::max(scale, std::abs(values[i]) / 127);
  }
  return scales;
}

}  // namespace

Model as_qdq(Model model) {
  trim_channels(model);
  const Graph before = model.graph;
  const Index index(before);
  Speller speller{model, index};
  for_each_graph(model.graph, [&](Graph& graph) {
    for (Node& node : graph.nodes) {
      if (is_shield(node)) node = {"Identity", node.inputs, node.outputs, {}, node.name};
      if (node.is("Mul")) speller.spell_dynamic(node);
      if (node.op == "DynamicQuantizeMatMul") speller.spell_fused(node);
      if (is_dq(&node)) speller.spell_embedding(node);
      speller.spell_static(node);
    }
    graph.nodes.append_range(std::exchange(speller.added, {}));
  });
  tidy(model);
  return model;
}

Model with_table(Model model, const Table& table) {
  Editor editor(model);
  for_each_graph(model.graph, [&](Graph& graph) {
    std::vector<Node> added;
    std::unordered_map<std::string, std::string> done;
    const auto is_ready = [&](const std::string& name) {
      return model.constant(name) != nullptr ? model.constant(name)->type == DType::f32 : table.ranges.contains(name);
    };
    for (Node& node : graph.nodes) {
      if (!is_layer(node) || !is_ready(node.inputs[0]) || !is_ready(node.inputs[1]) ||
          std::ranges::contains(table.fp16_nodes, node.name) || std::ranges::contains(table.fp32_nodes, node.name))
        continue;
      for (std::string& input : std::span(node.inputs).first(2)) {
        if (const Tensor* weight = model.constant(input)) {
          const int axis = weight_axis(node, weight->shape.size());
          input = round_trip(editor, added, input, channel_scales(*weight, axis), axis);
          continue;
        }
        if (!done.contains(input))
          done[input] = round_trip(editor, added, input, {std::max(table.ranges.at(input).scale(), 1e-20F)}, 0);
        input = done[input];
      }
    }
    graph.nodes.append_range(added);
  });
  tidy(model);
  return model;
}

Names safe_to_mark(const Model& model) {
  const Facts facts(model, {});
  const bool quantized = std::ranges::any_of(model.graph.nodes, [](const Node& node) { return is_q(&node); });
  Names tensors;
  for (const Node& node : model.graph.nodes) {
    if (!(quantized ? is_q(&node) : is_layer(node))) continue;
    const std::string& tensor = node.inputs[0];
    // Between a DQ and a Q with only moves between, an engine keeps the integers.
    if (facts.index.producer(tensor) == nullptr || facts.is_fixed(node, 0) || facts.dequantizer(node, 0) != nullptr)
      continue;
    if (!facts.index.outputs.contains(tensor) && !std::ranges::contains(tensors, tensor)) tensors.push_back(tensor);
  }
  return tensors;
}

}  // namespace tare
