// What the command line does not show: the preprocessing lines, skipped rows, the caller's samples and threads.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "data/arrays.h"
#include "data/dataset.h"
#include "tare/error.h"

namespace tare {
namespace {

class Samples : public testing::Test {
 protected:
  fs::path folder;

  void SetUp() override {
    std::string name = fs::temp_directory_path() / "tare-test-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder = name;
  }
  void TearDown() override { fs::remove_all(folder); }

  void write_image(const std::string& name, char level) const {
    write_file(folder / name, "P5 4 2 255\n" + std::string(8, level));
  }
  Dataset open(const Shape& shape, const ImageOptions& images = {}, DType type = DType::f32) const {
    return open_dataset({.sources = {{"", folder}}, .images = images}, {{"x", type, shape}});
  }
  std::string line(const Shape& shape, const ImageOptions& images = {}, DType type = DType::f32) const {
    return open(shape, images, type).preprocessing.at(0);
  }
};

std::string error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& problem) {
    return problem.what();
  }
  return "no error";
}

Tensor number(float value) { return make_tensor({1}, std::vector{value}); }

TEST_F(Samples, TheLineTellsAllThatHappensToAnImage) {
  write_image("a.pgm", 0);
  EXPECT_EQ(line({-1, 3, -1, -1}), "x: RGB images, each at its own size, NCHW, pixel / 255");
  EXPECT_EQ(line({1, 20, 30, 1}, {}, DType::u8), "x: grey images, stretched to 30x20, NHWC, pixels from 0 to 255");
  EXPECT_EQ(line({1, 3, 48, -1}, {.channels = ChannelOrder::bgr, .scale = 1 / 127.5, .mean = {1}}),
            "x: BGR images, resized in proportion to a height of 48, NCHW, pixel / 127.5 - 1");
  EXPECT_EQ(line({1, 3, 8, 8}, {.resize = Resize::crop, .scale = 1, .std = {64}}),
            "x: RGB images, resized and centre-cropped to 8x8, NCHW, pixel / 64");
  EXPECT_EQ(line({4, 3, -1, -1}, {.preset = Preset::yolo}),
            "x: RGB images, letterboxed to 640x640 on grey 114, NCHW, pixel / 255; in batches of 4");
  EXPECT_EQ(line({-1, 3, 224, 224}, {.preset = Preset::imagenet}),
            "x: RGB images, resized to cover 256x256 and centre-cropped to 224x224, NCHW, "
            "(pixel / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]");
}

TEST_F(Samples, TheLineTellsOfConvertedArraysAndIgnoredFiles) {
  write_npy(folder / "a.npy", cast(number(1), DType::u8));
  EXPECT_EQ(line({1}, {}, DType::u8), "x: uint8 arrays, as they are");
  write_image("a.pgm", 0);
  EXPECT_EQ(line({1}), "x: uint8 arrays, converted to float32 but not scaled; files of other kinds ignored: 1");
}

TEST_F(Samples, ABadImageFailsAloneOrIsLeftOutOfItsBatch) {
  write_image("a.pgm", 1);
  write_file(folder / "b.pgm", "P5 4 2 255\nshort");
  write_image("c.pgm", 3);
  const Dataset single = open({1, 1, 1, 1}, {.scale = 1});
  const std::string problem = error_of([&] { single.load(1); });
  EXPECT_TRUE(problem.starts_with(single.label(1) + ": is damaged")) << problem;
  EXPECT_EQ(single.load(2).at("x").values()[0], 3);
  const Dataset batched = open({3, 1, 1, 1}, {.scale = 1});
  EXPECT_EQ(to_vector<float>(batched.load(0).at("x")), (std::vector<float>{1, 3, 1}));
  EXPECT_EQ(batched.left_out(), Names{problem});
}

TEST_F(Samples, AllThatIsReadIsListed) {
  write_image("a.pgm", 0);
  write_file(folder / "list.txt", "a.pgm");
  const Dataset data = open_dataset({.sources = {{"x", folder / "list.txt"}}}, {{"x", DType::f32, Shape{2, 1, 2, 4}}});
  EXPECT_EQ(data.files, (std::vector{folder / "a.pgm", folder / "list.txt"}));
}

TEST_F(Samples, ThreadsShareAStack) {
  std::vector<float> values(200), loaded(200);
  std::ranges::iota(values, 0);
  write_npz(folder / "a.npz", {{"x", make_tensor({200, 1}, values)}});
  const Dataset data = open({-1, 1});
  ASSERT_EQ(data.size, values.size());
  parallel_for({.threads = 4}, "", data.size, [&](size_t row) { loaded[row] = data.load(row).at("x").values()[0]; });
  EXPECT_EQ(loaded, values);
}

TEST_F(Samples, TheCallersSamplesAreCheckedAndBatched) {
  Data data{.count = 3, .load = [](size_t index) { return Sample{{"x", number(index < 2 ? index : NAN)}}; }};
  const Dataset batched = open_dataset(data, {{"x", DType::f32, Shape{2, 1}}});
  EXPECT_EQ(to_vector<float>(batched.load(0).at("x")), (std::vector<float>{0, 1}));
  EXPECT_TRUE(error_of([&] { batched.load(1); }).starts_with("sample 2: the data for 'x' holds NaN"));
  const std::vector<Value> other{{"y", DType::f32, Shape{1}}};
  EXPECT_TRUE(error_of([&] { open_dataset(data, other).load(0); }).contains("no array for the input 'y'"));
  data.sources = {{"", folder}};
  EXPECT_TRUE(error_of([&] { open_dataset(data, other); }).starts_with("Both files and samples"));
}

TEST_F(Samples, NoDataIsAnError) {
  EXPECT_TRUE(error_of([] { open_dataset({}, {{"x", DType::f32}}); }).starts_with("No data for 'x'"));
}

}  // namespace
}  // namespace tare
