#include "quantize/draft.h"

#include <algorithm>

#include <fmt/format.h>
#include "repair/bridges.h"
#include "stats/ranges.h"

namespace tare {
namespace {

Grid grid_for(Range range, Target target) {
  if (range.low == range.high) range.high = 1;  // any step serves a dead tensor
  if (target != Target::onnxruntime) return {storable_scale(std::max(-range.low, range.high) / 127, target, true)};
  const float step = storable_scale((range.high - range.low) / 255, target);
  return {step, std::clamp<int>(std::lround(-range.low / step), 0, 255)};
}

std::vector<Term> terms_of(const Evidence& evidence, const Draft& draft, const Flow& flow, const Balance& balance) {
  std::vector<Term> terms;
  for (size_t i = 0; i < draft.int8.size(); ++i) {
    if (draft.int8[i]) terms.push_back({balance.weight_harm[i], {i}});
  }
  for (size_t i = 0; i < draft.sites.size(); ++i) {
    const Site& site = draft.sites[i];
    if (evidence.target == Target::onnxruntime) {
      terms.push_back({balance.site_harm[i], site.owners, site.tensor, nullptr, balance.edges[i]});
      continue;
    }
    for (const auto& [harm, owner, use] :
         std::views::zip(harm_by_use(evidence, site, flow.sites[i], balance, i), site.owners, site.uses))
      terms.push_back({harm, {owner}, site.tensor, use.node, balance.edges[i]});
  }
  return terms;
}

}  // namespace

Draft plain_draft(const Evidence& evidence, const Choice& int8, Method method) {
  const Subject& subject = evidence.subject;
  Draft draft{int8, place_sites(subject.model, subject.survey, evidence.layers, int8, evidence.target)};
  std::vector<Range> ranges(draft.sites.size());
  parallel_for(subject.runtime, "choosing ranges", ranges.size(), [&](size_t i) {
    const Site& site = draft.sites[i];
    if (site.exact) return;
    const Observed& observed = evidence.tensors.at(site.tensor);
    const Range own = observed.fixed ? *observed.fixed
                                     : choose_range(observed.histogram, method, evidence.target != Target::onnxruntime);
    ranges[i] = {std::max(own.low, std::min(site.least, 0.F)), std::min(own.high, std::max(site.most, 0.F))};
  });
  for (const auto& [site, own] : std::views::zip(draft.sites, ranges))
    ranges[site.tie] = {std::min(ranges[site.tie].low, own.low), std::max(ranges[site.tie].high, own.high)};
  for (const Site& site : draft.sites) draft.grids.push_back(grid_for(ranges[site.tie], evidence.target));
  draft.equalized = unequalized(subject.model, evidence.layers);
  return draft;
}

Draft balanced_draft(const Evidence& evidence, const Choice& int8, bool equalized) {
  const Subject& subject = evidence.subject;
  WeightHarms weights(int8.size());
  parallel_for(subject.runtime, "equalizing", int8.size(), [&](size_t i) {
    if (int8[i]) weights[i] = weight_harms(evidence, i);
  });
  Draft draft{int8};
  draft.sites = equalized ? bridged_sites(evidence, int8, weights)
                          : place_sites(subject.model, subject.survey, evidence.layers, int8, evidence.target);
  const Flow flow = trace_flow(subject.model, subject.survey, evidence.layers, draft.sites);
  const Balance chosen = balance(evidence, draft.sites, flow, weights, equalized);
  draft.grids = chosen.grids;
  draft.equalized = equalize(evidence, draft.sites, flow, chosen);
  draft.terms = terms_of(evidence, draft, flow, chosen);
  return draft;
}

void round_draft(const Evidence& evidence, Draft& draft, bool compensate) {
  std::unordered_map<const Node*, float> steps;
  for (const auto& [site, grid] : std::views::zip(draft.sites, draft.grids)) {
    for (const Index::Use& use : site.uses) steps[use.node] = grid.step;
  }
  draft.input_steps.assign_range(evidence.layers |
                                 std::views::transform([&](const Layer& layer) { return steps[layer.node]; }));
  const Rewriter copy(draft.equalized.model);
  draft.factors.assign(draft.int8.size(), {});
  draft.bias_changes.assign(draft.int8.size(), {});
  parallel_for(evidence.subject.runtime, "rounding weights", draft.int8.size(), [&](size_t i) {
    const Layer& layer = evidence.layers[i];
    for (size_t input = 0; input < 2 && draft.int8[i]; ++input) {
      const Tensor* constant = copy.model.constant(copy[layer.node], input);
      if (constant == nullptr) continue;
      if (!layer.layout) {
        draft.factors[i][input] = round_constant(*constant, evidence.target);
        continue;
      }
      RoundingJob job{
          layer,
          *constant,
          evidence.target,
          draft.input_steps[i],
          draft.equalized.inputs[i],
          compensate && evidence.of_layers[i].gram ? &evidence.grams[*evidence.of_layers[i].gram] : nullptr};
      if (layer.biased == layer.node || (layer.biased != nullptr && evidence.target == Target::onnxruntime))
        job.bias = copy.bias(layer);
      draft.bias_changes[i] = std::move(draft.factors[i][input].emplace(round_weights(job)).bias_change);
    }
  });
}

}  // namespace tare
