#include "repair/label.h"

#include <algorithm>
#include <numeric>

#include "model/layer.h"

namespace tare {
namespace {

Label picked(const Label& label, Shape shape, const std::vector<size_t>& indices) {
  Label result{std::move(shape)};
  for (const size_t index : indices) result.ids.push_back(label.ids[index]);
  return result;
}

Label transposed(const Label& label, const Ints& order) {
  Shape shape;
  Ints strides;
  for (const int64_t axis : order) {
    shape.push_back(label.shape[axis]);
    strides.push_back(stride_of(label.shape, axis));
  }
  return picked(label, shape, strided(shape, strides));
}

Label selected(const Label& label, int axis, const Ints& positions) {
  if (label.shape[axis] == 1) return label;
  const int64_t inner = stride_of(label.shape, axis), size = label.shape[axis];
  Label result{label.shape};
  result.shape[axis] = std::ssize(positions);
  for (int64_t start = 0; start < std::ssize(label.ids); start += size * inner) {
    for (const int64_t at : positions)
      result.ids.append_range(std::span(label.ids).subspan(start + (at + size) % size * inner, inner));
  }
  return result;
}

// Axes are matched in groups of equal size. A group in which the label varies is spelled out in full.
std::optional<Label> reshaped(const Label& label, const Shape& from, const Shape& to) {
  Shape full = label.shape, result(to.size(), 1);
  for (size_t i = 0, j = 0; i < from.size() && j < to.size();) {
    if (from[i] == 1 || to[j] == 1) {
      ++(from[i] == 1 ? i : j);
      continue;
    }
    const size_t first_i = i, first_j = j;
    for (int64_t a = from[i++], b = to[j++]; a != b;) a < b ? a *= from[i++] : b *= to[j++];
    if (element_count(std::span(label.shape).subspan(first_i, i - first_i)) == 1) continue;
    std::copy(&from[first_i], from.data() + i, &full[first_i]);
    std::copy(&to[first_j], to.data() + j, &result[first_j]);
  }
  if (element_count(full) > most_channels) return {};
  return Label{result, broadcast(label, full).ids};
}

struct Follower {
  const Node& node;
  const Label& label;
  const Model& model;
  const Survey& survey;
  const Shape &from = *shape_of(model, survey, node.inputs[0]), &to = *shape_of(model, survey, node.outputs[0]);

  std::optional<Ints> operand(size_t input) const {
    if (const Tensor* constant = model.constant(node, input)) return to_vector<int64_t>(*constant);
    const auto seen = node.has_input(input) ? survey.find(node.inputs[input]) : survey.end();
    if (seen == survey.end() || seen->second.values.empty()) return {};
    return seen->second.values;
  }
  int axis() const { return positive_axis(node.integer("axis", 0), from.size()); }

  // For nodes that work along some axes and keep the rank: the label must not vary along any that changes.
  std::optional<Label> beside(size_t first_worked_on) const {
    for (size_t i = 0; i < from.size(); ++i) {
      if (label.shape[i] != 1 && (i >= first_worked_on || from[i] != to[i])) return {};
    }
    return label;
  }

  std::optional<Label> slice() const {
    const auto starts = operand(1);
    const auto axes =
        node.has_input(3) || !starts ? operand(3) : std::views::iota(0L, std::ssize(*starts)) | std::ranges::to<Ints>();
    if (!axes) return {};
    const auto steps = node.has_input(4) ? operand(4) : Ints(axes->size(), 1);
    Label result = label;
    for (size_t i = 0; i < axes->size(); ++i) {
      const int at = positive_axis((*axes)[i], from.size());
      if (label.shape[at] == 1) continue;
      if (!starts || !steps) return {};
      Ints positions(to[at]);
      const int64_t start = std::clamp<int64_t>((*starts)[i] + ((*starts)[i] < 0 ? from[at] : 0), 0, from[at] - 1);
      for (int64_t k = 0; k < to[at]; ++k) positions[k] = start + k * (*steps)[i];
      result = selected(result, at, positions);
    }
    return result;
  }

