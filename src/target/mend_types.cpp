#include <algorithm>
#include <cmath>
#include <utility>

#include "model/fold.h"
#include "target/mend.h"

namespace tare {
namespace {

Attributes to(DType type) { return {{"to", static_cast<int64_t>(type)}}; }

void rename_tensor(Model& model, const std::string& from, const std::string& name) {
  for_each_node(model.graph, [&](Node& node) {
    std::ranges::replace(node.inputs, from, name);
    std::ranges::replace(node.outputs, from, name);
    for (Graph& body : node.bodies) {
      for (Value& output : body.outputs) output.name = output.name == from ? name : output.name;
    }
  });
  if (auto constant = model.constants.extract(from)) model.constants[name] = constant.mapped();
}

// The port keeps its name. The graph goes on using the tensor under a new one, with a Cast between the two.
void cast_at_port(Mender& mender, const Value& port, bool is_input, DType inner_type) {
  const std::string inner = mender.editor.fresh(port.name + "_" + type_name(inner_type));
  rename_tensor(mender.model, port.name, inner);
  mender.model.graph.nodes.push_back({"Cast",
                                      {is_input ? port.name : inner},
                                      {is_input ? inner : port.name},
                                      to(is_input ? inner_type : port.type),
                                      mender.editor.fresh(port.name + "/Cast")});
}

}  // namespace

std::string Mender::add(const Node& beside, const std::string& op, Names inputs, Attributes attributes) {
  return editor.add(added, beside.name + "/" + op, op, std::move(inputs), std::move(attributes));
}

std::string Mender::number(double value, DType type) {
  return editor.constant("number", cast(make_tensor<double>({}, {value}), type == DType::unknown ? DType::f32 : type));
}

std::string Mender::cast_to(const std::string& tensor, DType type) {
  if (facts.type(tensor) == type) return tensor;
  const std::string wish = tensor + "_" + type_name(type);
  const Tensor* value = model.constant(tensor);
  return value != nullptr ? editor.constant(wish, cast(*value, type))
                          : editor.add(added, wish, "Cast", {tensor}, to(type));
}

void Mender::become(Node& node, const std::string& op, Names inputs, Attributes attributes) {
  node = {op, std::move(inputs), {node.outputs[0]}, std::move(attributes), node.name};
}

void Mender::each(const Names& nodes, const std::function<void(Mender&, Node&)>& mend) {
  const std::set<std::string> chosen(nodes.begin(), nodes.end());
  for_each_graph(model.graph, [&](Graph& graph) {
    for (Node& node : graph.nodes) {
      if (chosen.contains(node.name)) mend(*this, node);
    }
    graph.nodes.append_range(std::exchange(added, {}));
  });
}

void cast_wrong_inputs(Mender& mender, Node& node) {
  for (const WrongType& wrong : mender.facts.wrong_types.at(node.name)) {
    // A mask's huge constant would become infinity.
    if (wrong.wanted == DType::f16 && mender.model.constant(node, wrong.input) != nullptr) {
      node.inputs[wrong.input] = mender.clamped_to_half(node.inputs[wrong.input]);
    }
    node.inputs[wrong.input] = mender.cast_to(node.inputs[wrong.input], wrong.wanted);
  }
}

void cast_outputs(Mender& mender, const Names& ports) {
  for (const Value& output : mender.model.graph.outputs) {
    if (std::ranges::contains(ports, output.name)) cast_at_port(mender, output, false, mender.facts.type(output.name));
  }
}

void narrow_ports(Mender& mender, const Names& ports) {
  Graph& graph = mender.model.graph;
  for (auto* list : {&graph.inputs, &graph.outputs}) {
    for (Value& port : *list) {
      if (!std::ranges::contains(ports, port.name)) continue;
      port.type = DType::i32;
      const bool passes_through =
          list == &graph.outputs && std::ranges::contains(graph.inputs, port.name, &Value::name);
      if (!passes_through) cast_at_port(mender, port, list == &graph.inputs, DType::i64);
    }
  }
}

std::string Mender::clamped_to_half(const std::string& constant) {
  const Tensor& value = model.constants.at(constant);
  std::vector<float> values = to_vector<float>(value);
  for (float& entry : values) entry = std::isinf(entry) ? entry : std::clamp(entry, -largest_half, largest_half);
  return editor.constant(constant + "_clamped", make_tensor(value.shape, std::move(values)));
}

void clamp_to_half(Mender& mender, Node& node) {
  if (mender.model.constant(node, 0) != nullptr) node.inputs[0] = mender.clamped_to_half(node.inputs[0]);
}

// Moving data commutes with the cast; arithmetic, which wraps around in uint8, does not.
void widen_uint8(Mender& mender, Node& node) {
  if (!moves_data(node) && !node.is("Concat")) return;
  for (std::string& name : node.inputs) {
    const bool is_input = mender.facts.index.producer(name) == nullptr;
    if (is_input && mender.facts.type(name) == DType::u8) name = mender.cast_to(name, DType::f32);
  }
}

void widen_model(Mender& mender, const Names&) { widen_half(mender.model); }

void sample_in_fp32(Mender& mender, Node& node) {
  const DType result = mender.facts.type(node, 0);
  for (std::string& name : node.inputs) name = mender.cast_to(name, DType::f32);
  if (result == DType::f32) return;
  const std::string wide = mender.editor.fresh(node.outputs[0] + "_float32");
  mender.added.push_back({"Cast", {wide}, node.outputs, to(result), mender.editor.fresh(node.name + "/Cast")});
  node.outputs = {wide};
}

}  // namespace tare
