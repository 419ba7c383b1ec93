#include <gtest/gtest.h>

#include "model/fold.h"
#include "net.h"
#include "plan/cpu_speed.h"
#include "quantize/bias.h"
#include "quantize/emit.h"
#include "quantize/influence.h"
#include "quantize/ladder.h"
#include "quantize/observe.h"
#include "run/score.h"
#include "stats/error_measure.h"

namespace tare {
namespace {

// A model with random samples, observed and probed with every layer in INT8.
struct Job {
  Subject subject;
  Evidence evidence;
  Choice all;

  Job(const Net& net, Target target) : Job(net, target, samples_for(net)) {}
  Job(const Net& net, Target target, const Samples& samples)
      : subject(open_subject(net.model, "net.onnx", samples, {}, {})),
        evidence{subject, target, list_layers(subject.model, subject.survey, target)},
        all(evidence.layers.size(), true) {
    const auto sites = place_sites(subject.model, subject.survey, evidence.layers, all, target);
    observe(evidence, sites, true);
    probe(evidence, sites);
  }
  static Samples samples_for(const Net& net) {
    const auto load = [shapes = net.sample](size_t index) {
      Net source;
      source.random.seed(index + 100);
      Sample sample;
      for (const auto& [name, tensor] : shapes) sample[name] = source.noise(tensor.shape, 1, 0.5F);
      return sample;
    };
    return split_samples({40, load, [](size_t) { return "sample"; }}, 0, 5);
  }
  double db(const Model& model) const { return decibels(Scorer(subject).score(model, Kernels::as_written, "").loss); }
  double db(Draft& draft, bool compensate) const {
    round_draft(evidence, draft, compensate);
    return db(emit(evidence, draft));
  }
};

// Random weights whose rows, or columns, differ in size by up to 30 times.
std::string uneven(Net& net, const Shape& shape, size_t axis, float power) {
  std::vector<float> values = to_vector<float>(net.noise(shape, 0.2F));
  const int64_t inner = element_count(std::span(shape).subspan(axis + 1));
  for (size_t i = 0; i < values.size(); ++i) values[i] *= std::pow(30.F, power * (i / inner % 4) / 3);
  return net.editor.constant("w", make_tensor(shape, std::move(values)));
}

std::string spreading_conv(Net& net, const std::string& x) {
  return net.op("Conv", {x, uneven(net, {8, 8, 1, 1}, 0, -1)});
}
std::string gathering_conv(Net& net, const std::string& x, int64_t in = 8, int64_t size = 1) {
  return net.op("Conv", {x, uneven(net, {8, in, size, size}, 1, 1), net.weight({8})}, {{"pads", Ints(4, size / 2)}});
}

using Middle = std::function<std::string(Net&, const std::string&)>;

const std::map<std::string, Middle> convolutional{
    {"relu", [](Net& n, const std::string& x) { return gathering_conv(n, n.op("Relu", {x})); }},
    {"padded", [](Net& n, const std::string& x) { return gathering_conv(n, n.op("Relu", {x}), 8, 3); }},
    {"prelu", [](Net& n, const std::string& x) { return gathering_conv(n, n.op("PRelu", {x, n.weight({8, 1, 1})})); }},
    {"pool",
     [](Net& n, const std::string& x) {
       return gathering_conv(n, n.op("MaxPool", {n.op("Relu", {x})}, {{"kernel_shape", Ints{2, 2}}}));
     }},
    {"residual",
     [](Net& n, const std::string& x) {
       return gathering_conv(n, n.op("Relu", {n.op("Add", {x, spreading_conv(n, gathering_conv(n, x))})}));
     }},
    {"concat",
     [](Net& n, const std::string& x) {
       return gathering_conv(
           n, n.op("Concat", {x, n.op("Relu", {spreading_conv(n, gathering_conv(n, x))})}, {{"axis", 1}}), 16);
     }},
    {"gate",
     [](Net& n, const std::string& x) {
       return gathering_conv(n, n.op("Mul", {x, n.op("Sigmoid", {n.op("GlobalAveragePool", {gathering_conv(n, x)})})}));
     }},
    {"shuffle",
     [](Net& n, const std::string& x) {
       const std::string split = n.op("Reshape", {n.op("Relu", {x}), n.ints({1, 2, 4, 6, 6})});
       const std::string swapped = n.op("Gather", {split, n.ints({1, 0})}, {{"axis", 1}});
       const std::string turned = n.op("Transpose", {swapped}, {{"perm", Ints{0, 1, 2, 4, 3}}});
       return gathering_conv(
           n, n.op("Slice", {n.op("Reshape", {turned, n.ints({1, 8, 6, 6})}), n.ints({4}), n.ints({8}), n.ints({1})}),
           4);
     }},
    {"affine",
     [](Net& n, const std::string& x) {
       const std::string scaled = n.op("Div", {n.op("Tanh", {x}), n.editor.scalar(3)});
       return gathering_conv(n, n.op("Sub", {scaled, n.editor.scalar(0.01F)}));
     }},
    // The wide branch pays for the node that SiLU needs.
    {"silu", [](Net& n, const std::string& x) {
       n.output(n.conv(n.model.graph.inputs[0].name, 8, 160, 1));
       return gathering_conv(n, n.op("Mul", {x, n.op("Sigmoid", {x})}), 8, 3);
     }}};

Net with_middle(const Middle& middle) {
  Net net;
  net.output(middle(net, spreading_conv(net, net.input({1, 8, 6, 6}))));
  return net;
}

Net attention() {
  Net net;
  const std::string x =
      net.op("LayerNormalization", {net.input({1, 12, 16}), uneven(net, {16}, 0, 0.5F), net.weight({16})});
  const auto heads = [&](float power, const Ints& order) {
    const std::string projected =
        net.op("Add", {net.op("MatMul", {x, uneven(net, {16, 16}, 1, power)}), net.weight({16}, 2)});
    return net.op("Transpose", {net.op("Reshape", {projected, net.ints({1, 12, 2, 8})})}, {{"perm", order}});
  };
  const std::string scores = net.op("MatMul", {heads(-1, {0, 2, 1, 3}), heads(1, {0, 2, 3, 1})});
  const std::string weights = net.op("Softmax", {net.op("Div", {scores, net.editor.scalar(1)})});
  const std::string mixed =
      net.op("Transpose", {net.op("MatMul", {weights, heads(-1, {0, 2, 1, 3})})}, {{"perm", Ints{0, 2, 1, 3}}});
  net.output(net.op("MatMul", {net.op("Reshape", {mixed, net.ints({1, 12, 16})}), uneven(net, {16, 16}, 0, 1)}));
  return net;
}

void expect_exact_and_better(const Net& net, Target target, double gain_db = 4) {
  const Job job(net, target);
  Draft plain = plain_draft(job.evidence, job.all, Method::automatic),
        balanced = balanced_draft(job.evidence, job.all, true);
  EXPECT_GT(job.db(balanced.equalized.model), 80);
  EXPECT_GT(job.db(balanced, false), job.db(plain, false) + gain_db);
}

}  // namespace

TEST(Equalization, KeepsTheFloatFunctionAndLowersTheError) {
  for (const auto& [name, middle] : convolutional) {
    SCOPED_TRACE(name);
    expect_exact_and_better(with_middle(middle), Target::tensorrt);
    if (name != "silu" && name != "affine") expect_exact_and_better(with_middle(middle), Target::onnxruntime);
  }
}

TEST(Equalization, CrossesAttention) {
  for (const Target target : {Target::tensorrt, Target::onnxruntime}) expect_exact_and_better(attention(), target, 3.5);
}

TEST(Equalization, LetsTheQuantizerClipForRelu6) {
  expect_exact_and_better(with_middle([](Net& n, const std::string& x) {
                            return gathering_conv(n, n.op("Clip", {x, n.editor.scalar(0), n.editor.scalar(6)}));
                          }),
                          Target::tensorrt);
  // Here the bound bites, so only the quantized model still computes the same.
  const Job job(with_middle([](Net& n, const std::string& x) {
                  return gathering_conv(n, n.op("Clip", {x, n.editor.scalar(0), n.editor.scalar(0.3F)}));
                }),
                Target::tensorrt);
  Draft draft = balanced_draft(job.evidence, job.all, true);
  EXPECT_GT(job.db(draft, true), 30);
}

TEST(Rounding, CompensationUsesCorrelatedInputs) {
  Net net;
  net.output(net.conv(net.conv(net.input({1, 4, 12, 12}), 4, 64, 1), 64, 16, 1));
  const auto weights_alone = [&](Target target, bool compensate) {
    const Job job(net, target);
    Draft draft = plain_draft(job.evidence, {false, true}, Method::automatic);
    round_draft(job.evidence, draft, compensate);
    draft.sites.clear();
    return job.db(emit(job.evidence, draft));
  };
  for (const Target target : {Target::tensorrt, Target::onnxruntime})
    EXPECT_GT(weights_alone(target, true), weights_alone(target, false) + 6);
}

TEST(Rounding, NoPairOfWeightsCanSaturateSixteenBits) {
  Net net;
  net.output(net.op("Conv", {net.input({1, 5, 8, 8}), net.weight({8, 5, 3, 3}, 0.3F, 0.2F)}));
  const Job job(net, Target::onnxruntime);
  for (const bool compensate : {false, true}) {
    Draft draft = plain_draft(job.evidence, job.all, Method::automatic);
    EXPECT_GT(job.db(draft, compensate), 30);
    const auto levels = draft.factors[0][1]->integers.values<int8_t>();
    EXPECT_GT(std::ranges::max(levels), 64);
    for (int row = 0; row < 8; ++row) {
      const auto at = [&](int k) { return levels[row * 45 + k % 5 * 9 + k / 5]; };
      for (int k = 0; k + 1 < 45; k += 2) EXPECT_LE(255 * std::abs(at(k) + at(k + 1)), 32767);
    }
  }
}

TEST(BiasCorrection, UndoesTheShiftOfAClippedInput) {
  Net net;
  net.output(net.op("Conv", {net.op("Abs", {net.input({1, 32, 8, 8})}), net.weight({8, 32, 1, 1}, 0.05F, 0.3F)}));
  const Job job(net, Target::tensorrt);
  Draft draft = plain_draft(job.evidence, job.all, Method::minmax);
  draft.grids[0].step /= 4;
  const double before = job.db(draft, false);
  correct_biases(job.evidence, draft);
  EXPECT_GT(job.db(emit(job.evidence, draft)), before + 6);
}

// Most values lie below each ReLU's knee. Restoring their plain mean would push the few that pass further off.
TEST(BiasCorrection, RestoresWhatPassesARelu) {
  Net net;
  const std::string bias = net.weight({32}, 0.1F, -3.5F);
  const std::string sum = net.op("Conv", {net.input({1, 32, 16, 16}), net.weight({32, 32, 1, 1}, 0.3F, -0.1F), bias});
  net.output(net.op("Relu", {sum}));
  const Job job(net, Target::tensorrt);
  Draft draft = plain_draft(job.evidence, job.all, Method::minmax);
  round_draft(job.evidence, draft, false);
  for (float& scale : draft.factors[0][1]->scales) scale *= 0.9F;
  const double before = job.db(emit(job.evidence, draft));
  correct_biases(job.evidence, draft);
  EXPECT_GT(job.db(emit(job.evidence, draft)), before + 3);
}

TEST(Sensitivity, RanksLayersAsQuantizingEachAloneDoes) {
  Net net;
  std::string x = net.input({1, 8, 6, 6});
  for (const float size : {0.01F, 0.3F, 0.003F, 0.1F, 0.03F})
    x = net.op("Sub", {x, net.op("Conv", {net.op("Tanh", {x}), net.weight({8, 8, 1, 1}, size)})});
  net.output(x);
  const Job job(net, Target::tensorrt);
  const std::vector<double> shares = error_shares(5, balanced_draft(job.evidence, job.all, false).terms);
  std::vector<double> alone;
  for (size_t i = 0; i < 5; ++i) {
    Choice one(5);
    one[i] = true;
    Draft draft = balanced_draft(job.evidence, one, false);
    alone.push_back(job.db(draft, false));
  }
  for (size_t i = 0; i < 5; ++i) {
    for (size_t j = 0; j < i; ++j) EXPECT_EQ(shares[i] > shares[j], alone[i] < alone[j]) << i << " " << j;
  }
}

TEST(Normalize, FoldsPaddingAndRepeatedSlices) {
  Net net;
  const std::string x = net.input({1, 4, 6, 6}), padded = net.op("Pad", {x, net.ints({0, 0, 1, 0, 0, 0, 2, 1})});
  net.output(net.op("Conv", {padded, net.weight({4, 4, 3, 3})}));
  const std::string even = net.op("Pad", {x, net.ints({0, 0, 1, 2, 0, 0, 1, 2})});
  net.output(net.op("AveragePool", {even}, {{"kernel_shape", Ints{3, 3}}}));
  for (const int64_t end : {3, 3, 4})
    net.output(net.op("Neg", {net.op("Slice", {x, net.ints({1}), net.ints({end}), net.ints({2})})}));
  Model after = net.model;
  fold_padding(after);
  merge_slices(after);
  EXPECT_EQ(after.graph.nodes.size(), net.model.graph.nodes.size() - 3);
  for (const auto& [want, got] : std::views::zip(run_once(net.model, net.sample), run_once(after, net.sample)))
    EXPECT_LT(relative_error(want, got), 1e-6);
}

TEST(Harm, AFlatRegionCostsMoreThanIndependentErrors) {
  Net net;
  net.output(net.op("GlobalAveragePool", {net.conv(net.input({1, 8, 16, 16}), 8, 8, 1)}));
  const auto over_independent = [&](size_t flat) {
    Samples samples = Job::samples_for(net);
    samples.data.load = [flat, load = samples.data.load](size_t index) {
      Sample sample = load(index);
      Tensor& image = sample.begin()->second;
      image = changed(image, [&](size_t i, float value) { return i % 256 < flat ? 1.37F : value; });
      return sample;
    };
    const Job job(net, Target::tensorrt, samples);
    const Site site = plain_draft(job.evidence, job.all, Method::minmax).sites.at(0);
    return channel_harms(job.evidence, site, std::vector<bool>(8))[0].rounding * 12 /
           influence_on(job.evidence, site).nonzero[0];
  };
  EXPECT_NEAR(over_independent(0), 1, 0.7);
  EXPECT_GT(over_independent(128), 25);  // 128 alike errors of 256 make 64 times the loss
}

TEST(CpuSpeed, LayersLeaveByErrorForTheTimeThatTheySave) {
  Net net;
  std::string x = net.input({1, 8, 6, 6});
  for (int i = 0; i < 3; ++i) x = net.conv(x, 8, 8);
  net.output(x);
  const Job job(net, Target::onnxruntime);
  const std::vector<LayerTime> times{{2e6, 1e6}, {9e6, 1e6}, {2e6, 1e6}};
  EXPECT_EQ(
      fastest_for_each_error(job.subject, job.evidence.layers, job.all, times, {0.1, 0.5, 0.4}),
      (std::vector<Choice>{{true, true, true}, {true, true, false}, {false, true, false}, {false, false, false}}));
}

}  // namespace tare
