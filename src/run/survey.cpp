#include "run/survey.h"

#include <cmath>

#include "stats/channels.h"

namespace tare {
namespace {

// Hooks take only tensors, and these operators may give sequences or optionals.
bool may_give_sequence(const Node& node) {
  return node.is_any({"SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceMap",
                      "SplitToSequence", "Optional"}) ||
         node.domain == "ai.onnx.ml";
}

Names all_tensors(const Model& model) {
  Names names;
  std::unordered_set<std::string> sequences;
  const auto add_inputs = [&](const Graph& graph) {
    for (const Value& input : graph.inputs) {
      if (input.type != DType::unknown) names.push_back(input.name);
    }
  };
  add_inputs(model.graph);
  for_each_node(model.graph, [&](const Node& node) {
    bool skip = may_give_sequence(node);
    if (node.is_any({"Identity", "If", "Loop", "OptionalGetElement"})) {
      for (const std::string& input : node.inputs) skip |= sequences.contains(input);
    }
    for (const Graph& body : node.bodies) {
      add_inputs(body);
      for (const Value& output : body.outputs) skip |= sequences.contains(output.name);
    }
    for (const std::string& output : node.outputs) {
      if (skip) sequences.insert(output);
      if (!skip && !output.empty()) names.push_back(output);
    }
  });
  return names;
}

Model tapped(const Model& model, const Names& tensors) {
  std::vector<Names> taps;
  for (const std::string& name : tensors) taps.push_back({name});
  return with_taps(model, taps);
}

Seen look_at(const Tensor& tensor) {
  Seen seen{tensor.type, tensor.shape};
  if ((tensor.type == DType::i64 || tensor.type == DType::i32) && tensor.size() <= 8)
    seen.values = to_vector<int64_t>(tensor);
  if (tensor.type != DType::f32 || tensor.size() == 0) return seen;
  const Moments moments = moments_of(tensor);
  if (moments.finite()) {
    seen.peak = std::max(-moments.low[0], moments.high[0]);
    return seen;
  }
  for (const float value : tensor.values()) {
    seen.finite &= std::isfinite(value);
    if (std::isfinite(value)) seen.peak = std::max(seen.peak, std::abs(value));
  }
  return seen;
}

void add(Survey& survey, const std::string& name, const Seen& seen) {
  const auto [entry, first] = survey.try_emplace(name, seen);
  if (first) return;
  Seen& known = entry->second;
  known.fixed &= seen.fixed && known.shape == seen.shape;
  if (element_count(known.shape) == 0) known.shape = seen.shape;
  if (known.values != seen.values) known.values.clear();
  known.peak = std::max(known.peak, seen.peak);
  known.finite &= seen.finite;
}

}  // namespace

Surveyor::Surveyor(const Model& model, const Runtime& runtime)
    : tensors_(all_tensors(model)), session_(tapped(model, tensors_), runtime, Kernels::unoptimized) {}

std::vector<Tensor> Surveyor::run(const Sample& sample, Survey& survey) const {
  return session_.run(sample, [&](size_t id, std::span<const Tensor> inputs) {
    add(survey, tensors_[id], look_at(inputs[0]));
    return Tensor{};
  });
}

void merge(Survey& into, const Survey& other) {
  for (const auto& [name, seen] : other) add(into, name, seen);
}

const Shape* shape_of(const Model& model, const Survey& survey, const std::string& tensor) {
  if (const Tensor* constant = model.constant(tensor)) return &constant->shape;
  const auto seen = survey.find(tensor);
  return seen == survey.end() ? nullptr : &seen->second.shape;
}

}  // namespace tare
