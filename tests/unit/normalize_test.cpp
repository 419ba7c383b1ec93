#include <gtest/gtest.h>

#include "model/fold.h"
#include "model/opset.h"
#include "model/pattern.h"
#include "model/shorten.h"
#include "net.h"
#include "run/fold_constants.h"
#include "tare/error.h"

namespace tare {
namespace {

std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& problem) {
    return problem.what();
  }
  return "";
}

}  // namespace

TEST(Opset, RaisingFromSevenKeepsResults) {
  Net net;
  net.model.opset = 7;
  const auto x = net.input({2, 4, 5, 6});
  for (const char* mode : {"nearest", "linear"}) {
    net.output(net.op("Upsample", {x}, {{"scales", std::vector{1.F, 1.F, 2.5F, 3.F}}, {"mode", mode}}));
  }
  net.output(net.op("Slice", {x}, {{"starts", Ints{1}}, {"ends", Ints{3}}, {"axes", Ints{2}}}));
  net.output(net.op("Clip", {x}, {{"max", 0.5F}}));
  net.output(net.op("Pad", {x}, {{"pads", Ints{0, 0, 1, 1, 0, 0, 2, 0}}, {"value", 3.F}}));
  net.output(net.op("Softmax", {x}));
  net.output(net.op("Unsqueeze", {net.op("ReduceSum", {x}, {{"axes", Ints{1}}})}, {{"axes", Ints{0}}}));
  net.output(net.op("ReduceSumSquare", {x}, {{"axes", Ints{2}}}));
  net.model.graph.nodes.push_back({"Split", {x}, {"left", "right"}, {{"axis", 3}}, "split"});
  net.output("right");
  for (const int opset : {17, 19}) expect_same(net, [&](Model& model) { convert_opset(model, opset); });
}

TEST(Opset, LoweringSpellsOutNewOperators) {
  Net net;
  net.model.opset = 23;
  const auto x = net.input({1, 5, 4, 6});
  for (const char* kind : {"none", "tanh"}) net.output(net.op("Gelu", {x}, {{"approximate", kind}}));
  net.output(net.op("Mish", {x}));
  net.output(net.op("RMSNormalization", {x, net.weight({6})}));
  net.output(net.op("ReduceMean", {x, net.ints({2, 3})}, {{"noop_with_empty_axes", 0}}));
  net.output(net.op("GridSample", {x, net.weight({1, 3, 3, 2})}, {{"mode", "linear"}}));
  net.model.graph.nodes.push_back({"Split", {x}, {"left", "right"}, {{"axis", 1}, {"num_outputs", 2}}, "split"});
  net.output("right");
  for (const int opset : {17, 19}) expect_same(net, [&](Model& model) { convert_opset(model, opset); });
}

TEST(Opset, NamesTheNodeThatCannotBeLowered) {
  Net net;
  net.output(net.op("Resize", {net.input({1, 1, 4, 4}), "", "", net.ints({1, 1, 2, 2})}, {{"antialias", 1}}));
  EXPECT_TRUE(message_of([&] { convert_opset(net.model, 17); }).contains("opset 19 to 17: node 'Resize'"));
  EXPECT_EQ(net.model.opset, 19);
}

TEST(Fold, AffineChainsJoinTheirLayer) {
  Net net;
  const auto x = net.input({1, 4, 5, 5});
  auto y = net.op("ConvTranspose", {x, net.weight({4, 3, 2, 2})}, {{"group", 2}});
  y = net.op("BatchNormalization", {y, net.weight({6}), net.weight({6}), net.weight({6}), net.weight({6}, 0.1F, 1)});
  y = net.op("Div", {net.op("Sub", {net.weight({6, 1, 1}), y}), net.editor.scalar(3)});
  net.output(net.op("Mul", {y, net.weight({6})}));  // along the width, so it must stay
  const auto rows = net.input({2, 5});
  net.output(net.op("Gemm", {rows, net.weight({5, 3}), net.weight({1, 3})}, {{"alpha", 2.F}, {"beta", 3.F}}));
  EXPECT_EQ(expect_same(net, fold_affine).graph.nodes.size(), 3);
}

