#include "target/facts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "model/layer.h"

namespace tare {
namespace {

using Parameters = std::vector<Signature::Parameter>;

// When inputs disagree the earliest of these wins: no cast then loses a fraction or a range.
constexpr std::array widest_first{DType::f64, DType::f32, DType::bf16, DType::f16, DType::i64, DType::i32};

const Signature::Parameter& parameter(const Parameters& all, size_t index) {
  return all[std::min(index, all.size() - 1)];
}

DType nearest_allowed(DType type, const std::vector<DType>& allowed) {
  for (const DType choice : {type, is_float(type) ? DType::f32 : DType::i64, DType::f32, DType::i64, DType::i32}) {
    if (std::ranges::contains(allowed, choice)) return choice;
  }
  return std::ranges::min(allowed);
}

// Floats win over integers, then activations over constants, then the wider type.
auto precedence(const Facts& facts, const Node& node, size_t input) {
  const DType type = facts.type(node, input);
  return std::tuple(!is_float(type), is_float(type) && facts.is_fixed(node, input),
                    std::ranges::find(widest_first, type));
}

DType unbound_result(const Facts& facts, const Node& node, const Signature::Parameter& result) {
  if (node.is("Cast")) return static_cast<DType>(node.integer("to", 0));
  if (is_dq(&node))
    return static_cast<DType>(node.integer("output_dtype", 0) != 0 ? node.integer("output_dtype", 0)
                                                                   : static_cast<int>(facts.type(node, 1)));
  return result.allowed.size() == 1 ? result.allowed[0] : DType::unknown;
}

void settle_types(Facts& facts, const Node& node, const Signature& signature) {
  const size_t count = signature.inputs.empty() ? 0 : node.inputs.size();
  const auto is_typed = [&](size_t i) {
    return facts.type(node, i) != DType::unknown && !parameter(signature.inputs, i).allowed.empty();
  };
  std::map<std::string_view, size_t> leaders;  // the input that decides each group's type
  for (size_t i = 0; i < count; ++i) {
    const std::string& group = parameter(signature.inputs, i).group;
    if (!is_typed(i) || group.empty()) continue;
    size_t& leader = leaders.try_emplace(group, i).first->second;
    if (precedence(facts, node, i) < precedence(facts, node, leader)) leader = i;
  }
  const auto wanted = [&](size_t i) {
    return nearest_allowed(facts.type(node, i), parameter(signature.inputs, i).allowed);
  };
  for (size_t i = 0; i < count; ++i) {
    const std::string& group = parameter(signature.inputs, i).group;
    if (!is_typed(i)) continue;
    const size_t leader = group.empty() ? i : leaders[group];
    if (facts.type(node, i) == wanted(leader)) continue;
    const bool differs = facts.type(node, i) != facts.type(node, leader);
    facts.wrong_types[node.name].push_back({i, wanted(leader), differs ? std::optional(leader) : std::nullopt});
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Signature::Parameter& result = parameter(signature.outputs, i);
    const auto leader = leaders.find(result.group);
    const DType type = leader == leaders.end() ? unbound_result(facts, node, result) : wanted(leader->second);
    if (type != DType::unknown) facts.types[node.outputs[i]].type = type;
    if (leader != leaders.end() && type == facts.type(node, leader->second)) {
      facts.type_source[node.outputs[i]] = node.inputs[leader->second];
    }
  }
}

}  // namespace

Facts::Facts(const Model& model, const Platform& platform)
    : model(model), platform(platform), index(model.graph), types(infer_types(model)) {
  for (const auto& [name, tensor] : model.constants) fixed.insert(name);
  std::map<std::pair<std::string, int>, std::optional<Signature>> signatures;
  for_each_node(model.graph, [&](const Node& node) {
    const auto is_known = [&](const std::string& name) { return name.empty() || fixed.contains(name); };
    if (node.bodies.empty() && !node.op.starts_with("Random") && std::ranges::all_of(node.inputs, is_known)) {
      fixed.insert(node.outputs.begin(), node.outputs.end());
    }
    // Half scales below opset 19 have a rule of their own.
    const bool half_scale = (is_q(&node) || is_dq(&node)) && is_half(type(node, 1));
    const std::pair key(node.op, half_scale ? std::max(model.opset, 19) : model.opset);
    if (!signatures.contains(key)) signatures[key] = find_signature(key.first, key.second);
    if (node.domain.empty() && signatures[key]) settle_types(*this, node, *signatures[key]);
  });
}

DType Facts::type(const std::string& tensor) const {
  const auto found = types.find(tensor);
  return found == types.end() ? DType::unknown : found->second.type;
}

DType Facts::type(const Node& node, size_t input) const {
  return node.has_input(input) ? type(node.inputs[input]) : DType::unknown;
}

const Shape* Facts::shape(const std::string& tensor) const {
  const auto found = types.find(tensor);
  return found == types.end() || !found->second.shape ? nullptr : &*found->second.shape;
}

const Shape* Facts::shape(const Node& node, size_t input) const {
  return node.has_input(input) ? shape(node.inputs[input]) : nullptr;
}

int Facts::rank(const Node& node, size_t input) const {
  const Shape* found = shape(node, input);
  return found == nullptr ? -1 : static_cast<int>(found->size());
}

const Node* Facts::producer(const Node& node, size_t input) const {
  return node.has_input(input) ? index.producer(node.inputs[input]) : nullptr;
}

const Tensor* constant_behind(const Model& model, const Index& index, const Node& node, size_t input) {
  const Node* source = node.has_input(input) ? index.producer(node.inputs[input]) : nullptr;
  return source != nullptr && source->is("Identity") ? constant_behind(model, index, *source, 0)
                                                     : model.constant(node, input);
}

std::string Facts::describe(const std::string& tensor) const {
  std::string origin = tensor;
  while (type_source.contains(origin)) origin = type_source.at(origin);
  const Node* source = index.producer(origin);
  const char* kind = model.constants.contains(origin) ? "constant" : "input";
  const std::string from = source != nullptr  ? fmt::format("from {} node '{}'", source->op, source->name)
                           : origin == tensor ? fmt::format("a model {}", kind)
                                              : fmt::format("from {} '{}'", kind, origin);
  return fmt::format("'{}' is {} ({})", tensor, type_name(type(tensor)), from);
}

const Node* Facts::dequantizer(const Node& node, size_t input) const {
  const Node* source = producer(node, input);
  while (source != nullptr && moves_data(*source)) source = producer(*source, 0);
  return is_dq(source) ? source : nullptr;
}

DType Facts::stored_type(const Node& node) const {
  if (node.has_input(2)) return type(node, 2);
  if (is_dq(&node)) return type(node, 0);
  const int64_t declared = node.integer("output_dtype", 0);
  return declared == 0 ? DType::u8 : static_cast<DType>(declared);
}

bool Facts::is_quantized_layer(const Node& node) const {
  return is_layer(node) && dequantizer(node, 0) != nullptr && dequantizer(node, 1) != nullptr;
}

bool moves_data(const Node& node) {
  return node.is_any({"Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather",
                      "MaxPool", "DepthToSpace", "SpaceToDepth", "Expand"});
}

bool is_half(DType type) { return type == DType::f16 || type == DType::bf16; }
bool is_float(DType type) { return is_half(type) || type == DType::f32 || type == DType::f64; }

}  // namespace tare
