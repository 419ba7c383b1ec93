// Convolutions and matrix products.
#include <algorithm>

#include "model/layer.h"
#include "sensitivity/kernels.h"

namespace tare {
namespace {

using S = const Step&;

// What Conv and ConvTranspose share.
struct Window {
  Ints kernel, strides, dilations, reach;  // reach: from the first tap to the last
  int64_t groups;

  explicit Window(S s)
      : kernel(s.in(1).example().begin() + 2, s.in(1).example().end()),
        strides(s.node.integers("strides", Ints(kernel.size(), 1))),
        dilations(s.node.integers("dilations", Ints(kernel.size(), 1))),
        groups(s.node.integer("group", 1)) {
    for (size_t i = 0; i < kernel.size(); ++i) reach.push_back(dilations[i] * (kernel[i] - 1));
  }
  Attributes attributes(const Ints& steps, const Ints& pads) const {
    return {{"kernel_shape", kernel}, {"strides", steps}, {"dilations", dilations}, {"group", groups}, {"pads", pads}};
  }
};

// The weight with inputs and outputs exchanged within each group, and its taps reversed.
Tensor mirrored(const Tensor& weight, int64_t groups) {
  Shape shape = weight.shape;
  const int64_t outputs = shape[0] / groups, inputs = shape[1], taps = element_count(std::span(shape).subspan(2));
  std::vector<float> values(weight.size());
  const float* from = weight.values().data();
  for (int64_t row = 0; row < shape[0]; ++row) {
    for (int64_t input = 0; input < inputs; ++input, from += taps)
      std::reverse_copy(from, from + taps,
                        &values[((row / outputs * inputs + input) * outputs + row % outputs) * taps]);
  }
  shape[0] = groups * inputs;
  shape[1] = outputs;
  return make_tensor(shape, std::move(values));
}

// ConvTranspose gives the gradient of the padded input; Pad, with mostly negative amounts, cuts that to size.
GradientTerm conv_by_transpose(S s, const Window& window) {
  const size_t axes = window.kernel.size();
  const GradientTerm padded =
      s.g.then("ConvTranspose", {s.in(1)}, window.attributes(window.strides, Ints(2 * axes, 0)));
  const GradientTerm excess = padded.shape() - s.x.shape(), zero = s.x.ints({0});
  Ints pads = conv_pads(s.node, s.x.example(), window.kernel);
  pads.resize(axes);
  pads.insert(pads.begin(), 2, 0);
  GradientTerm before = s.x.ints(pads);
  if (const std::string mode = s.node.text("auto_pad", ""); mode.starts_with("SAME"))
    before = (excess.then("Max", {zero}) + s.x.ints({mode == "SAME_LOWER" ? 1 : 0})) / s.x.ints({2});
  return padded.then("Pad", {concat({zero - before, before - excess}, 0)});
}

// ONNX Runtime's Conv is several times faster than its ConvTranspose, which is left for dense strided layers.
GradientTerm conv(S s) {
  if (s.input > 0) return {};
  const Window window(s);
  const size_t axes = window.kernel.size();
  const Tensor* weight = s.in(1).constant();
  const Ints ones(axes, 1);
  Ints pads = conv_pads(s.node, s.x.example(), window.kernel);
  for (size_t i = 0; i < pads.size(); ++i) pads[i] = window.reach[i % axes] - pads[i];
  const bool spread = window.strides != ones;
  if (weight == nullptr || std::ranges::min(pads) < 0 || (spread && (axes != 2 || window.groups == 1)))
    return conv_by_transpose(s, window);
  const GradientTerm back{s.x.tape, s.x.tape->editor.constant("mirrored", mirrored(*weight, window.groups))};
  if (!spread) return s.g.then("Conv", {back}, window.attributes(ones, pads));
  return s.g.then(spread_kernel(s.node, window.kernel), {s.x.shape()})
      .then("Conv", {back}, window.attributes(ones, Ints(4, 0)));
}

GradientTerm conv_transpose(S s) {
  if (s.input > 0) return {};
  const Window window(s);
  const size_t axes = window.kernel.size();
  const std::string mode = s.node.text("auto_pad", "");
  const Ints extra = s.node.integers("output_padding", Ints(axes, 0));
  Ints pads = s.node.integers("pads", Ints(2 * axes, 0));
  for (size_t i = 0; i < axes; ++i) {
    const int64_t whole = window.strides[i] * (s.x.example()[i + 2] - 1) + window.reach[i] + 1 + extra[i];
    const int64_t cut = whole - s.y.example()[i + 2];
    if (cut < 0 || extra[i] >= window.strides[i]) return {};
    if (mode.starts_with("SAME") || s.node.attributes.contains("output_shape"))
      pads[i] = mode == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
    pads[i + axes] = cut - pads[i];
  }
  return s.g.then("Conv", {s.in(1)}, window.attributes(window.strides, pads));
}

GradientTerm gemm(S s) {
  if (s.input == 2) return s.unbroadcast(s.g) * s.node.real("beta", 1);
  const auto product = [&](const GradientTerm& a, int64_t turn_a, const GradientTerm& b, int64_t turn_b) {
    return a.then("Gemm", {b}, {{"transA", turn_a}, {"transB", turn_b}, {"alpha", s.node.real("alpha", 1)}});
  };
  const int64_t a = s.node.integer("transA", 0), b = s.node.integer("transB", 0);
  if (s.input == 0) return a == 0 ? product(s.g, 0, s.in(1), 1 - b) : product(s.in(1), b, s.g, 1);
  return b == 0 ? product(s.in(0), 1 - a, s.g, 0) : product(s.g, 1, s.in(0), a);
}

GradientTerm matmul(S s) {
  const GradientTerm other = s.in(1 - s.input);
  const int64_t rank = other.rank();
  if (rank == 1 || s.x.rank() == 1) {
    // A vector lies along the other factor's last axis, or its last but one if it is the right factor.
    const bool down = s.in(0).rank() == 1 && s.in(1).rank() > 1;
    const GradientTerm g = s.g.then("Unsqueeze", {s.x.ints({down ? -2 : -1})});
    if (rank == 1) return g * (down ? other.then("Unsqueeze", {s.x.ints({-1})}) : other);
    const GradientTerm products = down ? (g * other).swapped(rank - 2, rank - 1, rank) : g * other;
    return products.then("Flatten", {}, {{"axis", int64_t{-1}}}).sum({0}).reshaped(s.x.shape());
  }
  const GradientTerm turned = other.swapped(rank - 2, rank - 1, rank);
  const GradientTerm gradient = s.input == 0 ? s.g.then("MatMul", {turned}) : turned.then("MatMul", {s.g});
  const auto batch = [](const GradientTerm& term) { return Shape(term.example().begin(), term.example().end() - 2); };
  return batch(s.x) == batch(s.y) ? gradient : s.unbroadcast(gradient);
}

// "ab,bc->ac" becomes "ac,bc->ab" for the first input.
GradientTerm einsum(S s) {
  std::string equation = s.node.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos) return {};
  size_t start = 0;
  for (size_t i = 0; i < s.input; ++i) start = equation.find(',', start) + 1;
  const std::string own = equation.substr(start, std::min(equation.find(',', start), arrow) - start);
  const std::string sources = equation.substr(0, arrow).replace(start, own.size(), equation.substr(arrow + 2));
  for (const char letter : own) {
    if (!sources.contains(letter) || (letter != '.' && std::ranges::count(own, letter) > 1)) return {};
  }
  std::vector<GradientTerm> factors;
  for (size_t i = 0; i < s.node.inputs.size(); ++i) factors.push_back(i == s.input ? s.g : s.in(i));
  const bool shared = sources.contains('.') && !own.contains('.');
  const GradientTerm gradient = factors[0].then("Einsum", {factors.begin() + 1, factors.end()},
                                                {{"equation", sources + (shared ? "->..." : "->") + own}});
  if (!shared) return gradient;
  return gradient.reshaped(concat({s.x.ints({-1}), s.x.shape()}, 0)).sum({0}).reshaped(s.x.shape());
}

}  // namespace

Rules layer_rules() {
  return {{"Conv", conv}, {"ConvTranspose", conv_transpose}, {"Gemm", gemm}, {"MatMul", matmul}, {"Einsum", einsum}};
}

}  // namespace tare
