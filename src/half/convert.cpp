#include "half/convert.h"

#include <algorithm>
#include <ranges>

#include "half/limits.h"
#include "model/fold.h"
#include "model/io.h"
#include "model/opset.h"

namespace tare {
namespace {

using NameSet = std::unordered_set<std::string>;

bool is_quantize(const Node* node) { return node != nullptr && node->is("QuantizeLinear"); }
bool is_dequantize(const Node* node) { return node != nullptr && node->is("DequantizeLinear"); }

// The nodes that compute in FP16, and the tensors that are written in it.
struct Halves {
  NameSet nodes, tensors;
};

// Most nodes are FP16 unless pinned. The others follow a neighbour, where a precision of their own would only add
// Casts.
class Chooser {
 public:
  Chooser(const Model& model, const Survey& survey, const TensorTypes& types, const Fp32Nodes& fp32)
      : model_(model), survey_(survey), types_(types), index_(model.graph) {
    for_each_node(model.graph, [&](const Node& node) {
      if (!types.touches_fp32(node)) return;
      nodes_.push_back(&node);
      const auto reads_pinned_dq = [&](const std::string& name) {
        return is_dequantize(index_.producer(name)) && pinned_.contains(index_.producer(name));
      };
      if (fp32.contains(node.name) || std::ranges::any_of(node.inputs, reads_pinned_dq) ||
          !fp16_obstacle(model, types, node).empty()) {
        pinned_.insert(&node);
      }
    });
    for (const Node* node : nodes_ | std::views::reverse) {
      if (follows_readers(*node) && has_pinned_reader(node->outputs[0])) pinned_.insert(node);
    }
  }

  Halves choose(bool half_io) {
    for (const Value& input : model_.graph.inputs) {
      const bool narrowed = half_io && input.type == DType::f32 && !has_pinned_reader(input.name);
      if (narrowed || input.type == DType::f16) halves_.tensors.insert(input.name);
    }
    for (const Node* node : nodes_) {
      if (!is_half(*node)) continue;
      halves_.nodes.insert(node->name);
      for (size_t i = 0; i < node->outputs.size(); ++i) {
        if (types_.is_fp32(node->outputs[i]) && output_takes_half(*node, i, model_.opset))
          halves_.tensors.insert(node->outputs[i]);
      }
    }
    return std::move(halves_);
  }

 private:
  bool is_activation(const std::string& name) const { return types_.is_fp32(name) && !model_.constants.contains(name); }

  // Added since the survey, to scale or shift a layer's input or result.
  bool is_new(const Node& node) const {
    if (!node.is_any({"Mul", "Add", "Sub", "BatchNormalization", "Pad", "Clip"})) return false;
    const std::string& source = node.inputs[0];
    return !survey_.contains(node.outputs[0]) ||
           (is_activation(source) && !survey_.contains(source) && !is_dequantize(index_.producer(source)));
  }

  bool follows_readers(const Node& node) const {
    if (is_dequantize(&node)) return false;
    return is_new(node) || node.is("ConstantOfShape") || (node.is("Cast") && types_.is_fp32(node.outputs[0]));
  }

  bool has_pinned_reader(const std::string& tensor) const {
    return std::ranges::any_of(index_.readers(tensor), [&](const Index::Use& use) {
      return pinned_.contains(use.node) || !input_becomes_half(*use.node, use.input, model_.opset);
    });
  }

  bool is_half(const Node& node) const {
    if (pinned_.contains(&node)) return false;
    auto activations = node.inputs | std::views::filter([&](const std::string& name) { return is_activation(name); });
    if (is_new(node)) {
      return std::ranges::none_of(activations,
                                  [&](const auto& name) { return pinned_.contains(index_.producer(name)); });
    }
    if (types_.is_fp32(node.outputs[0])) return true;
    // Q, Shape, comparisons and the like take what they are given.
    return std::ranges::all_of(activations, [&](const std::string& name) { return halves_.tensors.contains(name); });
  }

  const Model& model_;
  const Survey& survey_;
  const TensorTypes& types_;
  Index index_;
  std::vector<const Node*> nodes_;
  std::unordered_set<const Node*> pinned_;
  Halves halves_;
};

Attributes to(bool half) { return {{"to", static_cast<int64_t>(half ? DType::f16 : DType::f32)}}; }

// Offers each tensor in both precisions, right after its writer. Readers pick one, and `tidy` drops the other.
class Writer {
 public:
  Writer(Model& model, const TensorTypes& types, Halves halves)
      : model_(model), types_(types), halves_(std::move(halves)), editor_(model) {}

  void write(Graph& graph, bool half_outputs) {
    NameSet fixed;  // outputs that must be FP32
    for (Value& output : graph.outputs) {
      const bool is_input = std::ranges::contains(graph.inputs, output.name, &Value::name);
      if (!halves_.tensors.contains(output.name)) continue;
      if (half_outputs || is_input) {
        output.type = DType::f16;
      } else {
        fixed.insert(output.name);
      }
    }
    std::vector<Node> nodes;
    for (Value& input : graph.inputs) {
      if (!types_.is_fp32(input.name)) continue;
      if (halves_.tensors.contains(input.name)) input.type = DType::f16;
      offer(nodes, input.name, input.name, other_name(input.name));
    }
    for (Node& node : graph.nodes) {
      for (Graph& body : node.bodies) write(body, false);
      is_dequantize(&node) && halves_.nodes.contains(node.name) && !fixed.contains(node.outputs[0])
          ? write_dequantize(nodes, node)
          : write_node(nodes, node, fixed);
    }
    // A body may hand on a tensor of an outer graph.
    for (Value& output : graph.outputs) {
      if (fixed.contains(output.name)) output.name = version(output.name, false);
    }
    graph.nodes = std::move(nodes);
  }

