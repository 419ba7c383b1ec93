#include "repair/bridges.h"

#include <algorithm>
#include <numeric>

#include "base/tune.h"

namespace tare {
namespace {

struct Bridge {
  bool affine = false, pad = false;
};
constexpr std::array<Bridge, 4> bridges{{{}, {true, false}, {false, true}, {true, true}}};

// A bridge serves the layers that read the tensor. Its other readers keep a site of their own.
std::vector<Site> with_bridges(const Evidence& evidence, const std::vector<Site>& plain,
                               const std::function<Bridge(size_t)>& wanted) {
  const Model& model = evidence.subject.model;
  std::vector<Site> sites;
  for (size_t i = 0; i < plain.size(); ++i) {
    Site served = plain[i];
    served.uses.clear();
    served.owners.clear();
    Site rest = served;
    for (const auto& [use, owner] : std::views::zip(plain[i].uses, plain[i].owners)) {
      const Layer& layer = evidence.layers[owner];
      Site& into = use.node == layer.node && layer.layout && !layer.nested ? served : rest;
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
  }
  return trial;
}

// For each site, the index of its bridge. Each step is the one that gains most for the elements that it adds.
std::vector<size_t> spend(const std::vector<Site>& sites, const std::array<Trial, bridges.size()>& trials,
                          double allowance) {
  std::vector<std::array<Outcome, bridges.size()>> outcomes(sites.size());
  double total = 0;
  for (size_t i = 0; i < sites.size(); ++i) {
    for (size_t k = 0; k < bridges.size(); ++k) outcomes[i][k] = trials[k].at(sites[i].tensor);
    total += outcomes[i][0].harm;
  }
  std::vector<size_t> chosen(sites.size());
  for (const double whole = allowance;;) {
    std::pair<size_t, size_t> best;
    double best_rate = tune("RATE", 0.02) * total / whole;  // below this, all of the allowance would gain under 0.1 dB
    for (size_t i = 0; i < sites.size(); ++i) {
      for (size_t k = 1; k < bridges.size(); ++k) {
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
  std::array<Trial, bridges.size()> trials;
  parallel_for(subject.runtime, "equalizing", trials.size(),
               [&](size_t k) { trials[k] = try_everywhere(evidence, plain, weights, bridges[k]); });
  double written = 0;
  for (const Layer& layer : evidence.layers)
    written += layer.multiply_adds > 0 ? element_count(subject.survey.at(layer.node->outputs[0]).shape) : 0;
  const std::vector<size_t> chosen = spend(plain, trials, tune("ALLOW", 0.14) * written);
  return with_bridges(evidence, plain, [&](size_t i) { return bridges[chosen[i]]; });
}

}  // namespace tare
