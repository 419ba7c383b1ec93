// Which operators, and which forms of them, each TensorRT takes. From the operator tables of its ONNX parser.
#include <algorithm>

#include "target/mend.h"
#include "target/rule.h"

namespace tare {
namespace {

constexpr Version never{99};

struct Arrival {
  Version version;
  std::vector<std::string_view> operators;
};

Version first_version(const Node& node, int opset) {
  static const Arrival arrivals[]{
      {{8, 5},
       {"GridSample", "NonZero", "RoiAlign", "Mod", "Trilu", "MeanVarianceNormalization", "RandomNormal",
        "RandomUniform"}},
      {{8, 6}, {"LayerNormalization", "GroupNormalization", "IsInf"}},
      {{9, 2}, {"Hardmax"}},
      {{10}, {"Gelu", "Mish", "CastLike"}},
      {{10, 1}, {"DeformConv"}},
      {{10, 4}, {"BlackmanWindow", "HammingWindow", "HannWindow"}},
      {{10, 5}, {"STFT"}},
      {{10, 14}, {"Attention"}},
      {{10, 15}, {"RMSNormalization", "RotaryEmbedding", "TensorScatter"}},
      {{11}, {"Swish"}},
      {{11, 2}, {"DFT"}},
      {never,
       {"AffineGrid",
        "Bernoulli",
        "BitCast",
        "BitShift",
        "BitwiseAnd",
        "BitwiseNot",
        "BitwiseOr",
        "BitwiseXor",
        "CenterCropPad",
        "Col2Im",
        "Compress",
        "ConcatFromSequence",
        "CumProd",
        "Det",
        "ImageDecoder",
        "MaxRoiPool",
        "MaxUnpool",
        "MelWeightMatrix",
        "Multinomial",
        "NegativeLogLikelihoodLoss",
        "Optional",
        "OptionalGetElement",
        "OptionalHasElement",
        "RegexFullMatch",
        "SequenceAt",
        "SequenceConstruct",
        "SequenceEmpty",
        "SequenceErase",
        "SequenceInsert",
        "SequenceLength",
        "SequenceMap",
        "SoftmaxCrossEntropyLoss",
        "SplitToSequence",
        "StringConcat",
        "StringNormalizer",
        "StringSplit",
        "TfIdfVectorizer",
        "Unique"}},
  };
  if (node.is("GroupNormalization") && opset >= 21) return {10, 9};
  for (const Arrival& arrival : arrivals) {
    if (node.domain.empty() && std::ranges::contains(arrival.operators, node.op)) return arrival.version;
  }
  return {};
}

Reason missing_operator(const Facts& facts, const Node& node) {
  const Version since = first_version(node, facts.model.opset);
  if (since == never) return fmt::format("TensorRT has no {}", node.op);
  return reason_if(facts.platform.before(since), "{} needs TensorRT {}.{}", node.op, since.major, since.minor);
}

bool is_integer_operator(const Node& node) {
  return node.op.starts_with("QLinear") || node.op.starts_with("DynamicQuantize") || node.op == "QGemm" ||
         node.op == "ConvInteger" || node.op.starts_with("MatMulInteger") || node.op == "MatMulNBits";
}

Reason integer_operator(const Facts&, const Node& node) {
  return reason_if(is_integer_operator(node), "TensorRT has no {}: it takes quantized models only in Q/DQ form",
                   node.op);
}

// The parser looks at an operator's name and not at its domain.
Reason plugin(const Facts&, const Node& node) {
  const bool foreign = !node.domain.empty() && !is_integer_operator(node) && !find_signature(node.op, 99);
  return reason_if(foreign, "{} (domain {}) builds only with a plugin of that name", node.op, node.domain);
}

Reason opset(const Facts& facts) {
  const int have = facts.model.opset, newest = facts.platform.newest_opset();
  return reason_if(have > newest, "opset {} is newer than {}, the last that {} supports", have, newest,
                   facts.platform.name());
}

Reason old_opset(const Facts& facts) {
  const int oldest = facts.platform.is_tensorrt() && !facts.platform.before({9}) ? 9 : 7;
  return reason_if(facts.model.opset < oldest, "opset {} is older than {}, the first that {} supports",
                   facts.model.opset, oldest, facts.platform.name());
}

Reason grid_sample_mode(const Facts&, const Node& node) {
  const std::string mode = node.is("GridSample") ? node.text("mode", "") : "";
  return reason_if(
      mode == "linear" || mode == "cubic",
      "up to at least 11.1 TensorRT knows mode '{0}' only as 'bi{0}', and silently samples the nearest pixel", mode);
}

Reason grid_sample_rank(const Facts& facts, const Node& node) {
  const int rank = node.is("GridSample") ? facts.rank(node, 0) : -1;
  return reason_if(rank >= 0 && rank != 4 && (rank != 5 || facts.platform.before({11, 2})),
                   "its input has rank {}; TensorRT takes 4, and 5 from 11.2", rank);
}

Reason grid_sample_types(const Facts& facts, const Node& node) {
  if (!node.is("GridSample")) return {};
  const DType data = facts.type(node, 0), grid = facts.type(node, 1);
  if (data == grid || data == DType::unknown || !is_float(grid)) return {};
  return fmt::format("TensorRT needs one type, but {} and {}", facts.describe(node.inputs[0]),
                     facts.describe(node.inputs[1]));
}

Reason pooling(const Facts&, const Node& node) {
  if (!node.is_any({"MaxPool", "AveragePool"})) return {};
  if (node.integers("kernel_shape").size() > 3) return "it pools over more than three dimensions";
  return reason_if(element_count(node.integers("dilations")) != 1, "it has dilations");
}

Reason resize(const Facts&, const Node& node) {
  if (!node.is("Resize")) return {};
  if (node.integer("antialias", 0) != 0) return "it has antialiasing";
  if (node.text("keep_aspect_ratio_policy", "stretch") != "stretch") return "it keeps the aspect ratio by policy";
  const std::string mode = node.text("coordinate_transformation_mode", "");
  return reason_if(mode == "tf_crop_and_resize" || mode == "half_pixel_symmetric",
                   "TensorRT lacks the coordinate mode '{}'", mode);
}

Reason cubic_resize(const Facts& facts, const Node& node) {
  const bool cubic = node.is("Resize") && node.text("mode", "") == "cubic";
  return reason_if(cubic && facts.platform.before({9}), "cubic mode is not listed for TensorRT 8");
}

Reason top_k(const Facts& facts, const Node& node) {
  if (!node.is("TopK")) return {};
  const Tensor* given = facts.constant(node, 1);
  const int64_t k = given != nullptr && given->size() == 1 ? to_vector<int64_t>(*given)[0] : node.integer("k", 0);
  return reason_if(k > 3840, "K is {}, and TensorRT's limit is 3840", k);
}

Ints inputs_to_be_constant(const Platform& platform, const Node& node) {
  if (node.is_any({"Squeeze", "Unsqueeze", "CumSum"}) || node.op.starts_with("Reduce")) return {1};
  if (node.is("Slice") && platform.before({10, 4})) return {3};
  if (node.is("OneHot") && !platform.before({9})) return {1};
  if (node.is("TopK") && platform.before({8, 6})) return {1};
  if (node.is("InstanceNormalization") && platform.before({8, 6})) return {1, 2};
  return {};
}

Reason constant_input(const Facts& facts, const Node& node) {
  for (const int64_t i : inputs_to_be_constant(facts.platform, node)) {
    if (node.has_input(i) && facts.constant(node, i) == nullptr)
      return fmt::format("{} needs a stored constant as input {}, but '{}' is not one", node.op, i, node.inputs[i]);
  }
  return {};
}

Reason extra_output(const Facts&, const Node& node) {
  const bool more =
      std::ranges::any_of(std::span(node.outputs).subspan(1), [](const auto& name) { return !name.empty(); });
  return reason_if(more && node.is_any({"MaxPool", "LayerNormalization", "Attention"}),
                   "TensorRT gives only the first result of {}", node.op);
}

Reason einsum(const Facts& facts, const Node& node) {
  if (!node.is("Einsum") || !facts.platform.before({10, 12})) return {};
  const std::string equation = node.text("equation", "");
  if (equation.contains("...")) return fmt::format("'{}' has an ellipsis, which needs TensorRT 10.12", equation);
  std::string operand;
  for (const char c : equation.substr(0, equation.find('-'))) {
    if (c != ' ' && operand.contains(c))
      return fmt::format("'{}' takes a diagonal, which needs TensorRT 10.12", equation);
    operand = c == ',' ? "" : operand + c;
  }
  return {};
}

Reason scatter_reduction(const Facts&, const Node& node) {
  return reason_if(node.is("ScatterND") && node.text("reduction", "none") != "none", "ScatterND has a reduction");
}

bool broadcasts(const Shape& a, const Shape& b) {
  const auto fit = [](int64_t x, int64_t y) { return x == y || x <= 1 || y <= 1; };
  const auto [left, right] = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend(), fit);
  return left == a.rend() || right == b.rend();
}

Reason if_branches(const Facts& facts, const Node& node) {
  if (!node.is("If") || node.bodies.size() != 2 || facts.is_fixed(node, 0)) return {};
  const auto &first = node.bodies[0].outputs, &second = node.bodies[1].outputs;
  for (size_t i = 0; i < std::min(first.size(), second.size()); ++i) {
    const Shape *a = facts.shape(first[i].name), *b = facts.shape(second[i].name);
    if (a == nullptr || b == nullptr || (facts.platform.before({9}) ? broadcasts(*a, *b) : a->size() == b->size()))
      continue;
    return fmt::format("its branches give {} and {}", shape_text(*a), shape_text(*b));
  }
  return {};
}

Reason attention(const Facts& facts, const Node& node) {
  if (!node.is("Attention")) return {};
  return reason_if(facts.rank(node, 0) == 3 || node.has_input(4),
                   "Attention needs 4-D inputs and no past keys or values");
}

Reason stft(const Facts& facts, const Node& node) {
  return reason_if(node.is("STFT") && facts.rank(node, 0) == 3 && facts.shape(node, 0)->back() == 2,
                   "its signal is complex");
}

Reason instance_norm(const Facts& facts, const Node& node) {
  const int rank = node.is("InstanceNormalization") ? facts.rank(node, 0) : -1;
  return reason_if(rank >= 0 && (rank < 3 || (rank > 5 && facts.platform.before({8, 6}))), "its input has rank {}",
                   rank);
}

Reason reverse_sequence(const Facts& facts, const Node& node) {
  const Shape* shape = node.is("ReverseSequence") && facts.platform.before({8, 6}) ? facts.shape(node, 0) : nullptr;
  return reason_if(shape != nullptr && std::ranges::contains(*shape, -1), "on 8.5 it needs a static shape");
}

}  // namespace

