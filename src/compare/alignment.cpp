#include "compare/alignment.h"

#include <algorithm>

#include "compare/forms.h"
#include "compare/weights.h"
#include "model/fold.h"
#include "model/layer.h"
#include "model/opset.h"
#include "run/simulate.h"
#include "target/facts.h"

namespace tare {
namespace {

Model simulate(const Model& qdq) {
  Model model = with_half_rounding(qdq);
  if (model.opset < 19) convert_opset(model, 19);
  return model;
}

std::unordered_map<std::string, std::string> precisions_of(const Model& qdq) {
  const Facts facts(qdq, {});
  std::unordered_map<std::string, std::string> precisions;
  for_each_node(qdq.graph, [&](const Node& node) {
    const auto is_integer = [&](size_t i) { return facts.dequantizer(node, i) != nullptr; };
    const std::string real = facts.type(node.outputs[0]) == DType::f16 ? "fp16" : "fp32";
    const bool weight = is_layer(node) && is_integer(1);
    const bool all = is_layer(node) ? weight && is_integer(0) : is_integer(0) || is_integer(1);
    precisions[node.name] = all ? "int8" : weight ? real + ", int8 weights" : real;
  });
  return precisions;
}

struct Charger {
  const Model& reference;
  const Alignment& alignment;
  const Model& model = alignment.stripped.model;
  const Index index{model.graph}, reference_index{reference.graph};

  bool is_paired(const Node& node) const { return alignment.pairs.contains(node.name) && !node.is("Identity"); }
  // An error at such a node's input is still the same error to whoever reads on.
  bool hands_on(const Node& node) const {
    return !is_layer(node) && (!is_paired(node) || moves_data(node) || node.is_any({"Concat", "Resize", "Pad"}));
  }

  void find_readers(const std::string& tensor, std::vector<const Node*>& readers, std::set<const Node*>& seen) const {
    for (const auto& [node, input] : index.readers(tensor)) {
      if (node->is_any({"Shape", "Size"}) || !seen.insert(node).second) continue;
      if (!hands_on(*node)) {
        readers.push_back(node);
        continue;
      }
      for (const std::string& output : node->outputs) find_readers(output, readers, seen);
    }
  }

  // The nearest node before the tensor that `passes` does not accept.
  const Node* writer(const std::string& tensor, const std::function<bool(const Node&)>& passes) const {
    const Node* node = index.producer(tensor);
    if (node == nullptr || node->inputs.empty() || !passes(*node)) return node;
    return writer(node->inputs[model.constant(*node, 0) != nullptr && node->has_input(1) ? 1 : 0], passes);
  }

  // An integer tensor is charged to the layer that reads it, else to any reader, else to its writer. An FP16 result is
  // charged to the node that computes it.
  void charge(ErrorSource& source) const {
    // No one input of a Concat answers for the scale that they all share.
    const Node* maker = writer(source.shown, [&](const Node& node) {
      return hands_on(node) && !(node.is("Concat") && is_paired(node) && source.kind != ErrorSource::Kind::half);
    });
    std::vector<const Node*> readers;
    std::set<const Node*> seen;
    if (source.kind != ErrorSource::Kind::half || maker == nullptr) find_readers(source.tensor, readers, seen);
    // A layer that reads it through a Concat sees other tensors too, so one that reads it alone comes first.
    std::ranges::stable_partition(readers, [&](const Node* node) {
      const Node* before = writer(node->inputs[0], [&](const Node& step) {
        return hands_on(step) && !step.is("Concat") && step.outputs[0] != source.tensor;
      });
      return before == nullptr || !before->is("Concat");
    });
    std::ranges::stable_partition(readers, [](const Node* node) { return is_layer(*node); });
    const Node* charged = !readers.empty() ? readers[0] : maker != nullptr ? maker : index.producer(source.tensor);
    source.node = charged->name;
    for (const Node* reader : readers | std::views::drop(1)) {
      if (is_layer(*reader)) source.also_read_by.push_back(alignment.name_of(*reader));
    }
  }

