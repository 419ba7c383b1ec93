#include "model/graph.h"

#include <algorithm>
#include <queue>
#include <ranges>

#include "base/fail.h"

namespace tare {
namespace {

template <class T>
T attribute(const Node& node, const std::string& key, const T& otherwise) {
  const auto found = node.attributes.find(key);
  if (found == node.attributes.end()) return otherwise;
  if (const T* value = std::get_if<T>(&found->second)) return *value;
  fail("node '{}': attribute '{}' has the wrong type for {}. Export the model again.", node.name, key, node.op);
}

void drop_unneeded(Graph& graph, std::unordered_set<std::string>& needed) {
  for (const Value& output : graph.outputs) needed.insert(output.name);
  std::vector<Node> kept;
  for (Node& node : graph.nodes | std::views::reverse) {
    if (std::ranges::none_of(node.outputs, [&](const auto& name) { return !name.empty() && needed.contains(name); })) {
      continue;
    }
    for (Graph& body : node.bodies) drop_unneeded(body, needed);
    needed.insert(node.inputs.begin(), node.inputs.end());
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

// Always takes the earliest node that is ready, so that a sorted graph stays as it is.
void sort_one(Graph& graph) {
  const size_t count = graph.nodes.size();
  std::unordered_map<std::string_view, size_t> producer;
  for (size_t i = 0; i < count; ++i) {
    for (const std::string& name : graph.nodes[i].outputs) producer[name] = i;
  }
  std::vector<std::vector<size_t>> followers(count);
  std::vector<size_t> missing(count), order;
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < count; ++i) {
    for (const std::string& name : tensors_read(graph.nodes[i])) {
      if (const auto found = producer.find(name); found != producer.end()) {
        followers[found->second].push_back(i);
        ++missing[i];
      }
    }
    if (missing[i] == 0) ready.push(i);
  }
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const size_t follower : followers[order.back()]) {
      if (--missing[follower] == 0) ready.push(follower);
    }
  }
  if (order.size() < count) {
    const auto stuck = std::ranges::find_if(missing, [](size_t inputs) { return inputs > 0; }) - missing.begin();
    fail("node '{}' waits on a cycle in the graph. Export the model again.", graph.nodes[stuck].name);
  }
  std::vector<Node> sorted;
  sorted.reserve(count);
  for (const size_t i : order) sorted.push_back(std::move(graph.nodes[i]));
  graph.nodes = std::move(sorted);
}

}  // namespace

bool Node::is_any(std::initializer_list<std::string_view> types) const {
  return domain.empty() && std::ranges::contains(types, op);
}
int64_t Node::integer(const std::string& key, int64_t otherwise) const { return attribute(*this, key, otherwise); }
float Node::real(const std::string& key, float otherwise) const { return attribute(*this, key, otherwise); }
std::string Node::text(const std::string& key, const std::string& otherwise) const {
  return attribute(*this, key, otherwise);
}
Ints Node::integers(const std::string& key, const Ints& otherwise) const { return attribute(*this, key, otherwise); }

const Tensor* Model::constant(const std::string& name) const {
  const auto found = constants.find(name);
  return found == constants.end() ? nullptr : &found->second;
}

const Tensor* Model::constant(const Node& node, size_t input) const {
  return node.has_input(input) ? constant(node.inputs[input]) : nullptr;
}

void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit) {
  for (Node& node : graph.nodes) {
    for (Graph& body : node.bodies) for_each_graph(body, visit);
  }
  visit(graph);
}

void for_each_node(Graph& graph, const std::function<void(Node&)>& visit) {
  for (Node& node : graph.nodes) {
    for (Graph& body : node.bodies) for_each_node(body, visit);
    visit(node);
  }
}

void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit) {
  for (const Node& node : graph.nodes) {
    for (const Graph& body : node.bodies) for_each_node(body, visit);
    visit(node);
  }
}

Names tensors_read(const Node& node) {
  Names read = node.inputs;
  std::erase(read, "");
  for (const Graph& body : node.bodies) {
    std::unordered_set<std::string> seen;
    for (const Value& input : body.inputs) seen.insert(input.name);
    for (const Node& inner : body.nodes) seen.insert(inner.outputs.begin(), inner.outputs.end());
    const auto note = [&](const std::string& name) {
      if (seen.insert(name).second) read.push_back(name);
    };
    for (const Node& inner : body.nodes) std::ranges::for_each(tensors_read(inner), note);
    for (const Value& output : body.outputs) note(output.name);
  }
  return read;
}

std::unordered_set<std::string> stemming_from_constants(const Model& model) {
  std::unordered_set<std::string> names(std::from_range, model.constants | std::views::keys);
  for_each_node(model.graph, [&](const Node& node) {
    if (std::ranges::all_of(tensors_read(node), [&](const auto& name) { return names.contains(name); }))
      names.insert_range(node.outputs);
  });
  return names;
}

Index::Index(const Graph& graph) {
  for (const Value& output : graph.outputs) outputs.insert(output.name);
  for_each_node(graph, [&](const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.has_input(i)) uses[node.inputs[i]].push_back({&node, i});
    }
    for (const std::string& name : node.outputs) {
      if (!name.empty()) producers[name] = &node;
    }
    for (const Graph& body : node.bodies) {
      for (const Value& output : body.outputs) outputs.insert(output.name);
    }
  });
}

const Node* Index::producer(const std::string& tensor) const {
  const auto found = producers.find(tensor);
  return found == producers.end() ? nullptr : found->second;
}

std::span<const Index::Use> Index::readers(const std::string& tensor) const {
  const auto found = uses.find(tensor);
  return found == uses.end() ? std::span<const Use>{} : found->second;
}

const Node* Index::sole_reader(const std::string& tensor) const {
  const auto found = readers(tensor);
  return found.size() == 1 && !outputs.contains(tensor) ? found[0].node : nullptr;
}

void sort_nodes(Graph& graph) { for_each_graph(graph, sort_one); }

void tidy(Model& model) {
  sort_nodes(model.graph);
  std::unordered_set<std::string> needed;
  drop_unneeded(model.graph, needed);
  std::erase_if(model.constants, [&](const auto& entry) { return !needed.contains(entry.first); });
}

Editor::Editor(Model& model) : model_(model) {
  for (const auto& name : model.constants | std::views::keys) taken_[name];
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Value& input : graph.inputs) taken_[input.name];
    for (const Node& node : graph.nodes) {
      taken_[node.name];
      for (const std::string& name : node.outputs) taken_[name];
    }
  });
}

std::string Editor::fresh(const std::string& wish) {
  std::string name = wish;
  while (!taken_.try_emplace(name).second) name = fmt::format("{}_{}", wish, ++taken_[wish]);
  return name;
}

std::string Editor::constant(const std::string& wish, Tensor value) {
  return model_.constants.emplace(fresh(wish), std::move(value)).first->first;
}

std::string Editor::ints(const Ints& values) { return constant("ints", make_tensor({std::ssize(values)}, values)); }

std::string Editor::scalar(float value) { return constant("scalar", make_tensor<float>({}, {value})); }

std::string Editor::add(std::vector<Node>& nodes, const std::string& wish, const std::string& op, Names inputs,
                        Attributes attributes) {
  const std::string name = fresh(wish);
  nodes.push_back({op, std::move(inputs), {name}, std::move(attributes), name});
  return name;
}

}  // namespace tare
