// Operators that move, pick or blend elements. Most rules here ask the operator itself where things went, by running
// it on element numbers or on an identity matrix, so they hold for all of its modes.
#include <algorithm>

#include "model/layer.h"
#include "sensitivity/kernels.h"

namespace tare {
namespace {

using S = const Step&;

GradientTerm reshape(S s) { return s.g.reshaped(s.x.shape()); }

GradientTerm transpose(S s) {
  const Ints order = s.node.integers("perm");
  if (order.empty()) return s.g.then("Transpose");
  Ints back(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) back[order[i]] = i;
  return s.g.then("Transpose", {}, {{"perm", back}});
}

GradientTerm concatenation(S s) {
  const int axis = positive_axis(s.node.integer("axis", 0), s.y.rank());
  GradientTerm start = s.x.ints({0});
  for (size_t i = 0; i < s.input; ++i) start = start + s.in(i).sizes(axis, axis + 1);
  return s.g.then("Slice", {start, start + s.x.sizes(axis, axis + 1), s.x.ints({axis})});
}

GradientTerm split(S s) {
  std::vector<GradientTerm> parts = s.gradients;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i]) parts[i] = GradientTerm{s.x.tape, s.node.outputs[i]}.shape().then("ConstantOfShape");
  }
  return concat(parts, s.node.integer("axis", 0));
}

GradientTerm depth_to_space(S s) {
  const int64_t block = s.node.integer("blocksize", 1);
  const GradientTerm stacked = s.g.then("SpaceToDepth", {}, {{"blocksize", block}});
  if (s.node.text("mode", "DCR") == "DCR") return stacked;
  const int64_t channels = s.y.example()[1];
  Ints order;
  for (int64_t i = 0; i < s.x.example()[1]; ++i) order.push_back(i % (block * block) * channels + i / (block * block));
  return stacked.then("Gather", {s.x.ints(order)}, {{"axis", int64_t{1}}});
}

// 1, 2, 3, ... in the shape of x. Zero is left for what an operator fills in.
GradientTerm numbered(const GradientTerm& x) {
  const GradientTerm one{x.tape, x.tape->editor.constant("one", make_tensor<int32_t>({}, {1}))};
  const GradientTerm count = x.then("Size").then("Cast", {}, {{"to", static_cast<int64_t>(DType::i32)}});
  return one.then("Range", {count + one, one}).reshaped(x.shape());
}

GradientTerm picked(S s) {
  if (s.input > 0) return {};
  std::vector<GradientTerm> more;
  for (size_t i = 1; i < s.node.inputs.size(); ++i)
    more.push_back(s.node.is("Pad") && i == 2 ? GradientTerm{} : s.in(i));
  return s.g.then(scatter_kernel(1), {numbered(s.x).then(s.node.op, more, s.node.attributes), s.x.shape()});
}

GradientTerm top_k(S s) {
  const GradientTerm chosen{s.x.tape, s.node.outputs[1]};
  const GradientTerm places = numbered(s.x).then("GatherElements", {chosen}, {{"axis", s.node.integer("axis", -1)}});
  return s.g.then(scatter_kernel(1), {places, s.x.shape()});
}

// What `x[places] = updates` becomes.
GradientTerm scatter_nd(S s) {
  const std::string reduction = s.node.text("reduction", "none");
  if (reduction != "none" && reduction != "add") return {};
  if (s.input == 2) return s.g.then("GatherND", {s.in(1)});
  return reduction == "add" ? s.g : s.g.then("ScatterND", {s.in(1), s.in(2).shape().then("ConstantOfShape")});
}

GradientTerm max_pool(S s) {
  if (s.x.rank() == 4 && s.node.integers("dilations", {1, 1}) == Ints{1, 1})
    return s.g.then(max_pool_kernel(s.node), {s.x, s.y});
  Attributes attributes = s.node.attributes;
  attributes.erase("storage_order");
  s.x.then("MaxPool", {}, attributes);
  const GradientTerm places{s.x.tape, s.x.tape->nodes.back().outputs.emplace_back(s.x.tape->editor.fresh("places"))};
  return s.g.then(scatter_kernel(0), {places, s.x.shape()});
}

