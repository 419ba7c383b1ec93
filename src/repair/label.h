// A label says which variable each channel of a tensor belongs to. It is an array of ids that broadcasts against the
// tensor, so that it can follow the channels through reshapes, shuffles and attention heads. Id 0 is pinned.
#pragma once

#include "run/survey.h"

namespace tare {

struct Label {
  Shape shape;
  std::vector<int> ids;
};

Label pinned_label(Shape shape);

// Ranks are aligned at the end, as in ONNX. None if the shapes clash or the result would be large.
std::optional<Shape> joint_shape(const Shape& a, const Shape& b);

// For each element of `to`, the index of the element of `from` that broadcasts to it.
std::vector<size_t> broadcast_indices(const Shape& from, const Shape& to);
Label broadcast(const Label& label, const Shape& to);

// The labels of a node's results, for a node that only moves, selects or averages the values of its first input. None
// for any other node, and where it would mix channels.
std::optional<std::vector<Label>> follow_values(const Node& node, const Label& input, const Model& model,
                                                const Survey& survey);

// Inputs have the sizes `sizes` on the axis.
std::optional<Label> concatenate(std::span<const Label> inputs, const Ints& sizes, int axis);

}  // namespace tare
