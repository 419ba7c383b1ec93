// Validity, and the element types that each target takes.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "model/layer.h"
#include "run/session.h"
#include "tare/error.h"
#include "target/mend.h"
#include "target/rule.h"

namespace tare {
namespace {

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

Reason invalid(const Facts& facts) {
  // Runtimes ignore the declared shapes of outputs and take inputs of unknown rank. The checker does neither.
  Model bare = facts.model;
  bare.graph.outputs.clear();
  try {
    std::ranges::all_of(bare.graph.inputs, [](const Value& input) { return input.shape.has_value(); })
        ? validate(bare)
        : check_operators(bare);
  } catch (const Error& problem) {
    return first_line(problem.what());
  }
  return {};
}

Reason cpu_load(const Facts& facts) {
  try {
    if (facts.runtime != nullptr) std::ignore = Session(facts.model, *facts.runtime, Kernels::unoptimized);
  } catch (const Error& problem) {
    return first_line(problem.what());
  }
  return {};
}

const WrongType* wrong_type(const Facts& facts, const Node& node, bool beside_other) {
  const auto found = facts.wrong_types.find(node.name);
  if (found == facts.wrong_types.end()) return nullptr;
  const auto wrong =
      std::ranges::find(found->second, beside_other, [](const WrongType& entry) { return entry.other.has_value(); });
  return wrong == found->second.end() ? nullptr : &*wrong;
}

Reason type_mismatch(const Facts& facts, const Node& node) {
  const WrongType* wrong = wrong_type(facts, node, true);
  if (wrong == nullptr) return {};
  return fmt::format("{} needs one type, but {} and {}", node.op, facts.describe(node.inputs[wrong->input]),
                     facts.describe(node.inputs[*wrong->other]));
}

Reason type_not_allowed(const Facts& facts, const Node& node) {
  const WrongType* wrong = wrong_type(facts, node, false);
  if (wrong == nullptr) return {};
  return fmt::format("{} takes {} as input {}, but {}", node.op, type_name(wrong->wanted), wrong->input,
                     facts.describe(node.inputs[wrong->input]));
}

Reason output_type(const Facts& facts, const Value& port) {
  if (port.type == DType::unknown || facts.type(port.name) == port.type) return {};
  return fmt::format("it is declared as {}, but {}", type_name(port.type), facts.describe(port.name));
}

bool is_input(const Facts& facts, const Value& port) {
  return std::ranges::contains(facts.model.graph.inputs, port.name, &Value::name);
}

Reason input_rank(const Facts& facts, const Value& port) {
  return reason_if(!port.shape && is_input(facts, port), "it has no declared rank, so TensorRT takes it for a scalar");
}

float largest_magnitude(const Tensor& tensor, bool with_infinity) {
  float largest = 0;
  const Tensor wide = cast(tensor, DType::f32);
  for (const float value : wide.values()) {
    if (with_infinity || std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

Reason cast_overflows(const Facts& facts, const Node& node) {
  const Tensor* value =
      node.is("Cast") && facts.type(node.outputs[0]) == DType::f16 ? facts.constant(node, 0) : nullptr;
  if (value == nullptr || !(is_float(value->type) || value->type == DType::i64 || value->type == DType::i32)) return {};
  const float largest = largest_magnitude(*value, false);
  return reason_if(largest > largest_half, "'{}' reaches {:g}, which becomes infinity in FP16", node.inputs[0],
                   largest);
}

// Infinity is a fair mask or bound, but never a fair factor.
Reason infinite_factor(const Facts& facts, const Node& node) {
  for (size_t i = 0; i < node.inputs.size() && (is_layer(node) || node.is_any({"Mul", "Div"})); ++i) {
    const Tensor* value = facts.constant(node, i);
    if (value != nullptr && value->type == DType::f16 && std::isinf(largest_magnitude(*value, true))) {
      return fmt::format("the FP16 constant '{}' holds infinity, probably from an overflow", node.inputs[i]);
    }
  }
  return {};
}

// On 8.x, --fp16 may move any node to FP16.
Reason flag_overflows(const Facts& facts, const Node& node) {
  if (!facts.platform.before({9}) || is_q(&node) || node.is_any({"Clip", "Cast"})) return {};
  const auto pinned = facts.model.metadata.find(fp32_nodes_key);
  for (const std::string& name : node.inputs) {
    const Tensor* value = facts.model.constant(name);
    const float largest = value != nullptr && value->type == DType::f32 ? largest_magnitude(*value, false) : 0;
    if (largest <= largest_half) continue;
    if (pinned != facts.model.metadata.end() && ("\n" + pinned->second + "\n").contains("\n" + node.name + "\n")) break;
    return fmt::format("'{}' reaches {:g}, beyond FP16, and --fp16 may run this node in FP16", name, largest);
  }
  return {};
}

Reason int64_binding(const Facts& facts, const Value& port) {
  return reason_if(facts.platform.before({9}) && port.type == DType::i64,
                   "TensorRT 8 binds it as int32, so an int64 buffer is misread");
}

Reason int64_shape_input(const Facts& facts, const Value& port) {
  if (!facts.platform.before({8, 6}) || port.type != DType::i64 || !is_input(facts, port)) return {};
  for (const auto [node, input] : facts.index.readers(port.name)) {
    if (node->is_any({"ConstantOfShape", "Range"}) ||
        (input > 0 && node->is_any({"Reshape", "Expand", "Tile", "Slice", "Resize", "Pad"}))) {
      return fmt::format("node '{}' uses it as a shape, which must be int32 on 8.5", node->name);
    }
  }
  return {};
}

// Bounds are meant to be clamped.
Reason int64_range(const Facts& facts, const Node& node) {
  if (!facts.platform.before({9}) || node.is_any({"Slice", "Clip", "Min", "Max", "Loop"})) return {};
  for (const std::string& name : node.inputs) {
    const Tensor* value = facts.model.constant(name);
    if (value == nullptr || value->type != DType::i64) continue;
    for (const int64_t number : value->values<int64_t>()) {
      // The extremes stand for "to the end" on their way to a Slice.
      const bool is_bound =
          number >= std::numeric_limits<int64_t>::max() - 1 || number <= std::numeric_limits<int64_t>::min() + 1;
      if (!std::in_range<int32_t>(number) && !is_bound)
        return fmt::format("'{}' holds {}, which TensorRT 8 clamps to int32", name, number);
    }
  }
  return {};
}

Reason uint8_inside(const Facts& facts, const Node& node) {
  if (is_q(&node) || is_dq(&node) || node.op.contains("Integer") || node.op.contains("Linear")) return {};
  if (node.is("Cast")) {
    const bool inner = facts.type(node.outputs[0]) == DType::u8 && !facts.index.readers(node.outputs[0]).empty();
    return reason_if(inner, "it makes a uint8 tensor in the middle of the graph");
  }
  for (const std::string& name : node.inputs) {
    const bool computes = facts.type(name) == DType::u8 && !facts.fixed.contains(name) && !node.is("Shape");
    if (computes) return fmt::format("{}, which TensorRT only casts", facts.describe(name));
  }
  return {};
}

// Reported where the type arises.
Reason arises(const Facts& facts, const std::string& tensor, std::initializer_list<DType> types, const char* outcome) {
  if (!std::ranges::contains(types, facts.type(tensor)) || facts.type_source.contains(tensor)) return {};
  return fmt::format("'{}' is {}, which TensorRT {}", tensor, type_name(facts.type(tensor)), outcome);
}

Reason doubles(const Facts& facts, const std::string& tensor) {
  return arises(facts, tensor, {DType::f64}, "computes in FP32");
}

Reason foreign_type(const Facts& facts, const std::string& tensor) {
  if (facts.platform.before({9}) && facts.type(tensor) == DType::bf16)
    return arises(facts, tensor, {DType::bf16}, "8 lacks");
  return arises(facts, tensor, {DType::i16, DType::u16, DType::u32, DType::u64, DType::string}, "lacks");
}

template <auto test>
Reason on_input(const Facts& facts, const Value& port) {
  return is_input(facts, port) ? test(facts, port.name) : Reason();
}

template <auto test>
Reason on_result(const Facts& facts, const Node& node) {
  return is_q(&node) ? Reason() : test(facts, node.outputs[0]);
}

}  // namespace

std::span<const Rule> type_rules() {
  using enum Scope;
  using enum Severity;
  using enum Certainty;
  constexpr auto use_fp32 = "Use float32 if its precision is enough.";
  constexpr auto change_type = "Export with float32, float16, int32, int64, int8 or bool.";
  static const Rule rules[]{
      {"type-mismatch", all, error, specified, type_mismatch, "Cast one of them to the other's type.",
       cast_wrong_inputs},
      {"type-not-allowed", all, error, specified, type_not_allowed, "Cast that input.", cast_wrong_inputs},
      {"output-type", all, error, specified, output_type, "Cast the result, or correct the declaration.", cast_outputs},
      {"invalid", all, error, specified, invalid, "Export the model again; ONNX's checker refuses it."},
      {"cpu-load", onnxruntime, error, observed, cpu_load,
       "Replace the operator or its types, or give its library with --ops-library."},
      {"input-rank", tensorrt, error, observed, input_rank, "Declare its dimensions; they may be dynamic."},
      {"fp16-range", all, warning, specified, cast_overflows,
       "Clamp the constant to 65504, or keep its readers in FP32.", clamp_to_half},
      {"fp16-range", all, warning, inferred, infinite_factor,
       "Convert the FP32 model again and keep this node in FP32, as tare quantize does."},
      {"fp16-range", tensorrt, warning, inferred, flag_overflows,
       "Pin the node with --layerPrecisions, as the command from tare quantize does."},
      {"int64-shape-input", tensorrt, error, reported, int64_shape_input,
       "Declare it as int32 and cast it inside the graph.", narrow_ports},
      {"int64-binding", tensorrt, warning, documented, int64_binding,
       "Declare it as int32 and cast it inside the graph.", narrow_ports},
      {"int64-range", tensorrt, error, documented, int64_range, "Keep integers within int32, or use TensorRT 10."},
      {"uint8", tensorrt, error, observed, uint8_inside, "Cast uint8 inputs first and uint8 outputs last.",
       widen_uint8},
      {"double", tensorrt, warning, documented, on_input<doubles>, use_fp32},
      {"double", tensorrt, warning, documented, on_result<doubles>, use_fp32},
      {"data-type", tensorrt, error, observed, on_input<foreign_type>, change_type},
      {"data-type", tensorrt, error, documented, on_result<foreign_type>, change_type},
  };
  return rules;
}

}  // namespace tare
