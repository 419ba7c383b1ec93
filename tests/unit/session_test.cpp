#include <gtest/gtest.h>

#include <numeric>

#include "base/parallel.h"
#include "model/io.h"
#include "net.h"
#include "run/crop.h"
#include "run/snap.h"
#include "tare/error.h"

namespace tare {

TEST(Session, TapsSeeTensorsInRunningOrder) {
  Net net;
  const auto first = net.op("Relu", {net.conv(net.input({1, 16, 8, 8}), 16, 16)});
  const auto second = net.op("Relu", {net.conv(first, 16, 32)});
  net.output(net.conv(second, 32, 16));
  Ints channels;
  Session(with_taps(net.model, {{first}, {second}}), {}).run(net.sample, [&](size_t, std::span<const Tensor> seen) {
    channels.push_back(seen[0].shape[1]);
    return Tensor{};
  });
  EXPECT_EQ(channels, (Ints{16, 32}));
}

TEST(Session, SavedModelRunsTheSame) {
  Net net;
  net.output(net.conv(net.input({1, 16, 8, 8}), 16, 16));
  net.model.metadata["labels"] = "cat,dog";
  const fs::path path = fs::path(testing::TempDir()) / "saved.onnx";
  save_model(net.model, path);
  const Model loaded = load_model(path);
  EXPECT_EQ(loaded.metadata.at("labels"), "cat,dog");
  EXPECT_EQ(relative_error(run_once(net.model, net.sample)[0], run_once(loaded, net.sample)[0]), 0);
}

TEST(Session, SnapsGiveTheBitsOfTheirPairs) {
  Net net;
  const auto x = net.input({1, 3, 17, 19}, 10), scale = net.editor.scalar(0.07F);
  net.sample[x] = changed(net.sample[x], [](size_t i, float value) {
    return i < 3 ? std::array{NAN, INFINITY, -0.01F}[i] : i < 200 ? (static_cast<float>(i) - 100.5F) * 0.07F : value;
  });
  const auto zero = [&](DType type, int value) {
    return net.editor.constant("zero", cast(make_tensor<int>({}, {value}), type));
  };
  const auto pair = [&](const std::string& from, const std::string& first, const std::string& second) {
    net.output(net.op("DequantizeLinear", {net.op("QuantizeLinear", {from, scale, first}), scale, second}));
  };
  pair(x, zero(DType::i8, 0), zero(DType::i8, 0));
  pair(x, zero(DType::u8, 101), zero(DType::u8, 101));
  pair(x, zero(DType::u8, 3), zero(DType::u8, 4));
  pair(net.op("Neg", {net.weight({5})}), zero(DType::i8, 0), zero(DType::i8, 0));
  Model snapped = net.model;
  snap_pairs(snapped);
  EXPECT_EQ(std::ranges::count(snapped.graph.nodes, "Snap", &Node::op), 2);
  const auto want = Session(net.model, {}, Kernels::unoptimized).run(net.sample), got = run_once(net.model, net.sample);
  for (size_t i = 0; i < want.size(); ++i)
    EXPECT_TRUE(std::ranges::equal(want[i].values<uint32_t>(), got[i].values<uint32_t>())) << i;
}

TEST(Parallel, MergesInOrderAndRethrowsTheFirstFailure) {
  std::vector<size_t> order;
  const auto work = [&](size_t item) -> Merge {
    if (item >= 50) throw Error(std::to_string(item));
    return [&order, item] { order.push_back(item); };
  };
  try {
    parallel_ordered({.threads = 8}, "", 100, work);
    FAIL();
  } catch (const Error& problem) {
    EXPECT_STREQ(problem.what(), "50");
  }
  EXPECT_EQ(order.size(), 50);
  EXPECT_TRUE(std::ranges::is_sorted(order));
}

TEST(Crop, TakesOneWindowFromLargeImagesOfOpenSize) {
  std::vector<float> places(1080 * 1000);
  std::ranges::iota(places, 0);
  const Sample pair{{"left", make_tensor({1, 1, 1080, 1000}, places)},
                    {"right", make_tensor({1, 1080, 1000, 1}, places)}};
  const Value left{"left", DType::f32, Shape{-1, 1, -1, -1}}, right{"right", DType::f32, Shape{1, -1, -1, 1}};
  const auto [sample, part] = crop(pair, {left, right}, 3);
  const std::span<const float> window = sample.at("left").values();
  ASSERT_EQ(sample.at("left").shape, (Shape{1, 1, 696, 680}));
  EXPECT_DOUBLE_EQ(part, 696. * 680 / places.size());
  EXPECT_TRUE(std::ranges::equal(window, sample.at("right").values()));
  EXPECT_EQ(window.back() - window.front(), 695 * 1000 + 679);
  EXPECT_NE(window.front(), crop(pair, {left, right}, 4).sample.at("left").values().front());
  EXPECT_EQ(crop(pair, {left, {"right", DType::f32, Shape{1, 1080, -1, 1}}}, 3).part, 1);
  EXPECT_EQ(crop(pair, {{"left", DType::f32, Shape{-1, 1, 1080, 1000}}}, 3).part, 1);
}

}  // namespace tare
