#include "compare/strip.h"

#include <algorithm>

#include "base/fail.h"
#include "run/fold_constants.h"
#include "run/session.h"
#include "target/facts.h"

namespace tare {
namespace {

// Replaces each DQ of a constant by its result. ONNX Runtime works them out, whatever their type and blocking.
void dequantize_weights(Stripped& stripped, Rounding rounding, const Runtime& runtime) {
  Model& model = stripped.model;
  const Index index(model.graph);
  Model weights{.constants = model.constants, .opset = model.opset, .other_opsets = model.other_opsets};
  std::unordered_set<std::string> fixed;
  const auto is_fixed = [&](const std::string& name) {
    return name.empty() || model.constants.contains(name) || fixed.contains(name);
  };
  for_each_node(std::as_const(model.graph), [&](const Node& node) {
    if (!(is_q(&node) || is_dq(&node) || moves_data(node) || node.is("Cast")) ||
        !std::ranges::all_of(node.inputs, is_fixed))
      return;
    fixed.insert(node.outputs.begin(), node.outputs.end());
    Node& copy = weights.graph.nodes.emplace_back(node);
    if (!is_dq(&node)) return;
    const Node* q = index.producer(node.inputs[0]);
    if (rounding == Rounding::undo && is_q(q)) copy = {"Identity", {q->inputs[0]}, node.outputs, {}, node.name};
    weights.graph.outputs.push_back({node.outputs[0], DType::f32});
  });
  if (weights.graph.outputs.empty()) return;
  tidy(weights);
  const std::vector<Tensor> values = Session(weights, runtime, Kernels::unoptimized).run({});
  for (size_t i = 0; i < values.size(); ++i) {
    model.constants[weights.graph.outputs[i].name] = values[i];
    stripped.integer.insert(weights.graph.outputs[i].name);
  }
  for_each_graph(model.graph, [&](Graph& graph) {
    std::erase_if(graph.nodes, [&](const Node& node) { return stripped.integer.contains(node.outputs[0]); });
  });
}

std::optional<Levels> grid_of(const Model& model, const Node& q) {
  const Tensor *scale = model.constant(q, 1), *zero = model.constant(q, 2);
  if (scale == nullptr || scale->size() == 0 || (zero == nullptr && q.has_input(2)) || q.integer("block_size", 0) != 0)
    return {};
  const auto type = zero != nullptr ? zero->type : static_cast<DType>(q.integer("output_dtype", 2));
  const std::map<DType, std::pair<float, float>> limits{
      {DType::u8, {0, 255}}, {DType::i8, {-128, 127}}, {DType::u16, {0, 65535}}, {DType::i16, {-32768, 32767}}};
  if (!limits.contains(type)) return {};
  Levels grid{to_vector<float>(*scale), zero != nullptr ? to_vector<float>(*zero) : std::vector<float>{}, 0,
              limits.at(type).first, limits.at(type).second};
  grid.zeros.resize(grid.scales.size());
  if (grid.scales.size() > 1) grid.axis = q.integer("axis", 1);
  return grid;
}

bool casts_to(const Node& node, DType type) {
  return node.is("Cast") && node.integer("to", 0) == static_cast<int64_t>(type);
}

struct Stripper {
  const Model& model;  // as it was
  const Index index{model.graph};
  std::unordered_set<std::string> widened;            // were integers or FP16
  std::unordered_map<std::string, Levels> grid_held;  // tensors whose values all lie on this grid
  std::vector<ErrorSource> sources;

  // Whether the narrow tensor is only moved about and widened again. Anything else needs its real type.
  bool only_widened(const std::string& tensor) const {
    return !index.outputs.contains(tensor) && std::ranges::all_of(index.readers(tensor), [&](const Index::Use& use) {
      const Node& node = *use.node;
      if (node.is_any({"Shape", "Size"}) || casts_to(node, DType::f32) || (is_dq(&node) && use.input == 0)) return true;
      return (moves_data(node) || node.is_any({"Resize", "Pad", "Relu", "Cast"})) && use.input == 0 &&
             only_widened(node.outputs[0]);
    });
  }

  std::optional<ErrorSource> source_of(const Node& node) const {
    ErrorSource source{ErrorSource::Kind::integer, node.outputs[0], node.inputs.empty() ? "" : node.inputs[0]};
    if (casts_to(node, DType::f16)) {
      source.kind = ErrorSource::Kind::half;
    } else if (node.is("DynamicQuantizeLinear")) {
      source.kind = ErrorSource::Kind::dynamic;
    } else if (const auto grid = is_q(&node) ? grid_of(model, node) : std::nullopt) {
      source.grid = *grid;
      if (grid->scales.size() == 1 && grid->low() == 0) source.floor = 0;
      if (source.floor == 0 && std::abs(grid->high() - 6) < 0.01) source.ceiling = 6;
    } else {
      return {};
    }
    return only_widened(source.tensor) ? std::optional(source) : std::nullopt;
  }

  void visit(Node& node, Stripped& stripped) {
    const std::string first = node.inputs.empty() ? "" : node.inputs[0];
    const auto become_identity = [&] { node = {"Identity", {first}, {node.outputs[0]}, {}, node.name}; };
    if (const auto source = source_of(node)) {
      // A Q that repeats the one before it changes nothing.
      const bool repeats =
          source->kind == ErrorSource::Kind::integer && grid_held.contains(first) && grid_held[first] == source->grid;
      if (!repeats && !model.constants.contains(first)) stripped.sources.push_back(*source);
      if (source->kind == ErrorSource::Kind::integer) grid_held[source->tensor] = source->grid;
      widened.insert(source->tensor);
      return become_identity();
    }
    if (is_dq(&node)) stripped.integer.insert(node.outputs[0]);
    if (widened.contains(first)) {
      if (is_dq(&node) || node.is("Cast")) {
        if (node.is("Cast") && !casts_to(node, DType::f32)) widened.insert(node.outputs[0]);  // as PyTorch exports
        become_identity();
      } else if (!node.is_any({"Shape", "Size"})) {
        widened.insert(node.outputs.begin(), node.outputs.end());
        if (node.is("Pad") && node.has_input(2)) node.inputs[2] = "";  // it was the zero point
      }
    }
    if (grid_held.contains(first) && (moves_data(node) || node.is("Relu"))) {
      for (const std::string& output : node.outputs) grid_held.emplace(output, grid_held[first]);
    }
  }
};

}  // namespace

Stripped strip(Model model, Rounding weights, const Runtime& runtime) {
  Stripped stripped{std::move(model)};
  fold_constants(stripped.model, runtime);
  dequantize_weights(stripped, weights, runtime);
  const Model before = stripped.model;
  Stripper stripper{before};
  for_each_node(stripped.model.graph, [&](Node& node) { stripper.visit(node, stripped); });
  tidy(stripped.model);
  fold_constants(stripped.model, runtime);
  return stripped;
}

Model with_clamps(Model model, std::span<const ErrorSource> sources) {
  Editor editor(model);
  std::unordered_map<std::string, const ErrorSource*> clamped;
  for (const ErrorSource& source : sources) {
    if (source.floor > -INFINITY || source.ceiling < INFINITY) clamped[source.tensor] = &source;
  }
  for_each_node(model.graph, [&](Node& node) {
    const auto found = clamped.find(node.outputs[0]);
    if (found == clamped.end()) return;
    node.op = "Clip";
    node.inputs = {node.inputs[0], editor.scalar(found->second->floor), editor.scalar(found->second->ceiling)};
  });
  return model;
}

}  // namespace tare
