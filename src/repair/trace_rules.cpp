#include "repair/tracer.h"
#include "stats/channels.h"

namespace tare {
namespace {

Label trace_layer(Tracer& t, const Layer& layer) {
  const Node& node = *layer.node;
  const Site* site = t.site_for(node, 0);
  const Label input = t.fitted(t.operand(node, 0), input_channels(layer, t.survey));
  const bool padded = is_padded(t.model, node) && (site == nullptr || !site->pad);
  if (layer.biased == nullptr || padded || node.is("ConvTranspose")) t.pin_offsets(input);
  const Label result = t.fresh(output_channels(layer, t.survey));
  if (layer.biased == nullptr) t.pin_offsets(result);
  if (!layer.per_channel || (layer.biased == nullptr && node.has_input(2))) t.pin_gains(result);
  if (node.has_input(2)) t.pin(t.label(node.inputs[2]));
  return result;
}

std::optional<Label> trace_clip(Tracer& t, const Node& node) {
  const auto bounds = clip_bounds(t.model, node);
  if (!bounds || bounds->first != 0) return {};
  const Label label = t.label(node.inputs[0]);
  t.floor(label);
  t.flow.adapters.push_back({&node, 0});
  if (std::isinf(bounds->second)) return label;
  // One upper bound cannot serve several gains, but the Q's own saturation can, if every reader gets its result.
  const auto found = t.sites_on.find(node.outputs[0]);
  const Site* site = found == t.sites_on.end() ? nullptr : &t.sites[found->second[0]];
  if (site != nullptr && !site->affine && site->uses.size() == t.index.readers(site->tensor).size()) {
    t.flow.ceilings[found->second[0]] = bounds->second;
  } else {
    t.pin_gains(label);
  }
  return label;
}

std::optional<Label> trace_constant_operand(Tracer& t, const Node& node, size_t data) {
  if (data == 1 && node.is_any({"Sub", "Div"})) return {};
  const Shape& constant = t.shape(node.inputs[1 - data]);
  const bool is_vector = std::ranges::count(constant, 1) + 1 >= std::ssize(constant);
  const Label input = t.label(node.inputs[data]);
  const auto shape = joint_shape(input.shape, is_vector ? constant : Shape(constant.size(), 1));
  if (!shape || !joint_shape(*shape, constant)) return {};
  t.flow.adapters.push_back({&node, data});
  if (node.is_any({"Add", "Sub"})) return t.shifted(broadcast(input, *shape));
  t.pin_offsets(input);
  return t.pin_offsets(t.fresh(*shape));
}

std::optional<Label> trace_sum(Tracer& t, const Node& node, const Label& a, const Label& b) {
  for (size_t i = 0; i < a.ids.size(); ++i) unite(t.flow.gain, a.ids[i], b.ids[i]);
  const auto branch = [&](size_t input) -> const Layer* {
    const auto found = t.layers.find(t.index.producer(node.inputs[input]));
    const bool free =
        found != t.layers.end() && found->second->biased != nullptr && t.index.sole_reader(node.inputs[input]) == &node;
    return free && output_channels(*found->second, t.survey) == a.shape ? found->second : nullptr;
  };
  if (node.is("Sub")) {
    t.pin_offsets(b);
    return a;
  }
  for (const size_t input : {0, 1}) {
    if (branch(input) == nullptr || t.sites_on.contains(node.inputs[input])) continue;
    t.flow.absorbed[branch(input)->node] = {&node, 1 - input};
    return t.shifted(a);
  }
  t.pin_offsets(branch(0) != nullptr ? a : b);
  return branch(0) != nullptr ? b : a;
}

std::optional<Label> trace_arithmetic(Tracer& t, const Node& node) {
  for (const size_t data : {0, 1}) {
    if (t.model.constant(node, 1 - data) != nullptr) return trace_constant_operand(t, node, data);
  }
  const auto shape = joint_shape(t.label(node.inputs[0]).shape, t.label(node.inputs[1]).shape);
  if (!shape) return {};
  const Label a = broadcast(t.label(node.inputs[0]), *shape), b = broadcast(t.label(node.inputs[1]), *shape);
  if (node.is_any({"Add", "Sub"})) return trace_sum(t, node, a, b);
  // A product takes its gain from one factor; the other is a gate.
  const bool first = node.is("Div") || t.has_free_gain(a);
  t.pin(first ? b : a);
  return t.pin_offsets(first ? a : b);
}

std::optional<Label> trace_concat(Tracer& t, const Node& node) {
  const int axis = positive_axis(node.integer("axis", 0), t.shape(node.outputs[0]).size());
  const auto site = t.sites_on.find(node.outputs[0]);
  const unsigned bridged = site == t.sites_on.end() ? 0 : t.sites[site->second[0]].branches;
  std::vector<Label> parts;
  Ints sizes;
  std::optional<Shape> shape = Shape{};
  for (const std::string& input : node.inputs) {
    const size_t i = parts.size();
    parts.push_back(t.label(input));
    sizes.push_back(t.shape(input)[axis]);
    // A few channels of another sort, such as a flow among features, get a bridge unasked: it costs next to nothing.
    const bool few = axis == 1 && 32 * sizes[i] <= t.shape(node.outputs[0])[axis] && t.flow.labels.contains(input);
    if ((few && !t.has_free_gain(parts[i]) && !t.is_whole(input)) || (i < 4 && (bridged >> i & 1) != 0)) {
      parts[i] = t.bridge(t.fitted(parts[i], along(parts[i].shape.size(), axis, sizes[i])), true);
      t.flow.branches.emplace_back(Index::Use{&node, i}, parts[i]);
    }
    // They are components of one quantity, so what one has reached any may.
    for (const int id : few ? t.pin_offsets(parts[i]).ids : std::vector<int>{}) {
      unite(t.flow.gain, id, parts[i].ids[0]);
      if (id != 0) t.siblings.insert(id);
    }
    if (shape) shape = joint_shape(*shape, parts.back().shape);
  }
  if (!shape || (*shape)[axis] != 1 || std::ranges::all_of(sizes, [](int64_t size) { return size == 1; }))
    return concatenate(parts, sizes, axis);
  // Joined along positions, so each channel is the same in all parts.
  const Label result = broadcast(parts[0], *shape);
  for (const Label& part : parts) {
    for (const auto [a, b] : std::views::zip(result.ids, broadcast(part, *shape).ids)) {
      unite(t.flow.gain, a, b);
      unite(t.flow.offset, a, b);
    }
  }
  return result;
}

std::optional<Label> trace_norm(Tracer& t, const Node& node) {
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    const Tensor* constant = t.model.constant(node, i);
    if (constant == nullptr || constant->shape.size() != 1) return {};
  }
  const size_t rank = t.shape(node.inputs[0]).size();
  const int axis = node.is("LayerNormalization") ? static_cast<int>(rank) - 1 : 1;
  if (node.outputs.size() != 1 || rank < 2 || t.shape(node.inputs[1])[0] != t.shape(node.inputs[0])[axis]) return {};
  const Shape channels = along(rank, axis, t.shape(node.inputs[1])[0]);
  const Label input = t.fitted(t.label(node.inputs[0]), channels), result = t.fresh(channels);
  if (!node.is("BatchNormalization")) t.pin(input);
  t.flow.adapters.push_back({&node, 0});
  return node.has_input(2) ? result : t.pin_offsets(result);
}

// Q K^T sums over the channels, which lie on the last axis of Q and the one before it of K.
std::optional<Label> trace_scores(Tracer& t, const Node& node) {
  const Label queries = t.operand(node, 0), keys = t.operand(node, 1);
  const size_t rank = keys.shape.size();
  if (queries.shape.size() != rank || queries.shape[rank - 2] != 1 || keys.shape[rank - 1] != 1) return {};
  Label turned = keys;
  std::swap(turned.shape[rank - 1], turned.shape[rank - 2]);
  const auto shape = joint_shape(queries.shape, turned.shape);
  if (!shape) return {};
  t.reciprocals.append_range(std::views::zip(broadcast(queries, *shape).ids, broadcast(turned, *shape).ids));
  t.pin_offsets(queries);
  if (!are_attention_scores(t.model, t.index, t.survey, node)) t.pin_offsets(keys);
  return pinned_label(Shape(rank, 1));
}

// Each result is a weighted sum of the second factor's rows, and after a Softmax the weights add up to one.
std::optional<Label> trace_product(Tracer& t, const Node& node) {
  const Label values = t.operand(node, 1);
  const size_t rank = values.shape.size();
  if (rank < 2 || rank != t.shape(node.outputs[0]).size() || t.shape(node.inputs[0]).size() < 2) return {};
  if (values.shape[rank - 2] != 1) return trace_scores(t, node);
  t.pin(t.label(node.inputs[0]));
  const Node* before = t.index.producer(node.inputs[0]);
  const bool convex =
      before != nullptr && before->is("Softmax") && positive_axis(before->integer("axis", -1), rank) == rank - 1;
  return convex ? values : t.pin_offsets(values);
}

std::optional<std::vector<Label>> trace_movement(Tracer& t, const Node& node) {
  const Label input = t.label(node.inputs[0]);
  auto results = follow_values(node, input, t.model, t.survey);
  if (!results) return {};
  for (const std::string& operand : std::span(node.inputs).subspan(1)) {
    if (t.flow.labels.contains(operand)) t.pin(t.label(operand));
  }
  if (node.is("Pad") && node.text("mode", "constant") == "constant") {
    const Tensor* value = t.model.constant(node, 2);
    if (node.has_input(2) && (value == nullptr || value->size() != 1 || value->values()[0] != 0)) return {};
    t.floor(input);
    t.flow.adapters.push_back({&node, 0});
  }
  if (node.text("coordinate_transformation_mode", "") == "tf_crop_and_resize") return {};
  if (node.is_any({"ReduceSum", "GridSample"}) || node.integer("count_include_pad", 0) != 0) t.pin_offsets(input);
  return results;
}

std::optional<std::vector<Label>> trace_node(Tracer& t, const Node& node) {
  const auto usable = [&](const std::string& tensor) {
    const Shape* shape = shape_of(t.model, t.survey, tensor);
    return tensor.empty() || (shape != nullptr && (element_count(*shape) > 0 || t.model.constant(tensor) != nullptr));
  };
  if (node.inputs.empty() || !node.has_input(0) || !std::ranges::all_of(node.inputs, usable) ||
      std::ranges::contains(node.outputs, "") || !std::ranges::all_of(node.outputs, usable) ||
      t.survey.at(node.outputs[0]).type != DType::f32)
    return {};
  std::optional<Label> result;
  if (t.layers.contains(&node)) {
    const Layer& layer = *t.layers.at(&node);
    result = &node == layer.node ? trace_layer(t, layer) : t.label(layer.node->outputs[0]);
  } else if (node.is_any({"Relu", "Clip"})) {
    result = trace_clip(t, node);
  } else if (node.is_any({"LeakyRelu", "Abs"}) || (node.is("PRelu") && t.model.constant(node, 1) != nullptr)) {
    result = t.pin_offsets(t.label(node.inputs[0]));
  } else if (node.is_any({"Add", "Sub", "Mul", "Div"})) {
    result = trace_arithmetic(t, node);
  } else if (node.is("Concat")) {
    result = trace_concat(t, node);
  } else if (node.is_any({"BatchNormalization", "InstanceNormalization", "LayerNormalization"})) {
    result = trace_norm(t, node);
  } else if (node.is("MatMul")) {
    result = trace_product(t, node);
  } else {
    return trace_movement(t, node);
  }
  return result.transform([](const Label& label) { return std::vector{label}; });
}

// Its results keep the channels of an input of the same shape, for the statistics and for a later Mul.
void pin_node(Tracer& t, const Node& node) {
  for (const std::string& input : tensors_read(node)) {
    if (t.flow.labels.contains(input) && !node.is_any({"Shape", "Size"})) t.pin(t.label(input));
  }
  if (node.is("MatMul") && t.site_for(node, 1) != nullptr) t.pin(t.operand(node, 1));
  for (const std::string& output : node.outputs) {
    if (!t.survey.contains(output) || t.survey.at(output).type != DType::f32) continue;
    const bool alike =
        node.has_input(0) && t.flow.labels.contains(node.inputs[0]) && t.shape(node.inputs[0]) == t.shape(output);
    t.define(output, pinned_label(t.label(alike ? node.inputs[0] : output).shape));
  }
}

}  // namespace

void trace(Tracer& t, const Node& node) {
  const auto results = trace_node(t, node);
  if (!results) pin_node(t, node);
  for (size_t i = 0; results && i < results->size(); ++i) t.define(node.outputs[i], (*results)[i]);
}

}  // namespace tare
