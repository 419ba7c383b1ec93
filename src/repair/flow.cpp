#include "repair/flow.h"

#include <algorithm>
#include <numeric>

#include "repair/tracer.h"

namespace tare {
namespace {

// In a second forest, 2 * id stands for a gain and 2 * id + 1 for its reciprocal. One that equals its own is pinned.
void tie_reciprocals(Tracer& t) {
  Flow& flow = t.flow;
  std::vector<int> forest(2 * flow.gain.size());
  std::iota(forest.begin(), forest.end(), 0);
  t.reciprocals.emplace_back(0, 0);
  for (const auto& [a, b] : t.reciprocals) {
    for (const int side : {0, 1}) unite(forest, 2 * flow.gain[a] + side, 2 * flow.gain[b] + 1 - side);
  }
  for (int& gain : flow.gain) {
    const int own = root(forest, 2 * gain);
    gain = own == root(forest, 2 * gain + 1) ? 0 : own / 2;
    flow.inverse.push_back(gain != 0 && own % 2 == 1);
  }
}

Flow finished(Tracer& t) {
  Flow& flow = t.flow;
  flow.floor.resize(flow.gain.size());
  flow.peak.resize(flow.gain.size());
  for (int id = 0; id < std::ssize(flow.gain); ++id) {
    flow.gain[id] = root(flow.gain, id);
    flow.offset[id] = root(flow.offset, id);
  }
  tie_reciprocals(t);
  for (const int id : t.floors) flow.floor[flow.offset[id]] = flow.offset[id] != 0;
  for (const auto& [tensor, label] : flow.labels) {
    const float peak = t.survey.at(tensor).peak;
    for (const int id : label.ids) flow.peak[flow.gain[id]] = std::max(flow.peak[flow.gain[id]], peak);
  }
  // ONNX Runtime fuses a Clip only if the grid lies within it. Elsewhere one that sees no gain can stay.
  for (size_t i = 0; i < t.sites.size(); ++i) {
    if (!t.sites[i].whole && !t.has_free_gain(flow.sites[i])) flow.ceilings[i] = INFINITY;
  }
  return std::move(flow);
}

}  // namespace

Flow trace_flow(const Model& model, const Survey& survey, const std::vector<Layer>& layers,
                const std::vector<Site>& sites) {
  Tracer t{model, survey, sites};
  t.flow.sites.assign(sites.size(), pinned_label({}));
  t.flow.ceilings.assign(sites.size(), INFINITY);
  for (const Layer& layer : layers) {
    if (!layer.layout) continue;
    t.layers[layer.node] = &layer;
    if (layer.biased != nullptr) t.layers[layer.biased] = &layer;
  }
  for (size_t i = 0; i < sites.size(); ++i) t.sites_on[sites[i].tensor].push_back(i);
  for (const Value& input : model.graph.inputs) {
    if (input.type == DType::f32) t.define(input.name, t.label(input.name));
  }
  for (const Node& node : model.graph.nodes) trace(t, node);
  for (const std::string& output : t.index.outputs) {
    if (t.flow.labels.contains(output)) t.pin(t.label(output));
  }
  return finished(t);
}

bool are_attention_scores(const Model& model, const Index& index, const Survey& survey, const Node& product) {
  const int last = static_cast<int>(survey.at(product.outputs[0]).shape.size()) - 1;
  for (const Node* node = &product;;) {
    const std::string& scores = node->outputs[0];
    node = index.sole_reader(scores);
    if (node == nullptr || std::ssize(survey.at(node->outputs[0]).shape) != last + 1) return false;
    if (node->is("Softmax")) return positive_axis(node->integer("axis", -1), last + 1) == last;
    const auto scalar = [&](size_t input) {
      const Tensor* constant = model.constant(*node, input);
      return constant != nullptr && constant->size() == 1 ? to_vector<float>(*constant)[0] : NAN;
    };
    const bool scales = node->is_any({"Mul", "Div"}) && !std::isnan(scalar(1));
    const bool masks = node->is("Where") && (scalar(1) <= -1e4 || scalar(2) <= -1e4);
    if (!scales && !masks && !node->is("Add")) return false;
  }
}

std::optional<Ints> fixed_padding(const Model& model, const Node& conv) {
  if (!conv.is("Conv") || !is_padded(model, conv)) return {};
  const Shape& weight = model.constant(conv, 1)->shape;
  const Ints strides = conv.integers("strides", {1});
  if (conv.text("auto_pad", "").starts_with("SAME") && std::ranges::max(strides) > 1) return {};
  return conv_pads(conv, Shape(weight.size(), 1), Ints(weight.begin() + 2, weight.end()));
}

bool is_padded(const Model& model, const Node& layer) {
  if (!layer.is("Conv")) return false;
  const Shape& weight = model.constant(layer, 1)->shape;
  return std::ranges::any_of(conv_pads(layer, Shape(weight.size(), 1), Ints(weight.begin() + 2, weight.end())),
                             [](int64_t pad) { return pad != 0; });
}

}  // namespace tare
