// An ONNX model as plain data. Loading establishes what every pass relies on:
//   - local functions are inlined, and nodes are in an order that can run;
//   - every tensor and every node has a name that is unique across all nested graphs;
//   - all constants (initializers and Constant nodes, of any scope) live in one map, and are never graph inputs.
// A rewrite may append nodes anywhere in the right graph and leave dead ones behind; `tidy` restores the order.
#pragma once

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include "tare/tensor.h"

namespace tare {

using Names = std::vector<std::string>;
using Ints = std::vector<int64_t>;

// A serialized AttributeProto of a kind that no pass looks into.
struct Opaque {
  std::string bytes;
};

using Attribute = std::variant<int64_t, float, std::string, Ints, std::vector<float>, Names, Tensor, Opaque>;
using Attributes = std::map<std::string, Attribute>;

// A declared or inferred tensor.
struct Value {
  std::string name;
  DType type = DType::unknown;  // also for sequences and maps
  std::optional<Shape> shape;   // none: unknown rank
  Names dimension_names;        // beside `shape`; empty where a dimension has none
  std::string rest;             // serialized ValueInfoProto with all else: doc string, a type that is no tensor
};

inline bool is_dynamic(const Value& value) { return value.shape && std::ranges::contains(*value.shape, -1); }

struct Graph;

struct Node {
  std::string op;
  Names inputs, outputs;  // an empty name is an omitted optional one
  Attributes attributes;
  std::string name;
  std::string domain;         // empty for ONNX's own operators
  std::vector<Graph> bodies;  // of If, Loop and Scan

  bool is(std::string_view type) const { return op == type && domain.empty(); }
  bool is_any(std::initializer_list<std::string_view> types) const;
  bool has_input(size_t index) const { return index < inputs.size() && !inputs[index].empty(); }
  int64_t integer(const std::string& key, int64_t otherwise) const;
  float real(const std::string& key, float otherwise) const;
  std::string text(const std::string& key, const std::string& otherwise) const;
  Ints integers(const std::string& key, const Ints& otherwise = {}) const;
};

struct Graph {
  std::string name;
  std::string role;  // for a body, the attribute that holds it: "then_branch", "body", ...
  std::vector<Value> inputs, outputs;
  std::vector<Node> nodes;
};

struct Model {
  Graph graph;
  std::map<std::string, Tensor> constants;
  int opset = 0;
  std::map<std::string, int> other_opsets;
  std::map<std::string, std::string> metadata;
  std::vector<Value> declared;  // the file's types for results of custom operators, which inference cannot find
  std::string header;           // serialized ModelProto with all else: producer, doc string, IR version
  Names files;                  // that it was read from: the model and its external data

  const Tensor* constant(const std::string& name) const;
  const Tensor* constant(const Node& node, size_t input) const;
};

// Visits the graph and all nested ones, innermost first, so that `visit` may add and remove nodes.
void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit);
// Visits all nodes in running order, a body's before the node that owns it.
void for_each_node(Graph& graph, const std::function<void(Node&)>& visit);
void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit);

// A node's inputs, and the outer tensors that its bodies read.
Names tensors_read(const Node& node);

// The constants, and the tensors of the main graph and its bodies that are computed from them alone.
std::unordered_set<std::string> stemming_from_constants(const Model& model);

// Who writes and who reads each tensor, across all scopes. Adding or removing a node invalidates it.
struct Index {
  struct Use {
    const Node* node;
    size_t input;
  };
  std::unordered_map<std::string, const Node*> producers;
  std::unordered_map<std::string, std::vector<Use>> uses;
  std::unordered_set<std::string> outputs;  // of the main graph or a body

  explicit Index(const Graph& graph);
  const Node* producer(const std::string& tensor) const;
  std::span<const Use> readers(const std::string& tensor) const;
  // The one node that reads the tensor, once; null if anything else needs it too.
  const Node* sole_reader(const std::string& tensor) const;
};

// Sorts the nodes, and drops nodes and constants that no output needs. Throws on a cycle.
void tidy(Model& model);
// Only the sorting.
void sort_nodes(Graph& graph);

// Adds nodes and constants to a model under names that clash with none in any scope.
class Editor {
 public:
  explicit Editor(Model& model);
  std::string fresh(const std::string& wish);
  std::string constant(const std::string& wish, Tensor value);
  std::string ints(const Ints& values);
  std::string scalar(float value);
  // Appends a node with one result, named after `wish`, and returns that name.
  std::string add(std::vector<Node>& nodes, const std::string& wish, const std::string& op, Names inputs,
                  Attributes attributes = {});

 private:
  Model& model_;
  std::unordered_map<std::string, int> taken_;  // name, and the last suffix tried for it
};

}  // namespace tare
