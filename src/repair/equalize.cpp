#include "repair/equalize.h"

#include <algorithm>

namespace tare {
namespace {

Transform identity(size_t channels) { return {std::vector(channels, 1.F), std::vector(channels, 0.F)}; }

bool scales(const Transform& t) {
  return std::ranges::any_of(t.gain, [](float gain) { return gain != 1; });
}
bool shifts(const Transform& t) {
  return std::ranges::any_of(t.offset, [](float offset) { return offset != 0; });
}

struct Applier {
  const Flow& flow;
  const Balance& balance;
  Rewriter rewriter;
  std::vector<Node> added;

  // A label that does not broadcast to the shape was pinned for that reason.
  Transform of(const Label& label, const Shape& shape) const {
    if (joint_shape(label.shape, shape) != shape) return identity(element_count(shape));
    Transform result;
    for (const int id : broadcast(label, shape).ids) {
      result.gain.push_back(balance.gain[id]);
      result.offset.push_back(balance.offset[id]);
    }
    return result;
  }
  Transform of(const std::string& tensor, const Shape& shape) const {
    const auto label = flow.labels.find(tensor);
    return label == flow.labels.end() ? identity(element_count(shape)) : of(label->second, shape);
  }
  // What zero has become, in a tensor whose offsets are a floor or pinned.
  float floor_of(const Label& label) const { return 0 - balance.gain[label.ids[0]] * balance.offset[label.ids[0]]; }
};

// W' = g_out W / g_in,   b' = g_out (b + W o_in - o_out)
void adapt_layer(Applier& a, const Layer& layer, const Transform& in, const Transform& out) {
  if (!scales(in) && !shifts(in) && !scales(out) && !shifts(out)) return;
  const WeightLayout& layout = *layer.layout;
  const Tensor weight = *a.rewriter.model.constant(*layer.node, 1);
  std::vector<float> rows = to_rows(layout, weight.values()), inverse, offsets;
  std::vector<float> bias = layer.biased != nullptr ? a.rewriter.bias(layer) : std::vector<float>(layout.rows());
  for (size_t c = 0; c < in.gain.size(); ++c) {
    inverse.insert(inverse.end(), layout.taps, 1 / in.gain[c]);
    offsets.insert(offsets.end(), layout.taps, in.offset[c]);
  }
  const int64_t size = layout.row_size();
  for (int64_t k = 0; k < layout.rows(); ++k) {
    float* row = &rows[k * size];
    const int64_t first = k / layout.outputs * size;
    bias[k] = out.gain[k] * (bias[k] + std::transform_reduce(row, row + size, &offsets[first], 0.0) - out.offset[k]);
    for (int64_t j = 0; j < size; ++j) row[j] *= out.gain[k] * inverse[first + j];
  }
  a.rewriter.set_constant(layer.node, 1, make_tensor(weight.shape, from_rows(layout, rows)));
  if (layer.biased != nullptr) a.rewriter.set_bias(layer, std::move(bias));
}

void adapt_arithmetic(Applier& a, const Node& node, size_t data) {
  const Tensor constant = *a.rewriter.model.constant(node, 1 - data);
  const Shape shape = *joint_shape(a.flow.labels.at(node.outputs[0]).shape, constant.shape);
  const Transform in = a.of(node.inputs[data], shape), out = a.of(node.outputs[0], shape);
  if (!scales(in) && !shifts(in) && !scales(out) && !shifts(out)) return;
  std::vector<float> values;
  for (const auto [i, from] : std::views::enumerate(broadcast_indices(constant.shape, shape))) {
    const float c = constant.values()[from], ratio = out.gain[i] / in.gain[i], moved = in.offset[i] - out.offset[i];
    values.push_back(node.is("Mul")   ? c * ratio
                     : node.is("Div") ? c / ratio
                                      : out.gain[i] * (node.is("Add") ? c + moved : c - moved));
  }
  a.rewriter.set_constant(&node, 1 - data, make_tensor(shape, std::move(values)));
}

void adapt_norm(Applier& a, const Node& node) {
  const Shape& shape = a.flow.labels.at(node.outputs[0]).shape;
  const Transform in = a.of(node.inputs[0], shape), out = a.of(node.outputs[0], shape);
  if (!scales(in) && !shifts(in) && !scales(out) && !shifts(out)) return;
  for (size_t input = 1; input < std::min<size_t>(node.inputs.size(), 4); ++input) {
    std::vector<float> values = to_vector<float>(*a.rewriter.model.constant(node, input));
    const Transform& t = input == 2 ? out : in;
    for (size_t c = 0; c < values.size(); ++c)
      values[c] = input == 1 ? values[c] * out.gain[c] / in.gain[c] : t.gain[c] * (values[c] - t.offset[c]);
    a.rewriter.set_constant(&node, input, make_tensor({std::ssize(out.gain)}, std::move(values)));
  }
}

void adapt_floor(Applier& a, const Node& node) {
  const Label& label = a.flow.labels.at(node.outputs[0]);
  const float floor = a.floor_of(label);
  const bool scaled = scales(a.of(label, label.shape));
  const auto scalar = [](float value) { return make_tensor({}, std::vector{value}); };
  if (node.is("Pad")) {
    if (floor != 0) a.rewriter.set_constant(&node, 2, scalar(floor));
    return;
  }
  if (floor == 0 && !scaled) return;
  const float top = clip_bounds(a.rewriter.model, node)->second;
  a.rewriter[&node].op = floor == 0 ? "Relu" : "Clip";
  a.rewriter[&node].inputs.resize(1);
  if (floor != 0) a.rewriter.set_constant(&node, 1, scalar(floor));
  if (!scaled && std::isfinite(top)) a.rewriter.set_constant(&node, 2, scalar(top + floor));
}

// Adds the node that turns a tensor into one with this label, if it is not that already.
std::string add_affine(Applier& a, const std::string& tensor, const Transform& in, const Label& label) {
  const Transform out = a.of(label, label.shape), none = identity(label.ids.size());
  Transform map;
  for (size_t c = 0; c < out.gain.size(); ++c) {
    map.gain.push_back(out.gain[c] / in.gain[c]);
    map.offset.push_back(out.gain[c] * (in.offset[c] - out.offset[c]));
  }
  const auto add = [&](const char* op, const Shape& shape, std::vector<std::vector<float>> operands,
                       Attributes attributes = {}) {
    Names inputs{tensor};
    for (auto& values : operands)
      inputs.push_back(a.rewriter.editor.constant(tensor + "_balance", make_tensor(shape, std::move(values))));
    return a.rewriter.editor.add(a.added, tensor + "_balanced", op, inputs, std::move(attributes));
  };
  if (!shifts(map)) return scales(map) ? add("Mul", label.shape, {map.gain}) : tensor;
  if (!scales(map)) return add("Add", label.shape, {map.offset});
  return add("BatchNormalization", {std::ssize(map.gain)}, {map.gain, map.offset, none.offset, none.gain},
             {{"epsilon", 1e-12F}});
}

// Pad comes first, so that the padding is shifted like any other zero.
void add_bridge(Applier& a, const Site& site, const Label& label) {
  Editor& editor = a.rewriter.editor;
  std::string tensor = site.tensor;
  if (site.pad && shifts(a.of(label, label.shape))) {
    Ints pads = *fixed_padding(a.rewriter.model, *site.uses[0].node);
    for (const size_t at : {pads.size() / 2, size_t{0}}) pads.insert(pads.begin() + at, 2, 0);
    const float zero = a.floor_of(a.flow.labels.at(site.tensor));
    tensor = editor.add(a.added, site.tensor + "_padded", "Pad", {tensor, editor.ints(pads), editor.scalar(zero)});
    for (const Index::Use& use : site.uses) {
      for (const char* key : {"pads", "auto_pad"}) a.rewriter[use.node].attributes.erase(key);
    }
  }
  if (site.affine) tensor = add_affine(a, tensor, a.of(site.tensor, label.shape), label);
  for (const Index::Use& use : site.uses) a.rewriter[use.node].inputs[use.input] = tensor;
}

}  // namespace

Equalized unequalized(const Model& model, const std::vector<Layer>& layers) {
  Equalized result{model};
  for (const Layer& layer : layers) {
    result.inputs.push_back(identity(layer.layout ? layer.layout->groups * layer.layout->inputs : 0));
    result.outputs.push_back(identity(layer.layout ? layer.layout->rows() : 0));
  }
  return result;
}

Equalized equalize(const Evidence& evidence, const std::vector<Site>& sites, const Flow& flow, const Balance& balance) {
  const Survey& survey = evidence.subject.survey;
  Equalized result = unequalized(evidence.subject.model, evidence.layers);
  Applier a{flow, balance, Rewriter(result.model)};
  std::unordered_map<const Node*, const Label*> bridged;
  std::unordered_map<std::string, const Label*> undone;
  for (size_t i = 0; i < sites.size(); ++i) {
    if (sites[i].undone) undone[sites[i].tensor] = &flow.sites[i];
    if (sites[i].affine || sites[i].pad) add_bridge(a, sites[i], flow.sites[i]);
    for (const Index::Use& use : sites[i].affine ? std::span(sites[i].uses) : std::span<const Index::Use>())
      bridged[use.node] = &flow.sites[i];
  }
  for (size_t i = 0; i < evidence.layers.size(); ++i) {
    const Layer& layer = evidence.layers[i];
    if (!layer.layout || layer.nested) continue;
    const Shape from = input_channels(layer, survey), to = output_channels(layer, survey);
    result.inputs[i] =
        bridged.contains(layer.node) ? a.of(*bridged.at(layer.node), from) : a.of(layer.node->inputs[0], from);
    result.outputs[i] = a.of(layer.result(), to);
    if (const auto sum = flow.absorbed.find(layer.node); sum != flow.absorbed.end()) {
      const auto& [add, other] = sum->second;
      std::ranges::transform(a.of(add->outputs[0], to).offset, a.of(add->inputs[other], to).offset,
                             result.outputs[i].offset.begin(), std::minus{});
    }
    if (const auto site = undone.find(layer.result()); site != undone.end() && scales(a.of(*site->second, to))) {
      const std::string scaled = result.renamed[layer.result()] = a.rewriter.editor.fresh(layer.result() + "_scaled");
      add_affine(a, scaled, result.outputs[i] = a.of(*site->second, to), pinned_label(to));
      a.added.back().outputs[0] = std::exchange(a.rewriter[layer.node].outputs[0], scaled);
    }
    adapt_layer(a, layer, result.inputs[i], result.outputs[i]);
  }
  for (const auto& [use, label] : flow.branches) {
    const std::string& tensor = use.node->inputs[use.input];
    a.rewriter[use.node].inputs[use.input] = add_affine(a, tensor, a.of(tensor, label.shape), label);
  }
  for (const auto& [node, data] : flow.adapters) {
    if (node->is_any({"Relu", "Clip", "Pad"})) {
      adapt_floor(a, *node);
    } else if (node->op.ends_with("Normalization")) {
      adapt_norm(a, *node);
    } else {
      adapt_arithmetic(a, *node, data);
    }
  }
  result.model.graph.nodes.append_range(std::move(a.added));
  tidy(result.model);
  return result;
}

}  // namespace tare
