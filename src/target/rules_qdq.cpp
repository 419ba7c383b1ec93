// What TensorRT demands of QuantizeLinear and DequantizeLinear.
#include <algorithm>
#include <cmath>

#include "model/layer.h"
#include "target/mend.h"
#include "target/rule.h"

namespace tare {
namespace {

// INT32 has its own rule, and none of the others should repeat it.
bool is_qdq(const Facts& facts, const Node& node) {
  return (is_q(&node) || is_dq(&node)) && facts.stored_type(node) != DType::i32;
}

bool is_8_bit(DType type) { return type == DType::i8 || type == DType::u8; }

Reason qdq_opset(const Facts& facts, const Node& node) {
  if (!node.is_any({"QuantizeLinear", "DequantizeLinear"})) return {};
  const int opset = facts.model.opset;
  if (opset < 19 && is_half(facts.type(node, 1)))
    return fmt::format("{} scales need opset 19, not {}", type_name(facts.type(node, 1)), opset);
  return reason_if(opset < 13 && is_per_channel(facts, node), "scales per channel need opset 13, not {}", opset);
}

Reason int32_bias(const Facts& facts, const Node& node) {
  if (!is_dq(&node) || facts.stored_type(node) != DType::i32) return {};
  return fmt::format("'{}' is int32, which TensorRT cannot dequantize", node.inputs.at(0));
}

Reason integer_source(const Facts& facts, const Node& node) {
  const Node* q = is_dq(&node) ? facts.producer(node, 0) : nullptr;
  if (!is_q(q) || facts.type(*q, 0) == DType::unknown || is_float(facts.type(*q, 0))) return {};
  return fmt::format("{}, and only floats can be quantized", facts.describe(q->inputs[0]));
}

Reason index_reader(const Facts& facts, const Node& node) {
  if (!is_dq(&node)) return {};
  for (const auto [reader, input] : facts.index.readers(node.outputs[0])) {
    const DType result = facts.type(reader->outputs[0]);
    const bool to_index = reader->is("Cast") && (result == DType::i64 || result == DType::i32) &&
                          !facts.index.readers(reader->outputs[0]).empty();
    if (to_index || reader->is("Range") || (input > 0 && reader->is_any({"Resize", "Upsample"}))) {
      return fmt::format("node '{}' uses the result as a size or an index, which 8 bits cannot hold", reader->name);
    }
  }
  return {};
}

Reason scale_constant(const Facts& facts, const Node& node) {
  for (size_t i = 1; i < node.inputs.size() && is_qdq(facts, node); ++i) {
    const Node* source = facts.producer(node, i);
    const bool cast_constant = source != nullptr && source->is("Cast") && facts.constant(*source, 0) != nullptr;
    if (node.has_input(i) && facts.constant(node, i) == nullptr && !cast_constant)
      return fmt::format("'{}' is computed, not stored", node.inputs[i]);
  }
  return {};
}

Reason scale_type(const Facts& facts, const Node& node) {
  if (!facts.platform.before({9}) || !is_qdq(facts, node) || !is_half(facts.type(node, 1))) return {};
  return fmt::format("its scale is {}, whose bytes TensorRT 8 reads as float32", type_name(facts.type(node, 1)));
}

Reason scale_value(const Facts& facts, const Node& node) {
  const Tensor* scale = is_qdq(facts, node) ? facts.constant(node, 1) : nullptr;
  if (scale == nullptr || !is_float(scale->type)) return {};
  const auto values = to_vector<float>(*scale);
  const auto bad = std::ranges::find_if(values, [](float value) { return !(value > 0) || std::isinf(value); });
  return bad == values.end() ? Reason()
                             : fmt::format("scale {} of '{}' is {:g}", bad - values.begin(), node.inputs[1], *bad);
}

Reason axis_missing(const Facts& facts, const Node& node) {
  const bool missing = is_qdq(facts, node) && is_per_channel(facts, node) && !node.attributes.contains("axis");
  return reason_if(missing,
                   "it has scales per channel but no axis: ONNX then takes 1, TensorRT up to at least 10.1 takes 0");
}

Reason scale_count(const Facts& facts, const Node& node) {
  if ((!is_q(&node) && !is_dq(&node)) || !is_per_channel(facts, node) || facts.rank(node, 0) < 0) return {};
  const Shape& shape = *facts.shape(node, 0);
  const int64_t count = element_count(*facts.shape(node, 1)),
                axis = positive_axis(node.integer("axis", 1), shape.size());
  const bool fits = axis >= 0 && axis < std::ssize(shape) && (shape[axis] < 0 || shape[axis] == count);
  return reason_if(!fits, "it has {} scales for axis {} of {}", count, axis, shape_text(shape));
}

Reason unsigned_type(const Facts& facts, const Node& node) {
  if (!is_qdq(facts, node) || facts.stored_type(node) != DType::u8) return {};
  return fmt::format("it is uint8{}, which TensorRT refuses or silently treats as int8",
                     is_q(&node) && !node.has_input(2) ? " (it has no zero point)" : "");
}

Reason zero_point(const Facts& facts, const Node& node) {
  const Tensor* zero = is_qdq(facts, node) ? facts.constant(node, 2) : nullptr;
  if (zero == nullptr || std::ranges::all_of(zero->values<uint8_t>(), [](uint8_t byte) { return byte == 0; }))
    return {};
  return fmt::format("the zero point '{}' is not 0", node.inputs[2]);
}

Reason zero_point_form(const Facts& facts, const Node& node) {
  if (!is_qdq(facts, node)) return {};
  if (!node.has_input(2))
    return reason_if(facts.platform.before({9}), "it has no zero point, which TensorRT 8 requires");
  const Tensor *scale = facts.constant(node, 1), *zero = facts.constant(node, 2);
  if (scale == nullptr || zero == nullptr) return {};
  return reason_if(scale->size() != zero->size(), "it has {} scales and {} zero points", scale->size(), zero->size());
}

Reason per_channel_activation(const Facts& facts, const Node& node) {
  const bool wrong = is_qdq(facts, node) && is_per_channel(facts, node) && !facts.is_fixed(node, 0);
  return reason_if(wrong, "an activation has scales per channel, which INT8 kernels take only for weights");
}

Reason weight_axis_rule(const Facts& facts, const Node& node) {
  if (!is_dq(&node) || !is_per_channel(facts, node) || !facts.is_fixed(node, 0)) return {};
  const auto wanted = wanted_axis(facts, node);
  if (!wanted) return {};
  const int axis = positive_axis(node.integer("axis", 1), facts.rank(node, 0));
  if (*wanted >= 0)
    return reason_if(axis != *wanted, "the scales run along axis {}, but output channels lie along axis {}", axis,
                     *wanted);
  // The older kernels assume axis 0.
  return reason_if(axis != 0 || !facts.platform.before({10, 2}),
                   "ConvTranspose takes scales per output channel only from 10.2, and only with one group");
}

Reason int8_weights(const Facts& facts, const Node& node) {
  const bool stored = facts.platform.before({10}) && is_dq(&node) && facts.constant(node, 0) != nullptr;
  return reason_if(stored && is_8_bit(facts.type(node, 0)),
                   "the weight is stored as 8-bit integers, which TensorRT takes only from 10");
}

Reason qdq_scalar(const Facts& facts, const Node& node) {
  return reason_if(facts.platform.before({10}) && is_dq(&node) && is_qdq(facts, node) && facts.rank(node, 0) == 0,
                   "its data is a scalar");
}

// ONNX Runtime's quantizer writes these for the constants of an Add or Mul.
Reason stored_scalar(const Facts& facts, const Node& node) {
  const Tensor* stored = is_dq(&node) && is_qdq(facts, node) ? facts.constant(node, 0) : nullptr;
  return reason_if(!facts.platform.before({10}) && stored != nullptr && stored->shape.empty() && is_8_bit(stored->type),
                   "its data is a scalar that is stored in 8 bits");
}

Reason weight_output(const Facts& facts, const Node& node) {
  const bool exposed = is_q(&node) && facts.is_fixed(node, 0) && facts.index.outputs.contains(node.outputs[0]);
  return reason_if(exposed, "the quantized weight is a graph output, so it cannot be fused into its layer");
}

Reason quantized_type(const Facts& facts, const Node& node) {
  if (!is_qdq(facts, node)) return {};
  const DType type = facts.stored_type(node);
  if (type == DType::unknown || is_8_bit(type)) return {};
  const Version since = type == fp8_type    ? Version{9}
                        : type == int4_type ? Version{10}
                        : type == fp4_type  ? Version{10, 8}
                                            : Version{99};
  if (facts.platform.before(since))
    return fmt::format("{} does not quantize to {}", facts.platform.name(), type_name(type));
  return reason_if(type == int4_type && !facts.is_fixed(node, 0), "int4 is for weights only");
}

Reason block_size(const Facts& facts, const Node& node) {
  if (!is_qdq(facts, node) || node.integer("block_size", 0) == 0) return {};
  if (is_8_bit(facts.stored_type(node))) return "blocks of scales are for INT4, FP4 and FP8, not for 8-bit integers";
  const int rank = facts.rank(node, 0);
  if (rank <= 0) return {};
  if (positive_axis(node.integer("axis", 1), rank) < rank - 2) return "only the last two axes can be blocked";
  const int64_t last = facts.shape(node, 0)->back();
  return reason_if(facts.stored_type(node) == int4_type && last % 2 == 1,
                   "the last dimension of an int4 weight must be even, not {}", last);
}

}  // namespace

bool is_per_channel(const Facts& facts, const Node& node) {
  const Shape* scale = facts.shape(node, 1);
  return scale != nullptr && element_count(*scale) > 1 && node.integer("block_size", 0) == 0;
}

std::optional<int> wanted_axis(const Facts& facts, const Node& dq) {
  for (const auto [layer, input] : facts.index.readers(dq.outputs[0])) {
    if (!is_layer(*layer) || input != 1 || facts.rank(dq, 0) < 2) continue;
    if (layer->is("ConvTranspose") && (facts.platform.before({10, 2}) || layer->integer("group", 1) > 1)) return -1;
    return weight_axis(*layer, facts.rank(dq, 0));
  }
  return {};
}

std::span<const Rule> qdq_rules() {
  using enum Scope;
  using enum Severity;
  using enum Certainty;
  constexpr auto remove_pair = "Remove the Q/DQ pair.";
  constexpr auto symmetric =
      "Quantize the float model to symmetric int8, as tare quantize does. --fix converts it, losing up to one bit "
      "where the range is lopsided.";
  static const Rule rules[]{
      {"scale-type", tensorrt, error, source, scale_type, "Keep the model in FP32 and build with --fp16.", widen_model},
      {"qdq-opset", all, error, specified, qdq_opset, "Raise the opset.", raise_for_qdq},
      {"scale-constant", tensorrt, error, source, scale_constant, "Fold constants.", fold_model, {8, 6}},
      {"axis-missing", tensorrt, error, source, axis_missing, "Write the axis.", write_axis, {10, 2}},
      {"scale-count", all, error, specified, scale_count, "Give one scale for each channel of that axis."},
      {"int32-bias", tensorrt, error, observed, int32_bias, "Keep biases in float.", remove_quantization},
      {"qdq-on-index", tensorrt, error, observed, integer_source, remove_pair, remove_quantization},
      {"qdq-on-index", tensorrt, error, inferred, index_reader, remove_pair, remove_quantization, {10}},
      {"qdq-scalar", tensorrt, error, source, qdq_scalar, remove_pair, remove_quantization},
      {"qdq-scalar", tensorrt, error, observed, stored_scalar, "Store it in float.", remove_quantization},
      {"scale-value", tensorrt, error, observed, scale_value,
       "Make every scale positive and finite; an all-zero channel can take any.", mend_scales},
      {"unsigned", tensorrt, error, observed, unsigned_type, symmetric, make_symmetric},
      {"zero-point", tensorrt, error, observed, zero_point, symmetric, make_symmetric},
      {"zero-point-form", tensorrt, error, source, zero_point_form, "Give a zero for each scale.", make_symmetric},
      {"per-channel-activation",
       tensorrt,
       error,
       source,
       per_channel_activation,
       "Use one scale for the tensor.",
       merge_scales,
       {10}},
      {"weight-axis",
       tensorrt,
       error,
       documented,
       weight_axis_rule,
       "Quantize the weight again along the right axis, or with one scale.",
       requantize_weight,
       {10}},
      {"int8-weights", tensorrt, error, documented, int8_weights, "Store it as float, followed by Q and DQ.",
       make_symmetric},
      {"weight-output", tensorrt, error, reported, weight_output, "Remove that output.", {}, {10}},
      {"quantized-type", tensorrt, error, documented, quantized_type, "Use int8."},
      {"block-size", tensorrt, error, source, block_size, "Use scales per channel.", {}, {10}},
  };
  return rules;
}

}  // namespace tare
