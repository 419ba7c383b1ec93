#include "calibrate/hybrid.h"

#include <algorithm>
#include <ranges>

#include "half/mend.h"
#include "quantize/influence.h"
#include "quantize/repairs.h"
#include "quantize/search.h"
#include "quantize/table_ranges.h"

namespace tare {
namespace {

using NameSet = std::unordered_set<std::string>;

constexpr double half_beside_int8_db = 40;  // FP16's error need only be well below INT8's

bool carries_int8(const Node& node, const Fp32Nodes& fp32) {
  const bool needs_float = is_layer(node) || node.op.starts_with("Reduce") ||
                           (node.op.ends_with("Normalization") && !node.is("BatchNormalization")) ||
                           node.is_any({"Softmax", "LogSoftmax", "Where", "Pow", "Exp", "Shape"});
  return !needs_float && !fp32.contains(node.name);
}

// The INT8 layers' own tensors, and those on the way from one of them to the next.
NameSet int8_tensors(const Model& original, const NameSet& layers, const Fp32Nodes& fp32) {
  std::vector<const Node*> nodes;
  for_each_node(original.graph, [&](const Node& node) { nodes.push_back(&node); });
  NameSet own, after, before;
  for (const Node* node : nodes) {
    const auto is_after = [&](const std::string& name) { return after.contains(name); };
    const bool is_int8 = layers.contains(node->name);
    if (is_int8 || (carries_int8(*node, fp32) && std::ranges::any_of(node->inputs, is_after)))
      after.insert_range(node->outputs);
    if (is_int8) own.insert_range(node->inputs);
    const bool fuses = node->is_any({"BatchNormalization", "Relu"}) && own.contains(node->inputs[0]);
    if (is_int8 || fuses) own.insert_range(node->outputs);
  }
  for (const Node* node : nodes | std::views::reverse) {
    const auto is_before = [&](const std::string& name) { return before.contains(name); };
    if (layers.contains(node->name) || (carries_int8(*node, fp32) && std::ranges::any_of(node->outputs, is_before)))
      before.insert_range(node->inputs);
  }
  std::ranges::copy_if(after, std::inserter(own, own.end()), [&](const auto& name) { return before.contains(name); });
  return own;
}

}  // namespace

Hybrid search_hybrid(Evidence& evidence, Bench& bench, const Choice& allowed) {
  const Subject& subject = evidence.subject;
  mend_half(subject, bench.fp32, half_beside_int8_db);
  const std::vector<Site> sites = place_sites(subject.model, subject.survey, evidence.layers, allowed, evidence.target);
  fix_best_ranges(evidence, bench.scorer, sites);
  const auto draft_of = [&](const Choice& int8) { return apply_repairs(evidence, int8, {Method::minmax}); };
  Hybrid whole{draft_of(allowed)};
  whole.candidate = evaluate(bench, whole.draft);
  if (sites.empty() || whole.candidate.shortfall <= 0) return whole;
  probe(evidence, sites);
  const std::vector<Rung> ladder = build_ladder(evidence, allowed, balanced_draft(evidence, allowed, false).terms, {});
  Found found = search(ladder, whole.candidate,
                       [&](size_t rung) { return evaluate(bench, draft_of(choice_at(allowed, ladder, rung))); });
  if (!std::ranges::contains(found.candidate.int8, true)) return whole;
  return {draft_of(found.candidate.int8), std::move(found.candidate)};
}

void write_draft(Table& table, const Model& original, const Bench& bench, const Draft& draft, bool trim) {
  NameSet layers;
  for (const auto& [layer, int8] : std::views::zip(bench.evidence.layers, draft.int8)) {
    if (int8) layers.insert(layer.node->name);
  }
  NameSet needed = int8_tensors(original, layers, bench.fp32);
  for (const auto& [site, grid] : std::views::zip(draft.sites, draft.grids)) {
    const auto entry = table.ranges.find(site.tensor);
    if (entry == table.ranges.end()) continue;
    const double reach = 127.0 * grid.step;
    Bounds& bounds = entry->second;
    bounds = -bounds.low > bounds.high ? Bounds{-reach, std::min(bounds.high, reach)}
                                       : Bounds{std::max(bounds.low, -reach), reach};
    needed.insert(site.tensor);
  }
  if (trim) std::erase_if(table.ranges, [&](const auto& entry) { return !needed.contains(entry.first); });
}

}  // namespace tare
