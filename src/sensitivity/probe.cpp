#include "sensitivity/probe.h"

#include <malloc.h>

#include <algorithm>
#include <stdexcept>

#include "sensitivity/backward.h"
#include "sensitivity/nudge.h"
#include "sensitivity/recompute.h"

namespace tare {
namespace {

void set_outputs(Model& model, const Names& tensors) {
  model.graph.outputs.clear();
  for (const std::string& name : tensors) model.graph.outputs.push_back({name, DType::f32});
}

// The hooks that show watches, and all that they need. ONNX Runtime starts from the last node that nothing reads, so
// in this order each runs as soon as its gradient is complete.
void finish(Tape& tape, const GradientTerm& seeded, const std::vector<Watch>& watches,
            const std::vector<Arrival>& arrivals) {
  std::vector<size_t> order;
  for (size_t i = 0; i < watches.size(); ++i) {
    if (!arrivals[i].blind) order.push_back(i);
  }
  std::ranges::stable_sort(order, std::greater{}, [&](size_t i) { return arrivals[i].turn; });
  const std::string done = seeded.then("Identity").name;
  std::vector<Node> hooks;
  for (const size_t i : order) {
    Names inputs{watches[i].shown.empty() ? watches[i].tensor : watches[i].shown};
    if (arrivals[i].gradient) inputs.push_back(arrivals[i].gradient.name);
    hooks.push_back(hook_node(tape.editor, tape.kernels.size() + i, inputs));
  }
  recompute_cheap_tensors(tape, hooks);
  Names needed{done};
  for (const Node& hook : hooks) needed.append_range(hook.inputs);
  Graph& graph = tape.model.graph;
  std::ranges::move(tape.nodes, std::back_inserter(graph.nodes));
  set_outputs(tape.model, needed);
  tidy(tape.model);
  graph.outputs.resize(1);
  std::ranges::move(hooks, std::back_inserter(graph.nodes));
}

}  // namespace

// Hook 0 asks for the seeds, and hook 1 + i hands in that of output i. Kernels follow, and then the watches.
struct Probe::State {
  size_t outputs;
  std::vector<Kernel> kernels;
  Session session;
  std::optional<Nudger> nudger;
};

Probe::Probe(const Model& model, const Survey& survey, const Names& outputs, const std::vector<Watch>& watches,
             const Runtime& runtime) {
  Model both = model;
  Tape tape{both, survey};
  std::vector<GradientTerm> results, seeds;
  for (const std::string& name : outputs) results.push_back({&tape, name});
  const GradientTerm seeded = results.at(0).then(Kernel{}, {results.begin() + 1, results.end()});
  for (size_t i = 0; i < outputs.size(); ++i) seeds.push_back(seeded.then(Kernel{}, {}));
  const std::vector<Arrival> arrivals = differentiate(tape, outputs, seeds, watches);
  finish(tape, seeded, watches, arrivals);

  std::vector<size_t> blind;
  for (size_t i = 0; i < watches.size(); ++i) {
    if (arrivals[i].blind) blind.push_back(i);
  }
  std::optional<Nudger> nudger;
  if (!blind.empty()) {
    Model forward = model;
    set_outputs(forward, outputs);
    nudger.emplace(std::move(forward), watches, std::move(blind), runtime);
  }
  state_ = std::make_shared<State>(outputs.size(), std::move(tape.kernels), Session(both, runtime, Kernels::backward),
                                   std::move(nudger));
  // The runs are the peak of a whole job, and their threads cannot reuse what other threads have freed.
  malloc_trim(0);
}

void Probe::run(const Sample& sample, const Seed& seed, const See& see) const {
  const auto& [outputs, kernels, session, nudger] = *state_;
  std::vector<Tensor> seeds;
  session.run(sample, [&](size_t id, std::span<const Tensor> inputs) -> Tensor {
    if (id == 0) {
      seeds = seed(inputs);
      if (!std::ranges::equal(seeds, inputs, {}, &Tensor::shape, &Tensor::shape))
        throw std::logic_error("the seeds must have the shapes of the outputs");
    } else if (id <= outputs) {
      return seeds[id - 1];
    } else if (id < kernels.size()) {
      kernels[id](inputs);
    } else {
      see(id - kernels.size(), inputs[0],
          inputs.size() > 1 ? inputs[1] : make_tensor(inputs[0].shape, std::vector<float>(inputs[0].size())));
    }
    return {};
  });
  if (nudger) nudger->run(sample, seeds, see);
}

}  // namespace tare
