// A dataset is a numbered list of samples that are read on demand and fit the model's inputs exactly: names, types,
// shapes, and a full batch where the model fixes one. Nothing is held in memory, so any thread may read any sample.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "model/graph.h"
#include "tare/data.h"

namespace tare {

struct Dataset {
  size_t size = 0;
  // Throws Error, naming the file, for a sample that is unreadable, does not fit, or holds NaN or infinity.
  std::function<Sample(size_t index)> load;
  std::function<std::string(size_t index)> label;  // the file or row, for messages
  std::vector<std::string> preprocessing;          // one line for each input, as printed to the user
  std::vector<std::filesystem::path> files;        // all that is read, so that no output overwrites it
  // One message for each bad sample met so far that `load` left out of a fixed batch instead of throwing.
  std::function<Names()> left_out = [] { return Names{}; };
};

// Lists the samples in an order that depends only on their names. Throws Error if there are none.
Dataset open_dataset(const Data& data, const std::vector<Value>& inputs);

}  // namespace tare