  // A constant that is left only in FP16 gets its own name back.
  void restore_constant_names() {
    std::unordered_map<std::string, std::string> names;
    for (const auto& [name, half] : half_constants_) {
      if (!model_.constants.contains(half) || model_.constants.contains(name)) continue;
      model_.constants[name] = model_.constants.extract(half).mapped();
      names[half] = name;
    }
    for_each_node(model_.graph, [&](Node& node) {
      for (std::string& name : node.inputs) name = names.contains(name) ? names[name] : name;
    });
  }

 private:
  std::string other_name(const std::string& tensor) {
    return editor_.fresh(tensor + (halves_.tensors.contains(tensor) ? "/fp32" : "/fp16"));
  }

  void offer(std::vector<Node>& nodes, const std::string& tensor, const std::string& written,
             const std::string& other) {
    const bool half = halves_.tensors.contains(tensor);
    nodes.push_back({"Cast", {written}, {other}, to(!half), editor_.fresh(tensor + "/Cast")});
    versions_[tensor] = half ? Versions{other, written} : Versions{written, other};
  }

  std::string version(const std::string& tensor, bool half) {
    if (!types_.is_fp32(tensor)) return tensor;
    const Tensor* value = model_.constant(tensor);
    if (value == nullptr) return half ? versions_.at(tensor).half : versions_.at(tensor).wide;
    if (!half) return tensor;
    if (!half_constants_.contains(tensor))
      half_constants_[tensor] = editor_.constant(tensor + "/fp16", cast(*value, DType::f16));
    return half_constants_[tensor];
  }

  void write_dequantize(std::vector<Node>& nodes, Node node) {
    const std::string tensor = node.outputs[0];
    node.attributes.erase("output_dtype");
    Node wide = node;
    wide.name = editor_.fresh(node.name + "/fp32");
    wide.outputs = {other_name(tensor)};
    node.inputs[1] = version(node.inputs[1], true);
    // A weight that is quantized in the graph must not be rounded to FP16 for its FP32 readers.
    if (const auto found = wide_weights_.find(node.inputs[0]); found != wide_weights_.end())
      wide.inputs[0] = found->second;
    versions_[tensor] = {wide.outputs[0], tensor};
    nodes.push_back(std::move(node));
    nodes.push_back(std::move(wide));
  }

  void write_node(std::vector<Node>& nodes, Node node, const NameSet& fixed) {
    const bool half = halves_.nodes.contains(node.name);
    if (half && is_quantize(&node) && model_.constants.contains(node.inputs[0]))
      wide_weights_[node.outputs[0]] = editor_.add(nodes, node.name + "/fp32", node.op, node.inputs, node.attributes);
    const bool half_source = node.has_input(0) && halves_.tensors.contains(node.inputs[0]);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool wanted = node.is("Cast") ? half_source : half && input_becomes_half(node, i, model_.opset);
      node.inputs[i] = version(node.inputs[i], wanted);
    }
    if (halves_.tensors.contains(node.outputs[0])) write_half_attributes(node);
    const bool half_result = halves_.tensors.contains(node.outputs[0]) || types_.of(node.outputs[0]) == DType::f16;
    if (node.is("Cast") && half_source && half_result) node = {"Identity", node.inputs, node.outputs, {}, node.name};
    std::vector<Node> casts;
    for (std::string& name : node.outputs) {
      if (!types_.is_fp32(name)) continue;
      const std::string tensor = name;
      if (fixed.contains(tensor)) name = editor_.fresh(tensor + "/fp16");
      offer(casts, tensor, name, fixed.contains(tensor) ? tensor : other_name(tensor));
    }
    nodes.push_back(std::move(node));
    nodes.append_range(casts);
  }

  static void write_half_attributes(Node& node) {
    if (node.is("Cast")) node.attributes = to(true);
    if (!node.is("ConstantOfShape")) return;
    Attribute& fill = node.attributes.try_emplace("value", make_tensor<float>({1}, {0})).first->second;
    fill = cast(std::get<Tensor>(fill), DType::f16);
  }

  struct Versions {
    std::string wide, half;
  };
  Model& model_;
  const TensorTypes& types_;
  Halves halves_;
  Editor editor_;
  std::unordered_map<std::string, Versions> versions_;
  std::map<std::string, std::string> half_constants_, wide_weights_;
};

// A CastLike would follow its second input into FP16, and ONNX Runtime 1.26 crashes as it optimizes such a one.
void name_cast_types(Model& model, const TensorTypes& types) {
  for_each_node(model.graph, [&](Node& node) {
    if (!node.is("CastLike") || !types.is_fp32(node.outputs[0])) return;
    node = {"Cast", {node.inputs[0]}, node.outputs, to(false), node.name};
  });
}

}  // namespace

Model to_half(Model model, const Survey& survey, const Fp32Nodes& fp32, bool half_io) {
  tidy(model);
  bool quantized = false;
  for_each_node(model.graph, [&](const Node& node) { quantized |= is_dequantize(&node); });
  if (quantized && model.opset < 19) convert_opset(model, 19);  // the first with FP16 scales
  const TensorTypes types(model, survey);
  model.declared = types.declared();
  name_cast_types(model, types);
  Writer writer(model, types, Chooser(model, survey, types, fp32).choose(half_io));
  writer.write(model.graph, half_io);
  tidy(model);
  writer.restore_constant_names();
  drop_identities(model);
  return model;
}

}  // namespace tare
