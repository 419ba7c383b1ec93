// Which samples are fitted to and which are kept out, and the loop over them that skips a few bad ones.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "base/parallel.h"
#include "data/dataset.h"

#include "stats/settling.h"

namespace tare {

struct Samples {
  Dataset data;
  // Indices into `data`. Any beginning of either list is spread over all of it. With one sample, both hold it.
  std::vector<size_t> fit, held;
  Enough enough;  // when calibration may stop before the end of `fit`
  std::shared_ptr<std::map<size_t, std::string>> skipped = std::make_shared<std::map<size_t, std::string>>();
};

// 0 ... count - 1, so that each beginning is spread evenly.
std::vector<size_t> spread_order(size_t count);

// Uses at most `most` samples (0: all), and keeps one in `one_in` of them out, up to 32.
Samples split_samples(Dataset data, size_t most, size_t one_in);

// `parallel_ordered` over the samples with these indices; `work` gets the place in the list. A sample that cannot be
// read is recorded and skipped, unless more than a few are. An Error from `work` gains the sample's name.
void for_each_sample(const Samples& samples, std::span<const size_t> indices, const Runtime& runtime,
                     std::string_view stage, const std::function<Merge(size_t place, const Sample&)>& work);

inline std::span<const size_t> first_of(std::span<const size_t> indices, size_t most) {
  return indices.first(std::min(most, indices.size()));
}

// How many of these were not skipped.
size_t count_usable(const Samples& samples, std::span<const size_t> indices);
Names skipped_messages(const Samples& samples);

}  // namespace tare
