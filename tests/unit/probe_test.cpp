#include "sensitivity/probe.h"

#include <gtest/gtest.h>

#include "net.h"

namespace tare {
namespace {

using I = int64_t;
using Build = std::function<std::string(Net&)>;

double dot(const Tensor& a, const Tensor& b) {
  return std::inner_product(a.values().begin(), a.values().end(), b.values().begin(), 0.0);
}

Survey survey_of(const Net& net) {
  Survey survey;
  Surveyor(net.model, {}).run(net.sample, survey);
  return survey;
}

struct Probed {
  Tensor seed;
  std::map<size_t, Tensor> gradients;
};

Probed probe(Net& net, const Survey& survey, const std::vector<Watch>& watches) {
  Probed result;
  const Seed seed = [&](std::span<const Tensor> outputs) {
    return std::vector{result.seed = net.noise(outputs[0].shape)};
  };
  Probe(net.model, survey, {net.model.graph.outputs[0].name}, watches, {})
      .run(net.sample, seed, [&](size_t watch, const Tensor& value, const Tensor& gradient) {
        EXPECT_EQ(value.shape, gradient.shape);
        EXPECT_TRUE(result.gradients.emplace(watch, make_tensor(gradient.shape, to_vector<float>(gradient))).second);
      });
  return result;
}

// Compares every element of every input's gradient with a central difference.
void expect_gradients(Net& net, const Survey& survey) {
  std::vector<Watch> watches;
  for (const Value& input : net.model.graph.inputs) watches.push_back({input.name});
  const Probed probed = probe(net, survey, watches);
  const Session session(net.model, {});
  for (size_t i = 0; i < watches.size(); ++i) {
    const Tensor& x = net.sample[watches[i].tensor];
    const auto moved = [&](size_t place, float step) {
      std::vector<float> values = to_vector<float>(x);
      values[place] += step;
      Sample sample = net.sample;
      sample[watches[i].tensor] = make_tensor(x.shape, values);
      return dot(session.run(sample)[0], probed.seed);
    };
    std::vector<float> slopes;
    for (I place = 0; place < x.size(); ++place) slopes.push_back((moved(place, 5e-4F) - moved(place, -5e-4F)) / 1e-3);
    EXPECT_LT(relative_error(make_tensor(x.shape, slopes), probed.gradients.at(i)), 0.01) << "input " << i;
  }
}

void check(const Build& build, int opset = 19) {
  Net net;
  net.model.opset = opset;
  net.output(build(net));
  SCOPED_TRACE(net.model.graph.nodes.back().op);
  EXPECT_NO_THROW(expect_gradients(net, survey_of(net)));
}

// One operator on watched inputs of these shapes, followed by constant integer inputs.
#define CHECK_OP(...)           \
  {                             \
    SCOPED_TRACE(#__VA_ARGS__); \
    check_op(__VA_ARGS__);      \
  }
void check_op(const std::string& op, const std::vector<Shape>& shapes, const Attributes& attributes = {},
              const std::vector<Ints>& more = {}, int opset = 19) {
  check(
      [&](Net& net) {
        Names inputs;
        for (const Shape& shape : shapes) inputs.push_back(net.input(shape));
        for (const Ints& values : more) inputs.push_back(values.empty() ? "" : net.ints(values));
        return net.op(op, inputs, attributes);
      },
      opset);
}

TEST(Gradient, Activations) {
  for (const char* op : {"Identity",
                         "Relu",
                         "ThresholdedRelu",
                         "LeakyRelu",
                         "HardSigmoid",
                         "HardSwish",
                         "Sigmoid",
                         "Tanh",
                         "Softplus",
                         "Softsign",
                         "Elu",
                         "Celu",
                         "Selu",
                         "Gelu",
                         "Mish",
                         "Softmax",
                         "LogSoftmax",
                         "Neg",
                         "Abs",
                         "Sign",
                         "Exp",
                         "Erf",
                         "Sin",
                         "Cos",
                         "Atan",
                         "LpNormalization"})
    check([&](Net& n) { return n.op(op, {n.input({2, 3, 7}, 2)}); }, 20);
  for (const char* op : {"Log", "Sqrt", "Reciprocal"}) check([&](Net& n) { return n.op(op, {n.input({9}, 0.3F, 2)}); });
  CHECK_OP("Celu", {{20}}, {{"alpha", 2.0F}});
  CHECK_OP("LeakyRelu", {{20}}, {{"alpha", -0.5F}});
  CHECK_OP("Softmax", {{2, 3, 4}}, {{"axis", I{1}}});
  CHECK_OP("LpNormalization", {{3, 4}}, {{"axis", I{0}}, {"p", I{1}}});
  CHECK_OP("PRelu", {{2, 3, 4}, {3, 1}});
  check([](Net& n) { return n.op("Clip", {n.input({30}), n.editor.scalar(-0.5F), n.editor.scalar(1)}); });
  check([](Net& n) { return n.op("Clip", {n.input({30}), "", n.op("Abs", {n.editor.scalar(1)})}); });
  check([](Net& n) {
    const std::string x = n.input({30}, 2);
    return n.op("Mul", {n.op("Sigmoid", {x}), x});
  });
}

TEST(Gradient, BroadcastingArithmetic) {
  for (const char* op : {"Add", "Sub", "Mul", "Min", "Max", "Sum", "Mean"}) {
    CHECK_OP(op, {{2, 3}, {2, 3}});
    CHECK_OP(op, {{2, 1, 4}, {3, 1}});
    CHECK_OP(op, {{}, {3, 2}});
  }
  for (const char* op : {"Div", "Pow"})
    check([&](Net& n) { return n.op(op, {n.input({2, 1, 4}, 0.3F, 2), n.input({3, 1}, 0.3F, 2)}); });
  for (const float power : {2, 3}) check([&](Net& n) { return n.op("Pow", {n.input({9}), n.editor.scalar(power)}); });
  check([](Net& n) {
    return n.op("Where", {n.op("Less", {n.weight({3, 4}), n.weight({1})}), n.input({2, 3, 4}), n.input({4})});
  });
}

TEST(Gradient, Reductions) {
  for (const char* op : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "ReduceSumSquare",
                         "ReduceLogSumExp"}) {
    CHECK_OP(op, {{2, 3, 4}}, {}, {{1}});
    CHECK_OP(op, {{2, 3, 4}}, {{"keepdims", I{0}}}, {{-1, 0}});
    CHECK_OP(op, {{2, 3}}, {{"keepdims", I{0}}});
  }
  CHECK_OP("ReduceMean", {{2, 3, 4}}, {{"keepdims", I{0}}, {"axes", Ints{1}}}, {}, 17);
  CHECK_OP("GlobalAveragePool", {{2, 3, 4, 2}});
  CHECK_OP("GlobalMaxPool", {{2, 3, 4, 2}});
  CHECK_OP("CumSum", {{2, 5}}, {{"exclusive", I{1}}}, {{1}});
}

TEST(Gradient, Normalizations) {
  const auto with = [](const char* op, const std::vector<Shape>& weights, const Attributes& attributes, int opset) {
    const Build build = [&](Net& n) {
      Names inputs{n.input({2, 4, 3, 6}, 1, 0.5F)};
      for (const Shape& shape : weights) inputs.push_back(n.weight(shape, 0.3F, 1));
      return n.op(op, inputs, attributes);
    };
    check(build, opset);
  };
  with("BatchNormalization", {{4}, {4}, {4}, {4}}, {}, 17);
  with("InstanceNormalization", {{4}, {4}}, {}, 17);
  with("LayerNormalization", {{6}, {6}}, {}, 17);
  with("LayerNormalization", {{3, 6}}, {{"axis", I{2}}, {"epsilon", 0.5F}}, 17);
  with("GroupNormalization", {{2}, {2}}, {{"num_groups", I{2}}}, 19);
  with("GroupNormalization", {{4}, {4}}, {{"num_groups", I{2}}}, 21);
  with("RMSNormalization", {{6}}, {}, 23);
}

TEST(Gradient, Convolutions) {
  const std::vector<Attributes> windows{
      {},
      {{"pads", Ints{1, 0, 2, 1}}},
      {{"pads", Ints{3, 2, 0, 0}}},
      {{"dilations", Ints{2, 1}}, {"pads", Ints{2, 1, 1, 0}}},
      {{"strides", Ints{2, 2}}, {"pads", Ints{1, 1, 1, 1}}},
      {{"strides", Ints{2, 3}}, {"dilations", Ints{2, 1}}},
      {{"auto_pad", "SAME_UPPER"}},
      {{"auto_pad", "SAME_UPPER"}, {"strides", Ints{2, 2}}},
      {{"auto_pad", "SAME_LOWER"}, {"strides", Ints{2, 2}}},
  };
  for (size_t i = 0; i < windows.size(); ++i) {
    for (const I groups : {1, 2, 4}) {
      SCOPED_TRACE(fmt::format("window {}, {} groups", i, groups));
      Attributes attributes = windows[i];
      attributes["group"] = groups;
      check([&](Net& n) { return n.op("Conv", {n.input({1, 4, 6, 5}), n.weight({8, 4 / groups, 3, 2})}, attributes); });
      check([&](Net& n) { return n.op("ConvTranspose", {n.input({2, 4, 3, 3}), n.weight({4, 2, 3, 2})}, attributes); });
    }
  }
  for (const I stride : {1, 3})
    check([&](Net& n) { return n.op("Conv", {n.input({2, 2, 9}), n.weight({3, 2, 2})}, {{"strides", Ints{stride}}}); });
  check([](Net& n) { return n.op("Conv", {n.input({1, 2, 3, 4, 3}), n.weight({3, 2, 2, 3, 2})}); });
  check([](Net& n) { return n.op("Conv", {n.input({1, 2, 4, 4}), n.op("Neg", {n.weight({3, 2, 3, 3})})}); });
  for (const Attributes& end : {Attributes{{"output_padding", Ints{1}}}, {{"output_shape", Ints{8}}}}) {
    Attributes attributes = end;
    attributes["strides"] = Ints{2};
    check([&](Net& n) { return n.op("ConvTranspose", {n.input({1, 2, 4}), n.weight({2, 3, 3})}, attributes); });
  }
}

TEST(Gradient, MatrixProducts) {
  CHECK_OP("Gemm", {{2, 3}, {3, 4}, {4}}, {{"alpha", 0.5F}, {"beta", 2.0F}});
  CHECK_OP("Gemm", {{3, 2}, {3, 4}}, {{"transA", I{1}}});
  CHECK_OP("Gemm", {{2, 3}, {4, 3}}, {{"transB", I{1}}});
  CHECK_OP("Gemm", {{3, 2}, {4, 3}}, {{"transA", I{1}}, {"transB", I{1}}});
  CHECK_OP("MatMul", {{2, 3, 4}, {4, 5}});
  CHECK_OP("MatMul", {{2, 1, 3, 4}, {3, 4, 1}});
  CHECK_OP("MatMul", {{2, 3, 4}, {4}});
  CHECK_OP("MatMul", {{4}, {2, 4, 3}});
  CHECK_OP("MatMul", {{4}, {4}});
  CHECK_OP("Einsum", {{2, 3, 4}, {2, 5, 4}}, {{"equation", "bik, bjk -> bij"}});
  CHECK_OP("Einsum", {{2, 3, 4}, {4, 5}}, {{"equation", "...k,kj->...j"}});
}

TEST(Gradient, Movement) {
  CHECK_OP("Reshape", {{2, 3, 4}}, {}, {{0, -1}});
  CHECK_OP("Flatten", {{2, 3, 4}});
  CHECK_OP("Squeeze", {{2, 1, 4}}, {}, {{1}});
  CHECK_OP("Unsqueeze", {{2, 4}}, {}, {{1}});
  CHECK_OP("Transpose", {{2, 3, 4}});
  CHECK_OP("Transpose", {{2, 3, 4}}, {{"perm", Ints{1, 2, 0}}});
  CHECK_OP("Concat", {{2, 3}, {2, 1}, {2, 2}}, {{"axis", I{-1}}});
  CHECK_OP("Expand", {{3, 1}}, {}, {{2, 1, 4}});
  CHECK_OP("Tile", {{3, 2}}, {}, {{2, 3}});
  CHECK_OP("Trilu", {{3, 4}}, {{"upper", I{0}}});
  CHECK_OP("SpaceToDepth", {{1, 2, 4, 6}}, {{"blocksize", I{2}}});
  for (const char* mode : {"DCR", "CRD"})
    CHECK_OP("DepthToSpace", {{1, 12, 2, 3}}, {{"blocksize", I{2}}, {"mode", mode}});
  CHECK_OP("Slice", {{5, 6}}, {}, {{1, -1}, {4, 0}, {0, 1}, {2, -2}});
  CHECK_OP("Gather", {{3, 4}}, {{"axis", I{1}}}, {{2, -1, 2}});
  CHECK_OP("GatherElements", {{4}}, {}, {{2, 0, 2}});
  CHECK_OP("GatherND", {{3, 4, 2}}, {}, {{2, 1}});
  for (const char* mode : {"reflect", "edge"}) CHECK_OP("Pad", {{3, 4}}, {{"mode", mode}}, {{1, 2, 0, 1}});
  check([](Net& n) { return n.op("Pad", {n.input({3, 4}), n.ints({1, -1, 0, 2}), n.editor.scalar(3)}); });
  check([](Net& n) { return n.op("Compress", {n.input({9}), n.op("Less", {n.weight({9}), n.weight({9})})}); });
  check([](Net& n) { return n.op("ScatterND", {n.input({3, 4}), n.ints({1}), n.input({4})}); });
  check([](Net& n) {
    n.model.graph.nodes.push_back({"Split", {n.input({6, 2}), n.ints({1, 2, 3})}, {"a", "b", "c"}, {}, "split"});
    return n.op("Mul", {"a", "c"});
  });
  check([](Net& n) {
    n.model.graph.nodes.push_back({"TopK", {n.input({3, 6}), n.ints({2})}, {"best", "places"}, {}, "top"});
    return "best";
  });
}

TEST(Gradient, PoolsAndResampling) {
  for (const char* op : {"MaxPool", "AveragePool"}) {
    CHECK_OP(op, {{2, 2, 5, 6}}, {{"kernel_shape", Ints{3, 2}}, {"pads", Ints{1, 0, 1, 1}}});
    CHECK_OP(op, {{1, 2, 6, 7}}, {{"kernel_shape", Ints{3, 2}}, {"strides", Ints{2, 2}}, {"ceil_mode", I{1}}});
    CHECK_OP(op, {{1, 2, 6, 7}}, {{"kernel_shape", Ints{3, 3}}, {"strides", Ints{2, 1}}, {"auto_pad", "SAME_UPPER"}});
    CHECK_OP(op, {{1, 2, 7}}, {{"kernel_shape", Ints{2}}, {"dilations", Ints{2}}});
    CHECK_OP(op, {{1, 1, 3, 4, 3}}, {{"kernel_shape", Ints{2, 2, 2}}});
  }
  CHECK_OP("AveragePool", {{1, 2, 4, 4}},
           {{"kernel_shape", Ints{3, 3}}, {"pads", Ints(4, 1)}, {"count_include_pad", I{1}}});
  for (const char* mode : {"nearest", "linear", "cubic"}) {
    for (const char* places : {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"}) {
      const Attributes attributes{{"mode", mode}, {"coordinate_transformation_mode", places}};
      CHECK_OP("Resize", {{1, 2, 4, 5}}, attributes, {{}, {}, {1, 2, 7, 3}});
      check([&](Net& n) {
        const std::string scales = n.editor.constant("scales", make_tensor<float>({4}, {1, 1, 2, 1.5F}));
        return n.op("Resize", {n.input({1, 2, 3, 5}), "", scales}, attributes);
      });
    }
  }
  CHECK_OP("Resize", {{1, 3, 4, 2}}, {{"mode", "linear"}, {"axes", Ints{2, 1}}}, {{}, {}, {6, 5}});
  for (const char* mode : {"bilinear", "nearest"}) {
    for (const char* padding : {"zeros", "border", "reflection"}) {
      for (const I corners : {0, 1})
        CHECK_OP("GridSample", {{2, 2, 3, 4}, {2, 3, 2, 2}},
                 {{"mode", mode}, {"padding_mode", padding}, {"align_corners", corners}});
    }
  }
}

TEST(Probe, ServesOtherSizesThanTheSurveyed) {
  Net net;
  const std::string x = net.input({1, 2, 8, 8});
  net.model.graph.inputs[0].shape = Shape{-1, 2, -1, -1};
  const Attributes halve{{"strides", Ints{2, 2}}, {"auto_pad", "SAME_UPPER"}};
  std::string y = net.op("Conv", {x, net.weight({2, 2, 3, 3})}, halve);
  y = net.op("Mul", {y, net.op("GlobalAveragePool", {y})});
  y = net.op("Resize", {y, "", "", net.op("Shape", {x})}, {{"mode", "linear"}});
  net.output(net.op("Concat", {y, x}, {{"axis", I{2}}}));
  const Survey survey = survey_of(net);
  net.sample[x] = net.noise({2, 2, 5, 7});
  expect_gradients(net, survey);
}

TEST(Probe, ShowsTheSameValuesOfWhatItComputesTwice) {
  Net net;
  const std::string x = net.input({1, 2, 4, 4}), conv = net.op("Conv", {x, net.weight({2, 2, 1, 1})});
  const std::string joined = net.op("Add", {net.op("Tanh", {conv}), x});
  const std::string rows = net.op("Reshape", {joined, net.editor.ints({16, 2})});
  const std::string scores = net.op("Softmax", {net.op("MatMul", {rows, net.op("Transpose", {rows})})});
  net.output(net.op("MatMul", {scores, rows}));
  const Survey survey = survey_of(net);
  expect_gradients(net, survey);

  const std::vector<Watch> watches{{conv}, {joined}, {scores}};
  const Probe probe(net.model, survey, {net.model.graph.outputs[0].name}, watches, {});
  net.model.graph.outputs = {{conv, DType::f32}, {joined, DType::f32}, {scores, DType::f32}};
  const std::vector<Tensor> expected = Session(net.model, {}).run(net.sample);
  size_t shown = 0;
  probe.run(
      net.sample, [&](std::span<const Tensor> outputs) { return std::vector{net.noise(outputs[0].shape)}; },
      [&](size_t watch, const Tensor& value, const Tensor&) {
        EXPECT_LT(relative_error(expected[watch], value), 1e-6) << watch;
        ++shown;
      });
  EXPECT_EQ(shown, watches.size());
}

// The forward pass fuses the activation, and so rounds it a little differently from the copy.
TEST(Probe, FindsTheMaximumAmongValuesThatItComputesTwice) {
  for (const bool pools : {true, false}) {
    SCOPED_TRACE(pools);
    Net net;
    const std::string x = net.input({1, 2, 7, 7}), root = net.op("Div", {x, net.editor.scalar(1.41422F)});
    const std::string gate = net.op("Add", {net.op("Erf", {root}), net.editor.scalar(1)});
    const std::string gelu = net.op("Mul", {net.op("Mul", {x, gate}), net.editor.scalar(0.5F)});
    const std::string other = net.op("Cast", {net.op("Greater", {x, net.editor.scalar(99)})}, {{"to", I{1}}});
    net.output(pools ? net.op("MaxPool", {gelu}, {{"kernel_shape", Ints{2, 2}}}) : net.op("Max", {gelu, other}));
    expect_gradients(net, survey_of(net));
  }
}

TEST(Probe, SeparatesReadersAndPassesThroughRounding) {
  Net net;
  const std::string x = net.input({50}), scale = net.editor.scalar(0.1F);
  const std::string twice = net.op("Mul", {x, net.editor.scalar(2)}), q = net.op("QuantizeLinear", {x, scale});
  net.output(net.op("Add", {twice, net.op("DequantizeLinear", {q, scale})}));
  const std::string unused = net.op("Exp", {x});
  net.output(unused);
  const Probed probed = probe(net, survey_of(net), {{x}, {x, {twice}}, {x, {q}}, {unused}});
  const std::vector<double> expected{3, 2, 1, 0};
  for (size_t i = 0; i < 4; ++i)
    EXPECT_NEAR(dot(probed.gradients.at(i), probed.seed) / dot(probed.seed, probed.seed), expected[i], 1e-5);
}

TEST(Probe, MeasuresWhatHasNoRuleByRealRuns) {
  Net net;
  const std::string x = net.input({2000}, 0.01F);
  const std::string bent = net.op("Asinh", {x});  // no rule; its slope here is one
  const auto branch = [&](const std::string& role, float gain) {
    Graph body{role, role};
    const std::string inner = net.editor.add(body.nodes, role + "_inner", "Neg", {bent});
    body.outputs = {{net.editor.add(body.nodes, "gain", "Mul", {inner, net.editor.scalar(gain)}), DType::f32}};
    return body;
  };
  const std::string chosen = net.op("If", {net.op("Less", {net.op("ReduceMax", {x}), net.editor.scalar(9)})});
  net.model.graph.nodes.back().bodies = {branch("then_branch", 3), branch("else_branch", 5)};
  const std::string direct = net.op("Mul", {x, net.editor.scalar(10)});
  net.output(net.op("Add", {chosen, direct}));
  const Probed probed =
      probe(net, survey_of(net), {{x}, {x, {bent}}, {"then_branch_inner"}, {x, {direct}}, {"else_branch_inner"}});
  const std::vector<double> expected{7, 3, 3, 10};
  ASSERT_EQ(probed.gradients.size(), 4);
  for (const auto& [i, g] : probed.gradients)
    EXPECT_NEAR(std::sqrt(dot(g, g) / dot(probed.seed, probed.seed)), expected[i], 0.05) << i;
}

}  // namespace
}  // namespace tare
