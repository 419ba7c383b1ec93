// Made-up samples, for work that needs some input but not a realistic one: timing, and comparing two forms of a model.
#pragma once

#include "data/dataset.h"

namespace tare {

inline bool is_given(const Data& data) { return !data.sources.empty() || data.count > 0; }

// Always the same: floats from 0 to 1, uint8 from 0 to 255, other integers 0 or 1. A dynamic dimension takes its size
// from `shapes`, or else is 1 if it comes first and 64 if not.
Sample noise_sample(const std::vector<Value>& inputs, const std::map<std::string, Shape>& shapes = {});

// The data if any is given, or else one sample of noise.
Dataset data_or_noise(const Data& data, const std::vector<Value>& inputs);

}  // namespace tare
