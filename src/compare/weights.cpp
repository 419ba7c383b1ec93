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

// `rows` with the gains that bring it closest to `target`, by alternating least squares.
Values with_gains(Values rows, const Values& target, const WeightLayout& layout) {
  for (int round = 0; round < 8; ++round) {
    for (const bool by_row : {true, false}) {
      const auto each = [&](const auto& visit) {
        for (int64_t row = 0, at = 0; row < layout.rows(); ++row) {
          const int64_t first = row / layout.outputs * layout.inputs;
          for (int64_t input = 0; input < layout.inputs; ++input) {
            for (int64_t tap = 0; tap < layout.taps; ++tap) visit(by_row ? row : first + input, at++);
          }
        }
      };
      std::vector<double> along(by_row ? layout.rows() : layout.groups * layout.inputs), squares(along.size());
      each([&](size_t gain, size_t i) { along[gain] += rows[i] * target[i], squares[gain] += rows[i] * rows[i]; });
      for (size_t i = 0; i < along.size(); ++i) along[i] = squares[i] > 0 ? along[i] / squares[i] : 1;
      each([&](size_t gain, size_t i) { rows[i] *= along[gain]; });
    }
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
  const std::unordered_map<std::string, std::vector<double>>& means;
  Model& model;
  Editor editor{model};
  std::unordered_map<std::string, const Node*> folded;

  void cancel_mean(const Node& layer, const WeightLayout& layout, const Values& own, const Values& exact,
                   Values& bias) const {
    const auto mean = means.find(layer.name);
    if (mean == means.end() || std::ssize(mean->second) != layout.groups * layout.inputs || layer.is("ConvTranspose"))
      return;
    for (int64_t i = 0; i < std::ssize(own); ++i) {
      const int64_t row = i / layout.row_size(), input = i % layout.row_size() / layout.taps;
      bias[row] += (own[i] - exact[i]) * mean->second[row / layout.outputs * layout.inputs + input];
    }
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
      exact = with_gains(std::move(exact), own, layout);
      if (bias) cancel_mean(layer, layout, own, exact, *bias);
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

  void restore(Graph& graph, std::vector<Source>& sources) {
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
      const std::string twin = editor.add(nodes, "twin", node.op, node.inputs, node.attributes);
      const std::string error = editor.add(nodes, "error", "Sub", {twin, node.outputs[0]});
      sources.push_back({.kind = Source::Kind::weights,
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

Clean clean_model(const Model& reference, const Alignment& alignment,
                  const std::unordered_map<std::string, std::vector<double>>& means) {
  Clean clean{with_clamps(alignment.stripped.model, alignment.stripped.sources), alignment.stripped.sources};
  Restorer restorer{reference, alignment, means, clean.model};
  for_each_node(alignment.folded.graph, [&](const Node& node) { restorer.folded[node.name] = &node; });
  for_each_graph(clean.model.graph, [&](Graph& graph) { restorer.restore(graph, clean.sources); });
  return clean;
}

}  // namespace tare
