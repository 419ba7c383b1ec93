#include "sensitivity/backward.h"

#include <algorithm>

namespace tare {
namespace {

Rule rule_for(const Node& node) {
  static const Rules rules = [] {
    Rules all = elementwise_rules();
    all.merge(layer_rules());
    all.merge(movement_rules());
    return all;
  }();
  const auto found = rules.find(node.op);
  return found == rules.end() || !node.domain.empty() ? nullptr : found->second;
}

struct Walk {
  // What one reader sends back to a tensor; an empty gradient if it cannot tell.
  struct Part {
    const Node* reader;  // null for a seed
    GradientTerm gradient;
    size_t turn;
  };

  Tape& tape;
  const Index index{tape.model.graph};
  std::unordered_set<std::string> watched;
  std::unordered_set<std::string> split;   // readers that some watch names
  std::unordered_set<std::string> active;  // changes smoothly with a watch
  std::unordered_map<std::string, std::vector<Part>> parts;
  size_t turn = 0;

  DType type(const std::string& tensor) const {
    const auto found = tape.survey.find(tensor);
    return found == tape.survey.end() ? DType::unknown : found->second.type;
  }

  void find_active() {
    active = watched;
    for (const Node& node : tape.model.graph.nodes) {
      if (std::ranges::none_of(tensors_read(node), [&](const auto& name) { return active.contains(name); })) continue;
      for (const std::string& name : node.outputs) {
        const DType kind = type(name);
        if (!name.empty() && kind != DType::i64 && kind != DType::i32 && kind != DType::boolean) active.insert(name);
      }
    }
  }

  static bool is_among(const Node* node, const Names& readers) {
    if (node == nullptr) return false;
    bool found = std::ranges::contains(readers, node->name);
    for (const Graph& body : node->bodies)
      for_each_node(body, [&](const Node& inner) { found |= std::ranges::contains(readers, inner.name); });
    return found;
  }

  Arrival gather(const std::string& tensor, const Names& readers = {}) {
    std::vector<const Part*> chosen;
    for (const Part& part : parts[tensor]) {
      if (!readers.empty() && !is_among(part.reader, readers)) continue;
      if (!part.gradient) return {.blind = true};
      chosen.push_back(&part);
    }
    Arrival sum;
    for (const Part* part : chosen)
      sum = {sum.gradient ? sum.gradient + part->gradient : part->gradient, false, part->turn};
    return sum;
  }

  bool can_apply_rule(const Node& node) const {
    const auto known = [&](const std::string& name) {
      return name.empty() || shape_of(tape.model, tape.survey, name) != nullptr;
    };
    return rule_for(node) != nullptr && std::ranges::all_of(node.inputs, known) && known(node.outputs[0]) &&
           (type(node.outputs[0]) == DType::f32 || node.is_any({"Cast", "QuantizeLinear"}));
  }

  // Takes Mul(x, Sigmoid(x)) in one step, if nobody asks for the gradients within.
  bool send_through_swish(const Node& node, const GradientTerm& g) {
    if (!node.is("Mul")) return false;
    for (const size_t side : {0, 1}) {
      const std::string &x = node.inputs[side], &s = node.inputs[1 - side];
      const Node* sigmoid = index.producer(s);
      if (sigmoid == nullptr || !sigmoid->is("Sigmoid") || sigmoid->inputs[0] != x || !active.contains(x) ||
          watched.contains(s) || split.contains(node.name) || split.contains(sigmoid->name))
        continue;
      parts[x].push_back({&node, swish_gradient(g, {&tape, x}, {&tape, s}), turn});
      return true;
    }
    return false;
  }

  void send_back(const Node& node) {
    ++turn;
    std::vector<GradientTerm> gradients;
    bool blind = false, reached = false;
    for (const std::string& name : node.outputs) {
      const Arrival arrival = gather(name);
      blind |= arrival.blind || (arrival.gradient && !gradients.empty() && !node.is("Split"));
      reached |= arrival.blind || arrival.gradient;
      gradients.push_back(arrival.gradient);
    }
    if (!reached) return;
    if (blind || !can_apply_rule(node)) {
      for (const std::string& name : tensors_read(node)) {
        if (active.contains(name)) parts[name].push_back({&node, {}, turn});
      }
      return;
    }
    if (send_through_swish(node, gradients[0])) return;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!active.contains(node.inputs[i])) continue;
      const Step step{node, i, {&tape, node.inputs[i]}, {&tape, node.outputs[0]}, gradients[0], gradients};
      parts[node.inputs[i]].push_back({&node, rule_for(node)(step), turn});
    }
  }
};

}  // namespace

std::vector<Arrival> differentiate(Tape& tape, const Names& outputs, const std::vector<GradientTerm>& seeds,
                                   const std::vector<Watch>& watches) {
  Walk walk{tape};
  for (const Watch& watch : watches) {
    walk.watched.insert(watch.tensor);
    walk.split.insert(watch.readers.begin(), watch.readers.end());
  }
  walk.find_active();
  for (size_t i = 0; i < outputs.size(); ++i) walk.parts[outputs[i]].push_back({nullptr, seeds[i], 0});
  for (const Node& node : tape.model.graph.nodes | std::views::reverse) walk.send_back(node);

  std::unordered_set<std::string> outermost;
  for (const Value& input : tape.model.graph.inputs) outermost.insert(input.name);
  for (const Node& node : tape.model.graph.nodes) outermost.insert(node.outputs.begin(), node.outputs.end());
  std::vector<Arrival> arrivals;
  for (const Watch& watch : watches)
    arrivals.push_back(outermost.contains(watch.tensor) ? walk.gather(watch.tensor, watch.readers)
                                                        : Arrival{.blind = true});
  return arrivals;
}

}  // namespace tare
