#include "compare/blame.h"

#include <algorithm>
#include <numeric>

#include "compare/confirm.h"
#include "sensitivity/seeds.h"
#include "stats/channels.h"

namespace tare {
namespace {

constexpr size_t least_probes = 8, most_probes = 32, confirmed_at_once = 3;
constexpr int most_rounds = 4;
constexpr double gross_noise = 0.03;  // 15 dB
constexpr double spent_loss = 0.5;    // 3 dB

Survey survey_clean(const Subject& subject, Model model, const Measured& measured, const Picks& picks) {
  tidy(model);
  const Surveyor surveyor(model, subject.runtime);
  const bool branches = std::ranges::any_of(model.graph.nodes, [](const Node& node) { return !node.bodies.empty(); });
  Survey all;
  for_each_sample(subject.samples, first_of(picks.samples, branches ? most_probes : 1), subject.runtime, "surveying",
                  [&](size_t place, const Sample& sample) {
                    Survey seen;
                    surveyor.run(translated(measured.window(sample, place).sample, subject.model, model), seen);
                    return [&all, seen = std::move(seen)] { merge(all, seen); };
                  });
  return all;
}

// The blame as one set of views sees it.
struct Blamer {
  const Clean& clean;
  Seeds seeds;  // with the views under the clean model's names
  Blame blame{std::vector<SourceBlame>(clean.sources.size())};
  double unexplained = 0;     // the clean model's own part of the loss
  double weights_factor = 1;  // on the loss

  void add(size_t source, const ErrorTally& tally, const Sketch& sketch, double weight) {
    ErrorTally& sum = blame.sources[source].tally;
    const auto loss = [&](double dot) { return std::isfinite(dot) ? weight * dot * dot : 0; };
    sum = {sum.count + tally.count,
           sum.signal + tally.signal,
           sum.noise + tally.noise,
           sum.clipped + tally.clipped,
           sum.rounding + loss(tally.rounding),
           sum.clipping + loss(tally.clipping),
           std::min(sum.lowest, tally.lowest),
           std::max(sum.highest, tally.highest)};
    if (!sketch.body.empty() || !sketch.tails.empty()) blame.sources[source].histogram.add(sketch);
  }

  // Where the clean model keeps rounded weights, its own loss is theirs: the estimates only share that out. What
  // they are far too small for stays unexplained.
  void share_out_weights(const Products& left) {
    const auto is_weights = [&](size_t i) { return clean.sources[i].kind == ErrorSource::Kind::weights; };
    double estimated = 1e-30;
    for (size_t i = 0; i < clean.sources.size(); ++i) estimated += is_weights(i) ? blame.sources[i].tally.rounding : 0;
    weights_factor = std::min(left.own / estimated, 4.0);
    for (size_t i = 0; i < clean.sources.size(); ++i)
      blame.sources[i].tally.rounding *= is_weights(i) ? weights_factor : 1;
    unexplained = std::max(left.part() - weights_factor * estimated, 0.0);
  }

  // Gradients cannot see an overflow. The first is put ahead of all else, for a real run to judge; later ones are
  // likely to be the same values again.
  void sum_by_node() {
    bool overflowed = false;
    for (size_t i = 0; i < clean.sources.size(); ++i) {
      ErrorTally& tally = blame.sources[i].tally;
      if (clean.sources[i].kind == ErrorSource::Kind::half && tally.clipped > 0 && !std::exchange(overflowed, true))
        tally.clipping = ruined;
      NodeBlame& node = blame.nodes[clean.sources[i].node];
      node.part = node.alone += tally.rounding + tally.clipping;
    }
  }

  // Adds the nodes whose own error is too large for a first-order estimate. A gradient does not see a tensor wiped out
  // before a normalization, for instance, since scaling it down a little would change nothing.
  Names with_gross_errors(Names nodes) const {
    std::multimap<double, std::string, std::greater<>> gross;
    for (size_t i = 0; i < clean.sources.size(); ++i) {
      const ErrorSource& source = clean.sources[i];
      const ErrorTally& tally = blame.sources[i].tally;
      const double noise =
          source.kind == ErrorSource::Kind::weights ? source.weights_noise : tally.noise / (tally.signal + 1e-30);
      if (noise > gross_noise) gross.emplace(noise, source.node);
    }
    for (const std::string& node : gross | std::views::values | std::views::take(2)) {
      if (!std::ranges::contains(nodes, node)) nodes.push_back(node);
    }
    return nodes;
  }

  // The worst nodes that no real run has judged. None once the very worst has been.
  Names to_confirm() const {
    Names order = blame.nodes | std::views::keys | std::ranges::to<Names>();
    std::ranges::stable_sort(order, std::greater{}, [&](const std::string& node) { return blame.nodes.at(node).part; });
    if (order.empty() || blame.nodes.at(order[0]).confirmed) return {};
    std::erase_if(order, [&](const std::string& node) {
      return blame.nodes.at(node).confirmed || blame.nodes.at(node).part == 0;
    });
    order.resize(std::min(order.size(), confirmed_at_once));
    return order;
  }

  void take(const Confirmed& confirmed) {
    if (!clean.rounded_weights) unexplained = confirmed.clean.part();
    for (const auto& [name, sums] : confirmed.nodes)
      blame.nodes[name] = {.alone = sums.own, .part = sums.part(), .confirmed = true};
  }

