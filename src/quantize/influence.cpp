#include "quantize/influence.h"

#include <algorithm>
#include <numbers>

#include "repair/harm.h"
#include "run/crop.h"
#include "sensitivity/seeds.h"

namespace tare {
namespace {

using Floats = std::vector<float>;
// For a site, the sums of `add_gradient_moments` and the squares of those of `add_trial_errors`. A layer has only
// `all`, its squared gradients, and `together`, the square of their sum.
enum Sum : uint8_t { all, nonzero, up, up_weight, down, down_weight, fine, coarse, high, low, together, sum_count };
using Sums = std::array<Floats, sum_count>;

// A watched tensor: a site's input for one reader or all, or a layer's result.
struct Watched {
  Shape channels;
  const Node* reader = nullptr;
  std::optional<size_t> layer;
  std::set<size_t> multipliers;  // the layers that want patches of it
  Floats centre, up, down;
  TrialGrids trial;
  std::array<std::vector<double>, sum_count> totals;
};

struct Watchlist {
  std::vector<Watch> watches;
  std::vector<Watched> watched;  // beside them
};

Watched watch_site(const Evidence& evidence, const Site& site, const Node* reader) {
  const Observed& observed = evidence.tensors.at(site.tensor);
  Watched watched{.channels = observed.channels, .reader = reader, .trial = trial_grids(observed)};
  for (size_t c = 0; c < observed.stats.channels.size(); ++c) {
    const Channel& channel = observed.stats.channels[c];
    const double mean = observed.stats.mean(c);
    const auto inverse = [](double reach) { return reach > 1e-20 ? 1 / reach : 0; };
    watched.centre.push_back(mean);
    watched.up.push_back(inverse(channel.up.top[0] - mean));
    watched.down.push_back(inverse(channel.down.top[0] + mean));
  }
  for (const size_t owner : site.owners) {
    const Node* node = evidence.layers[owner].node;
    if (node->inputs[0] == site.tensor && (reader == nullptr || reader == node) && evidence.of_layers[owner].gram)
      watched.multipliers.insert(owner);
  }
  return watched;
}

Watchlist list_watches(const Evidence& evidence, const std::vector<Site>& sites) {
  Watchlist list;
  for (const Site& site : sites) {
    std::vector<const Node*> readers;
    for (const Index::Use& use : site.uses) {
      if (!std::ranges::contains(readers, use.node)) readers.push_back(use.node);
    }
    if (evidence.target == Target::onnxruntime) readers = {nullptr};
    for (const Node* reader : readers) {
      list.watches.push_back({site.tensor, reader == nullptr ? Names{} : Names{reader->name}});
      list.watched.push_back(watch_site(evidence, site, reader));
    }
  }
  for (const auto& [i, layer] : std::views::enumerate(evidence.layers)) {
    if (!layer.layout || !layer.barrier.empty()) continue;
    list.watches.push_back({layer.result()});
    list.watched.push_back({.channels = output_channels(layer, evidence.subject.survey), .layer = i});
  }
  for (Watched& each : list.watched) each.totals.fill(std::vector<double>(element_count(each.channels)));
  return list;
}

Sums site_sums(const Watched& watched, const Tensor& value, const Tensor& gradient, size_t place) {
  Sums sums;
  sums.fill(Floats(element_count(watched.channels)));
  // Each sample gets other steps, so that no common value is on the grid, or off it, by luck.
  const float stretch = std::exp2(0.6F * std::fmod(place * std::numbers::phi_v<float>, 1.F) - 0.3F);
  const TailScales scales{watched.centre.data(), watched.up.data(), watched.down.data()};
  const float *x = value.values().data(), *g = gradient.values().data();
  const auto at = [&](size_t k) { return sums[k].data(); };
  for_each_block(value.shape, watched.channels, [&](const Block& block) {
    add_gradient_moments(x, g, scales, block, {at(all), at(nonzero), at(up), at(up_weight), at(down), at(down_weight)});
    add_trial_errors(x, g, watched.trial, stretch, block, {at(fine), at(coarse), at(high), at(low)});
  });
  for (const Sum k : {fine, coarse, high, low}) {
    for (float& sum : sums[k]) sum *= sum;
  }
  return sums;
}

Sums layer_sums(const Watched& watched, const Tensor& gradient) {
  Moments moments = moments_of(gradient, watched.channels);
  for (float& sum : moments.sum) sum *= sum;
  Sums sums;
  sums[all] = std::move(moments.squares);
  sums[together] = std::move(moments.sum);
  return sums;
}

// What one sample showed.
struct Findings {
  double part;                                     // of the sample that was run
  std::vector<std::pair<size_t, Sums>> sums;       // by watch
  std::vector<std::pair<size_t, Floats>> patches;  // by layer
};

// A layer's result is seen before its input, so its saliency is known when patches are drawn.
void look_at(Evidence& evidence, const Watchlist& list, size_t id, size_t place, const Tensor& value,
             const Tensor& gradient, Findings& found) {
  const Watched& watched = list.watched[id];
  found.sums.emplace_back(id,
                          watched.layer ? layer_sums(watched, gradient) : site_sums(watched, value, gradient, place));
  if (watched.layer) {
    Means& means = evidence.of_layers[*watched.layer].means[place];
    means.saliency = saliency_of(gradient, watched.channels);
    means.leak = leak_of(value, gradient);
    const Floats knees(element_count(watched.channels));
    means.values = response_of(value, watched.channels, means.saliency, means.leak, knees).mean;
  }
  for (const size_t i : watched.multipliers) {
    const Layer& layer = evidence.layers[i];
    const std::vector<Means>& means = evidence.of_layers[i].means;
    if (means.empty() || means[place].saliency.empty()) continue;
    found.patches.emplace_back(i, draw_patches(layer, evidence.subject.model.constant(*layer.node, 1)->shape, value,
                                               means.size() * evidence.grams[*evidence.of_layers[i].gram].layers,
                                               place << 20 | i, means[place].saliency));
  }
}

void record(Evidence& evidence, Watchlist& list, const Findings& found) {
  for (const auto& [i, patches] : found.patches) evidence.grams[*evidence.of_layers[i].gram].add(patches);
  for (const auto& [id, sums] : found.sums) {
    for (const auto [totals, own] : std::views::zip(list.watched[id].totals, sums)) {
      for (const auto [total, sum] : std::views::zip(totals, own)) total += std::isfinite(sum) ? sum / found.part : 0;
    }
  }
}

Influence influence_of(const Watched& watched, double runs) {
  const auto& totals = watched.totals;
  Influence result;
  for (size_t c = 0; c < totals[all].size(); ++c) {
    result.all.push_back(totals[all][c] / runs);
    result.nonzero.push_back(totals[nonzero][c] / runs);
    result.up.push_back(totals[up][c] / (totals[up_weight][c] + 1e-6));
    result.down.push_back(totals[down][c] / (totals[down_weight][c] + 1e-6));
    result.fine.push_back(totals[fine][c] / runs);
    result.coarse.push_back(totals[coarse][c] / runs);
    result.high.push_back(totals[high][c] / runs);
    result.low.push_back(totals[low][c] / runs);
  }
  return result;
}

}  // namespace

void probe(Evidence& evidence, const std::vector<Site>& sites) {
  const Subject& subject = evidence.subject;
  Watchlist list = list_watches(evidence, sites);
  evidence.probed.assign_range(
      first_of(subject.samples.fit, std::clamp<size_t>(subject.samples.fit.size() * 0.4, 8, 32)));
  for (const Watched& each : list.watched) {
    if (each.layer) evidence.of_layers[*each.layer].means.resize(evidence.probed.size());
  }
  const Seeds seeds(subject);
  const Probe probe(subject.model, subject.survey, seeds.outputs, list.watches, subject.runtime);
  for_each_sample(subject.samples, evidence.probed, subject.runtime, "probing",
                  [&](size_t place, const Sample& sample) {
                    const Cropped cropped = crop(sample, subject.model.graph.inputs, place);
                    Findings found{cropped.part};
                    // Other vectors than a comparison draws, so that it does not judge by those that were fitted to.
                    probe.run(cropped.sample, seeds.for_sample(place << 16),
                              [&](size_t id, const Tensor& value, const Tensor& gradient) {
                                if (value.size() > 0) look_at(evidence, list, id, place, value, gradient, found);
                              });
                    return [&, found = std::move(found)] { record(evidence, list, found); };
                  });
  parallel_for(subject.runtime, "probing", evidence.grams.size(), [&](size_t i) { evidence.grams[i].flush(); });
  const double runs = count_usable(subject.samples, evidence.probed);
  for (const auto& [watch, watched] : std::views::zip(list.watches, list.watched)) {
    if (!watched.layer) {
      evidence.influence[{watch.tensor, watched.reader}] = influence_of(watched, runs);
      continue;
    }
    // A weight's error repeats at every position, so part of it adds up as the gradients do, not as their squares.
    const double coherent = 0.2;
    for (const auto [squares, sum] : std::views::zip(watched.totals[all], watched.totals[together]))
      evidence.of_layers[*watched.layer].influence.push_back(std::lerp(squares, sum, coherent) / runs);
  }
}

}  // namespace tare