std::span<const Rule> operator_rules() {
  using enum Scope;
  using enum Severity;
  using enum Certainty;
  static const Rule rules[]{
      {"operator", tensorrt, error, documented, missing_operator,
       "Write it with other operators, fold it if its inputs are constant, or supply a plugin.", replace_operators},
      {"integer-operator", tensorrt, error, observed, integer_operator,
       "Quantize the float model again, with tare quantize."},
      {"plugin", tensorrt, warning, observed, plugin,
       "Load the plugin when building, or export with ONNX's own operators."},
      {"grid-sample-mode",
       tensorrt,
       error,
       reported,
       grid_sample_mode,
       "Leave out mode 'linear', which is the default, or export with opset 19.",
       rename_grid_modes,
       {11, 2}},
      {"grid-sample-rank", tensorrt, error, documented, grid_sample_rank, "Sample 2-D slices, or upgrade."},
      {"grid-sample-types", tensorrt, error, observed, grid_sample_types,
       "Cast both to float32: an FP16 grid is too coarse for large images.", sample_in_fp32},
      {"pooling", tensorrt, error, observed, pooling, "Pool without dilations, over at most three dimensions."},
      {"resize", tensorrt, error, observed, resize,
       "Resize to given sizes, without antialiasing, with half_pixel, align_corners or asymmetric coordinates."},
      {"resize", tensorrt, warning, documented, cubic_resize, "If the build fails, use linear mode."},
      {"top-k", tensorrt, error, observed, top_k, "Take fewer, or select in two steps."},
      {"constant-input", tensorrt, error, documented, constant_input, "Fold constants, or export with a fixed value.",
       fold_model},
      {"extra-output", tensorrt, error, observed, extra_output, "Leave the other results out.", drop_unread_outputs},
      {"einsum", tensorrt, error, documented, einsum, "Name every axis once in each operand, or use MatMul."},
      {"scatter-reduction", tensorrt, error, observed, scatter_reduction,
       "Gather, combine, and scatter without a reduction."},
      {"if-branches", tensorrt, error, observed, if_branches,
       "Make both branches give one rank, or export without the If (PyTorch's squeeze adds one)."},
      {"attention", tensorrt, error, documented, attention,
       "Split the heads before it, and join the cache outside it."},
      {"stft", tensorrt, error, observed, stft, "Transform the real and imaginary parts separately."},
      {"instance-norm", tensorrt, error, observed, instance_norm, "Reshape to rank 3, 4 or 5 around it."},
      {"reverse-sequence", tensorrt, error, documented, reverse_sequence, "Export with fixed sizes, or upgrade."},
      {"opset", tensorrt, error, documented, opset, "Export with that opset.", lower_opset, {9}},
      {"opset", onnxruntime, warning, documented, opset, "Export with that opset.", lower_opset},
      {"opset", all, warning, documented, old_opset, "Export with a newer opset.", raise_for_qdq},
  };
  return rules;
}

}  // namespace tare