  void settle_shares() {
    double total = unexplained + 1e-12;  // below this, FP32's own rounding would get shares
    for (const auto& [name, node] : blame.nodes) total += node.part;
    for (auto& [name, node] : blame.nodes) node.share = node.part / total;
    blame.unexplained = unexplained > 1e-9 ? unexplained / total : 0;
  }
};

Sketch sketch_source(const ErrorSource& source, const Tensor& value) {
  if (source.kind == ErrorSource::Kind::weights || source.kind == ErrorSource::Kind::half || value.size() == 0)
    return {};
  const Moments all = moments_of(value);
  return all.finite() ? sketch_of(value.values(), all.low[0], all.high[0]) : Sketch{};
}

void estimate(std::span<Blamer> blamers, const Subject& subject, const Measured& measured, const Survey& survey,
              const Picks& picks, bool histograms) {
  const Clean& clean = blamers[0].clean;
  std::vector<Watch> watches;
  std::vector<size_t> watched;
  for (size_t i = 0; i < clean.sources.size(); ++i) {
    const auto seen = survey.find(clean.sources[i].tensor);
    if (seen == survey.end() || seen->second.type != DType::f32) continue;
    watches.push_back({clean.sources[i].tensor, {}, clean.sources[i].shown});
    watched.push_back(i);
  }
  const Probe probe(clean.model, survey, blamers[0].seeds.outputs, watches, subject.runtime);
  for (Blamer& blamer : blamers) {
    for_each_sample(subject.samples, picks.samples, subject.runtime, "probing",
                    [&](size_t place, const Sample& sample) {
                      std::vector<ErrorTally> tallies(watches.size());
                      std::vector<Sketch> sketches(watches.size());
                      const Cropped cropped = measured.window(sample, place);
                      probe.run(translated(cropped.sample, subject.model, clean.model), blamer.seeds.for_sample(place),
                                [&](size_t i, const Tensor& value, const Tensor& gradient) {
                                  tallies[i] = tally_error(clean.sources[watched[i]], value, gradient);
                                  if (histograms) sketches[i] = sketch_source(clean.sources[watched[i]], value);
                                });
                      return [&, weight = picks.weights[place] / cropped.part, tallies = std::move(tallies),
                              sketches = std::move(sketches)] {
                        for (size_t i = 0; i < watched.size(); ++i)
                          blamer.add(watched[i], tallies[i], sketches[i], weight);
                      };
                    });
    histograms = false;
  }
}

// Runs the nodes that any blamer puts first for real, and again until the worst of each has been.
void confirm(std::span<Blamer> blamers, Confirmer confirmer) {
  const Clean& clean = confirmer.clean;
  for (const Blamer& blamer : blamers) confirmer.found.push_back({blamer.seeds.views});
  if (clean.rounded_weights) confirmer.run({}, {}, 1);
  for (const auto [blamer, found] : std::views::zip(blamers, confirmer.found)) {
    if (clean.rounded_weights) blamer.share_out_weights(found.clean);
    blamer.sum_by_node();
  }
  for (int round = 0; round < most_rounds; ++round) {
    std::set<std::string> nodes;
    for (const Blamer& blamer : blamers)
      nodes.insert_range(round == 0 ? blamer.with_gross_errors(blamer.to_confirm()) : blamer.to_confirm());
    if (round > 0 && nodes.empty()) return;
    std::vector<size_t> sources;
    for (size_t id = 0; id < clean.sources.size(); ++id) {
      if (nodes.contains(clean.sources[id].node) && blamers[0].blame.sources[id].tally.count > 0) sources.push_back(id);
    }
    confirmer.run(Names(std::from_range, nodes), sources, static_cast<float>(std::sqrt(blamers[0].weights_factor)));
    for (const auto [blamer, found] : std::views::zip(blamers, confirmer.found)) blamer.take(found);
  }
}

// Scores and probabilities are bounded. Once they are lost, the task's view cannot tell how much else is wrong.
bool is_spent(const OutputError& output) {
  return output.measured && output.kind != OutputKind::other && output.sqnr_db < decibels(spent_loss) &&
         output.raw_sqnr_db > output.sqnr_db + 3;
}

}  // namespace

Blame find_blame(const Subject& subject, const Clean& clean, const Names& partners, const Measured& measured,
                 bool histograms) {
  const Picks probed =
      pick_samples(subject, measured.losses, std::clamp(measured.losses.size() / 8, least_probes, most_probes));
  const Survey survey = survey_clean(subject, clean.model, measured, probed);
  std::vector<OutputView> views = subject.views, plain;
  for (size_t i = 0; i < views.size(); ++i) {
    views[i].name = partners[i];
    plain.push_back({.name = partners[i], .signals = {measured.plain_signals[i]}});
  }
  std::vector<Blamer> blamers{{clean, Seeds(clean.model, survey, views)}};
  if (std::ranges::any_of(measured.outputs, is_spent)) blamers.push_back({clean, Seeds(clean.model, survey, plain)});
  const Seeds& seeds = blamers[0].seeds;
  Blame& blame = blamers[0].blame;
  if (seeds.outputs.empty()) return std::move(blame);

  estimate(blamers, subject, measured, survey, probed, histograms);
  std::vector<size_t> places;
  for (const OutputView& view : seeds.views)
    places.push_back(std::ranges::find(partners, view.name) - partners.begin());
  confirm(blamers, {subject, clean, measured, seeds.outputs, places});
  std::ranges::for_each(blamers, &Blamer::settle_shares);

  const Blame& last = blamers.back().blame;
  for (auto& [name, node] : blame.nodes) node.share = std::midpoint(node.share, last.nodes.at(name).share);
  blame.unexplained = std::midpoint(blame.unexplained, last.unexplained);
  blame.samples = std::set(probed.samples.begin(), probed.samples.end()).size();
  return std::move(blame);
}

}  // namespace tare
