#include <gtest/gtest.h>

#include "half/convert.h"
#include "half/mend.h"
#include "model/fold.h"
#include "model/io.h"
#include "net.h"
#include "run/simulate.h"

namespace tare {
namespace {

Survey survey_of(const Net& net) {
  Survey survey;
  Surveyor(net.model, {}).run(net.sample, survey);
  return survey;
}

Model converted(const Net& net) {
  const Survey survey = survey_of(net);
  return to_half(net.model, survey, choose_fp32(net.model, survey), false);
}

double half_error(const Net& net, Model half) {
  const double error =
      relative_error(run_once(net.model, net.sample)[0], run_once(with_half_rounding(half), net.sample)[0]);
  half.graph.outputs.clear();  // the checker wants their shapes
  validate(half);
  return std::isnan(error) ? INFINITY : error;
}

int count(const Model& model, std::string_view op) {
  int found = 0;
  for_each_node(model.graph, [&](const Node& node) { found += node.is(op) ? 1 : 0; });
  return found;
}

// Converting everything does harm, the chosen regions mend it, and `node` is among them for a reason with `words`.
void expect_rescued(const Net& net, const std::string& node, const std::string& words) {
  const Survey survey = survey_of(net);
  const Fp32Nodes fp32 = choose_fp32(net.model, survey);
  EXPECT_GT(half_error(net, to_half(net.model, survey, {}, false)), 0.01);
  EXPECT_LT(half_error(net, to_half(net.model, survey, fp32, false)), 0.003);
  ASSERT_TRUE(fp32.contains(node));
  EXPECT_TRUE(fp32.at(node).contains(words)) << fp32.at(node);
}

std::string dequantized(Net& net, const std::string& x, float scale) {
  const std::string step = net.editor.scalar(scale), zero = net.editor.constant("zero", make_tensor<int8_t>({}, {0}));
  return net.op("DequantizeLinear", {net.op("QuantizeLinear", {x, step, zero}), step, zero});
}

TEST(Half, SimulationRoundsAndOverflows) {
  Net net;
  const std::string x = net.input({3}), thousand = net.editor.scalar(1000);
  net.sample[x] = make_tensor<float>({3}, {100, 1.0001F, -100});
  net.output(net.op("Div", {net.op("Mul", {x, thousand}), thousand}));
  const Tensor result = run_once(with_half_rounding(to_half(net.model, survey_of(net), {}, false)), net.sample)[0];
  EXPECT_EQ(to_vector<float>(result), (std::vector<float>{INFINITY, 1, -INFINITY}));
}

TEST(Half, PlainNetworkGetsCastsOnlyAtItsEnds) {
  Net net;
  net.output(net.conv(net.op("Relu", {net.conv(net.input({1, 4, 6, 6}), 4, 8)}), 8, 4));
  const Model half = converted(net);
  EXPECT_EQ(count(half, "Cast"), 2);
  EXPECT_GT(half_error(net, half), 1e-5);
  EXPECT_LT(half_error(net, half), 2e-3);
  for (const auto& [name, value] : net.model.constants) EXPECT_EQ(half.constants.at(name).type, DType::f16);
}

TEST(Half, HalfPortsNeedNoCastsEvenAfterWidening) {
  Net net;
  net.output(net.conv(net.input({1, 4, 6, 6}), 4, 8));
  net.model = to_half(net.model, survey_of(net), {}, true);
  EXPECT_EQ(count(net.model, "Cast"), 0);
  net.sample["x"] = cast(net.sample["x"], DType::f16);
  widen_half(net.model);
  const Model again = converted(net);
  EXPECT_EQ(count(again, "Cast"), 0);
  EXPECT_EQ(again.graph.inputs[0].type, DType::f16);
  EXPECT_EQ(run_once(with_half_rounding(again), net.sample)[0].type, DType::f16);
  EXPECT_LT(half_error(net, again), 1e-3);
}

TEST(Half, OverflowNamesTheFirstTensorThatFails) {
  Net net;
  const std::string loud = net.op("Mul", {net.conv(net.input({1, 4, 6, 6}, 100), 4, 4), net.editor.scalar(5000)});
  const std::string quiet = net.op("Div", {net.op("Relu", {loud}), net.editor.scalar(60000)});
  net.output(net.conv(quiet, 4, 4));
  expect_rescued(net, quiet, "'" + loud + "' reaches");
  EXPECT_EQ(count(converted(net), "Cast"), 4);
}

TEST(Half, SpelledOutNormIsOneRegion) {
  Net net;
  const std::string x = net.op("MatMul", {net.input({4, 32}, 1e-3F), net.weight({32, 32}, 0.02F)});
  const std::string centred = net.op("Sub", {x, net.op("ReduceMean", {x, net.ints({-1})})});
  const std::string variance = net.op("ReduceMean", {net.op("Mul", {centred, centred}), net.ints({-1})});
  const std::string normed =
      net.op("Div", {centred, net.op("Sqrt", {net.op("Add", {variance, net.editor.scalar(1e-12F)})})});
  net.output(net.op("MatMul", {normed, net.weight({32, 8})}));
  expect_rescued(net, normed, "too small for FP16");
  EXPECT_EQ(count(converted(net), "Cast"), 4);
}

TEST(Half, EpsilonStillGuardsItsDivision) {
  Net net;
  const std::string x = net.op("Relu", {net.conv(net.input({1, 4, 6, 6}), 4, 4)});
  const std::string sign = net.op("Div", {x, net.op("Add", {x, net.editor.scalar(1e-9F)})});
  net.output(net.conv(sign, 4, 4));
  expect_rescued(net, sign, "epsilon");
}

TEST(Half, MaskConstantIsNotClamped) {
  Net net;
  const std::string scores = net.op("MatMul", {net.input({2, 8}), net.weight({8, 8})});
  const std::string keep = net.editor.constant("keep", make_tensor<uint8_t>({2, 1}, {1, 0}, DType::boolean));
  const std::string mask = net.editor.scalar(-1e9F);
  net.output(net.op("MatMul", {net.op("Softmax", {net.op("Where", {keep, scores, mask})}), net.weight({8, 8})}));
  expect_rescued(net, "Softmax", "1e+09");
  EXPECT_EQ(converted(net).constants.at(mask).values()[0], -1e9F);
}

TEST(Half, SamplingGridStaysFine) {
  Net net;
  const std::string image = net.conv(net.input({1, 2, 1, 2000}), 2, 2, 1);
  const std::string flow = net.op("Mul", {net.input({1, 1, 500, 2}), net.editor.scalar(1e-3F)});
  const std::string grid = net.op("Add", {flow, net.weight({1, 1, 500, 2})});
  net.output(net.conv(net.op("GridSample", {image, grid}), 2, 2, 1));
  expect_rescued(net, grid, "positions for GridSample");
}

TEST(Half, WaveArgumentsStayFine) {
  Net net;
  const std::string steps = net.op("Range", {net.editor.scalar(0), net.editor.scalar(4000), net.editor.scalar(1)});
  const std::string phase = net.op("Mul", {steps, net.input({4000}, 0.1F, 1)});
  net.output(net.op("MatMul", {net.op("Sin", {phase}), net.weight({4000, 8})}));
  expect_rescued(net, phase, "positions");
}

// The rules see nothing wrong with the model, and real runs find the nodes that bring it to 50 dB.
Fp32Nodes expect_mended(const Net& net) {
  const Dataset data{1, [&](size_t) { return net.sample; }, [](size_t) { return "sample"; }};
  const Subject subject = open_subject(net.model, "net", split_samples(data, 0, 4), {}, {});
  Fp32Nodes fp32 = choose_fp32(subject.model, subject.survey);
  EXPECT_GT(half_error(net, to_half(subject.model, subject.survey, fp32, false)), 0.01);
  mend_half(subject, fp32, 50);
  EXPECT_LT(half_error(net, to_half(subject.model, subject.survey, fp32, false)), 0.0032);
  return fp32;
}

TEST(Half, MendingFindsCancellation) {
  Net net;
  const std::string first = net.conv(net.input({1, 8, 8, 8}), 8, 8);
  const std::string lifted = net.op("Abs", {net.op("Add", {net.op("Tanh", {first}), net.editor.scalar(200)})});
  const std::string last = net.conv(net.op("Sub", {lifted, net.editor.scalar(200)}), 8, 8);
  net.output(last);
  const Fp32Nodes fp32 = expect_mended(net);
  EXPECT_TRUE(fp32.at(lifted).contains("of FP16's error"));
  EXPECT_FALSE(fp32.contains(first) || fp32.contains(last));
}

TEST(Half, MendingFindsWeightsThatNeedAllTheirBits) {
  Net net;
  const std::string first = net.op("Tanh", {net.conv(net.input({1, 8, 8, 8}), 8, 1)});
  std::vector<float> nearly_opposite{1.0004F, -1};
  const std::string weight = net.editor.constant("fine", make_tensor({1, 2, 1, 1}, nearly_opposite));
  const std::string layer = net.op("Conv", {net.op("Concat", {first, first}, {{"axis", int64_t{1}}}), weight});
  net.output(layer);
  EXPECT_TRUE(expect_mended(net).at(layer).contains("'fine'"));
}

TEST(Half, MendingNamesTheFirstNaN) {
  Net net;
  const std::string x = net.op("Exp", {net.op("MatMul", {net.input({16, 8}, 1.5F), net.weight({8, 8}, 0.3F)})});
  const std::string peaked = net.op("Softmax", {net.op("Mul", {x, net.editor.scalar(1.5F)})});
  const std::string logarithm = net.op("Log", {peaked});
  net.output(net.op("MatMul", {logarithm, net.weight({8, 8})}));
  EXPECT_TRUE(expect_mended(net).at(logarithm).contains("'Log' is the first tensor"));
}

TEST(Half, BranchesAreConvertedAndReadOuterTensors) {
  Net net;
  const std::string x = net.conv(net.input({1, 4, 6, 6}), 4, 4), w = net.weight({4, 4, 1, 1});
  Graph then{"then", "then_branch"}, other{"else", "else_branch"};
  then.outputs = {{net.editor.add(then.nodes, "taken", "Conv", {x, w}), DType::f32}};
  other.outputs = {{net.editor.add(other.nodes, "idle", "Conv", {x, w}), DType::f32}};
  net.model.graph.inputs.push_back({"flag", DType::boolean, Shape{}});
  net.sample["flag"] = make_tensor<uint8_t>({}, {1}, DType::boolean);
  const std::string chosen = net.op("If", {"flag"});
  net.model.graph.nodes.back().bodies = {then, other};
  net.output(net.conv(chosen, 4, 4));
  const Fp32Nodes fp32 = choose_fp32(net.model, survey_of(net));
  EXPECT_FALSE(fp32.contains("taken"));
  EXPECT_TRUE(fp32.at("idle").contains("no sample reached"));
  EXPECT_LT(half_error(net, converted(net)), 2e-3);
}

TEST(Half, DequantizeTakesEachReadersType) {
  Net net;
  const std::string x = dequantized(net, net.input({1, 4, 6, 6}), 0x1p-5F);
  const std::string w = dequantized(net, net.weight({4, 4, 1, 1}), 0x1p-7F);
  const std::string narrow = net.op("Conv", {x, w}), wide = net.op("Conv", {x, w});
  const std::string tiny = net.op("Conv", {x, dequantized(net, net.weight({4, 4, 1, 1}, 1e-6F), 4e-8F)});
  net.output(net.op("Sum", {narrow, wide, tiny}));
  const Model half = to_half(net.model, survey_of(net), {{wide, "pinned"}}, false);
  EXPECT_LT(half_error(net, half), 5e-3);
  const Index index(half.graph);
  for (const auto& [layer, type] : {std::pair{narrow, DType::f16}, {wide, DType::f32}, {tiny, DType::f32}}) {
    for (const std::string& factor : index.producer(layer)->inputs) {
      const Node& dq = *index.producer(factor);
      ASSERT_EQ(dq.op, "DequantizeLinear");
      EXPECT_EQ(half.constant(dq, 1)->type, type);
      EXPECT_EQ(index.producer(dq.inputs[0])->op, "QuantizeLinear");
    }
  }
}

}  // namespace
}  // namespace tare
