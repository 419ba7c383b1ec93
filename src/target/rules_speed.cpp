// Q/DQ placements that are valid but leave work in float or cost time, and patterns on which builds have failed.
#include <algorithm>

#include "model/layer.h"
#include "target/mend.h"
#include "target/rule.h"
#include "target/shield.h"

namespace tare {
namespace {

template <class Test>
bool any_reader(const Facts& facts, const Node& node, const Test& test) {
  return std::ranges::any_of(facts.index.readers(node.outputs[0]),
                             [&](const Index::Use& use) { return test(*use.node); });
}

const Node* sole_reader(const Facts& facts, const Node& node) { return facts.index.sole_reader(node.outputs[0]); }

const Node* past_activation(const Facts& facts, const Node* node) {
  return node != nullptr && node->is_any({"Relu", "Clip"}) ? sole_reader(facts, *node) : node;
}

Reason half_quantized(const Facts& facts, const Node& node) {
  if (!is_layer(node) || facts.is_quantized_layer(node)) return {};
  // A DQ on the data may be there for another reader; one on a weight can only be meant for this layer.
  const Node *weight = facts.dequantizer(node, 1), *data = facts.producer(node, 0);
  if (weight != nullptr && facts.is_fixed(node, 1) && byte_count(facts.stored_type(*weight), 2) > 1) {
    return "only its weight is quantized, so it runs in float";
  }
  return reason_if(is_dq(data) && sole_reader(facts, *data) != nullptr,
                   "only its data is quantized, so it runs in float");
}

bool can_use_int8(const Facts& facts, const Node& node) {
  if (moves_data(node) || node.is_any({"Concat", "Pad", "Resize"})) {
    return any_reader(facts, node, [&](const Node& next) { return is_q(&next) || can_use_int8(facts, next); });
  }
  return is_layer(node) || is_q(&node) || !node.domain.empty() ||
         node.is_any({"Add", "Mul", "AveragePool", "GlobalAveragePool", "ReduceMean", "Attention", "Einsum"});
}

Reason pair_not_fused(const Facts& facts, const Node& node) {
  if (!is_dq(&node) || facts.is_fixed(node, 0) || !is_q(facts.producer(node, 0))) return {};
  // A pair after an INT8 layer at least lets that layer write INT8.
  const Node* source = facts.producer(*facts.producer(node, 0), 0);
  if (source != nullptr && source->is_any({"Relu", "Clip"})) source = facts.producer(*source, 0);
  if (source != nullptr && facts.is_quantized_layer(*source)) return {};
  return reason_if(!any_reader(facts, node, [&](const Node& next) { return can_use_int8(facts, next); }),
                   "no INT8 kernel reads this pair, so it only costs time and accuracy");
}

Reason pair_splits_fusion(const Facts& facts, const Node& node) {
  const Node* q = is_dq(&node) ? facts.producer(node, 0) : nullptr;
  const Node* layer = is_q(q) ? facts.producer(*q, 0) : nullptr;
  if (layer == nullptr || !layer->is_any({"Conv", "ConvTranspose"})) return {};
  for (const auto [next, input] : facts.index.readers(node.outputs[0])) {
    if (next->is_any({"BatchNormalization", "Relu", "Clip", "Sigmoid"})) {
      return fmt::format("the pair separates '{}' from its {}, which would otherwise be one kernel", layer->name,
                         next->op);
    }
  }
  return {};
}

Reason float_skip(const Facts& facts, const Node& node) {
  if (!node.is("Add") || !is_q(past_activation(facts, sole_reader(facts, node)))) return {};
  const auto is_main = [&](size_t i) {
    const Node* conv = facts.producer(node, i);
    return conv != nullptr && conv->is("Conv") && facts.is_quantized_layer(*conv);
  };
  const auto is_float_skip = [&](size_t i) {
    return node.has_input(i) && !facts.is_fixed(node, i) && facts.dequantizer(node, i) == nullptr;
  };
  const bool mixed = (is_main(0) && is_float_skip(1)) || (is_main(1) && is_float_skip(0));
  return reason_if(mixed,
                   "its skip input is float, so the convolution before it writes float and the next Q runs alone");
}

Reason narrow_layer(const Facts& facts, const Node& node) {
  const Shape* shape = facts.is_quantized_layer(node) && facts.is_fixed(node, 1) ? facts.shape(node, 1) : nullptr;
  const auto layout = shape != nullptr ? weight_layout(node, *shape) : std::nullopt;
  if (!layout || layout->groups > 1) return {};
  // A first layer with few inputs has kernels of its own.
  return reason_if(layout->outputs < 16 || (layout->inputs < 16 && layout->inputs > 4),
                   "with {} inputs and {} outputs it is mostly padding: INT8 kernels work on 32 channels",
                   layout->inputs, layout->outputs);
}

Reason known_failure(const Facts& facts, const Node& node) {
  if (!facts.platform.before({10}) || !facts.is_quantized_layer(node) || facts.rank(node, 1) < 3) return {};
  const Shape& weight = *facts.shape(node, 1);
  const int64_t groups = node.integer("group", 1);
  if (node.is("ConvTranspose")) {
    return reason_if(groups > 1 && std::min(weight[0] / groups, weight[1]) < 4,
                     "a grouped INT8 ConvTranspose with under 4 channels a group has been refused on 8.x");
  }
  if (element_count(node.integers("dilations")) > 1) return "a dilated INT8 Conv has failed to build on 8.x";
  const Node* next = sole_reader(facts, node);
  return reason_if(groups > 1 && weight[1] == 1 && next != nullptr && next->is("Add"),
                   "a depthwise INT8 Conv fused with an Add has failed to build on 8.6");
}

// ONNX Runtime drops a Relu or Clip only if the Q after it cuts off the negatives anyway.
bool starts_at_zero(const Facts& facts, const Node& q) {
  const Tensor* zero = facts.constant(q, 2);
  return zero == nullptr || (zero->size() == 1 && byte_count(zero->type, 2) == 2 &&
                             zero->values<uint8_t>()[0] == (zero->type == DType::i8 ? 128 : 0));
}

Reason cpu_float_layer(const Facts& facts, const Node& node) {
  if (!facts.is_quantized_layer(node) || node.is("MatMul")) return {};
  if (node.is("ConvTranspose")) return "there is no integer ConvTranspose, so it runs in float";
  const Node *next = sole_reader(facts, node), *q = past_activation(facts, next);
  if (is_q(q))
    return reason_if(q != next && !starts_at_zero(facts, *q),
                     "the zero point after its {} is not the type's least value, so it runs in float", next->op);
  const bool integer_gemm = node.is("Gemm") && (!node.has_input(2) || is_dq(facts.producer(node, 2)));
  return reason_if(!integer_gemm, "no Q follows it, so it runs in float");
}

Reason cpu_rounded_weight(const Facts& facts, const Node& node) {
  return reason_if(needs_shield(facts.model, facts.index, node) != nullptr,
                   "it is float between a DQ and a Q, so ONNX Runtime rounds its weight to INT8, with one scale");
}

Reason cpu_weight_only(const Facts& facts, const Node& node) {
  const bool weight_only =
      node.is("MatMul") && !facts.is_quantized_layer(node) && facts.is_fixed(node, 1) && is_dq(facts.producer(node, 1));
  return reason_if(weight_only,
                   "only its weight is quantized, so it becomes MatMulNBits, which rounds the data in its own way");
}

Reason cpu_shared_int8(const Facts& facts, const Node& node) {
  const bool shared =
      is_dq(&node) && !facts.is_fixed(node, 0) && facts.stored_type(node) == DType::i8 &&
      (facts.index.readers(node.outputs[0]).size() > 1 || facts.index.readers(node.inputs.at(0)).size() > 1);
  return reason_if(shared, "an int8 pair with several readers is not converted to uint8, so they run in float on x86");
}

Reason cpu_fp16(const Facts& facts, const Node& node) {
  return reason_if(is_layer(node) && facts.type(node, 0) == DType::f16,
                   "on x86 FP16 runs through casts to FP32, and never in an integer kernel");
}

Reason cpu_saturation(const Facts& facts, const Node& node) {
  const Node* dq = facts.is_quantized_layer(node) ? facts.dequantizer(node, 1) : nullptr;
  const Tensor* weight = dq != nullptr ? facts.constant(*dq, 0) : nullptr;
  if (weight == nullptr || weight->type != DType::i8) return {};
  return reason_if(std::ranges::any_of(weight->values<int8_t>(), [](int value) { return std::abs(value) > 64; }),
                   "weights beyond 64 can saturate 16-bit sums on x86 processors without VNNI");
}

}  // namespace

std::span<const Rule> speed_rules() {
  using enum Scope;
  using enum Severity;
  using enum Certainty;
  constexpr auto for_cpu = "Quantize the float model with --target onnxruntime.";
  static const Rule rules[]{
      {"half-quantized", tensorrt, warning, documented, half_quantized,
       "Put Q/DQ on both factors, or on neither (--fix --keep-float NODE)."},
      {"pair-not-fused", tensorrt, warning, documented, pair_not_fused, "Remove the pair (--fix --keep-float NODE)."},
      {"pair-splits-fusion", tensorrt, warning, documented, pair_splits_fusion,
       "Remove the pair (--fix --keep-float NODE)."},
      {"float-skip", tensorrt, note, documented, float_skip, "Put Q/DQ on the skip input, if accuracy allows."},
      {"narrow-layer", tensorrt, note, documented, narrow_layer,
       "Time it against float (--fix --keep-float NODE, then tare bench)."},
      {"known-failure", tensorrt, warning, reported, known_failure,
       "If the build fails here, use --fix --keep-float NODE, or TensorRT 10."},
      {"cpu-float-layer", onnxruntime, warning, observed, cpu_float_layer, for_cpu},
      {"cpu-rounded-weight", onnxruntime, warning, observed, cpu_rounded_weight,
       "If it is meant to stay float, use --fix.", shield_layers},
      {"cpu-weight-only", onnxruntime, note, observed, cpu_weight_only,
       "Set session.qdq_matmulnbits_accuracy_level to 1 for exact results."},
      {"cpu-shared-int8", onnxruntime, warning, observed, cpu_shared_int8, for_cpu},
      {"cpu-fp16", onnxruntime, warning, observed, cpu_fp16, for_cpu},
      {"cpu-saturation", onnxruntime, note, documented, cpu_saturation,
       "On such processors, set session.x64quantprecision to 1."},
  };
  return rules;
}

}  // namespace tare
