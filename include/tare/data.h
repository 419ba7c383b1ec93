// Where samples come from, and how images become tensors. Whatever is left unset follows from the model.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tare/tensor.h"

namespace tare {

// A folder, a list file, an image, or a .npy, .npz or .pb file. Sources for the same input are joined.
struct DataSource {
  std::string input;  // empty: the source serves all inputs that no other names, unless `path` reads INPUT=PATH
  std::filesystem::path path;
};

enum class Resize { stretch, crop, letterbox };
enum class ChannelOrder { rgb, bgr };
enum class Preset { imagenet, yolo };

struct ImageSize {
  int width = 0, height = 0;
  bool operator==(const ImageSize&) const = default;
};

// The model gets (pixel * scale - mean) / std, for pixels from 0 to 255. A preset fills in what is unset.
struct ImageOptions {
  std::optional<Preset> preset;
  std::optional<ImageSize> size;         // for a model that leaves it open; default: each image's own
  std::optional<Resize> resize;          // default: stretch
  std::optional<ChannelOrder> channels;  // default: RGB
  std::optional<double> scale;           // default: 1/255, or 1 for an integer input
  std::vector<double> mean, std;         // one value, or one for each channel in the model's order
  bool operator==(const ImageOptions&) const = default;
};

struct Data {
  std::vector<DataSource> sources;
  // Instead of `sources`: `count` samples from the caller. `load` is called from several threads, in any order.
  size_t count = 0;
  std::function<Sample(size_t index)> load;
  ImageOptions images;
};

}  // namespace tare