GradientTerm identity_matrix(const GradientTerm& x, int64_t axis) {
  const GradientTerm size = x.sizes(axis, axis + 1);
  return concat({size, size}, 0).then("ConstantOfShape").then("EyeLike");
}

// Undoes a blend along one axis. Row i of `matrix` is what the operator makes of a one at place i.
GradientTerm unblend(const GradientTerm& g, const GradientTerm& matrix, int64_t axis, int64_t rank) {
  if (axis == rank - 2) return matrix.then("MatMul", {g});
  if (axis == rank - 1) return g.then("MatMul", {matrix.then("Transpose")});
  return unblend(g.swapped(axis, rank - 1, rank), matrix, rank - 1, rank).swapped(axis, rank - 1, rank);
}

GradientTerm average_pool(S s) {
  const int64_t rank = s.x.rank();
  GradientTerm g = s.g;
  for (int64_t axis = 2; axis < rank; ++axis) {
    Attributes attributes = s.node.attributes;
    for (auto& [key, value] : attributes) {
      if (const Ints* all = std::get_if<Ints>(&value))
        value = key == "pads" ? Ints{(*all)[axis - 2], (*all)[axis + rank - 4]} : Ints{(*all)[axis - 2]};
    }
    const GradientTerm rows = identity_matrix(s.x, axis).then("Unsqueeze", {g.ints({1})});
    g = unblend(g, rows.then("AveragePool", {}, attributes).then("Squeeze", {g.ints({1})}), axis, rank);
  }
  return g;
}

GradientTerm resize(S s) {
  if (s.input > 0 || s.node.text("coordinate_transformation_mode", "").starts_with("tf_") ||
      s.node.text("keep_aspect_ratio_policy", "stretch") != "stretch")
    return {};
  const int64_t rank = s.x.rank();
  const bool by_size = s.in(3) && element_count(s.in(3).example()) > 0;
  const Ints axes = s.node.integers("axes");
  Attributes attributes = s.node.attributes;
  attributes.erase("axes");
  GradientTerm g = s.g;
  for (int64_t i = axes.empty() ? rank : std::ssize(axes); i-- > 0;) {
    const int64_t axis = axes.empty() ? i : positive_axis(axes[i], rank);
    if (axis < std::min<int64_t>(2, rank - 2) && s.x.example()[axis] == s.y.example()[axis]) continue;
    const GradientTerm wanted = s.in(by_size ? 3 : 2).then("Gather", {g.ints({i})});
    const GradientTerm both = concat({by_size ? s.x.sizes(axis, axis + 1) : g.ints({1}).mask(), wanted}, 0);
    const auto more = by_size ? std::vector<GradientTerm>{{}, {}, both} : std::vector<GradientTerm>{{}, both};
    g = unblend(g, identity_matrix(s.x, axis).then("Resize", more, attributes), axis, rank);
  }
  return g;
}

GradientTerm grid_sample(S s) {
  if (s.y.rank() != 4 || s.node.text("mode", "").ends_with("cubic")) return {};
  return s.g.then(grid_sample_kernel(s.node, s.input), {s.in(0), s.in(1)});
}

}  // namespace

Rules movement_rules() {
  return {
      {"Reshape", reshape},
      {"Flatten", reshape},
      {"Squeeze", reshape},
      {"Unsqueeze", reshape},
      {"Transpose", transpose},
      {"Concat", concatenation},
      {"Split", split},
      {"Expand", [](S s) { return s.unbroadcast(s.g); }},
      {"DepthToSpace", depth_to_space},
      {"SpaceToDepth", [](S s) { return s.g.then("DepthToSpace", {}, s.node.attributes); }},
      {"Trilu", [](S s) { return s.g.then("Trilu", {s.in(1)}, s.node.attributes); }},
      {"Slice", picked},
      {"Gather", picked},
      {"GatherElements", picked},
      {"GatherND", picked},
      {"Compress", picked},
      {"Pad", picked},
      {"Tile", picked},
      {"TopK", top_k},
      {"ScatterND", scatter_nd},
      {"MaxPool", max_pool},
      {"AveragePool", average_pool},
      {"Resize", resize},
      {"GridSample", grid_sample},
  };
}

}  // namespace tare
