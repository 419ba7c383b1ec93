#include "compare/pairing.h"

#include <algorithm>
#include <cmath>

#include "model/layer.h"

namespace tare {
namespace {

// Tools exchange these for each other.
std::string_view family(const Node& node) {
  return node.is("Gemm") ? "MatMul" : node.is("Clip") ? "Relu" : std::string_view(node.op);
}

// Nodes that one model may have and the other not.
bool is_optional(const Node& node) { return node.is_any({"Relu", "Clip", "Identity", "Cast"}); }

struct Side {
  const Model& model;
  const Index index{model.graph};
  std::vector<const Node*> nodes;

  explicit Side(const Model& given) : model(given) {
    for_each_node(model.graph, [&](const Node& node) { nodes.push_back(&node); });
  }

  Shape weight_size(const Node& node) const {
    const Tensor* weight = is_layer(node) ? model.constant(node, 1) : nullptr;
    const auto layout = weight != nullptr ? weight_layout(node, weight->shape) : std::nullopt;
    return layout ? Shape{layout->groups, layout->outputs, layout->inputs, layout->taps} : Shape{};
  }
};

// How far the signs agree where neither is zero: 1 if all do, 0 by chance.
double sign_agreement(std::span<const float> a, std::span<const float> b) {
  const size_t step = (a.size() / 2048) | 1;
  double agreed = 0, counted = 0;
  for (size_t i = 0; i < a.size(); i += step) {
    if (a[i] == 0 || b[i] == 0) continue;
    agreed += (a[i] > 0) == (b[i] > 0) ? 1 : -1;
    ++counted;
  }
  // Less what chance gives, so that a few weights prove nothing.
  return counted > 0 ? agreed / counted - 2 / std::sqrt(counted) : 0;
}

struct Pairer {
  Side reference, other;
  Pairs pairs;
  std::unordered_set<const Node*> taken;

  bool fits(const Node& mine, const Node* theirs) const {
    return theirs != nullptr && !taken.contains(theirs) && !pairs.contains(mine.name) &&
           family(mine) == family(*theirs) && other.weight_size(mine) == reference.weight_size(*theirs);
  }
  void join(const Node& mine, const Node* theirs) {
    if (!fits(mine, theirs)) return;
    pairs[mine.name] = theirs;
    taken.insert(theirs);
  }

  // Exporters number nodes, so two exports can give one name to different layers: the weights must agree too.
  void by_name() {
    std::unordered_map<std::string, const Node*> named;
    for (const Node* node : reference.nodes) named[node->name] = node;
    const auto agrees = [&](const Node& mine, const Node* theirs) {
      if (!fits(mine, theirs) || element_count(other.weight_size(mine)) < 256) return true;
      return sign_agreement(weight_rows(other.model, mine), weight_rows(reference.model, *theirs)) > 0.2;
    };
    for (const Node* node : other.nodes) {
      if (agrees(*node, named[node->name])) join(*node, named[node->name]);
    }
    for (const Node* node : other.nodes) {
      const Node* writer = reference.index.producer(node->outputs[0]);
      if (agrees(*node, writer)) join(*node, writer);
    }
  }

  void by_weights() {
    std::map<Shape, std::vector<std::pair<const Node*, std::vector<float>>>> open;
    for (const Node* node : reference.nodes) {
      if (!taken.contains(node) && !reference.weight_size(*node).empty())
        open[reference.weight_size(*node)].emplace_back(node, weight_rows(reference.model, *node));
    }
    for (const Node* node : other.nodes) {
      if (pairs.contains(node->name) || !open.contains(other.weight_size(*node))) continue;
      const std::vector<float> rows = weight_rows(other.model, *node);
      const Node* best = nullptr;
      double most = 0.5;
      for (const auto& [candidate, values] : open[other.weight_size(*node)]) {
        const double agreement = fits(*node, candidate) ? sign_agreement(rows, values) : 0;
        if (agreement > most) most = agreement, best = candidate;
      }
      join(*node, best);
    }
  }

  // The float model's name for a tensor, or for the one from which it comes through nodes that were added.
  std::string counterpart(const std::string& tensor) const {
    const Node* writer = other.index.producer(tensor);
    if (writer == nullptr) {
      const auto &mine = other.model.graph.inputs, &theirs = reference.model.graph.inputs;
      const size_t place = std::ranges::find(mine, tensor, &Value::name) - mine.begin();
      if (place == mine.size() || std::ranges::contains(theirs, tensor, &Value::name))
        return place < mine.size() ? tensor : "";
      return place < theirs.size() ? theirs[place].name : "";
    }
    if (const auto found = pairs.find(writer->name); found != pairs.end()) {
      const size_t place = std::ranges::find(writer->outputs, tensor) - writer->outputs.begin();
      return place < found->second->outputs.size() ? found->second->outputs[place] : "";
    }
    const bool added =
        is_optional(*writer) || (writer->is_any({"Mul", "Add", "Sub"}) && other.model.constant(*writer, 1) != nullptr);
    return added ? counterpart(writer->inputs[0]) : "";
  }

  void join_reader(const Node& node, size_t input, const std::string& tensor) {
    for (const auto& [reader, place] : reference.index.readers(tensor)) {
      if (place == input || node.is_any({"Add", "Mul"})) join(node, reader);
      if (is_optional(*reader) && !taken.contains(reader)) join_reader(node, input, reader->outputs[0]);
    }
  }

  void by_structure() {
    for (const Node* node : other.nodes) {
      for (size_t i = 0; i < node->inputs.size() && !pairs.contains(node->name); ++i)
        join_reader(*node, i, counterpart(node->inputs[i]));
    }
  }
};

}  // namespace

std::vector<float> weight_rows(const Model& model, const Node& layer) {
  const Tensor* weight = is_layer(layer) ? model.constant(layer, 1) : nullptr;
  const auto layout =
      weight != nullptr && weight->type == DType::f32 ? weight_layout(layer, weight->shape) : std::nullopt;
  return layout ? to_rows(*layout, weight->values()) : std::vector<float>{};
}

Pairs pair_nodes(const Model& reference, const Model& other) {
  Pairer pairer{Side(reference), Side(other)};
  pairer.by_name();
  pairer.by_weights();
  pairer.by_structure();
  return std::move(pairer.pairs);
}

}  // namespace tare
