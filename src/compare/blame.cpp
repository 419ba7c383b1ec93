#include "compare/blame.h"

#include <algorithm>
#include <numeric>

#include "sensitivity/seeds.h"
#include "stats/channels.h"

namespace tare {
namespace {

constexpr size_t least_probes = 8, most_probes = 32, confirming_samples = 4, confirmed_at_once = 3;
constexpr double gross_noise = 0.03;  // 15 dB
constexpr double spent_loss = 0.5;    // 3 dB

// A sample that stands for others: the sum of weight times loss estimates the mean loss of all.
struct Picks {
  std::vector<size_t> samples;
  std::vector<double> weights;
};

// Picks in proportion to the loss, so that a fault that spoils a single sample is still seen. A part of the chance is
// even, because sources that cancel in the sum may not do so alone. A sample may come twice.
Picks pick_samples(const Subject& subject, std::span<const double> losses, size_t count) {
  std::vector<size_t> order;
  double total = 1e-30;
  for (size_t i = 0; i < losses.size(); ++i) {
    if (losses[i] >= 0) order.push_back(i), total += losses[i];
  }
  std::ranges::stable_sort(order, std::greater{}, [&](size_t i) { return losses[i]; });
  const auto usable = static_cast<double>(order.size());
  Picks picks;
  double reached = 0;
  for (const size_t i : order) {
    const double expected = count * (total > 1e-30 ? 0.75 * losses[i] / total + 0.25 / usable : 1 / usable);
    for (reached += expected; reached > picks.samples.size() + 0.5;) {
      picks.samples.push_back(subject.samples.fit[i]);
      picks.weights.push_back(1 / (usable * expected));
    }
  }
  return picks;
}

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

// Sums over the confirming samples, of one node's error e and the whole error E.
struct Products {
  double own = 0, shared = 0, whole = 0;  // e.e, e.E and E.E

  // The smaller e is beside E, the more of e.E is chance, and the better e.e tells its part.
  double part() const {
    const double trust = std::min(2 * own / (whole + 1e-30), 1.0);
    return std::lerp(own, std::clamp(shared, 0.0, std::sqrt(own * whole)), trust);
  }
};

struct Blamer {
  const Subject& subject;
  const Clean& clean;
  const Names& partners;
  const Measured& measured;
  const Survey& survey;
  Seeds seeds;  // with the views under the clean model's names
  Blame blame{std::vector<SourceBlame>(clean.sources.size())};
  double unexplained = 0;     // the clean model's own loss
  double weights_factor = 1;  // on the loss

  Sample feed(const Sample& sample) const { return translated(sample, subject.model, clean.model); }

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

  void estimate(const Picks& picks, bool histograms) {
    std::vector<Watch> watches;
    std::vector<size_t> watched;
    for (size_t i = 0; i < clean.sources.size(); ++i) {
      const auto seen = survey.find(clean.sources[i].tensor);
      if (seen == survey.end() || seen->second.type != DType::f32) continue;
      watches.push_back({clean.sources[i].tensor, {}, clean.sources[i].shown});
      watched.push_back(i);
    }
    const Probe probe(clean.model, survey, seeds.outputs, watches, subject.runtime);
    for_each_sample(subject.samples, picks.samples, subject.runtime, "probing",
                    [&](size_t place, const Sample& sample) {
                      std::vector<ErrorTally> tallies(watches.size());
                      std::vector<Sketch> sketches(watches.size());
                      const Cropped cropped = measured.window(sample, place);
                      probe.run(feed(cropped.sample), seeds.for_sample(place),
                                [&](size_t i, const Tensor& value, const Tensor& gradient) {
                                  const ErrorSource& source = clean.sources[watched[i]];
                                  tallies[i] = tally_error(source, value, gradient);
                                  if (!histograms || source.kind == ErrorSource::Kind::weights ||
                                      source.kind == ErrorSource::Kind::half || value.size() == 0)
                                    return;
                                  if (const Moments all = moments_of(value); all.finite())
                                    sketches[i] = sketch_of(value.values(), all.low[0], all.high[0]);
                                });
                      return [&, weight = picks.weights[place] / cropped.part, tallies = std::move(tallies),
                              sketches = std::move(sketches)] {
                        for (size_t i = 0; i < watched.size(); ++i) add(watched[i], tallies[i], sketches[i], weight);
                      };
                    });
  }

