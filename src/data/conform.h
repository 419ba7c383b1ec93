// Makes an array fit a model input without changing what it says: leading dimensions of 1 come and go, and the type
// is converted where no integer is lost. Anything else is an error.
#pragma once

#include "model/graph.h"

namespace tare {

// `shape` as the input would take it, if it can. One row of a fixed batch fits too, and keeps its leading 1.
std::optional<Shape> fitted_shape(Shape shape, const Value& input);

// As in tare/inputs.h. Scalars serve every row.
std::optional<size_t> stacked_rows(const std::vector<Shape>& shapes, const std::vector<Value>& inputs, bool alone);

// Also refuses NaN and infinity. `label` names the sample in messages.
Tensor conform(Tensor tensor, const Value& input, const std::string& label);

bool takes_integers(const Value& input);

std::string input_text(const Value& input);                 // "'x' float32 [1,3,?,?]"
std::string input_names(const std::vector<Value>& inputs);  // "'left', 'right'"

[[noreturn]] void missing_array(const std::string& label, const Value& input, const Names& present);

}  // namespace tare
