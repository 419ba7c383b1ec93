#include "compare/weights.h"

#include <algorithm>
#include <numeric>

#include "model/layer.h"
#include "target/facts.h"

namespace tare {
namespace {

using Values = std::vector<float>;

double dot(std::span<const float> a, std::span<const float> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

// The squared difference over the squares of `exact`.
double noise_of(std::span<const float> exact, std::span<const float> rounded) {
  const double noise = std::transform_reduce(exact.begin(), exact.end(), rounded.begin(), 0.0, std::plus{},
                                             [](double a, double b) { return (a - b) * (a - b); });
  return noise == 0 ? 0 : noise / std::max(dot(exact, exact), 1e-30);
}

// Calls visit(row, input channel, place) for each weight.
template <class Visit>
void for_each_weight(const WeightLayout& layout, const Visit& visit) {
  for (int64_t row = 0, at = 0; row < layout.rows(); ++row) {
    const int64_t first = row / layout.outputs * layout.inputs;
    for (int64_t input = first; input < first + layout.inputs; ++input) {
      for (int64_t tap = 0; tap < layout.taps; ++tap) visit(row, input, at++);
    }
  }
}

// `rows` with the gains that bring it closest to `target`, by alternating least squares.
Values with_gains(Values rows, const Values& target, const WeightLayout& layout) {
  for (int round = 0; round < 16; ++round) {
    const bool by_row = round % 2 == 0;
    std::vector<double> gains(by_row ? layout.rows() : layout.groups * layout.inputs), squares(gains.size());
    for_each_weight(layout, [&](size_t row, size_t input, size_t i) {
      gains[by_row ? row : input] += rows[i] * target[i];
      squares[by_row ? row : input] += rows[i] * rows[i];
    });
    for (size_t i = 0; i < gains.size(); ++i) gains[i] = squares[i] > 0 ? gains[i] / squares[i] : 1;
    for_each_weight(layout, [&](size_t row, size_t input, size_t i) { rows[i] *= gains[by_row ? row : input]; });
  }
  return rows;
}

// One value for each row; none if the layer's bias is anything else.
std::optional<Values> bias_of(const Model& model, const Node& layer, int64_t rows) {
  if (layer.is("MatMul") || layer.real("beta", 1) != 1 || layer.real("alpha", 1) != 1) return {};
  if (!layer.has_input(2)) return Values(rows);
  const Tensor* bias = model.constant(layer, 2);
  return bias != nullptr && bias->size() == rows ? std::optional(to_vector<float>(*bias)) : std::nullopt;
}

struct Restorer {
  const Model& reference;
  const Alignment& alignment;
  const Drifts& drifts;
  Model& model;
  Editor editor{model};
  std::unordered_map<std::string, const Node*> folded;

  Values rescaled(const Node& layer, const WeightLayout& layout, const Values& own, Values exact,
                  std::optional<Values>& bias) const {
    const auto found = drifts.find(layer.name);
    const bool fits = found != drifts.end() && std::ssize(found->second.channels) == layout.groups * layout.inputs;
    exact = with_gains(std::move(exact), own, layout);
    if (!fits || !bias || layer.is("ConvTranspose")) return exact;
    for_each_weight(layout, [&](size_t row, size_t input, size_t i) {
      (*bias)[row] += (own[i] - exact[i]) * found->second.mean(input);
    });
    return exact;
  }

  // The float model's constants are comparable with the folded layer's. This layer may still have its affine nodes
  // behind it, which multiply each row by a gain.
  double restore_layer(Node& layer, const Node& theirs) {
    const Node& plain = *folded.at(layer.name);
    const Values own = weight_rows(model, layer), own_folded = weight_rows(alignment.folded, plain);
    Values exact = weight_rows(reference, theirs);
    if (own.empty() || exact.size() != own.size()) return 0;
    const Shape shape = model.constant(layer, 1)->shape;
    const WeightLayout layout = *weight_layout(layer, shape);
    auto bias = bias_of(model, layer, layout.rows());
    if (alignment.rescaled) {
      exact = rescaled(layer, layout, own, std::move(exact), bias);
    } else {
      const auto from = bias_of(alignment.folded, plain, layout.rows()), to = bias_of(reference, theirs, layout.rows());
      for (int64_t row = 0; row < layout.rows(); ++row) {
        const auto part = [&](auto& values) {
          return std::span(values).subspan(row * layout.row_size(), layout.row_size());
        };
        const double along = dot(part(own), part(own_folded)),
                     undo = along != 0 ? dot(part(own), part(own)) / along : 1;
        for (float& value : part(exact)) value *= undo;
        if (bias && from && to) (*bias)[row] += undo * ((*to)[row] - (*from)[row]);
      }
    }
    const double bias_noise = bias ? noise_of(*bias, *bias_of(model, layer, layout.rows())) : 0;
    const double noise = noise_of(exact, own);
    layer.inputs = {layer.inputs[0], editor.constant("exact", make_tensor(shape, from_rows(layout, exact))),
                    bias                 ? editor.constant("exact", make_tensor({layout.rows()}, *bias))
                    : layer.has_input(2) ? layer.inputs[2]
                                         : ""};
    if (layer.inputs[2].empty()) layer.inputs.pop_back();
    return noise > 1e-12 ? noise : bias_noise;
  }

  double restore_constants(Node& node, const Node& theirs) {
    double noise = 0;
    for (size_t i = 0; i < node.inputs.size() && !alignment.rescaled; ++i) {
      const Tensor *own = model.constant(node, i), *exact = reference.constant(theirs, i);
      if (own == nullptr || exact == nullptr || own->type != DType::f32 || exact->type != DType::f32 ||
          own->size() != exact->size())
        continue;
      // A mask's huge values would drown all else in the difference.
      if (!std::ranges::all_of(exact->values(), [](float value) { return std::abs(value) <= largest_half; })) continue;
      noise += noise_of(exact->values(), own->values());
      node.inputs[i] = editor.constant("exact", {DType::f32, own->shape, exact->data});
    }
    return noise;
  }

  void restore(Graph& graph, std::vector<ErrorSource>& sources) {
    std::vector<Node> nodes;
    for (const Node& node : graph.nodes) {
      Node& exact = nodes.emplace_back(node);
      const auto pair = alignment.pairs.find(node.name);
      if (pair == alignment.pairs.end() || node.outputs.size() != 1 ||
          node.is_any({"Resize", "Range", "Less", "Greater", "Equal", "Clip"}))
        continue;
      const double noise =
          is_layer(node) ? restore_layer(exact, *pair->second) : restore_constants(exact, *pair->second);
      if (!(noise > 1e-12)) continue;
      const Node twin = alignment.rescaled ? std::exchange(exact, node) : node;
      const std::string result = editor.add(nodes, "twin", twin.op, twin.inputs, twin.attributes);
      const std::string error = editor.add(nodes, "error", "Sub", {result, node.outputs[0]});
      sources.push_back({.kind = ErrorSource::Kind::weights,
                         .tensor = node.outputs[0],
                         .shown = error,
                         .weights_noise = noise,
                         .node = node.name});
    }
    graph.nodes = std::move(nodes);
  }
};

}  // namespace

bool differs_by_gains(const Model& reference, const Node& first, const Model& other, const Node& second) {
  const Values exact = weight_rows(reference, first), own = weight_rows(other, second);
  if (own.empty() || exact.size() != own.size()) return false;
  const double noise = noise_of(exact, own);
  const WeightLayout layout = *weight_layout(second, other.constant(second, 1)->shape);
  return noise > 0.002 && layout.row_size() > 4 &&
         noise_of(with_gains(exact, own, layout), own) < std::min(noise / 10, 0.01);
}

Clean clean_model(const Model& reference, const Alignment& alignment, const Drifts& drifts) {
  Clean clean{with_clamps(alignment.stripped.model, alignment.stripped.sources), alignment.stripped.sources,
              alignment.rescaled};
  Restorer restorer{reference, alignment, drifts, clean.model};
  for_each_node(alignment.folded.graph, [&](const Node& node) { restorer.folded[node.name] = &node; });
  for_each_graph(clean.model.graph, [&](Graph& graph) { restorer.restore(graph, clean.sources); });
  return clean;
}

}  // namespace tare
