#include "table/from_model.h"

#include <ranges>

#include "base/fail.h"
#include "model/fold.h"
#include "run/fold_constants.h"
#include "table/table.h"
#include "target/mend.h"

namespace tare {
namespace {

// What an activation's Q can represent. Scales per channel become the widest.
Bounds bounds_of(const Facts& facts, const Node& q) {
  const Tensor *scales = facts.constant(q, 1), *zeros = facts.constant(q, 2);
  const DType type = facts.stored_type(q);
  if (scales == nullptr || scales->size() == 0 || (type != DType::i8 && type != DType::u8)) {
    fail("{}: node '{}' is not 8-bit with a stored scale, so no table can stand for it. Quantize to int8.",
         facts.model.files.at(0), q.name);
  }
  const double scale = std::ranges::max(to_vector<float>(*scales));
  const double zero = zeros != nullptr && zeros->size() > 0 ? to_vector<double>(*zeros)[0] : 0;
  const double least = type == DType::u8 ? 0 : -128;
  if (zero == least + 128) return {-127 * scale, 127 * scale};
  return {(least - zero) * scale, (least + 255 - zero) * scale};
}

// The inputs whose values the result consists of.
std::span<const std::string> carried_inputs(const Node& node) {
  if (node.is("Concat")) return node.inputs;
  return std::span(node.inputs).first(moves_data(node) || node.is_any({"Relu", "Clip", "Resize", "Upsample"}) ? 1 : 0);
}

}  // namespace

void spread_ranges(const Model& model, std::map<std::string, Bounds>& ranges) {
  std::vector<const Node*> nodes;
  for_each_node(model.graph, [&](const Node& node) { nodes.push_back(&node); });
  const auto is_known = [&](const std::string& name) { return ranges.contains(name); };
  const Index index(model.graph);
  // Backwards first: what its only reader drops or cuts off, a tensor need not hold.
  for (const Node* node : nodes | std::views::reverse) {
    for (const std::string& input : carried_inputs(*node)) {
      if (node->outputs.size() == 1 && is_known(node->outputs[0]) && index.sole_reader(input) != nullptr &&
          model.constant(input) == nullptr)
        ranges.emplace(input, ranges.at(node->outputs[0]));
    }
  }
  for (const Node* node : nodes) {
    const auto inputs = carried_inputs(*node);
    if (inputs.empty() || !std::ranges::all_of(inputs, is_known)) continue;
    Bounds bounds = ranges.at(inputs[0]);
    for (const std::string& input : inputs) bounds = widest(bounds, ranges.at(input));
    for (const std::string& output : node->outputs) {
      if (!output.empty()) ranges.emplace(output, bounds);
    }
  }
}

ModelAndTable take_scales_out(Model model, const Runtime& runtime) {
  const std::string file = model.files.at(0);
  widen_half(model);
  fold_constants(model, runtime);
  const Facts facts(model, {});
  ModelAndTable result{model, {.format = TableFormat::model}};
  std::map<std::string, Bounds> dequantized;
  Mender mender{result.model, facts, runtime};
  Names pairs;
  for_each_node(std::as_const(model.graph), [&](const Node& node) {
    if (is_dq(&node)) pairs.push_back(node.name);
  });
  mender.each(pairs, [&](Mender& mender, Node& node) {
    const Node* q = facts.producer(node, 0);
    const bool weight = facts.is_fixed(node, 0);
    // A weight keeps the rounding that was chosen for it.
    weight ? round_weight(mender, node) : remove_quantization(mender, node);
    if (is_dq(&node))
      fail("{}: node '{}' dequantizes something that has no float form. Give a plain Q/DQ model.", file, node.name);
    if (weight) return;
    for (const std::string& name : {q->inputs[0], node.inputs[0], node.outputs[0]}) {
      Bounds& bounds = dequantized[name];
      bounds = widest(bounds, bounds_of(facts, *q));
    }
  });
  if (dequantized.empty()) fail("{}: has no Q/DQ on any activation. For a float model, use tare calibrate.", file);
  tidy(result.model);
  drop_identities(result.model);
  std::erase_if(result.model.metadata, [](const auto& entry) { return entry.first.starts_with("tare."); });

  const Names tensors = float_tensors(result.model);
  for (const std::string& name : tensors) {
    if (dequantized.contains(name)) result.table.ranges[name] = dequantized[name];
  }
  spread_ranges(result.model, result.table.ranges);
  result.table.weights = weights_fingerprint(result.model);
  if (const size_t missing = tensors.size() - result.table.ranges.size(); missing > 0) {
    result.table.notes.push_back(fmt::format(
        "{} of {} tensors have no scale in this model. DLA runs their layers in FP16 unless they are fused away; tare "
        "calibrate gives every tensor of the float model a range.",
        missing, tensors.size()));
  }
  return result;
}

}  // namespace tare