  // Where the clean model keeps rounded weights, its own loss is theirs: the estimates only share that out. What
  // they are far too small for stays unexplained.
  void share_out_weights() {
    const auto is_weights = [&](size_t i) { return clean.sources[i].kind == ErrorSource::Kind::weights; };
    double estimated = 1e-30;
    for (size_t i = 0; i < clean.sources.size(); ++i) estimated += is_weights(i) ? blame.sources[i].tally.rounding : 0;
    weights_factor = std::min(unexplained / estimated, 4.0);
    for (size_t i = 0; i < clean.sources.size(); ++i)
      blame.sources[i].tally.rounding *= is_weights(i) ? weights_factor : 1;
    unexplained -= weights_factor * estimated;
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

  // The clean model, in which hook i gives the error of source i, for the sources of these nodes.
  Model with_switches(const Names& nodes) const {
    Model model = clean.model;
    Editor editor(model);
    for (size_t id = 0; id < clean.sources.size(); ++id) {
      const ErrorSource& source = clean.sources[id];
      if (!std::ranges::contains(nodes, source.node) || blame.sources[id].tally.count == 0) continue;
      const std::string exact = editor.fresh(source.tensor);
      for_each_graph(model.graph, [&](Graph& graph) {
        const auto writer =
            std::ranges::find(graph.nodes, source.tensor, [](const Node& node) { return node.outputs[0]; });
        if (writer == graph.nodes.end()) return;
        writer->outputs[0] = exact;
        for (Node& node : graph.nodes) {
          if (source.kind == ErrorSource::Kind::weights && node.outputs[0] == source.shown) node.inputs[1] = exact;
        }
        graph.nodes.push_back(hook_node(editor, id, {source.shown}));
        graph.nodes.push_back(
            {"Add", {exact, graph.nodes.back().outputs[0]}, {source.tensor}, {}, editor.fresh("spoil")});
      });
    }
    return with_outputs(std::move(model), seeds.outputs);
  }

  std::vector<Tensor> run_alone(const Session& session, const Sample& sample, const std::string& node) const {
    return session.run(sample, [&](size_t id, std::span<const Tensor> shown) {
      if (clean.sources[id].node != node) return make_tensor<float>({}, {0});
      const std::span<float> error = hook_result(shown[0].shape);
      write_error(clean.sources[id], shown[0], error);
      if (clean.sources[id].kind != ErrorSource::Kind::weights) return Tensor{};
      for (float& value : error) value *= static_cast<float>(std::sqrt(weights_factor));
      return Tensor{};
    });
  }

  double loss_between(std::span<const Tensor> want, std::span<const Tensor> got) const {
    double loss = 0;
    for (size_t i = 0; i < seeds.views.size(); ++i)
      loss += typical_loss(seeds.views[i], difference_of(seeds.views[i], want[i], got[i]));
    return loss;
  }

  std::vector<Tensor> seeded(std::span<const Tensor> of_all_views) const {
    std::vector<Tensor> chosen;
    for (const OutputView& view : seeds.views)
      chosen.push_back(of_all_views[std::ranges::find(partners, view.name) - partners.begin()]);
    return chosen;
  }

  // Returns the clean model's own loss.
  double confirm(const Names& nodes, const Picks& picks) {
    const Session session(with_switches(nodes), subject.runtime);
    std::vector<Products> sums(nodes.size());
    double own_loss = 0;
    for_each_sample(
        subject.samples, picks.samples, subject.runtime, "confirming", [&](size_t place, const Sample& sample) {
          const Cropped cropped = measured.window(sample, place);
          const Sample fed = feed(cropped.sample);
          const BothRuns real = measured.rerun(translated(fed, clean.model, subject.model));  // as its inputs round it
          const std::vector<Tensor> want = seeded(real.want), got = seeded(real.got),
                                    exact = run_alone(session, fed, "");
          const double left = loss_between(want, exact), undone = loss_between(exact, got),
                       whole = loss_between(want, got);
          std::vector<Products> products;
          for (const std::string& node : nodes) {
            const std::vector<Tensor> alone = run_alone(session, fed, node);
            // (alone - exact).(got - want), from distances only
            const double shared = (loss_between(want, alone) + undone - loss_between(alone, got) - left) / 2;
            products.push_back({loss_between(exact, alone), shared, whole});
          }
          return [&, products, left, weight = picks.weights[place] / cropped.part] {
            for (size_t i = 0; i < nodes.size(); ++i) {
              for (const auto sum : {&Products::own, &Products::shared, &Products::whole})
                sums[i].*sum += weight * products[i].*sum;
            }
            own_loss += weight * left;
          };
        });
    for (size_t i = 0; i < nodes.size(); ++i)
      blame.nodes[nodes[i]] = {.alone = sums[i].own, .part = sums[i].part(), .confirmed = true};
    return own_loss;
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

  Blame run(const Picks& probed, bool histograms) && {
    if (seeds.outputs.empty()) return std::move(blame);
    blame.samples = std::set(probed.samples.begin(), probed.samples.end()).size();
    estimate(probed, histograms);
    const Picks confirming =
        pick_samples(subject, measured.losses, std::min(confirming_samples, measured.losses.size()));
    if (clean.rounded_weights) {
      unexplained = confirm({}, confirming);
      share_out_weights();
    }
    sum_by_node();
    const double own_loss = confirm(with_gross_errors(to_confirm()), confirming);
    if (!clean.rounded_weights) unexplained = own_loss;
    for (int round = 0; round < 3 && !to_confirm().empty(); ++round) confirm(to_confirm(), confirming);

    double total = unexplained + 1e-12;  // below this, FP32's own rounding would get shares
    for (const auto& [name, node] : blame.nodes) total += node.part;
    for (auto& [name, node] : blame.nodes) node.share = node.part / total;
    blame.unexplained = unexplained > 1e-9 ? unexplained / total : 0;
    return std::move(blame);
  }
};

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
  std::vector<OutputView> views = subject.views;
  for (size_t i = 0; i < views.size(); ++i) views[i].name = partners[i];
  const auto judge = [&](bool with_histograms) {
    return Blamer{subject, clean, partners, measured, survey, Seeds(clean.model, survey, views)}.run(probed,
                                                                                                     with_histograms);
  };
  Blame blame = judge(histograms);
  if (std::ranges::none_of(measured.outputs, is_spent)) return blame;

  for (size_t i = 0; i < views.size(); ++i) views[i] = {.name = partners[i], .signals = {measured.plain_signals[i]}};
  const Blame plain = judge(false);
  for (auto& [name, node] : blame.nodes) node.share = std::midpoint(node.share, plain.nodes.at(name).share);
  blame.unexplained = std::midpoint(blame.unexplained, plain.unexplained);
  return blame;
}

}  // namespace tare
