#include "model/opset.h"

#include <algorithm>
#include <array>
#include <numbers>
#include <utility>

#include "base/fail.h"
#include "model/io.h"

namespace tare {
namespace {

struct AttributeToInput {
  std::string_view op;  // a prefix, so that "Reduce" covers the family
  const char* attribute;
  size_t input;
  int since;
};

constexpr auto moved = std::to_array<AttributeToInput>({
    {"Upsample", "scales", 1, 9},
    {"Slice", "starts", 1, 10},
    {"Slice", "ends", 2, 10},
    {"Slice", "axes", 3, 10},
    {"TopK", "k", 1, 10},
    {"Clip", "min", 1, 11},
    {"Clip", "max", 2, 11},
    {"Pad", "pads", 1, 11},
    {"Pad", "value", 2, 11},
    {"Squeeze", "axes", 1, 13},
    {"Unsqueeze", "axes", 1, 13},
    {"Split", "split", 1, 13},
    {"ReduceSum", "axes", 1, 13},
    {"Reduce", "axes", 1, 18},
});

const AttributeToInput* move_of(const Node& node, const std::string& attribute) {
  const auto found = std::ranges::find_if(moved, [&](const AttributeToInput& entry) {
    return entry.attribute == attribute &&
           (node.op == entry.op || (entry.op == "Reduce" && node.op.starts_with(entry.op)));
  });
  return found == moved.end() ? nullptr : found;
}

struct Converter {
  Model& model;
  int from, to;
  Types types = infer_types(model);
  Editor editor{model};
  std::vector<Node> added;

  bool crosses(int version) const { return (from < version) != (to < version); }
  const Value& type(const Node& node) { return types[node.inputs.at(0)]; }
  std::string add(const Node& node, const std::string& op, Names inputs, Attributes attributes = {}) {
    return editor.add(added, node.name + "/" + op, op, std::move(inputs), std::move(attributes));
  }
  std::string number(const Node& node, double value) {
    const DType kind = type(node).type;
    return editor.constant("number",
                           cast(make_tensor<double>({}, {value}), kind == DType::unknown ? DType::f32 : kind));
  }
  static void become(Node& node, const std::string& op, Names inputs) {
    node = {op, std::move(inputs), {node.outputs[0]}, {}, node.name};
  }

  void attributes_to_inputs(Node& node) {
    for (const auto& [key, value] : Attributes(node.attributes)) {
      const AttributeToInput* move = move_of(node, key);
      if (move == nullptr || !crosses(move->since)) continue;
      node.inputs.resize(std::max(node.inputs.size(), move->input + 1));
      const auto* reals = std::get_if<std::vector<float>>(&value);
      node.inputs[move->input] = reals != nullptr ? editor.constant(key, make_tensor({std::ssize(*reals)}, *reals))
                                 : std::holds_alternative<float>(value)   ? number(node, node.real(key, 0))
                                 : std::holds_alternative<int64_t>(value) ? editor.ints({node.integer(key, 0)})
                                                                          : editor.ints(node.integers(key));
      node.attributes.erase(key);
    }
  }

  // Before 13, Softmax spans every axis from `axis` on.
  void raise_softmax(Node& node) {
    const int64_t axis = node.integer("axis", 1);
    node.attributes["axis"] = int64_t{-1};
    if (axis == -1 || (type(node).shape && axis + 1 == std::ssize(*type(node).shape))) return;
    const std::string rows = add(node, node.op, {add(node, "Flatten", node.inputs, {{"axis", axis}})});
    become(node, "Reshape", {rows, add(node, "Shape", node.inputs)});
  }

  void raise_resize(Node& node) {
    node.op = "Resize";
    if (crosses(11)) {
      const Tensor* scales = model.constant(node, 1);
      const bool shrinks = scales != nullptr && std::ranges::any_of(scales->values(), [](float s) { return s < 1; });
      node.inputs.insert(node.inputs.begin() + 1, "");
      node.attributes["coordinate_transformation_mode"] = "asymmetric";
      node.attributes["nearest_mode"] = shrinks ? "ceil" : "floor";
    }
    for (std::string& input : node.inputs) {
      if (const Tensor* value = model.constant(input); value != nullptr && value->size() == 0) input.clear();
    }
  }

