#include <algorithm>
#include <cmath>

#include "model/layer.h"
#include "target/mend.h"
#include "target/rule.h"
#include "target/shield.h"

namespace tare {
namespace {

// The constants of a Q or DQ: real = (integer - zero) * scale, with one entry or one for each channel.
struct Grid {
  std::vector<float> scales, zeros;
  int64_t axis;
  float least, greatest;  // integer

  float low(size_t channel) const { return (least - zeros[channel]) * scales[channel]; }
  float high(size_t channel) const { return (greatest - zeros[channel]) * scales[channel]; }
};

std::optional<Grid> grid_of(const Facts& facts, const Node& node) {
  const Tensor *scale = facts.constant(node, 1), *zero = facts.constant(node, 2);
  const DType type = facts.stored_type(node);
  if (scale == nullptr || scale->size() == 0 || (zero == nullptr && node.has_input(2)) ||
      node.integer("block_size", 0) != 0)
    return {};
  if (type != DType::i8 && type != DType::u8 && type != DType::i32) return {};
  Grid grid{to_vector<float>(*scale), zero != nullptr ? to_vector<float>(*zero) : std::vector<float>{},
            node.integer("axis", 1), type == DType::u8 ? 0.F : -128.F, type == DType::u8 ? 255.F : 127.F};
  grid.zeros.resize(grid.scales.size(), grid.zeros.empty() ? 0 : grid.zeros[0]);
  return grid;
}

// Calls visit(value, channel) on each element. False if `channels` does not fit the axis.
template <class Visit>
bool by_channel(std::vector<float>& values, const Shape& shape, int64_t axis, size_t channels, const Visit& visit) {
  const size_t at = positive_axis(axis, shape.size());
  if (channels > 1 && (at >= shape.size() || shape[at] != static_cast<int64_t>(channels))) return false;
  const size_t inner = channels > 1 ? element_count(std::span(shape).subspan(at + 1)) : 1;
  for (size_t i = 0; i < values.size(); ++i) visit(values[i], i / inner % channels);
  return true;
}

// The float values behind the DQ of a constant: dequantized, or as they enter its Q.
std::optional<Tensor> real_values(const Facts& facts, const Node& dq) {
  if (!is_dq(&dq)) return {};
  if (const Node* q = facts.producer(dq, 0); is_q(q) && facts.constant(*q, 0) != nullptr)
    return cast(*facts.constant(*q, 0), DType::f32);
  const Tensor* stored = facts.constant(dq, 0);
  const auto grid = grid_of(facts, dq);
  if (stored == nullptr || !grid) return {};
  std::vector<float> values = to_vector<float>(*stored);
  const auto dequantize = [&](float& value, size_t c) { value = (value - grid->zeros[c]) * grid->scales[c]; };
  if (!by_channel(values, stored->shape, grid->axis, grid->scales.size(), dequantize)) return {};
  return make_tensor(stored->shape, std::move(values));
}

// Makes the node symmetric int8 with these scales. A constant gets the one form that every TensorRT takes: float,
// Q, DQ. Q recovers the same integers from dequantized values.
void set_scales(Mender& mender, Node& node, const std::vector<float>& scales, int64_t axis) {
  const auto weight = real_values(mender.facts, node);
  const DType type = mender.facts.type(node, 1);
  const Shape shape = scales.size() > 1 ? Shape{std::ssize(scales)} : Shape{};
  node.inputs = {node.inputs[0], mender.editor.constant(node.inputs[1], cast(make_tensor(shape, scales), type)),
                 mender.editor.constant(node.name + "/zero", make_tensor(shape, std::vector<int8_t>(scales.size())))};
  node.attributes.clear();
  if (scales.size() > 1) node.attributes["axis"] = axis;
  if (!weight) return;
  Names inputs = node.inputs;
  inputs[0] = mender.editor.constant(node.inputs[0] + "_float", cast(*weight, type));
  node.inputs[0] = mender.add(node, "QuantizeLinear", inputs, node.attributes);
}

// Integers that enter or leave the model mean something to its caller, and must keep their grid.
bool is_inner(const Facts& facts, const Node& node) {
  if (is_q(&node)) return !facts.index.outputs.contains(node.outputs[0]);
  const Node* source = facts.producer(node, 0);
  while (source != nullptr && moves_data(*source)) source = facts.producer(*source, 0);
  return is_q(source) ? is_inner(facts, *source) : real_values(facts, node).has_value();
}

// The float tensor that a DQ stands for, or nothing. ONNX Runtime's quantizer deletes a Relu or Relu6 whose work
// the Q does anyway, so without the Q a Clip has to do it.
std::string float_source(Mender& mender, const Node& dq) {
  const Facts& facts = mender.facts;
  const DType type = facts.type(dq.outputs[0]);
  if (const auto values = real_values(facts, dq))
    return mender.editor.constant(dq.inputs[0] + "_float", cast(*values, type));
  const Node* q = facts.producer(dq, 0);
  if (!is_q(q)) return "";
  const std::string source = mender.cast_to(q->inputs.at(0), type);
  const auto grid = grid_of(facts, *q);
  if (!grid || grid->scales.size() > 1 || grid->low(0) != 0 || mender.model.opset < 11) return source;
  return mender.add(dq, "Clip", {source, mender.number(0, type), mender.number(grid->high(0), type)});
}

// The same for a node's input, with a copy of any nodes that move the data between the DQ and it.
std::string float_input(Mender& mender, const Node& node, size_t input) {
  if (mender.facts.dequantizer(node, input) == nullptr) return "";
  const Node& source = *mender.facts.producer(node, input);
  if (is_dq(&source)) return float_source(mender, source);
  Node copy = source;
  copy.inputs[0] = float_input(mender, source, 0);
  if (copy.inputs[0].empty()) return "";
  copy.name = mender.editor.fresh(copy.name);
  for (std::string& name : copy.outputs) name = name.empty() ? name : mender.editor.fresh(name);
  return mender.added.emplace_back(copy)
      .outputs[std::ranges::find(source.outputs, node.inputs[input]) - source.outputs.begin()];
}

}  // namespace

// ONNX's default, unless only TensorRT's fits the number of scales.
void write_axis(Mender& mender, Node& node) {
  const Shape* shape = mender.facts.shape(node, 0);
  const int64_t count = element_count(*mender.facts.shape(node, 1));
  const bool first =
      shape != nullptr && !shape->empty() && shape->front() == count && (shape->size() == 1 || (*shape)[1] != count);
  node.attributes["axis"] = int64_t{first ? 0 : 1};
}

void mend_scales(Mender& mender, Node& node) {
  auto grid = grid_of(mender.facts, node);
  if (!grid || !is_inner(mender.facts, node)) return;
  // An all-zero weight channel is exact under any scale, and a tiny one would overflow a kernel's integer bias.
  const bool weight =
      grid->least < 0 && grid->zeros == std::vector<float>(grid->zeros.size()) && real_values(mender.facts, node);
  for (float& scale : grid->scales) scale = std::isfinite(scale) ? std::abs(scale) : 0;
  std::ranges::replace(grid->scales, 0.F, std::max(0x1p-14F, weight ? std::ranges::max(grid->scales) : 0));
  if (weight) return set_scales(mender, node, grid->scales, grid->axis);
  const Tensor& old = *mender.facts.constant(node, 1);
  node.inputs[1] = mender.editor.constant(node.inputs[1], cast(make_tensor(old.shape, grid->scales), old.type));
}

void make_symmetric(Mender& mender, Node& node) {
  const auto grid = grid_of(mender.facts, node);
  if (!grid || !is_inner(mender.facts, node)) return;
  std::vector<float> scales = grid->scales;
  for (size_t c = 0; c < scales.size(); ++c) {
    if (grid->zeros[c] != grid->least + 128) scales[c] = std::max(-grid->low(c), grid->high(c)) / 127;
  }
  // A range that starts at zero may stand for a deleted Relu.
  if (is_q(&node) && scales.size() == 1 && grid->low(0) == 0 && !mender.facts.is_fixed(node, 0)) {
    node.inputs[0] = mender.add(node, "Relu", {node.inputs[0]});
  }
  set_scales(mender, node, scales, grid->axis);
}

void merge_scales(Mender& mender, Node& node) {
  const auto grid = grid_of(mender.facts, node);
  if (grid && is_inner(mender.facts, node)) set_scales(mender, node, {std::ranges::max(grid->scales)}, 0);
}

void requantize_weight(Mender& mender, Node& dq) {
  const auto weight = real_values(mender.facts, dq);
  if (!weight) return;
  const int axis = wanted_axis(mender.facts, dq).value();
  std::vector<float> values = to_vector<float>(*weight), scales(axis < 0 ? 1 : weight->shape[axis], 0x1p-24F);
  by_channel(values, weight->shape, axis, scales.size(),
             [&](float value, size_t c) { scales[c] = std::max(scales[c], std::abs(value) / 127); });
  set_scales(mender, dq, scales, axis);
}

void remove_quantization(Mender& mender, Node& dq) {
  if (const std::string source = float_source(mender, dq); !source.empty()) Mender::become(dq, "Identity", {source});
}

void round_weight(Mender& mender, Node& dq) {
  const auto weight = real_values(mender.facts, dq);
  const auto grid = grid_of(mender.facts, dq);
  if (!weight || !grid || !is_q(mender.facts.producer(dq, 0))) return remove_quantization(mender, dq);
  std::vector<float> values = to_vector<float>(*weight);
  by_channel(values, weight->shape, grid->axis, grid->scales.size(), [&](float& value, size_t c) {
    value = std::min(std::max(std::nearbyint(value / grid->scales[c]) * grid->scales[c], grid->low(c)), grid->high(c));
  });
  const Tensor rounded = cast(make_tensor(weight->shape, std::move(values)), mender.facts.type(dq.outputs[0]));
  Mender::become(dq, "Identity", {mender.editor.constant(dq.inputs[0] + "_float", rounded)});
}

void shield_layers(Mender& mender, const Names&) { add_shields(mender.model); }

void keep_float(Mender& mender, const Names& nodes) {
  const Facts& facts = mender.facts;
  const std::set<std::string> kept(nodes.begin(), nodes.end());
  // The pair after a kept node belongs to the nodes that read it. It goes too if there are none.
  Names pairs;
  for_each_node(facts.model.graph, [&](const Node& node) {
    if (!is_dq(&node)) return;
    const Node* q = facts.producer(node, 0);
    const Node* source = is_q(q) ? facts.producer(*q, 0) : nullptr;
    const bool last = source != nullptr && kept.contains(source->name) && facts.index.readers(node.outputs[0]).empty();
    if (last || kept.contains(node.name) || (is_q(q) && kept.contains(q->name))) pairs.push_back(node.name);
  });
  mender.each(nodes, [](Mender& mender, Node& node) {
    for (size_t i = 0; i < node.inputs.size() && !is_q(&node); ++i) {
      if (const std::string source = float_input(mender, node, i); !source.empty()) node.inputs[i] = source;
    }
  });
  mender.each(pairs, remove_quantization);
}

}  // namespace tare
