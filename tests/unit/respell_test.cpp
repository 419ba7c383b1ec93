#include "quantize/respell.h"

#include <gtest/gtest.h>

#include "net.h"

namespace tare {
namespace {

ptrdiff_t count(const Model& model, const std::string& op) {
  return std::ranges::count(model.graph.nodes, op, &Node::op);
}

// The slices are taken one axis at a time, as PyTorch exports them.
Net focus(const std::vector<std::array<int64_t, 2>>& phases, int64_t end, const Attributes& attributes) {
  Net net;
  const auto x = net.input({2, 3, 12, 16});
  Names parts;
  for (const auto [row, column] : phases) {
    const auto slice = [&](const std::string& from, int64_t start, int64_t axis) {
      return net.op("Slice", {from, net.ints({start}), net.ints({end}), net.ints({axis}), net.ints({2})});
    };
    parts.push_back(slice(slice(x, row, 2), column, -1));
  }
  net.output(
      net.op("Conv", {net.op("Concat", parts, {{"axis", 1}}), net.weight({5, 12, 3, 2}), net.weight({5})}, attributes));
  return net;
}

}  // namespace

TEST(Respell, ScaleAndShiftBecomeOnePass) {
  Net net;
  const auto x = net.input({2, 4, 5, 6});
  net.output(net.op("Add", {net.weight({1}), net.op("Mul", {x, net.weight({4, 1, 1})})}));
  // Along another axis, with a product that is needed, and with a constant that makes the channels.
  net.output(net.op("Add", {net.op("Mul", {x, net.weight({6})}), net.weight({1, 4, 1, 1})}));
  const auto product = net.op("Mul", {x, net.weight({1})});
  net.output(product);
  net.output(net.op("Add", {product, net.weight({1})}));
  net.output(net.op("Add", {net.op("Mul", {net.input({2, 1, 5, 6}), net.weight({4, 1, 1})}), net.weight({1})}));
  EXPECT_EQ(count(expect_same(net, respell_for_cpu), "BatchNormalization"), 1);
}

TEST(Respell, OnlyShortRunsAreExpanded) {
  Net net;
  net.output(net.op("Sub", {net.weight({1, 7, 7, 2}), net.input({9, 1, 1, 2})}));
  net.output(net.op("Add", {net.input({9, 1, 1, 64}), net.weight({1, 7, 7, 64})}));
  net.output(net.op("Add", {net.input({9, 7, 7, 2}), net.weight({1, 7, 7, 2})}));
  EXPECT_EQ(count(expect_same(net, respell_for_cpu), "Expand"), 1);
}

TEST(Respell, FourPhasesBecomeOneConvolution) {
  const std::vector<std::array<int64_t, 2>> all{{0, 0}, {1, 0}, {0, 1}, {1, 1}}, twice{{0, 0}, {1, 0}, {0, 1}, {0, 1}};
  const Attributes uneven{{"pads", Ints{1, 0, 2, 1}}, {"strides", Ints{1, 2}}, {"kernel_shape", Ints{3, 2}}};
  EXPECT_EQ(count(expect_same(focus(all, INT64_MAX, uneven), respell_for_cpu), "Slice"), 0);
  EXPECT_EQ(count(expect_same(focus(all, 16, {}), respell_for_cpu), "Slice"), 0);
  for (const Net& other : {focus(twice, 16, {}), focus(all, 10, {}), focus(all, 16, {{"dilations", Ints{2, 1}}})})
    EXPECT_EQ(count(expect_same(other, respell_for_cpu), "Slice"), 8);
}

TEST(Respell, APoolLeavesOpset19UnlessItIsDilated) {
  for (const int64_t dilation : {1, 2}) {
    Net net;
    net.output(net.op("AveragePool", {net.input({1, 2, 8, 8})},
                      {{"kernel_shape", Ints{2, 2}}, {"dilations", Ints{1, dilation}}}));
    EXPECT_EQ(expect_same(net, respell_for_cpu).opset, dilation == 1 ? 18 : 19);
  }
}

}  // namespace tare
