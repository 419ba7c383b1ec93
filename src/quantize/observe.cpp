#include "quantize/observe.h"

#include <algorithm>

#include "repair/flow.h"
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
    const size_t samples = std::min(evidence.subject.samples.fit.size(), for_repairs.samples);
    seen.patches.push_back(draw_patches(layer, weight, value,
                                        samples * evidence.grams[*evidence.of_layers[i].gram].layers, place << 20 | i));
  }
  return seen;
}

void open_grams(Evidence& evidence, const std::vector<Site>& sites) {
  std::map<std::tuple<std::string, int64_t, int64_t>, size_t> by_weight;  // and by how that is read
  for (const Site& site : sites) {
    for (const size_t i : site.owners) {
      const Layer& layer = evidence.layers[i];
      if (layer.node->inputs[0] != site.tensor || evidence.of_layers[i].gram || !layer.layout ||
          layer.node->is("ConvTranspose"))
        continue;
      const auto [entry, is_new] = by_weight.try_emplace(
          {layer.node->inputs[1], layer.layout->groups, layer.node->integer("transB", 0)}, evidence.grams.size());
      if (is_new) evidence.grams.push_back(empty_gram(*layer.layout));
      ++evidence.grams[entry->second].layers;
      evidence.of_layers[i].gram = entry->second;
    }
  }
}

void record(Evidence& evidence, const Sighting& seen) {
  Observed& observed = *seen.tap->observed;
  if (!seen.moments.finite()) {
    observed.finite = false;
    return;
  }
  observed.stats.add(seen.moments);
  observed.histogram.add(seen.sketch);
  for (size_t i = 0; i < seen.patches.size(); ++i)
    evidence.grams[*evidence.of_layers[seen.tap->layers[i]].gram].add(seen.patches[i]);
}

}  // namespace

Session observe(Evidence& evidence, const std::vector<Site>& sites, bool grams) {
  const Subject& subject = evidence.subject;
  const Flow flow = trace_flow(subject.model, subject.survey, evidence.layers, sites);
  evidence.of_layers.resize(evidence.layers.size());
  if (grams) open_grams(evidence, sites);
  std::vector<Tap> taps;
  std::vector<Names> names;
  for (size_t i = 0; i < sites.size(); ++i) {
    Tap& tap = taps.emplace_back(&(evidence.tensors[sites[i].tensor] = {flow.sites[i].shape}));
    names.push_back({sites[i].tensor});
    for (const size_t owner : std::set(sites[i].owners.begin(), sites[i].owners.end())) {
      if (evidence.layers[owner].node->inputs[0] == sites[i].tensor && evidence.of_layers[owner].gram)
        tap.layers.push_back(owner);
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
  parallel_for(subject.runtime, "calibrating", evidence.grams.size(), [&](size_t i) { evidence.grams[i].flush(); });
  for (const Site& site : sites) {
    if (evidence.tensors.at(site.tensor).finite) continue;
    for (const size_t owner : site.owners)
      evidence.layers[owner].barrier = "'" + site.tensor + "' holds infinity or NaN";
  }
  return session;
}

}  // namespace tare
