#include "quantize/observe.h"

#include <algorithm>

#include "repair/flow.h"
#include "sensitivity/seeds.h"
#include "stats/settling.h"

namespace tare {
namespace {

struct Tap {
  Observed* observed;
  std::vector<size_t> layers;  // that want its patches
};

struct Sighting {
  const Tap* tap;
  Moments moments;
  Sketch sketch;
  std::vector<std::vector<float>> patches;
};

Sighting look_at(const Evidence& evidence, const Tap& tap, const Tensor& value, size_t place) {
  Sighting seen{&tap, moments_of(value, tap.observed->channels)};
  if (!seen.moments.finite()) return seen;
  seen.sketch = sketch_of(value.values(), std::ranges::min(seen.moments.low), std::ranges::max(seen.moments.high));
  for (const size_t i : tap.layers) {
    const Layer& layer = evidence.layers[i];
    const Shape& weight = evidence.subject.model.constant(*layer.node, 1)->shape;
    seen.patches.push_back(draw_patches(layer, weight, value,
                                        std::min(evidence.subject.samples.fit.size(), least_to_stop), place << 20 | i));
  }
  return seen;
}

void record(Evidence& evidence, const Sighting& seen) {
  Observed& observed = *seen.tap->observed;
  if (!seen.moments.finite()) {
    observed.finite = false;
    return;
  }
  observed.stats.add(seen.moments);
  observed.histogram.add(seen.sketch);
  for (size_t i = 0; i < seen.patches.size(); ++i) evidence.of_layers[seen.tap->layers[i]].gram.add(seen.patches[i]);
}

// A watched tensor: a site's input for one reader or all, or a layer's result.
struct Watched {
  Shape channels;
  const Node* reader = nullptr;
  std::optional<size_t> layer;
  std::vector<float> centre, up, down;
  std::array<std::vector<double>, 6> totals;
};

using Sums = std::array<std::vector<float>, 6>;

Watched watch_site(const Observed& observed, const Node* reader) {
  Watched watched{observed.channels, reader};
  for (size_t c = 0; c < observed.stats.channels.size(); ++c) {
    const Channel& channel = observed.stats.channels[c];
    const double mean = observed.stats.mean(c);
    const auto inverse = [](double reach) { return reach > 1e-20 ? 1 / reach : 0; };
    watched.centre.push_back(mean);
    watched.up.push_back(inverse(channel.up.top[0] - mean));
    watched.down.push_back(inverse(channel.down.top[0] + mean));
  }
  return watched;
}

// For a site, the sums of `add_gradient_moments`. For a layer: squared gradients, and their squared sum.
void add_sums(Sums& sums, const Watched& watched, const Tensor& value, const Tensor& gradient) {
  for (auto& sum : sums) sum.resize(element_count(watched.channels));
  if (watched.layer) {
    const Moments of_gradient = moments_of(gradient, watched.channels);
    for (size_t c = 0; c < of_gradient.sum.size(); ++c) {
      sums[0][c] += of_gradient.squares[c];
      sums[1][c] += of_gradient.sum[c] * of_gradient.sum[c];
    }
    return;
  }
  std::array<float*, 6> into{};
  std::ranges::transform(sums, into.begin(), [](auto& sum) { return sum.data(); });
  const TailScales scales{watched.centre.data(), watched.up.data(), watched.down.data()};
  for_each_block(value.shape, watched.channels, [&](const Block& block) {
    add_gradient_moments(value.values().data(), gradient.values().data(), scales, block, into);
  });
}

Influence influence_of(const Watched& watched, double runs) {
  const auto& totals = watched.totals;
  Influence result;
  for (size_t c = 0; c < totals[0].size(); ++c) {
    result.all.push_back(totals[0][c] / runs);
    result.nonzero.push_back(totals[1][c] / runs);
    result.up.push_back(totals[2][c] / (totals[3][c] + 1e-6));
    result.down.push_back(totals[4][c] / (totals[5][c] + 1e-6));
  }
  return result;
}

}  // namespace

Session observe(Evidence& evidence, const std::vector<Site>& sites, bool grams) {
  const Subject& subject = evidence.subject;
  const Flow flow = trace_flow(subject.model, subject.survey, evidence.layers, sites);
  evidence.of_layers.resize(evidence.layers.size());
  std::vector<Tap> taps;
  std::vector<Names> names;
  for (size_t i = 0; i < sites.size(); ++i) {
    Tap& tap = taps.emplace_back(&(evidence.tensors[sites[i].tensor] = {flow.sites[i].shape}));
    names.push_back({sites[i].tensor});
    for (const size_t owner : std::set(sites[i].owners.begin(), sites[i].owners.end())) {
      if (!grams || evidence.layers[owner].node->inputs[0] != sites[i].tensor) continue;
      evidence.of_layers[owner].gram = empty_gram(evidence.layers[owner]);
      if (evidence.of_layers[owner].gram.width > 0) tap.layers.push_back(owner);
    }
  }
  const Session session(with_taps(subject.model, names), subject.runtime);
  std::vector<const Histogram*> histograms;
  for (const Tap& tap : taps) histograms.push_back(&tap.observed->histogram);
  evidence.observation =
      observe_samples(subject.samples, subject.runtime, histograms, [&](size_t place, const Sample& sample) {
        std::vector<Sighting> sightings;
        session.run(sample, [&](size_t id, std::span<const Tensor> inputs) {
          if (inputs[0].size() > 0) sightings.push_back(look_at(evidence, taps[id], inputs[0], place));
          return Tensor{};
        });
        return [&evidence, sightings = std::move(sightings)] {
          for (const Sighting& seen : sightings) record(evidence, seen);
        };
      });
  parallel_for(subject.runtime, "calibrating", evidence.layers.size(),
               [&](size_t i) { evidence.of_layers[i].gram.flush(); });
  for (const Site& site : sites) {
    if (evidence.tensors.at(site.tensor).finite) continue;
    for (const size_t owner : site.owners)
      evidence.layers[owner].barrier = "'" + site.tensor + "' holds infinity or NaN";
  }
  return session;
}

void probe(Evidence& evidence, const std::vector<Site>& sites) {
  const Subject& subject = evidence.subject;
  std::vector<Watch> watches;
  std::vector<Watched> watched;
  for (const Site& site : sites) {
    std::vector<const Node*> readers;
    for (const Index::Use& use : site.uses) {
      if (!std::ranges::contains(readers, use.node)) readers.push_back(use.node);
    }
    if (evidence.target == Target::onnxruntime) readers = {nullptr};
    for (const Node* reader : readers) {
      watches.push_back({site.tensor, reader == nullptr ? Names{} : Names{reader->name}});
      watched.push_back(watch_site(evidence.tensors.at(site.tensor), reader));
    }
  }
  const size_t fit = subject.samples.fit.size();
  evidence.probed.assign_range(first_of(subject.samples.fit, std::clamp<size_t>(fit * 0.4, 8, 32)));
  for (size_t i = 0; i < evidence.layers.size(); ++i) {
    if (!evidence.layers[i].layout || !evidence.layers[i].barrier.empty()) continue;
    watches.push_back({evidence.layers[i].result()});
    watched.push_back({.channels = output_channels(evidence.layers[i], subject.survey), .layer = i});
    evidence.of_layers[i].means.resize(evidence.probed.size());
  }
  for (Watched& each : watched) each.totals.fill(std::vector<double>(element_count(each.channels)));

  const Seeds seeds(subject);
  const Probe probe(subject.model, subject.survey, seeds.outputs, watches, subject.runtime);
  for_each_sample(
      subject.samples, evidence.probed, subject.runtime, "probing", [&](size_t place, const Sample& sample) {
        std::vector<Sums> sums(watches.size());
        // Other vectors than a comparison draws, so that it does not judge by those that were fitted to.
        probe.run(sample, seeds.for_sample(place << 16), [&](size_t id, const Tensor& value, const Tensor& gradient) {
          if (value.size() == 0) return;
          add_sums(sums[id], watched[id], value, gradient);
          if (!watched[id].layer) return;
          Means& means = evidence.of_layers[*watched[id].layer].means[place];
          means.saliency = saliency_of(gradient, watched[id].channels);
          means.values = weighted_means(value, watched[id].channels, means.saliency);
        });
        return [&, sums = std::move(sums)] {
          for (size_t id = 0; id < sums.size(); ++id) {
            for (size_t k = 0; k < sums[id].size(); ++k) {
              for (size_t c = 0; c < sums[id][k].size(); ++c)
                watched[id].totals[k][c] += std::isfinite(sums[id][k][c]) ? sums[id][k][c] : 0;
            }
          }
        };
      });
  const double runs = count_usable(subject.samples, evidence.probed);
  for (size_t id = 0; id < watches.size(); ++id) {
    if (!watched[id].layer) {
      evidence.influence[{watches[id].tensor, watched[id].reader}] = influence_of(watched[id], runs);
      continue;
    }
    // A weight's error repeats at every position, so part of it adds up as the gradients do, not as their squares.
    const double coherent = 0.2;
    for (const auto [squares, sum] : std::views::zip(watched[id].totals[0], watched[id].totals[1]))
      evidence.of_layers[*watched[id].layer].influence.push_back(std::lerp(squares, sum, coherent) / runs);
  }
}

}  // namespace tare
