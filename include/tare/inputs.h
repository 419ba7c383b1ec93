// For callers who bring their own arrays: what a model takes, and whether arrays are one sample or a stack of them.
#pragma once

#include <optional>
#include <vector>

#include "tare/check.h"
#include "tare/model.h"

namespace tare {

std::vector<Port> model_inputs(const ModelSource& model);

// The number of samples in arrays of these shapes, one for each input; none if they are no stack. Arrays that also fit
// as they are count as one sample, unless they stand `alone` and their rows fill a dynamic batch dimension.
std::optional<size_t> stacked_rows(const std::vector<Shape>& shapes, const std::vector<Port>& inputs, bool alone);

}  // namespace tare
