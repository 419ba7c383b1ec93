// How far one inner tensor of the other model has drifted from the float model's, over some samples.
#pragma once

#include <optional>
#include <unordered_map>

#include "tare/tensor.h"

namespace tare {

struct Drift {
  // Of x, the float model's values, y, the other's, and d = y - x.
  struct Sums {
    double x = 0, y = 0, xx = 0, yy = 0, dd = 0;
  };
  std::vector<Sums> channels;
  double count = 0;  // in each channel

  void add(const Drift& other);
  // With `fitted`, after the best gain and offset for each channel. None if nothing was compared.
  std::optional<double> sqnr_db(bool fitted) const;
  double mean(size_t channel) const;  // of y
};

using Drifts = std::unordered_map<std::string, Drift>;

// Of FP32 tensors; empty unless they have the same shape, and the `channels` (stats/channels.h) fit it.
Drift drift_of(const Tensor& want, const Tensor& got, const Shape& channels = {});

}  // namespace tare