  // Replaces the guess that a Q stands for a Relu by what the float model has there.
  void settle_clamp(ErrorSource& source) const {
    const Node* maker = writer(source.shown, [&](const Node& node) { return !is_paired(node) && !is_layer(node); });
    if (maker != nullptr && is_paired(*maker) && maker->is_any({"Relu", "Clip"}) && !maker->has_input(2) &&
        alignment.pairs.at(maker->name)->has_input(2) && source.grid.scales.size() == 1) {
      source.ceiling = source.grid.high();  // the Q has taken over the Clip's upper bound
      return;
    }
    if (source.floor != 0 || (maker != nullptr && !is_paired(*maker))) return;
    source.floor = -INFINITY;
    source.ceiling = INFINITY;
    if (maker == nullptr) return;
    const Names& results = alignment.pairs.at(maker->name)->outputs;
    const size_t place = std::ranges::find(maker->outputs, source.shown) - maker->outputs.begin();
    const Node* next = reference_index.sole_reader(results[place < results.size() ? place : 0]);
    if (next == nullptr || !next->is_any({"Relu", "Clip"})) return;
    source.floor = 0;
    if (const Tensor* ceiling = reference.constant(*next, 2)) source.ceiling = to_vector<float>(*ceiling)[0];
  }
};

// Equalization shows in the weights of at least two layers, or in a Mul, Add or batch norm that the float model
// lacks.
bool is_rescaled(const Model& reference, const Alignment& alignment) {
  const Model& model = alignment.folded;
  const Index index(model.graph);
  int evidence = 0;
  for_each_node(model.graph, [&](const Node& node) {
    if (evidence >= 2) return;
    if (const auto pair = alignment.pairs.find(node.name); pair != alignment.pairs.end()) {
      evidence += differs_by_gains(reference, *pair->second, model, node) ? 1 : 0;
    } else if (node.is_any({"Mul", "Add", "Sub", "BatchNormalization"}) && model.constant(node, 1) != nullptr) {
      const Node* before = index.producer(node.inputs[0]);
      if (before == nullptr || !before->is("MatMul")) evidence += 2;  // else the bias of what was a Gemm
    }
  });
  return evidence >= 2;
}

}  // namespace

std::string Alignment::counterpart(const Model& reference, const std::string& tensor) const {
  const auto &theirs = reference.graph.outputs, &mine = simulated.graph.outputs;
  const Index index(stripped.model.graph);
  if (std::ranges::contains(mine, tensor, &Value::name)) return tensor;
  const size_t place = std::ranges::find(theirs, tensor, &Value::name) - theirs.begin();
  if (place < mine.size() && !std::ranges::contains(theirs, mine[place].name, &Value::name)) return mine[place].name;
  std::string found;
  for_each_node(stripped.model.graph, [&](const Node& node) {
    if (!pairs.contains(node.name)) return;
    const Names& inputs = pairs.at(node.name)->inputs;
    const size_t input = std::ranges::find(inputs, tensor) - inputs.begin();
    if (input < inputs.size() && node.has_input(input)) found = node.inputs[input];
  });
  return found.empty() && index.producer(tensor) != nullptr ? tensor : found;
}

const std::string& Alignment::name_of(const Node& node) const {
  return pairs.contains(node.name) ? pairs.at(node.name)->name : node.name;
}

Alignment align(const Model& reference, const Model& other, const Runtime& runtime) {
  const Model qdq = as_qdq(other);
  Alignment alignment{simulate(qdq)};
  alignment.precisions = precisions_of(qdq);
  Stripped& stripped = alignment.stripped = strip(alignment.simulated, Rounding::keep, runtime);
  alignment.folded = with_clamps(stripped.model, stripped.sources);
  drop_identities(alignment.folded);
  fold_affine(alignment.folded);
  alignment.pairs = pair_nodes(reference, alignment.folded);
  alignment.rescaled = is_rescaled(reference, alignment);
  const Charger charger{reference, alignment};
  for (ErrorSource& source : stripped.sources) {
    charger.settle_clamp(source);
    charger.charge(source);
  }
  return alignment;
}

Model without_rounding(const Model& model, const Runtime& runtime) {
  Stripped stripped = strip(simulate(as_qdq(model)), Rounding::undo, runtime);
  return with_clamps(std::move(stripped.model), stripped.sources);
}

}  // namespace tare
