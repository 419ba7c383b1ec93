#include <algorithm>
#include <limits>
#include <numeric>

#include "model/layer.h"
#include "model/opset.h"
#include "run/fold_constants.h"
#include "target/mend.h"

namespace tare {
namespace {

std::string mean(Mender& mender, const Node& node, const std::string& x, const Ints& axes) {
  return mender.model.opset < 18 ? mender.add(node, "ReduceMean", {x}, {{"axes", axes}})
                                 : mender.add(node, "ReduceMean", {x, mender.editor.ints(axes)});
}

// (x - mean) / sqrt(variance + epsilon), in FP32 because the squares overflow FP16.
std::string standardize(Mender& mender, const Node& node, const std::string& x, const Ints& axes) {
  const DType type = mender.facts.type(node, 0);
  const std::string wide = is_half(type) ? mender.cast_to(x, DType::f32) : x;
  const std::string centred = mender.add(node, "Sub", {wide, mean(mender, node, wide, axes)});
  const std::string variance = mean(mender, node, mender.add(node, "Mul", {centred, centred}), axes);
  const std::string epsilon = mender.number(node.real("epsilon", 1e-5F), is_half(type) ? DType::f32 : type);
  const std::string result =
      mender.add(node, "Div", {centred, mender.add(node, "Sqrt", {mender.add(node, "Add", {variance, epsilon})})});
  return is_half(type) ? mender.cast_to(result, type) : result;
}

void spell_layer_norm(Mender& mender, Node& node) {
  const int64_t axis = node.integer("axis", -1), rank = mender.facts.rank(node, 0);
  if (axis >= 0 && rank <= axis) return;
  Ints axes(axis < 0 ? -axis : rank - axis);
  std::ranges::iota(axes, -std::ssize(axes));
  const Names factors{standardize(mender, node, node.inputs[0], axes), node.inputs.at(1)};
  if (!node.has_input(2)) return Mender::become(node, "Mul", factors);
  Mender::become(node, "Add", {mender.add(node, "Mul", factors), node.inputs[2]});
}

// Gains are per group before opset 21 and per channel from it: each is applied while its axis is axis 1.
void spell_group_norm(Mender& mender, Node& node) {
  Editor& editor = mender.editor;
  const std::string x = node.inputs[0], shape = mender.add(node, "Shape", {x});
  std::string y = standardize(
      mender, node, mender.add(node, "Reshape", {x, editor.ints({0, node.integer("num_groups", 1), -1})}), {2});
  if (mender.model.opset >= 21)
    y = mender.add(node, "Reshape", {mender.add(node, "Reshape", {y, shape}), editor.ints({0, 0, -1})});
  const auto column = [&](size_t input) {
    return mender.add(node, "Reshape", {node.inputs.at(input), editor.ints({-1, 1})});
  };
  const std::string scaled = mender.add(node, "Mul", {y, column(1)});
  Mender::become(node, "Reshape", {mender.add(node, "Add", {scaled, column(2)}), shape});
}

// For a constant 2-D size: the pixel centres (x, y, 1), times each matrix.
void spell_affine_grid(Mender& mender, Node& node) {
  const Tensor* size = mender.facts.constant(node, 1);
  if (size == nullptr || size->size() != 4) return;
  const int64_t height = size->values<int64_t>()[2], width = size->values<int64_t>()[3];
  const bool corners = node.integer("align_corners", 0) != 0;
  const auto centre = [&](float i, float count) {
    return corners ? 2 * i / std::max(count - 1, 1.F) - 1 : (2 * i + 1) / count - 1;
  };
  std::vector<float> points;
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t column = 0; column < width; ++column)
      points.insert(points.end(), {centre(column, width), centre(row, height), 1});
  }
  const std::string base = mender.editor.constant(
      "grid", cast(make_tensor({height * width, 3}, std::move(points)), mender.facts.type(node, 0)));
  const std::string moved =
      mender.add(node, "MatMul", {base, mender.add(node, "Transpose", {node.inputs[0]}, {{"perm", Ints{0, 2, 1}}})});
  Mender::become(node, "Reshape", {moved, mender.editor.ints({-1, height, width, 2})});
}

void spell_is_inf(Mender& mender, Node& node) {
  const bool up = node.integer("detect_positive", 1) != 0, down = node.integer("detect_negative", 1) != 0;
  if (!up && !down) return;
  const std::string x = up && down ? mender.add(node, "Abs", node.inputs) : node.inputs[0];
  Mender::become(
      node, "Equal",
      {x, mender.number((up ? 1 : -1) * std::numeric_limits<double>::infinity(), mender.facts.type(node, 0))});
}

void spell_out(Mender& mender, Node& node) {
  if (!node.has_input(0)) return;
  if (node.is("LayerNormalization") && node.outputs.size() == 1) spell_layer_norm(mender, node);
  if (node.is("GroupNormalization")) spell_group_norm(mender, node);
  if (node.is("AffineGrid")) spell_affine_grid(mender, node);
  if (node.is("IsInf")) spell_is_inf(mender, node);
  if (node.is("CastLike") && mender.facts.type(node, 1) != DType::unknown) {
    Mender::become(node, "Cast", {node.inputs[0]}, {{"to", static_cast<int64_t>(mender.facts.type(node, 1))}});
  }
}

}  // namespace

void fold_model(Mender& mender, const Names&) { fold_constants(mender.model, mender.runtime); }

void replace_operators(Mender& mender, const Names& nodes) {
  // Going below the opset that brought one of these spells it out.
  static const std::map<std::string, int> introduced{
      {"Mish", 18}, {"Gelu", 20}, {"RMSNormalization", 23}, {"Swish", 24}};
  int opset = mender.model.opset;
  bool foldable = false;
  mender.each(nodes, [&](Mender&, Node& node) {
    if (introduced.contains(node.op)) opset = std::min(opset, introduced.at(node.op) - 1);
    foldable |= mender.facts.fixed.contains(node.outputs[0]);
    spell_out(mender, node);
  });
  tidy(mender.model);
  if (foldable) fold_constants(mender.model, mender.runtime);
  convert_opset(mender.model, opset);
}

void rename_grid_modes(Mender& mender, const Names& nodes) {
  bool cubic = false;
  mender.each(nodes, [&](Mender&, Node& node) {
    if (node.text("mode", "") == "linear") node.attributes.erase("mode");
    if (mender.model.opset < 20 && node.attributes.contains("mode")) node.attributes["mode"] = "bicubic";
    cubic |= node.text("mode", "") == "cubic";
  });
  if (cubic) convert_opset(mender.model, 19);
}

void drop_unread_outputs(Mender& mender, Node& node) {
  const Index& index = mender.facts.index;
  while (node.outputs.size() > 1 && index.readers(node.outputs.back()).empty() &&
         !index.outputs.contains(node.outputs.back())) {
    node.outputs.pop_back();
  }
}

void lower_opset(Mender& mender, const Names&) {
  const int opset = mender.facts.platform.newest_opset();
  Names group_norms;  // the only operator with an equivalent here that the older opset may lack or read differently
  for_each_node(mender.facts.model.graph, [&](const Node& node) {
    if (node.is("GroupNormalization") && opset < 21) group_norms.push_back(node.name);
  });
  mender.each(group_norms, spell_out);
  tidy(mender.model);
  convert_opset(mender.model, opset);
}

void raise_for_qdq(Mender& mender, const Names&) {
  const bool half =
      std::ranges::any_of(mender.model.constants, [](const auto& entry) { return is_half(entry.second.type); });
  convert_opset(mender.model, std::min(half ? 19 : 13, mender.facts.platform.newest_opset()));
}

}  // namespace tare
