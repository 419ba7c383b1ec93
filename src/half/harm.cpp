#include "half/harm.h"

#include <algorithm>
#include <cmath>

#include "half/limits.h"
#include "run/crop.h"
#include "run/simulate.h"
#include "sensitivity/seeds.h"
#include "stats/kernels.h"

namespace tare {
namespace {

// The squared product sees errors that pull together, but is noisy. The sum of squares is steady, but blind to them.
double loss_from(const Tensor& value, const Tensor& gradient, bool is_error) {
  double product = 0, squares = 0;
  std::array<float, 4096> room;
  for (size_t start = 0; start < value.size(); start += room.size()) {
    const auto values = value.values().subspan(start, std::min<size_t>(room.size(), value.size() - start));
    const auto errors = std::span(room).first(values.size());
    if (!is_error) {
      snap_to_half(values, errors.data());
      std::ranges::transform(errors, values, errors.begin(), std::minus{});
    }
    float sum = 0, squared = 0;
    add_effects(is_error ? values : errors, gradient.values().data() + start, {&sum, &squared});
    product += sum;
    squares += squared;
  }
  const double loss = (product * product + squares) / 2;
  return std::isfinite(loss) ? loss : 0;
}

bool is_fp32(const Survey& survey, const std::string& tensor) {
  const auto seen = survey.find(tensor);
  return seen != survey.end() && seen->second.type == DType::f32;
}

bool passes_values_on(const Node& node) { return only_selects(node) || node.is_any({"Relu", "Clip", "Cast"}); }

// All that must be FP32 for these values to reach the nodes that compute with them.
void add_readers(const Index& index, const std::string& tensor, Names& nodes) {
  for (const Index::Use& use : index.readers(tensor)) {
    if (use.node->is_any({"Shape", "Size"}) || std::ranges::contains(nodes, use.node->name)) continue;
    nodes.push_back(use.node->name);
    if (!passes_values_on(*use.node)) continue;
    for (const std::string& output : use.node->outputs) add_readers(index, output, nodes);
  }
}

std::vector<HalfHarm> rounded_tensors(const Subject& subject) {
  const Index index(subject.model.graph);
  std::vector<HalfHarm> harms;
  const auto add = [&](const std::string& tensor, Names nodes) {
    if (!is_fp32(subject.survey, tensor)) return;
    add_readers(index, tensor, nodes);
    harms.push_back({tensor, std::move(nodes)});
  };
  for (const Value& input : subject.model.graph.inputs) add(input.name, {});
  for_each_node(subject.model.graph, [&](const Node& node) {
    if (passes_values_on(node) && !node.is("Cast")) return;
    for (const std::string& output : node.outputs) add(output, {node.name});
  });
  return harms;
}

// Gives the node rounded constants. Returns the largest that changed, or nothing.
std::string round_constants(Node& node, const Model& model, Editor& editor) {
  std::string largest;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor* value = model.constant(node, i);
    if (value == nullptr || value->type != DType::f32 || !input_becomes_half(node, i, model.opset)) continue;
    std::vector<float> rounded(value->size());
    snap_to_half(value->values(), rounded.data());
    for (const auto [entry, exact] : std::views::zip(rounded, value->values()))
      entry = std::isinf(entry) ? exact : entry;
    if (std::ranges::equal(rounded, value->values())) continue;
    if (largest.empty() || value->size() > model.constants.at(largest).size()) largest = node.inputs[i];
    node.inputs[i] = editor.constant("rounded", make_tensor(value->shape, std::move(rounded)));
  }
  return largest;
}

// y = node(x) becomes exact = node(x), error = twin(x) - exact, y = exact + error.
void add_twins(Model& model, Survey& survey, std::vector<HalfHarm>& harms, std::vector<Watch>& watches) {
  Editor editor(model);
  for_each_graph(model.graph, [&](Graph& graph) {
    std::vector<Node> added;
    for (Node& node : graph.nodes) {
      const std::string result = node.outputs[0];
      if (node.outputs.size() != 1 || !node.bodies.empty() || !is_fp32(survey, result) || !survey[result].finite)
        continue;
      Node twin = node;
      const std::string constant = round_constants(twin, model, editor);
      if (constant.empty()) continue;
      const std::string exact = node.outputs[0] = editor.fresh("exact");
      const std::string rounded = editor.add(added, "twin", twin.op, twin.inputs, twin.attributes);
      const std::string error = editor.add(added, "error", "Sub", {rounded, exact});
      added.push_back({"Add", {exact, error}, {result}, {}, editor.fresh("joined")});
      for (const std::string& name : {exact, rounded, error}) survey[name] = survey[result];
      harms.push_back({constant, {node.name}});
      watches.push_back({error});
    }
    graph.nodes.append_range(added);
  });
  tidy(model);
}

}  // namespace

std::vector<HalfHarm> measure_half_harm(const Subject& subject, std::span<const size_t> samples) {
  std::vector<HalfHarm> harms = rounded_tensors(subject);
  const size_t tensors = harms.size();
  std::vector<Watch> watches;
  for (const HalfHarm& harm : harms) watches.push_back({harm.tensor});
  Model model = subject.model;
  Survey survey = subject.survey;
  add_twins(model, survey, harms, watches);

  const Seeds seeds(subject);
  if (seeds.outputs.empty()) return {};
  const Probe probe(model, survey, seeds.outputs, watches, subject.runtime);
  const auto work = [&](size_t place, const Sample& sample) -> Merge {
    std::vector<double> losses(harms.size());
    probe.run(crop(sample, model.graph.inputs, place).sample, seeds.for_sample(place),
              [&](size_t watch, const Tensor& value, const Tensor& gradient) {
                losses[watch] += loss_from(value, gradient, watch >= tensors);
              });
    return [&harms, losses] {
      for (size_t i = 0; i < harms.size(); ++i) harms[i].loss += losses[i];
    };
  };
  for_each_sample(subject.samples, samples, subject.runtime, "tracing FP16's error", work);
  return harms;
}

}  // namespace tare
