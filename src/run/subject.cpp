#include "run/subject.h"

#include <algorithm>

#include "base/fail.h"
#include "model/fold.h"
#include "model/io.h"
#include "model/layer.h"
#include "model/opset.h"
#include "model/shorten.h"
#include "run/fold_constants.h"
#include "stats/error_measure.h"

namespace tare {
namespace {

using NameSet = std::unordered_set<std::string>;

bool holds_layer(const Node& node) {
  bool found = is_layer(node);
  for (const Graph& body : node.bodies) for_each_node(body, [&](const Node& inner) { found |= is_layer(inner); });
  return found;
}

bool any_in(const Names& names, const NameSet& set) {
  return std::ranges::any_of(names, [&](const std::string& name) { return set.contains(name); });
}

// The discrete steps that come after a layer and before none, and all that follows them.
std::set<std::string> decoding_nodes(const Graph& graph, NameSet& after_layer) {
  NameSet before_layer, decoded;
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (holds_layer(node) || any_in(node.outputs, before_layer)) before_layer.insert_range(tensors_read(node));
  }
  std::set<std::string> nodes;
  for (const Node& node : graph.nodes) {
    const Names read = tensors_read(node);
    const bool follows = any_in(read, after_layer) && !node.is_any({"Shape", "Size"});
    if (follows || holds_layer(node)) after_layer.insert_range(node.outputs);
    const bool discrete = node.is_any({"ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero"});
    if (!any_in(read, decoded) && !(discrete && follows && !any_in(node.outputs, before_layer))) continue;
    nodes.insert(node.name);
    decoded.insert_range(node.outputs);
  }
  return nodes;
}

// All that might be measured. Which of them are floats is known only after a run.
Names measurable(const Model& model, const std::set<std::string>& decoding, const NameSet& after_layer) {
  const Index index(model.graph);
  Names names;
  const auto add = [&](const std::string& name) {
    const Node* producer = index.producer(name);
    if ((producer == nullptr || !decoding.contains(producer->name)) && !std::ranges::contains(names, name))
      names.push_back(name);
  };
  for (const Value& output : model.graph.outputs) add(output.name);
  for (const Node& node : model.graph.nodes) {
    if (!decoding.contains(node.name)) continue;
    for (const std::string& input : tensors_read(node)) {
      if (after_layer.contains(input)) add(input);
    }
  }
  return names;
}

// The node that makes a tensor, behind biases, pooling, resizing and changes of layout.
const Node* maker_of(const Model& model, const Index& index, const std::string& tensor) {
  const Node* node = index.producer(tensor);
  if (node == nullptr) return nullptr;
  if (node->is("Add") && (model.constant(*node, 0) != nullptr || model.constant(*node, 1) != nullptr))
    return maker_of(model, index, node->inputs[model.constant(*node, 0) != nullptr]);
  const bool passes = node->is_any({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Cast",
                                    "Resize", "GlobalAveragePool", "AveragePool", "ReduceMean", "Relu", "LogSoftmax"});
  return passes ? maker_of(model, index, node->inputs[0]) : node;
}

void expect_same(const Subject& subject, const Model& original, std::span<const Tensor> before,
                 std::span<const Tensor> after) {
  const bool half = std::ranges::contains(original.constants | std::views::values, DType::f16, &Tensor::type);
  bool random = false;
  for_each_node(subject.model.graph, [&](const Node& node) {
    random |= node.op.starts_with("Random") || node.is_any({"Bernoulli", "Multinomial"});
  });
  const Index index(subject.model.graph);
  for (size_t i = 0; i < before.size() && !random; ++i) {
    const std::string& name = subject.model.graph.outputs[i].name;
    const Node* producer = index.producer(name);
    if (before[i].type != DType::f32 && before[i].type != DType::f16) continue;
    if (producer != nullptr && subject.decoding.contains(producer->name)) continue;
    const double db = decibels(loss_of({}, difference_of({}, before[i], after[i])));
    if (db >= (half ? 20 : 45)) continue;
    fail(
        "{}: folding constants and converting the opset changed the output '{}' ({:.1f} dB), which is a fault in "
        "Tare. Please report it; exporting at opset {} may avoid it.",
        subject.path.string(), name, db, subject.model.opset);
  }
}

// A branch that was not taken, or a tensor that was empty, calls for more samples.
bool saw_all_layers(const Subject& subject) {
  bool all = !subject.survey.empty();
  for_each_node(subject.model.graph, [&](const Node& node) {
    if (!is_layer(node)) return;
    const Shape* shape = shape_of(subject.model, subject.survey, node.outputs[0]);
    all &= shape != nullptr && element_count(*shape) > 0;
  });
  return all;
}

// Fills the survey, and returns the outputs of each sample that it ran.
std::vector<std::vector<Tensor>> survey_samples(Subject& subject, const Model& original, size_t count) {
  std::optional<Session> before;
  std::optional<Surveyor> surveyor;
  parallel_for(subject.runtime, "loading", 2, [&](size_t which) {
    try {
      if (which == 0) before.emplace(original, subject.runtime, Kernels::unoptimized);
      if (which == 1) surveyor.emplace(subject.model, subject.runtime);
    } catch (const Error& problem) {
      fail("{}: {}. If it has custom operators, give --ops-library.", subject.path.string(), problem.what());
    }
  });
  std::vector<std::vector<Tensor>> examples;
  std::span<const size_t> rest = first_of(subject.samples.fit, 32);
  for (; !rest.empty() && !saw_all_layers(subject); rest = rest.subspan(first_of(rest, count).size())) {
    // Until the two have been compared, the original runs the first sample too, on a thread of its own.
    std::vector<size_t> indices(before ? 1 : 0, rest[0]);
    indices.append_range(first_of(rest, count));
    std::optional<std::vector<Tensor>> expected;
    const auto run = [&, checking = before.has_value()](size_t place, const Sample& sample) -> Merge {
      if (checking && place == 0) return [&, outputs = before->run(sample)] { expected = outputs; };
      Survey seen;
      const auto outputs = surveyor->run(sample, seen);
      return [&, seen = std::move(seen), outputs] {
        if (expected) expect_same(subject, original, *std::exchange(expected, {}), outputs);
        merge(subject.survey, seen);
        if (examples.size() < count) examples.push_back(outputs);
      };
    };
    for_each_sample(subject.samples, indices, subject.runtime, "surveying", run);
    if (!subject.samples.skipped->contains(rest[0])) before.reset();
  }
  if (examples.empty()) fail("{}", subject.samples.skipped->begin()->second);
  return examples;
}

std::optional<OutputKind> stated_kind(const SubjectOptions& options, const std::string& name) {
  for (const std::string& key : {name, std::string()}) {
    if (options.output_kinds.contains(key)) return options.output_kinds.at(key);
  }
  return {};
}

Model normalized(Model model, const SubjectOptions& options, const Runtime& runtime) {
  const int opset = options.opset;
  widen_half(model);
  drop_identities(model);
  if (model.opset < opset || (opset == 0 && model.opset < 19)) convert_opset(model, opset == 0 ? 19 : opset);
  fold_constants(model, runtime);
  // If that is not possible, checking the result against the target names the node.
  if (opset != 0 && model.opset > opset) model = lowered_if_possible(model, opset);
  drop_identities(model);
  merge_slices(model);
  fold_padding(model);
  if (options.shortened) shorten_hard_swish(model);
  fold_affine(model);
  if (options.shortened) shorten_arithmetic(model);
  tidy(model);
  return model;
}

}  // namespace

