#include "repair/bridges.h"

#include <algorithm>
#include <numeric>

#include "base/tune.h"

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
  for (size_t i = 0; i < plain.size(); ++i) {
    Site served = plain[i];
    served.uses.clear();
    served.owners.clear();
    Site rest = served;
    for (const auto& [use, owner] : std::views::zip(plain[i].uses, plain[i].owners)) {
      const Layer& layer = evidence.layers[owner];
      const bool keys = use.input == 1 && plain[i].uses.size() == 1 && use.node == layer.node &&
                        are_attention_scores(model, index, evidence.subject.survey, *use.node);
      Site& into = use.node == layer.node && (layer.layout || keys) && !layer.nested ? served : rest;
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
  for (size_t i = 0; i < sites.size(); ++i) sites[i].tie = i;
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
    for (const auto& [use, owner] : std::views::zip(sites[i].uses, sites[i].owners))
      outcome.harm += use.node == evidence.layers[owner].node ? result.weight_harm[owner] : 0;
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
std::vector<size_t> spend(const std::vector<Site>& sites, const std::vector<Trial>& trials, double allowance) {
  std::vector<std::vector<Outcome>> outcomes(sites.size());
  double total = 0;
  for (size_t i = 0; i < sites.size(); ++i) {
    for (const Trial& trial : trials) outcomes[i].push_back(trial.at(sites[i].tensor));
    total += outcomes[i][0].harm;
  }
  std::vector<size_t> chosen(sites.size());
  for (const double whole = allowance;;) {
    std::pair<size_t, size_t> best;
    double best_rate = tune("RATE", 0.02) * total / whole;  // below this, all of the allowance would gain under 0.1 dB
    for (size_t i = 0; i < sites.size(); ++i) {
      for (size_t k = 1; k < trials.size(); ++k) {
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
    if (harm > result.total() * std::min(0.01, 0.05 / skips.size())) harmful.insert(node);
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
  const auto place = [&](const std::set<const Node*>& float_skips) {
    return place_sites(subject.model, subject.survey, evidence.layers, int8, evidence.target, float_skips);
  };
  const std::vector<Site> plain = place(harmful_skips(evidence, place({}), weights));
  std::vector<Bridge> bridges{{}, {.affine = true}, {.pad = true}, {.affine = true, .pad = true}};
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
  double total = 0;
  for (const Site& site : plain) total += trials[0].at(site.tensor).harm;
  size_t branches = 0;
  for (const Site& site : plain) {
    if (trials[0].at(site.tensor).harm - trials[1].at(site.tensor).harm > total / 20)
      branches = std::max(branches, branches_of(subject, index, site).size());
  }
  for (unsigned bits = 1; bits + 1 < 1U << branches; ++bits) {
    if (std::popcount(bits) <= 2) bridges.push_back({.branches = bits});
  }
  try_new_bridges();
  double written = 0;
  for (const Layer& layer : evidence.layers)
    written += layer.multiply_adds > 0 ? element_count(subject.survey.at(layer.node->outputs[0]).shape) : 0;
  const std::vector<size_t> chosen = spend(plain, trials, tune("ALLOW", 0.14) * written);
  return with_bridges(evidence, plain, [&](size_t i) { return bridges[chosen[i]]; });
}

}  // namespace tare