  std::optional<Label> gather() const {
    const auto positions = model.constant(node, 1) != nullptr ? operand(1) : std::nullopt;
    if (label.shape[axis()] != 1 && !positions) return {};
    Label result = selected(label, axis(), positions.value_or(Ints{}));
    Shape middle = *shape_of(model, survey, node.inputs[1]);
    if (label.shape[axis()] == 1) std::ranges::fill(middle, 1);
    result.shape.insert_range(result.shape.erase(result.shape.begin() + axis()), middle);
    return result;
  }

  std::optional<Label> reduce() const {
    const auto axes = node.has_input(1) ? operand(1) : node.integers("axes");
    if (!axes || axes->empty()) return {};
    Shape shape = label.shape;
    for (const int64_t at : *axes) {
      if (std::exchange(shape[positive_axis(at, from.size())], to.size() == from.size()) != 1) return {};
    }
    std::erase(shape, 0);
    return Label{shape, label.ids};
  }

  std::optional<Label> single() const {
    if (node.is_any({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"})) return reshaped(label, from, to);
    if (node.is("Transpose")) {
      return transposed(label, node.integers("perm", std::views::iota(0L, std::ssize(from)) | std::views::reverse |
                                                         std::ranges::to<Ints>()));
    }
    if (node.is("Slice")) return slice();
    if (node.is("Gather")) return gather();
    if (node.is_any({"ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum"})) return reduce();
    if (node.is("Expand")) return broadcast(label, *joint_shape(label.shape, Shape(to.size(), 1)));
    if (node.is_any({"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "GridSample"})) return beside(2);
    if (node.is_any({"Resize", "Pad", "Tile"})) return beside(from.size());
    return {};
  }
};

}  // namespace

Label pinned_label(Shape shape) {
  std::vector<int> ids(element_count(shape));
  return {std::move(shape), std::move(ids)};
}

Label broadcast(const Label& label, const Shape& to) { return picked(label, to, broadcast_indices(label.shape, to)); }

std::optional<std::vector<Label>> follow_values(const Node& node, const Label& input, const Model& model,
                                                const Survey& survey) {
  const Follower follower{node, input, model, survey};
  if (!node.is("Split")) {
    const auto result = node.outputs.size() == 1 ? follower.single() : std::nullopt;
    return result.transform([](const Label& label) { return std::vector{label}; });
  }
  std::vector<Label> parts;
  int64_t start = 0;
  for (const std::string& output : node.outputs) {
    const int64_t end = start + survey.at(output).shape[follower.axis()];
    parts.push_back(
        selected(input, follower.axis(), std::views::iota(std::exchange(start, end), end) | std::ranges::to<Ints>()));
  }
  return parts;
}

std::optional<Label> concatenate(std::span<const Label> inputs, const Ints& sizes, int axis) {
  std::optional<Shape> shape = Shape{};
  for (const Label& input : inputs) {
    Shape others = input.shape;
    others[axis] = 1;
    if (shape) shape = joint_shape(*shape, others);
  }
  if (!shape || element_count(*shape) * std::reduce(sizes.begin(), sizes.end()) > most_channels) return {};
  const int64_t inner = stride_of(*shape, axis), outer = element_count(*shape) / inner;
  std::vector<Label> full;
  for (size_t i = 0; i < inputs.size(); ++i) {
    (*shape)[axis] = sizes[i];
    full.push_back(broadcast(inputs[i], *shape));
  }
  (*shape)[axis] = std::reduce(sizes.begin(), sizes.end());
  Label result{*shape};
  for (int64_t row = 0; row < outer; ++row) {
    for (size_t i = 0; i < full.size(); ++i)
      result.ids.append_range(std::span(full[i].ids).subspan(row * sizes[i] * inner, sizes[i] * inner));
  }
  return result;
}

}  // namespace tare
