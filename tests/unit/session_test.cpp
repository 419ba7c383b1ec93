#include <gtest/gtest.h>

#include "base/parallel.h"
#include "model/io.h"
#include "net.h"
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

}  // namespace tare
