#include "repair/bridges.h"

#include <algorithm>
#include <numeric>

namespace tare {
namespace {

struct Bridge {
  bool affine = false, pad = false;
  unsigned branches = 0;
};

// The inputs of the Concat that makes a site's channels, if it has few enough to try each.
std::span<const std::string> branches_of(const Subject& subject, const Index& index, const Site& site) {
  const Node* node = index.producer(site.tensor);
  const bool joins =
      node != nullptr && node->is("Concat") && node->integer("axis", 0) == 1 && node->inputs.size() <= 4 &&
      std::ranges::all_of(node->inputs, [&](const std::string& x) { return subject.survey.contains(x); });
  return joins ? std::span(node->inputs) : std::span<const std::string>();
}

// A bridge serves the layers that read the tensor. Its other readers keep a site of their own.
std::vector<Site> with_bridges(const Evidence& evidence, const std::vector<Site>& plain,
                               const std::function<Bridge(size_t)>& wanted) {
  const Model& model = evidence.subject.model;
  const Index index(model.graph);
  std::vector<Site> sites;
  std::vector<size_t> places;
  for (size_t i = 0; i < plain.size(); ++i) {
    places.push_back(sites.size());
    if (plain[i].whole) {
      sites.push_back(plain[i]);
      continue;
    }
    Site served = plain[i];
    served.uses.clear();
    served.owners.clear();
    Site rest = served;
    for (const auto& [use, owner] : std::views::zip(plain[i].uses, plain[i].owners)) {
      const Layer& layer = evidence.layers[owner];
      const bool keys = use.input == 1 && plain[i].uses.size() == 1 && use.node == layer.node &&
                        are_attention_scores(model, index, evidence.subject.survey, *use.node);
      const bool serves = use.node == layer.node && (layer.layout || keys) && !layer.nested;
      // Readers without padding can share a floor from a site of their own.
      Site& into = serves && (wanted(i).affine || (layer.layout && is_padded(model, *use.node))) ? served : rest;
      into.uses.push_back(use);
      into.owners.push_back(owner);
    }
    const auto padding = [&](const Index::Use& use) { return fixed_padding(model, *use.node); };
    served.affine = wanted(i).affine && !served.uses.empty();
    served.pad = wanted(i).pad && !served.uses.empty() && std::ranges::all_of(served.uses, [&](const auto& use) {
                   return padding(use) && padding(use) == padding(served.uses[0]);
                 });
    const bool bridged = served.affine || served.pad;
    sites.push_back(bridged ? served : plain[i]);
    if (wanted(i).branches < 1U << branches_of(evidence.subject, index, plain[i]).size())
      sites.back().branches = wanted(i).branches;
    if (bridged && !rest.uses.empty()) sites.push_back(rest);
  }
  for (size_t i = 0; i < sites.size(); ++i) sites[i].tie = sites[i].whole ? places[sites[i].tie] : i;
  return sites;
}

struct Outcome {
  double harm = 0, elements = 0;
};
using Trial = std::unordered_map<std::string, Outcome>;

// What each tensor and the weights that read it cost, with this bridge wherever it fits.
Trial try_everywhere(const Evidence& evidence, const std::vector<Site>& plain, const WeightHarms& weights,
                     Bridge bridge) {
  const Subject& subject = evidence.subject;
  const auto sites = with_bridges(evidence, plain, [&](size_t) { return bridge; });
  const Balance result =
      balance(evidence, sites, trace_flow(subject.model, subject.survey, evidence.layers, sites), weights, true);
  const Index index(subject.model.graph);
  Trial trial;
  for (size_t i = 0; i < sites.size(); ++i) {
    Outcome& outcome = trial[sites[i].tensor];
    outcome.harm += result.site_harm[i];
    for (const size_t owner : sites[i].owners)
      outcome.harm += evidence.layers[owner].node->inputs[0] == sites[i].tensor &&
                              std::ranges::contains(sites[i].uses, evidence.layers[owner].node, &Index::Use::node)
                          ? result.weight_harm[owner]
                          : 0;
    Shape shape = subject.survey.at(sites[i].tensor).shape;
    const Ints pads = sites[i].pad ? *fixed_padding(subject.model, *sites[i].uses[0].node) : Ints{};
    for (size_t k = 0; k < pads.size(); ++k) shape[2 + k % (pads.size() / 2)] += pads[k];
    outcome.elements += (sites[i].affine + sites[i].pad) * element_count(shape);
    for (const auto& [k, branch] : std::views::enumerate(branches_of(subject, index, sites[i])))
      outcome.elements += (sites[i].branches >> k & 1) * element_count(subject.survey.at(branch).shape);
  }
  return trial;
}

// For each site, the index of its bridge. Each step is the one that gains most for the elements that it adds.
// Steps end where all of the allowance, spent at that rate, would remove less than `least_gain` of the loss.
std::vector<size_t> spend(const std::vector<std::vector<Outcome>>& outcomes, double total, double allowance,
                          double least_gain) {
  std::vector<size_t> chosen(outcomes.size());
  for (const double whole = allowance;;) {
    std::pair<size_t, size_t> best;
    double best_rate = least_gain * total / whole;
    for (size_t i = 0; i < outcomes.size(); ++i) {
      for (size_t k = 1; k < outcomes[i].size(); ++k) {
        const double gain = outcomes[i][chosen[i]].harm - outcomes[i][k].harm,
                     price = outcomes[i][k].elements - outcomes[i][chosen[i]].elements;
        if (price > 0 && price <= allowance && gain > total / 1000 && gain / price > best_rate)
          std::tie(best, best_rate) = std::pair(std::pair(i, k), gain / price);
      }
    }
    const auto [i, k] = best;
    if (k == 0) return chosen;
    allowance -= outcomes[i][k].elements - outcomes[i][chosen[i]].elements;
    total -= outcomes[i][chosen[i]].harm - outcomes[i][k].harm;
    chosen[i] = k;
  }
}

// A classifier's or detector's many skips decide its speed, so three in four of those stay in INT8.
std::set<const Node*> harmful_skips(const Evidence& evidence, const std::vector<Site>& sites,
                                    const WeightHarms& weights) {
  const Subject& subject = evidence.subject;
  const auto is_skip = [](const Index::Use& use) { return use.node->is("Add"); };
  if (std::ranges::none_of(sites, [&](const Site& site) { return std::ranges::any_of(site.uses, is_skip); })) return {};
  const Flow flow = trace_flow(subject.model, subject.survey, evidence.layers, sites);
  const Balance result = balance(evidence, sites, flow, weights, true);
  std::vector<std::pair<double, const Node*>> skips;
  for (size_t i = 0; i < sites.size(); ++i) {
    for (const auto& [use, harm] :
         std::views::zip(sites[i].uses, harm_by_use(evidence, sites[i], flow.sites[i], result, i))) {
      if (is_skip(use)) skips.emplace_back(harm, use.node);
    }
  }
  std::ranges::stable_sort(skips, std::greater{}, [](const auto& skip) { return skip.first; });
  const bool recognizes = std::ranges::any_of(subject.views, [](const OutputView& view) {
    return view.kind == OutputKind::classes || view.kind == OutputKind::detections;
  });
  std::set<const Node*> harmful;
  for (const auto& [harm, node] : skips | std::views::take(recognizes ? skips.size() / 4 : skips.size())) {
    if (harm > result.total() * std::min(0.005, 0.02 / skips.size())) harmful.insert(node);
  }
  return harmful;
}

double total_of(const std::vector<Site>& sites, const Trial& trial) {
  return std::ranges::fold_left(sites, 0.0,
                                [&](double sum, const Site& site) { return sum + trial.at(site.tensor).harm; });
}

double written_by(const Evidence& evidence, const Layer& layer) {
  if (layer.multiply_adds == 0) return 0;
  // Attention scores grow with the square of a length, so on shorter inputs they would not cover what is added.
  const Seen& result = evidence.subject.survey.at(layer.node->outputs[0]);
  return layer.layout || result.fixed ? element_count(result.shape) : 0;
}

using Place = std::function<std::vector<Site>(const std::set<const Node*>& exits)>;

// ONNX Runtime rounds a Conv's result before its SiLU, where no gain is free. For some, leaving the integers there
// pays.
std::set<const Node*> harmful_activations(const Evidence& evidence, const Place& place, const WeightHarms& weights,
                                          double written) {
  const Subject& subject = evidence.subject;
  const std::vector<Site> plain = place({});
  const Flow flow = trace_flow(subject.model, subject.survey, evidence.layers, plain);
  std::set<const Node*> candidates;
  for (const auto& [site, label] : std::views::zip(plain, flow.sites)) {
    const Layer& layer = evidence.layers[site.owners[0]];
    const bool pinned = std::ranges::all_of(label.ids, [&](int id) { return flow.gain[id] == 0; });
    if (site.whole && site.tensor == layer.result() && site.owners.size() == 1 && pinned && !layer.nested)
      candidates.insert(layer.node);
  }
  if (candidates.empty()) return {};
  std::array<Trial, 2> trials;
  parallel_for(subject.runtime, "equalizing", 2, [&](size_t k) {
    trials[k] = try_everywhere(evidence, k == 0 ? plain : place(candidates), weights, {.affine = k == 1});
  });
  // A layer is charged for the sites between it and the next. One that is gone has mostly moved further on.
  std::vector outcomes(evidence.layers.size(), std::vector<Outcome>(2));
  for (const Site& site : plain) {
    const Layer& layer = evidence.layers[site.owners[0]];
    if (!site.whole || !candidates.contains(layer.node)) continue;
    std::vector<Outcome>& own = outcomes[site.owners[0]];
    const bool is_gate = site.least == 0 && site.most == 1;
    own[0].harm += trials[0].at(site.tensor).harm;
    own[1].harm += trials[1].contains(site.tensor) ? trials[1].at(site.tensor).harm
                   : is_gate                       ? 0
                                                   : trials[0].at(site.tensor).harm;
    own[1].elements = written_by(evidence, layer);
  }
  std::set<const Node*> harmful;
  for (const auto& [layer, chosen] :
       std::views::zip(evidence.layers, spend(outcomes, total_of(plain, trials[0]), 0.15 * written, 0.2))) {
    if (chosen == 1) harmful.insert(layer.node);
  }
  return harmful;
}

}  // namespace

std::vector<double> harm_by_use(const Evidence& evidence, const Site& site, const Label& label, const Balance& balance,
                                size_t index) {
  std::vector<double> parts;
  for (const Index::Use& use : site.uses) {
    const std::vector<double>& influence = evidence.influence.at({site.tensor, use.node}).nonzero;
    parts.push_back(1e-60);
    for (size_t c = 0; c < influence.size(); ++c)
      parts.back() += influence[c] / std::pow(balance.gain[label.ids[c]], 2);
  }
  const double scale = balance.site_harm[index] / std::reduce(parts.begin(), parts.end());
  for (double& part : parts) part *= scale;
  return parts;
}

std::vector<Site> bridged_sites(const Evidence& evidence, const Choice& int8, const WeightHarms& weights) {
  const Subject& subject = evidence.subject;
  const auto place = [&](const std::set<const Node*>& exits) {
    return place_sites(subject.model, subject.survey, evidence.layers, int8, evidence.target, exits);
  };
  double written = 0;
  for (const Layer& layer : evidence.layers) written += written_by(evidence, layer);
  const bool on_cpu = evidence.target == Target::onnxruntime;
  const std::vector<Site> plain = place(on_cpu ? harmful_activations(evidence, place, weights, written)
                                               : harmful_skips(evidence, place({}), weights));
  std::vector<Bridge> bridges{{}, {.affine = true}};
  if (!on_cpu) bridges.append_range(std::array<Bridge, 2>{{{.pad = true}, {.affine = true, .pad = true}}});
  std::vector<Trial> trials;
  const auto try_new_bridges = [&] {
    const size_t first = trials.size();
    trials.resize(bridges.size());
    parallel_for(subject.runtime, "equalizing", trials.size() - first,
                 [&](size_t k) { trials[first + k] = try_everywhere(evidence, plain, weights, bridges[first + k]); });
  };
  try_new_bridges();
  // Where a bridge behind a Concat would gain much, one on some of its inputs may gain nearly as much for less.
  const Index index(subject.model.graph);
  const double total = total_of(plain, trials[0]);
  size_t branches = 0;
  for (const Site& site : plain) {
    if (trials[0].at(site.tensor).harm - trials[1].at(site.tensor).harm > total / 20)
      branches = std::max(branches, branches_of(subject, index, site).size());
  }
  for (unsigned bits = 1; bits + 1 < 1U << branches; ++bits) {
    if (std::popcount(bits) <= 2) bridges.push_back({.branches = bits});
  }
  try_new_bridges();
  std::vector<std::vector<Outcome>> outcomes(plain.size());
  for (size_t i = 0; i < plain.size(); ++i) {
    for (const Trial& trial : trials) outcomes[i].push_back(trial.at(plain[i].tensor));
  }
  double allowance = 0.148 * written;
  for (const auto& [use, label] : trace_flow(subject.model, subject.survey, evidence.layers, plain).branches)
    allowance -= element_count(subject.survey.at(use.node->inputs[use.input]).shape);
  const std::vector<size_t> chosen = spend(outcomes, total, allowance, on_cpu ? 0.1 : 0.02);
  return with_bridges(evidence, plain, [&](size_t i) { return bridges[chosen[i]]; });
}

}  // namespace tare