Subject open_subject(const Model& original, const std::filesystem::path& path, Samples samples,
                     const SubjectOptions& options, const Runtime& runtime) {
  Subject subject{.path = path, .model = normalized(original, options, runtime), .samples = std::move(samples)};
  subject.runtime = runtime;
  std::vector<Value>& outputs = subject.model.graph.outputs;
  subject.own_outputs = outputs.size();
  NameSet after_layer;
  subject.decoding = decoding_nodes(subject.model.graph, after_layer);
  const Names candidates = measurable(subject.model, subject.decoding, after_layer);
  for (const std::string& name : candidates) {
    if (!std::ranges::contains(outputs, name, &Value::name)) outputs.push_back({name});
  }
  const auto examples = survey_samples(subject, original, options.surveyed);

  const Index index(subject.model.graph);
  std::vector<Shape> inputs;
  for (const Value& input : subject.model.graph.inputs) {
    if (const Shape* shape = shape_of(subject.model, subject.survey, input.name)) inputs.push_back(*shape);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = outputs[i].name;
    const DType type = examples[0][i].type;
    const bool own = i < subject.own_outputs;
    if (!std::ranges::contains(candidates, name) || type == DType::unknown || (!own && type != DType::f32)) continue;
    if (!own) outputs[i].type = type;
    std::vector<Tensor> values;
    for (const auto& example : examples) values.push_back(cast(example[i], DType::f32));
    const Node* maker = maker_of(subject.model, index, name);
    const OutputOrigin origin{maker != nullptr && is_layer(*maker), maker != nullptr && maker->is("Concat"), inputs,
                              stated_kind(options, name)};
    measure_signals(subject.views.emplace_back(recognize_output(name, values, origin)), values);
  }
  outputs.erase(std::remove_if(outputs.begin() + subject.own_outputs, outputs.end(),
                               [](const Value& output) { return output.type != DType::f32; }),
                outputs.end());
  const Names measured = measured_tensors(subject);
  if (measured.empty()) fail("{}: no output is a numeric tensor, so no error can be measured.", path.string());
  for (const std::string& name : options.output_kinds | std::views::keys) {
    if (!name.empty() && !std::ranges::contains(measured, name))
      fail("--output-kind names '{}', but the measured outputs are: {}.", name, fmt::join(measured, ", "));
  }
  return subject;
}

Names measured_tensors(const Subject& subject) {
  return subject.views | std::views::transform(&OutputView::name) | std::ranges::to<Names>();
}

Model with_outputs(Model model, const Names& outputs) {
  const std::vector<Value> known = std::exchange(model.graph.outputs, {});
  for (const std::string& name : outputs) {
    const auto own = std::ranges::find(known, name, &Value::name);
    model.graph.outputs.push_back(own == known.end() ? Value{name, DType::f32} : *own);
  }
  tidy(model);
  return model;
}

}  // namespace tare