TEST(Fold, ConstantsAndIdentitiesGo) {
  Net net;
  const auto weight = net.op("Transpose", {net.op("Identity", {net.weight({40, 30})})});
  net.output(net.op("MatMul", {net.op("Dropout", {net.input({2, 30})}), weight}));
  const Model after = expect_same(net, [](Model& model) {
    drop_identities(model);
    fold_constants(model, {});
  });
  EXPECT_EQ(after.graph.nodes.size(), 1);
  EXPECT_EQ(after.constants.size(), 1);
}

TEST(Fold, HalfModelKeepsItsInterface) {
  Net net;
  net.output(net.conv(net.input({1, 4, 5, 5}), 4, 4));
  net.model.graph.inputs[0].type = net.model.graph.outputs[0].type = DType::f16;
  for (auto* tensors : {&net.model.constants, &net.sample}) {
    for (auto& [name, tensor] : *tensors) tensor = cast(tensor, DType::f16);
  }
  for (const auto& [name, tensor] : expect_same(net, widen_half, 2e-3).constants) EXPECT_EQ(tensor.type, DType::f32);
}

TEST(Pattern, MatchesGlobsAndSuggestsNearNames) {
  const Graph graph{.nodes = {{.op = "Conv", .name = "/layer1/conv/Conv"}, {.op = "Relu", .name = "/head/act[0]"}}};
  EXPECT_EQ(match_nodes(graph, {"/layer1/*", "/head/act[0]"}).size(), 2);
  EXPECT_EQ(match_nodes(graph, {"Relu"}), std::set<std::string>{"/head/act[0]"});
  EXPECT_TRUE(message_of([&] { match_nodes(graph, {"layer1.conv"}); }).contains("Near names: '/layer1/conv/Conv'"));
}

TEST(Shorten, HardSwishInEitherOrderButNoLookAlike) {
  Net net;
  const auto x = net.op("Mul", {net.input({1, 4, 5, 6}), net.editor.scalar(3)});
  const auto gate = [&](float shift, float top) {
    return net.op("Clip", {net.op("Add", {x, net.editor.scalar(shift)}), net.editor.scalar(0), net.editor.scalar(top)});
  };
  net.output(net.op("Div", {net.op("Mul", {x, gate(3, 6)}), net.editor.scalar(6)}));
  net.output(net.op("Mul", {net.op("Mul", {net.editor.scalar(1.F / 6), gate(3, 6)}), x}));
  net.output(net.op("Div", {net.op("Mul", {x, gate(2, 6)}), net.editor.scalar(6)}));
  net.output(net.op("Div", {net.op("Mul", {x, gate(3, 5)}), net.editor.scalar(6)}));
  const auto exposed = net.op("Mul", {x, gate(3, 6)});
  net.output(exposed);
  net.output(net.op("Div", {exposed, net.editor.scalar(6)}));
  EXPECT_EQ(std::ranges::count(expect_same(net, shorten_hard_swish).graph.nodes, "HardSigmoid", &Node::op), 2);
}

TEST(Shorten, AChainOfConstantsBecomesTwoNodesUnlessItWouldCancel) {
  for (const float centre : {1.F, 1000.F}) {
    Net net;
    const auto spread =
        net.op("Add", {net.weight({1, 7, 7, 2}), net.op("Div", {net.input({5, 1, 1, 2}), net.editor.scalar(4)})});
    net.output(net.op("Sub", {net.op("Mul", {spread, net.weight({2})}), net.editor.scalar(centre)}));
    EXPECT_EQ(expect_same(net, shorten_arithmetic).graph.nodes.size(), centre == 1 ? 2 : 4);
  }
}

}  // namespace tare