  void raise(Node& node) {
    if (crosses(9) && node.is("Scan")) fail("node '{}' is a Scan of the first, batched kind", node.name);
    attributes_to_inputs(node);
    if (node.is("BatchNormalization") && node.integer("spatial", 1) == 1) node.attributes.erase("spatial");
    if (node.is("Scatter")) node.op = "ScatterElements";
    if (node.is("Dropout")) node.attributes.erase("ratio");
    if (crosses(13) && node.is_any({"Upsample", "Resize"})) raise_resize(node);
    if (crosses(13) && node.is_any({"Softmax", "LogSoftmax", "Hardmax"})) raise_softmax(node);
    if (crosses(16) && node.is("RoiAlign")) node.attributes["coordinate_transformation_mode"] = "output_half_pixel";
    if (crosses(18) && node.is("Split") && !node.has_input(1))
      node.attributes["num_outputs"] = std::ssize(node.outputs);
  }

  void spell_out_gelu(Node& node) {
    const std::string x = node.inputs[0];
    std::string gate;
    if (node.text("approximate", "none") == "tanh") {
      const std::string cube =
          add(node, "Mul", {add(node, "Mul", {x, x}), add(node, "Mul", {x, number(node, 0.044715)})});
      const std::string slope = number(node, std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
      gate = add(node, "Tanh", {add(node, "Mul", {add(node, "Add", {x, cube}), slope})});
    } else {
      gate = add(node, "Erf", {add(node, "Div", {x, number(node, std::numbers::sqrt2)})});
    }
    become(node, "Mul", {add(node, "Mul", {x, add(node, "Add", {gate, number(node, 1)})}), number(node, 0.5)});
  }

  void spell_out(Node& node) {
    const std::string x = node.inputs[0];
    if (crosses(20) && node.is("Gelu")) spell_out_gelu(node);
    if (crosses(18) && node.is("Mish")) become(node, "Mul", {x, add(node, "Tanh", {add(node, "Softplus", {x})})});
    if (node.is("Swish") && crosses(24)) {
      become(node, "Mul", {x, add(node, "Sigmoid", {add(node, "Mul", {x, number(node, node.real("alpha", 1))})})});
    }
    if (node.is("RMSNormalization") && crosses(23) && node.integer("axis", -1) == -1) {
      const std::string power = add(node, "ReduceMean", {add(node, "Mul", {x, x}), editor.ints({-1})});
      lower_reduce(added.back());
      const std::string root =
          add(node, "Sqrt", {add(node, "Add", {power, number(node, node.real("epsilon", 1e-5F))})});
      become(node, "Mul", {add(node, "Div", {x, root}), node.inputs[1]});
    }
  }

  void lower_reduce(Node& node) const {
    if (!crosses(18) || !node.op.starts_with("Reduce") || node.is("ReduceSum")) return;
    const Tensor* axes = model.constant(node, 1);
    if (axes == nullptr && node.has_input(1)) return;
    if (axes != nullptr && axes->size() > 0) {
      node.attributes["axes"] = to_vector<int64_t>(*axes);
    } else if (node.integer("noop_with_empty_axes", 0) != 0) {
      return;
    }
    node.attributes.erase("noop_with_empty_axes");
    node.inputs.resize(1);
  }

  // Before 18, a Split without sizes must come out even.
  void lower_split(Node& node) {
    if (node.attributes.erase("num_outputs") == 0 || !type(node).shape) return;
    const Shape& shape = *type(node).shape;
    const int64_t size = shape.at((node.integer("axis", 0) + shape.size()) % shape.size()),
                  parts = std::ssize(node.outputs);
    if (size < 0 || size % parts == 0) return;
    Ints sizes(parts, size / parts + 1);
    sizes.back() = size - (parts - 1) * sizes[0];
    node.inputs = {node.inputs[0], editor.ints(sizes)};
  }

  // Before 22, a pool in ceil mode also counts a last window that starts in the padding.
  void check_last_window(const Node& node) {
    const auto &input = type(node).shape, &output = types[node.outputs[0]].shape;
    if (node.integer("ceil_mode", 0) == 0 || !input || !output || input->size() < 3) return;
    const size_t rank = input->size() - 2;
    const Ints ones(rank, 1), strides = node.integers("strides", ones), dilations = node.integers("dilations", ones),
                              kernel = node.integers("kernel_shape", ones),
                              pads = node.integers("pads", Ints(2 * rank));
    for (size_t i = 0; i < rank; ++i) {
      const int64_t size = input->at(i + 2), windows = output->at(i + 2);
      const int64_t covered = (windows - 1) * strides.at(i) + (kernel.at(i) - 1) * dilations.at(i) + 1;
      if (size > 0 && windows > 0 && covered < size + pads.at(i) + pads.at(i + rank))
        fail("node '{}' would have one more window there", node.name);
    }
  }

  void lower(Node& node) {
    const auto drop = [&](int since, const std::string& key, bool is_default) {
      if (crosses(since) && is_default) node.attributes.erase(key);
    };
    drop(14, "allowzero", node.integer("allowzero", 0) == 0);
    drop(14, "training_mode", node.integer("training_mode", 0) == 0);
    drop(18, "antialias", node.integer("antialias", 0) == 0);
    drop(18, "keep_aspect_ratio_policy", node.text("keep_aspect_ratio_policy", "") == "stretch");
    drop(19, "saturate", true);
    drop(19, "dilations", node.is("AveragePool") && element_count(node.integers("dilations")) == 1);
    drop(21, "block_size", node.integer("block_size", 0) == 0);
    drop(21, "output_dtype", node.has_input(2));
    drop(24, "round_mode", true);
    lower_reduce(node);
    if (crosses(18) && node.is("Split")) lower_split(node);
    if (crosses(22) && node.is_any({"AveragePool", "MaxPool", "LpPool"})) check_last_window(node);
    if (const std::string mode = node.is("GridSample") ? node.text("mode", "") : "";
        mode == "linear" || mode == "cubic") {
      if (crosses(20)) node.attributes["mode"] = "bi" + mode;
    }
    if (crosses(21) && node.is("GroupNormalization")) fail("node '{}' takes its gains by group there", node.name);
    if (node.has_input(0)) spell_out(node);
  }
};

}  // namespace

void convert_opset(Model& model, int opset) {
  if (model.opset == opset) return;
  if (model.opset < 7) fail("opset {} is older than 7, the oldest supported. Export with a newer one.", model.opset);
  Model result = model;
  Converter converter{result, model.opset, opset};
  try {
    for_each_graph(result.graph, [&](Graph& graph) {
      for (Node& node : graph.nodes) {
        if (node.domain.empty()) opset > model.opset ? converter.raise(node) : converter.lower(node);
      }
      graph.nodes.append_range(std::exchange(converter.added, {}));
    });
    result.opset = opset;
    tidy(result);
    if (opset < model.opset) check_operators(result);
  } catch (const Error& problem) {
    fail("cannot convert from opset {} to {}: {}. Export with opset {}.", model.opset, opset, problem.what(), opset);
  }
  model = std::move(result);
}

Model lowered_if_possible(const Model& model, int opset) {
  const auto succeeds = [](const auto& step) {
    try {
      step();
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  Model lowered = model;
  if (!succeeds([&] { convert_opset(lowered, opset); })) return model;
  // An older operator may take fewer types: ReduceMax takes no booleans before 20.
  return succeeds([&] { validate(lowered); }) || !succeeds([&] { validate(model); }) ? lowered : model;
}

}  // namespace tare
