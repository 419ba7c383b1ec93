// Where samples come from, and how images become tensors. Whatever is left unset follows from the model.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "tare/tensor.h"

namespace tare {

struct DataSource {
  std::string input;  // empty: the source serves the whole model
  std::filesystem::path path;
};

struct Data {
  std::vector<DataSource> sources;
  // Instead of `sources`: `count` samples from the caller. `load` is called from several threads, in any order.
  size_t count = 0;
  std::function<Sample(size_t index)> load;
};

}  // namespace tare
