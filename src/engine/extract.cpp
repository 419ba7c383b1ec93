#include <algorithm>
#include <ranges>
#include <set>

#include "base/fail.h"
#include "data/arrays.h"
#include "data/noise.h"
#include "engine/commands.h"
#include "model/pattern.h"
#include "run/session.h"
#include "tare/engine.h"
#include "target/check.h"
#include "target/facts.h"

namespace tare {
namespace {

struct Cut {
  Names from, to;
};

bool touches(const Node& node, const std::set<std::string>& tensors) {
  const auto is_in = [&](const std::string& name) { return tensors.contains(name); };
  return std::ranges::any_of(tensors_read(node), is_in) || std::ranges::any_of(node.outputs, is_in);
}

// A node inside a branch or loop stands for the node that owns it.
std::set<const Node*> neighbourhood(const Facts& facts, const Names& patterns, int radius) {
  const Graph& graph = facts.model.graph;
  const std::set<std::string> names = match_nodes(graph, patterns);
  std::set<const Node*> chosen;
  std::set<std::string> tensors;
  const auto grow = [&](const auto& wanted) {
    for (const Node& node : graph.nodes) {
      if (wanted(node)) chosen.insert(&node);
    }
    for (const Node* node : chosen) {
      tensors.insert_range(tensors_read(*node));
      tensors.insert_range(node->outputs);
    }
    std::erase_if(tensors, [&](const std::string& name) { return name.empty() || facts.fixed.contains(name); });
  };
  grow([&](const Node& node) {
    bool named = names.contains(node.name);
    for (const Graph& body : node.bodies)
      for_each_node(body, [&](const Node& inner) { named |= names.contains(inner.name); });
    return named;
  });
  for (int step = 0; step <= radius; ++step) {
    if (step > 0) grow([&](const Node& node) { return touches(node, tensors); });
    // Twice, since a pair is two nodes and must stay whole.
    for (int half = 0; half < 2; ++half)
      grow([&](const Node& node) { return (is_q(&node) || is_dq(&node)) && touches(node, tensors); });
  }
  return chosen;
}

Cut border(const Facts& facts, const std::set<const Node*>& chosen) {
  Cut cut;
  for (const Node& node : facts.model.graph.nodes) {
    if (!chosen.contains(&node)) continue;
    for (const std::string& name : tensors_read(node)) {
      const bool outside = !facts.fixed.contains(name) && !chosen.contains(facts.index.producer(name));
      if (outside && !std::ranges::contains(cut.from, name)) cut.from.push_back(name);
    }
    for (const std::string& name : node.outputs) {
      const auto is_outside = [&](const Index::Use& use) { return !chosen.contains(use.node); };
      const bool leaves =
          facts.index.outputs.contains(name) || std::ranges::any_of(facts.index.readers(name), is_outside);
      if (leaves) cut.to.push_back(name);
    }
  }
  return cut;
}

Cut named_cut(const Model& model, const ExtractOptions& options) {
  Cut cut{options.from, options.to};
  if (cut.to.empty()) cut.to = model.graph.outputs | std::views::transform(&Value::name) | std::ranges::to<Names>();
  for (Names* list : {&cut.from, &cut.to}) {
    for (const std::string& name : *list) {
      const auto gives = [&](const Node& node) { return std::ranges::contains(node.outputs, name); };
      if (std::ranges::count(*list, name) > 1) fail("tensor '{}' is given twice. Give it once.", name);
      if (std::ranges::any_of(model.graph.nodes, gives) ||
          std::ranges::contains(model.graph.inputs, name, &Value::name))
        continue;
      fail("the main graph computes no tensor '{}'. Give a tensor's exact name, or a node's with --around.", name);
    }
  }
  return cut;
}

// Keeps those inputs, the model's own or the cut's, that the part turns out to read.
Model cut_out(const Facts& facts, const Cut& cut) {
  const auto value_of = [&](const std::string& name) {
    return facts.types.contains(name) ? Value{name, facts.type(name), facts.types.at(name).shape} : Value{name};
  };
  Model part = facts.model;
  Editor editor(part);
  for (Node& node : part.graph.nodes) {
    for (std::string& name : node.outputs) {
      if (!std::ranges::contains(cut.from, name)) continue;
      part.graph.inputs.push_back(value_of(name));
      name = editor.fresh(name);
    }
  }
  part.graph.outputs = cut.to | std::views::transform(value_of) | std::ranges::to<std::vector>();
  tidy(part);
  const Index index(part.graph);
  std::erase_if(part.graph.inputs, [&](const Value& input) {
    return index.readers(input.name).empty() && !index.outputs.contains(input.name);
  });
  return part;
}

Sample run_named(const Model& model, const Sample& sample, const Runtime& runtime) {
  const std::vector<Tensor> values = Session(model, runtime, Kernels::unoptimized).run(sample);
  Sample named;
  for (size_t i = 0; i < values.size(); ++i) named[model.graph.outputs[i].name] = values[i];
  return named;
}

// Fills in what inference could not. Dimensions stay dynamic only if the model's own inputs are.
void describe(std::vector<Value>& ports, const Sample& values, bool dynamic) {
  for (Value& port : ports) {
    port.type = values.at(port.name).type;
    if (!dynamic || !port.shape) port.shape = values.at(port.name).shape;
  }
}

// Sizes computed outside the part become constants: as inputs they would need a profile of their own to build.
void freeze_sizes(Model& part, Sample& values, const Facts& facts, const Names& asked) {
  std::erase_if(part.graph.inputs, [&](const Value& input) {
    const Tensor value = values.at(input.name);
    if (value.type != DType::i64 || value.shape.size() > 1 || value.size() > 8) return false;
    if (facts.index.producer(input.name) == nullptr || std::ranges::contains(asked, input.name)) return false;
    part.constants[input.name] = value;
    return values.erase(input.name) > 0;
  });
}

}  // namespace

ExtractResult extract(const fs::path& path, const fs::path& output, const ExtractOptions& options) {
  if (options.around.empty() == (options.from.empty() && options.to.empty())) {
    fail("say what to cut out: either --around NODE, or --from and --to with tensors.");
  }
  const Model model = load_model(path);
  const Facts facts(model, {});
  Model part =
      cut_out(facts, options.around.empty() ? named_cut(model, options)
                                            : border(facts, neighbourhood(facts, options.around, options.radius)));
  for (const std::string& name : options.from) {
    if (!std::ranges::contains(part.graph.inputs, name, &Value::name))
      fail("nothing from '{}' leads to the part's outputs. Check --from and --to.", name);
  }
  if (part.graph.nodes.empty()) fail("no node lies between those tensors. Check --from and --to.");
  const Dataset data = data_or_noise(options.data, model.graph.inputs);
  if (options.sample >= data.size)
    fail("there is no sample {}: the data has {}, counted from 0.", options.sample, data.size);
  const auto beside = [&](const char* suffix) { return fs::path(output).replace_extension(suffix); };
  std::vector<fs::path> read = data.files;
  read.append_range(model.files);
  for (const fs::path& file : {output, beside(".inputs.npz"), beside(".outputs.npz")}) check_output(file, read);

  ExtractResult result{.files = {output}, .values_from = data.label(options.sample)};
  const Sample sample = data.load(options.sample);
  const bool dynamic = std::ranges::any_of(model.graph.inputs, is_dynamic);
  std::map<fs::path, std::string> values;
  Sample inputs;
  try {
    // Only what comes before the part is run for its inputs, so the part itself may be broken.
    const Names names = part.graph.inputs | std::views::transform(&Value::name) | std::ranges::to<Names>();
    inputs = names.empty() ? Sample{} : run_named(cut_out(facts, {{}, names}), sample, options.runtime);
    describe(part.graph.inputs, inputs, dynamic);
    freeze_sizes(part, inputs, facts, options.from);
    values[beside(".inputs.npz")] = npz_bytes(inputs);
    const Sample outputs = run_named(part, inputs, options.runtime);
    describe(part.graph.outputs, outputs, dynamic);
    values[beside(".outputs.npz")] = npz_bytes(outputs);
  } catch (const Error& problem) {
    result.problem = fmt::format("no {} values: {}", values.empty() ? "input or output" : "output", problem.what());
  }
  save_model(part, output);
  // Values left by an earlier run would pass for this part's.
  for (const char* suffix : {".inputs.npz", ".outputs.npz"}) fs::remove(beside(suffix));
  for (const auto& [file, bytes] : values) write_file(result.files.emplace_back(file), bytes);
  result.summary = summarize(part, is_given(options.data) ? inputs : Sample{});
  return result;
}

}  // namespace tare
