// A label says which variable each channel of a tensor belongs to. It is an array of ids that broadcasts against the
// tensor, so that it can follow the channels through reshapes, shuffles and attention heads. Id 0 is pinned.
#pragma once

#include "base/broadcast.h"
#include "run/survey.h"

namespace tare {

struct Label {
  Shape shape;
  std::vector<int> ids;
};

Label pinned_label(Shape shape);

Label broadcast(const Label& label, const Shape& to);

// The labels of a node's results, for a node that only moves, selects or averages the values of its first input. None
// for any other node, and where it would mix channels.
std::optional<std::vector<Label>> follow_values(const Node& node, const Label& input, const Model& model,
                                                const Survey& survey);

// Inputs have the sizes `sizes` on the axis.
std::optional<Label> concatenate(std::span<const Label> inputs, const Ints& sizes, int axis);

}  // namespace tare
