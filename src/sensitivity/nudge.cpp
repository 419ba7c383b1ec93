#include "sensitivity/nudge.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace tare {
namespace {

// Of the tensor's root mean square: far above rounding, and about the size of INT8's error.
constexpr double noise_level = 0.01;

struct NoiseInserter {
  Editor editor;
  const std::vector<Watch>& watches;
  const std::vector<size_t>& blind;

  // Makes `tensor` name itself plus the result of each watch's hook, if one of `readers` is watched.
  void reroute(std::string& tensor, const Names& readers, std::vector<Node>& nodes) {
    const std::string clean = tensor;
    for (const size_t id : blind) {
      const Watch& watch = watches[id];
      if (watch.tensor != clean) continue;
      if (!watch.readers.empty() && std::ranges::find_first_of(readers, watch.readers) == readers.end()) continue;
      nodes.push_back(hook_node(editor, id, {clean, watch.shown.empty() ? clean : watch.shown}));
      tensor = editor.add(nodes, "nudged", "Add", {tensor, nodes.back().outputs[0]});
    }
  }

  void insert(Graph& graph, const Names& owners) {
    std::vector<Node> nodes;
    for (Node& node : graph.nodes) {
      Names readers = owners;
      readers.push_back(node.name);
      const auto makes_shown = [&](size_t id) {
        return watches[id].shown == node.outputs[0] && watches[id].tensor == node.inputs.back();
      };
      if (node.inputs.empty() || std::ranges::none_of(blind, makes_shown)) {
        for (std::string& input : node.inputs) reroute(input, readers, nodes);
      }
      for (Graph& body : node.bodies) insert(body, readers);
      nodes.push_back(std::move(node));
    }
    for (Value& output : graph.outputs) reroute(output.name, owners, nodes);
    graph.nodes = std::move(nodes);
  }
};

Model with_noise(Model model, const std::vector<Watch>& watches, const std::vector<size_t>& blind) {
  NoiseInserter{Editor(model), watches, blind}.insert(model.graph, {});
  tidy(model);
  return model;
}

Tensor random_signs(const Shape& shape, double size, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(element_count(shape));
  for (float& value : values) value = static_cast<float>(random() % 2 == 0 ? size : -size);
  return make_tensor(shape, std::move(values));
}

double noise_size(const Tensor& tensor) {
  double squares = 0;
  for (const double value : tensor.values()) squares += std::isfinite(value) ? value * value : 0;
  return noise_level * (squares > 0 ? std::sqrt(squares / static_cast<double>(tensor.size())) : 1);
}

double weighted_change(const Tensor& before, const Tensor& after, const Tensor& seed) {
  if (before.shape != after.shape || before.shape != seed.shape) return 0;
  const auto a = before.values(), b = after.values(), r = seed.values();
  double sum = 0;
  for (size_t i = 0; i < r.size(); ++i) {
    if (const double change = r[i] * (b[i] - a[i]); std::isfinite(change)) sum += change * change;
  }
  return sum;
}

}  // namespace

Nudger::Nudger(Model model, const std::vector<Watch>& watches, std::vector<size_t> blind, const Runtime& runtime)
    : blind_(std::move(blind)), session_(with_noise(std::move(model), watches, blind_), runtime) {}

void Nudger::run(const Sample& sample, std::span<const Tensor> seeds, const See& see) const {
  const Tensor nothing = make_tensor<float>({}, {0});
  std::unordered_set<size_t> reached;
  const std::vector<Tensor> before = session_.run(sample, [&](size_t id, std::span<const Tensor>) {
    reached.insert(id);
    return nothing;
  });
  for (const size_t watch : blind_) {
    if (!reached.contains(watch)) continue;
    Tensor value;
    double size = 0, change = 0;
    const std::vector<Tensor> after = session_.run(sample, [&](size_t id, std::span<const Tensor> inputs) {
      if (id != watch) return nothing;
      if (size == 0) value = make_tensor(inputs[1].shape, to_vector<float>(inputs[1])), size = noise_size(inputs[0]);
      return random_signs(inputs[0].shape, size, 2 * watch);
    });
    for (size_t i = 0; i < seeds.size(); ++i) change += weighted_change(before[i], after[i], seeds[i]);
    const double gradient = std::sqrt(change / static_cast<double>(value.size())) / size;
    see(watch, value, random_signs(value.shape, gradient, 2 * watch + 1));
  }
}

}  // namespace tare
