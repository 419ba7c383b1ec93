// One forward pass that fills a histogram for every float tensor of the model as it was exported, since a table must
// name the tensors that TensorRT's parser will meet.
#pragma once

#include "table/statistics.h"
#include "verdict/observation.h"

namespace tare {

struct Gathered {
  Statistics statistics;
  Observation observation;
};

Gathered gather_statistics(const Model& original, const Samples& samples, const Runtime& runtime);

// The same samples in an order that depends only on their values, so that renaming files changes neither which are
// drawn nor the tables. Thousands take too long to read for that, and stay in the order of their names.
Dataset in_content_order(Dataset data, const Runtime& runtime);

}  // namespace tare
