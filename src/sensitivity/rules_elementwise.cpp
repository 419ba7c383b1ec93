// Activations, arithmetic, reductions and normalizations.
#include <cmath>
#include <numbers>
#include <numeric>

#include "model/layer.h"
#include "sensitivity/kernels.h"

namespace tare {
namespace {

using S = const Step&;

// Reading the result rather than the input lets ONNX Runtime fuse the activation into its Conv.
GradientTerm gate(S s, const GradientTerm& by, float low, float high, float inside = 1, float outside = 0) {
  return s.g.then(gate_kernel(low, high, inside, outside), {by});
}

GradientTerm above_zero(const GradientTerm& x) { return x.then("Greater", {x.number(0)}).mask(); }
// Keeps the slope of a root finite at zero.
GradientTerm not_zero(const GradientTerm& x) { return x.then("Max", {x.number(1e-12F)}); }

GradientTerm clip(S s) {
  if (s.input > 0) return {};
  std::vector<float> limits{-INFINITY, INFINITY};
  for (const size_t i : {1, 2}) {
    if (!s.in(i)) continue;
    if (s.in(i).constant() == nullptr) return s.g * s.x.then("Equal", {s.y}).mask();
    limits[i - 1] = s.in(i).constant()->values()[0];
  }
  return gate(s, s.y, limits[0], limits[1]);
}

GradientTerm leaky_relu(S s) {
  const float alpha = s.node.real("alpha", 0.01F);
  return gate(s, alpha >= 0 ? s.y : s.x, 0, INFINITY, 1, alpha);
}

GradientTerm prelu(S s) {
  const GradientTerm below = gate(s, s.in(0), 0, INFINITY, 0, 1);
  return s.input == 0 ? s.g + below * (s.in(1) + -1) : s.unbroadcast(below * s.in(0));
}

// Of gamma * (x > 0 ? x : alpha * (exp(x / width) - 1)).
GradientTerm exponential_unit(S s, float alpha, float gamma, float width) {
  const GradientTerm above = above_zero(s.x);
  return s.g * (above * gamma + (1 - above) * (s.y + alpha * gamma) * (1 / width));
}

GradientTerm gelu(S s) {
  const GradientTerm density = (s.x * s.x * -0.5F).then("Exp") * (std::numbers::inv_sqrtpi_v<float> / std::sqrt(2.0F));
  return s.g * (((s.x * std::sqrt(0.5F)).then("Erf") + 1) * 0.5F + s.x * density);
}

GradientTerm mish(S s) {
  const GradientTerm t = s.x.then("Softplus").then("Tanh");
  return s.g * (t + s.x * (1 - t * t) * s.x.then("Sigmoid"));
}

GradientTerm power(S s) {
  if (s.input == 1) return s.unbroadcast(s.g * s.y * not_zero(s.in(0)).then("Log"));
  const Tensor* known = s.in(1).constant();
  if (known != nullptr && known->size() == 1 && to_vector<float>(*known)[0] == 2) return s.unbroadcast(s.g * s.x * 2);
  const GradientTerm exponent = s.in(1).mask();
  const GradientTerm slope = s.x.then("Pow", {exponent + -1}).then("Clip", {s.x.number(-1e12F), s.x.number(1e12F)});
  return s.unbroadcast(s.g * exponent * slope);
}

GradientTerm extreme(S s) { return s.unbroadcast(s.g * s.x.then("Equal", {s.y}).mask()); }

// A reduction's result or gradient with the reduced axes put back, so that it broadcasts against x.
GradientTerm kept(S s, const GradientTerm& reduced) {
  if (s.y.rank() == s.x.rank() || s.y.rank() == 0) return reduced;
  return reduced.then("Unsqueeze", {s.in(1) ? s.in(1) : s.x.ints(s.node.integers("axes"))});
}

GradientTerm reduce_sum(S s) { return kept(s, s.g).then("Expand", {s.x.shape()}); }

GradientTerm reduce_mean(S s) {
  const GradientTerm share = s.y.then("Size").mask() / s.x.then("Size").mask();
  return kept(s, s.g * share).then("Expand", {s.x.shape()});
}

GradientTerm reduce_extreme(S s) { return kept(s, s.g) * s.x.then("Equal", {kept(s, s.y)}).mask(); }

GradientTerm along_axis(S s, const GradientTerm& term) { return term.sum({s.node.integer("axis", -1)}); }

GradientTerm softmax(S s) {
  const bool along_last = positive_axis(s.node.integer("axis", -1), s.y.rank()) == s.y.rank() - 1;
  return along_last ? s.g.then(softmax_kernel, {s.y}) : s.y * (s.g - along_axis(s, s.g * s.y));
}

GradientTerm per_channel(S s, const GradientTerm& values) {
  Ints shape(s.x.rank() - 1, 1);
  shape[0] = -1;
  return values.reshaped(s.x.ints(shape));
}

GradientTerm batch_normalization(S s) {
  if (s.input > 0 || s.node.integer("training_mode", 0) != 0) return {};
  return s.g * per_channel(s, s.in(1) / (s.in(4) + s.node.real("epsilon", 1e-5F)).then("Sqrt"));
}

GradientTerm normalization(S s, const GradientTerm& scale, int64_t axis, int64_t groups) {
  const Kernel kernel = normalization_kernel(positive_axis(axis, s.x.rank()), groups, s.node.real("epsilon", 1e-5F),
                                             !s.node.is("RMSNormalization"));
  return (s.g * scale).then(kernel, {s.x});
}

GradientTerm layer_normalization(S s) {
  return s.input > 0 ? GradientTerm{} : normalization(s, s.in(1), s.node.integer("axis", -1), 1);
}

GradientTerm group_normalization(S s) {
  if (s.input > 0) return {};
  // Before opset 21 the scale has one value for each group.
  const int64_t repeats = s.x.example()[1] / s.in(1).example()[0];
  const GradientTerm scale = s.in(1).reshaped(s.x.ints({-1, 1})).then("Expand", {s.x.ints({1, repeats})});
  return normalization(s, per_channel(s, scale), 1, s.node.integer("num_groups", 1));
}

GradientTerm lp_normalization(S s) {
  const bool squares = s.node.integer("p", 2) == 2;
  const GradientTerm direction = squares ? s.y : s.x.then("Sign");
  return (s.g - direction * along_axis(s, s.g * s.y)) / not_zero(along_axis(s, s.x * direction));
}

GradientTerm straight_through(S s) { return s.input == 0 ? s.g : GradientTerm{}; }

}  // namespace

GradientTerm swish_gradient(const GradientTerm& g, const GradientTerm& x, const GradientTerm& s) {
  return g.then(swish_kernel, {x, s});
}

Rules elementwise_rules() {
  return {
      {"Identity", straight_through},
      {"Dropout", straight_through},
      {"Cast", straight_through},
      {"CastLike", straight_through},
      {"QuantizeLinear", straight_through},
      {"DequantizeLinear", straight_through},
      // On average over inputs, a staircase passes on a small change.
      {"Round", straight_through},
      {"Floor", straight_through},
      {"Ceil", straight_through},

      {"Relu", [](S s) { return gate(s, s.y, 0, INFINITY); }},
      {"ThresholdedRelu", [](S s) { return gate(s, s.x, s.node.real("alpha", 1), INFINITY); }},
      {"LeakyRelu", leaky_relu},
      {"PRelu", prelu},
      {"Clip", clip},
      {"HardSigmoid", [](S s) { return gate(s, s.y, 0, 1, s.node.real("alpha", 0.2F)); }},
      {"HardSwish", [](S s) { return gate(s, s.x, -3, 3) * (s.x * (1.0F / 3) + 0.5F) + gate(s, s.x, 3, INFINITY); }},
      {"Sigmoid", [](S s) { return s.g.then(sigmoid_kernel, {s.y}); }},
      {"Tanh", [](S s) { return s.g * (1 - s.y * s.y); }},
      {"Softplus", [](S s) { return s.g * s.x.then("Sigmoid"); }},
      {"Softsign", [](S s) { return s.g * (1 - s.y.then("Abs")) * (1 - s.y.then("Abs")); }},
      {"Elu", [](S s) { return exponential_unit(s, s.node.real("alpha", 1), 1, 1); }},
      {"Celu", [](S s) { return exponential_unit(s, s.node.real("alpha", 1), 1, s.node.real("alpha", 1)); }},
      {"Selu",
       [](S s) { return exponential_unit(s, s.node.real("alpha", 1.67326F), s.node.real("gamma", 1.0507F), 1); }},
      {"Gelu", gelu},
      {"Mish", mish},
      {"Softmax", softmax},
      {"LogSoftmax", [](S s) { return s.g - s.y.then("Exp") * along_axis(s, s.g); }},

      {"Neg", [](S s) { return s.g * -1; }},
      {"Abs", [](S s) { return gate(s, s.x, 0, INFINITY, 1, -1); }},
      {"Sign", [](S s) { return s.g * 0; }},
      {"Exp", [](S s) { return s.g * s.y; }},
      {"Log", [](S s) { return s.g / not_zero(s.x); }},
      {"Sqrt", [](S s) { return s.g / not_zero(s.y * 2); }},
      {"Reciprocal", [](S s) { return s.g * s.y * s.y * -1; }},
      {"Erf", [](S s) { return s.g * (s.x * s.x * -1).then("Exp") * (2 * std::numbers::inv_sqrtpi_v<float>); }},
      {"Sin", [](S s) { return s.g * s.x.then("Cos"); }},
      {"Cos", [](S s) { return s.g * s.x.then("Sin") * -1; }},
      {"Atan", [](S s) { return s.g / (s.x * s.x + 1); }},

      {"Add", [](S s) { return s.unbroadcast(s.g); }},
      {"Sum", [](S s) { return s.unbroadcast(s.g); }},
      {"Mean", [](S s) { return s.unbroadcast(s.g) * (1 / static_cast<float>(s.node.inputs.size())); }},
      {"Sub", [](S s) { return s.unbroadcast(s.g) * (s.input == 0 ? 1 : -1); }},
      {"Mul", [](S s) { return s.unbroadcast(s.g * s.in(1 - s.input)); }},
      {"Div", [](S s) { return s.input == 0 ? s.unbroadcast(s.g / s.in(1)) : s.unbroadcast(s.g * s.y) / s.x * -1; }},
      {"Pow", power},
      {"Min", extreme},
      {"Max", extreme},
      {"Where", [](S s) { return s.unbroadcast(s.g * (s.input == 1 ? s.in(0).mask() : 1 - s.in(0).mask())); }},

      {"ReduceSum", reduce_sum},
      {"ReduceMean", reduce_mean},
      {"GlobalAveragePool", reduce_mean},
      {"ReduceMax", reduce_extreme},
      {"ReduceMin", reduce_extreme},
      {"GlobalMaxPool", reduce_extreme},
      {"ReduceL1", [](S s) { return kept(s, s.g) * s.x.then("Sign"); }},
      {"ReduceL2", [](S s) { return kept(s, s.g / not_zero(s.y)) * s.x; }},
      {"ReduceSumSquare", [](S s) { return kept(s, s.g * 2) * s.x; }},
      {"ReduceLogSumExp", [](S s) { return kept(s, s.g) * (s.x - kept(s, s.y)).then("Exp"); }},
      {"CumSum",
       [](S s) {
         const int64_t exclusive = s.node.integer("exclusive", 0), reverse = s.node.integer("reverse", 0);
         return s.g.then("CumSum", {s.in(1)}, {{"exclusive", exclusive}, {"reverse", 1 - reverse}});
       }},

      {"BatchNormalization", batch_normalization},
      {"InstanceNormalization",
       [](S s) { return s.input > 0 ? GradientTerm{} : normalization(s, per_channel(s, s.in(1)), 2, 1); }},
      {"LayerNormalization", layer_normalization},
      {"RMSNormalization", layer_normalization},
      {"GroupNormalization", group_normalization},
      {"LpNormalization", lp_normalization},
  };
}

}  // namespace tare
