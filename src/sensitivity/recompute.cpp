#include "sensitivity/recompute.h"

namespace tare {
namespace {

int64_t size_of(const Tape& tape, const std::string& tensor) {
  const Shape* shape = shape_of(tape.model, tape.survey, tensor);
  return shape != nullptr ? element_count(*shape) : 0;
}

// Attention's scores are worth a second product: they grow with the square of the sequence, and their factors do not.
bool outgrows_its_factors(const Tape& tape, const Node& product) {
  return tape.model.constant(product, 0) == nullptr && tape.model.constant(product, 1) == nullptr &&
         size_of(tape, product.outputs[0]) > 2 * (size_of(tape, product.inputs[0]) + size_of(tape, product.inputs[1]));
}

bool is_cheap(const Tape& tape, const Node& node) {
  static const Rules elementwise = elementwise_rules();
  if (node.is("MatMul")) return outgrows_its_factors(tape, node);
  return (node.domain.empty() && elementwise.contains(node.op) && !node.is("Dropout")) ||
         node.is_any({"Concat", "Split", "Slice", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten"});
}

// Their rules look for the result among the inputs. A copy may differ in the last bit from what was fused the first
// time, so the result must come from the copy too.
bool picks_an_input(const Node& node) { return node.is_any({"MaxPool", "Max", "Min", "Clip"}); }

}  // namespace

void recompute_cheap_tensors(Tape& tape, std::span<Node> hooks) {
  const Graph& forward = tape.model.graph;
  const size_t readers = tape.nodes.size();
  const std::unordered_set<std::string> fixed = stemming_from_constants(tape.model);
  std::unordered_set<std::string> at_hand = fixed;
  for (const Value& input : forward.inputs) at_hand.insert(input.name);
  for (const Node& node : tape.nodes) at_hand.insert_range(node.inputs);
  for (const Node& node : hooks) at_hand.insert_range(node.inputs);
  // A small operand, such as a mask or a shape, may stay for the copy's sake.
  const auto has_operands = [&](const Node& node) {
    return std::ranges::all_of(node.inputs, [&](const std::string& name) {
      return at_hand.contains(name) || 4 * size_of(tape, name) <= size_of(tape, node.outputs[0]);
    });
  };

  std::unordered_map<std::string, std::string> copies;
  const auto read_copies = [&](Node& node) {
    for (std::string& name : node.inputs) name = copies.contains(name) ? copies[name] : name;
  };
  for (Node node : forward.nodes) {
    // ONNX Runtime would keep a Conv's result in two layouts, if some readers could take either. None sees past this.
    if (node.is("Conv") && at_hand.contains(node.outputs[0])) {
      const GradientTerm result{&tape, node.outputs[0]};
      copies[result.name] = result.reshaped(result.shape()).name;
    }
    const bool is_copied = picks_an_input(node) || (is_cheap(tape, node) && has_operands(node));
    if (!is_copied || fixed.contains(node.outputs[0])) continue;
    at_hand.insert_range(node.outputs);
    read_copies(node);
    node.name = tape.editor.fresh(node.name);
    for (std::string& name : node.outputs) {
      if (!name.empty()) name = copies.emplace(name, tape.editor.fresh(name)).first->second;
    }
    tape.nodes.push_back(std::move(node));
  }
  std::ranges::for_each(std::span(tape.nodes).first(readers), read_copies);
  std::ranges::for_each(hooks, read_copies);
}

}  // namespace tare
