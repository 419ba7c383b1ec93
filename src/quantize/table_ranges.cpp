#include "quantize/table_ranges.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "quantize/emit.h"
#include "quantize/repairs.h"
#include "quantize/start.h"
#include "run/crop.h"
#include "sensitivity/seeds.h"

namespace tare {
namespace {

constexpr size_t probed_samples = 32;
constexpr size_t limit_count = 16;

float peak_of(const Histogram& histogram) { return std::max({-histogram.low, histogram.high, 1e-30F}); }
float limit_at(float peak, size_t k) { return peak * std::exp2(static_cast<float>(k) / -4); }

// For each limit, what quantizing with it adds to the loss.
using Losses = std::array<double, limit_count>;

// Errors of flat regions and of clipped patches add up. Only the squared sum sees that, but it is noisy, so the sum of
// squares steadies it.
Losses losses_of(const Tensor& value, const Tensor& gradient, float peak) {
  std::array<float, limit_count> inverse{}, step{}, together{}, apart{};
  for (size_t k = 0; k < limit_count; ++k) inverse[k] = 1 / (step[k] = limit_at(peak, k) / 127);
  for (const auto [x, slope] : std::views::zip(value.values(), gradient.values())) {
    if (x == 0 || slope == 0) continue;
    const float size = std::abs(x), g = x < 0 ? -slope : slope;
    for (size_t k = 0; k < limit_count; ++k) {
      const float exact = size * inverse[k], level = ((exact < 127 ? exact : 127) + 0x1p23F) - 0x1p23F;
      const float effect = g * (level * step[k] - size);
      together[k] += effect;
      apart[k] += effect * effect;
    }
  }
  Losses losses{};
  for (size_t k = 0; k < limit_count; ++k) {
    const double loss = std::pow(together[k], 2) + apart[k];
    losses[k] = std::isfinite(loss) ? loss : 0;
  }
  return losses;
}

Range best_range(const Histogram& histogram, const Losses& losses) {
  const float limit = limit_at(peak_of(histogram), std::ranges::min_element(losses) - losses.begin());
  return {std::clamp(histogram.low, -limit, 0.F), std::clamp(histogram.high, 0.F, limit)};
}

std::vector<Range> weighed_ranges(const Evidence& evidence, const std::vector<Site>& sites) {
  const Subject& subject = evidence.subject;
  const Seeds seeds(subject);
  if (seeds.outputs.empty()) return {};
  std::vector<Watch> watches;
  std::vector<const Histogram*> histograms;
  for (const Site& site : sites) {
    Watch& watch = watches.emplace_back(site.tensor);
    for (const Index::Use& use : site.uses) watch.readers.push_back(use.node->name);
    histograms.push_back(&evidence.tensors.at(site.tensor).histogram);
  }
  const Probe probe(subject.model, subject.survey, seeds.outputs, watches, subject.runtime);
  std::vector<Losses> totals(sites.size());
  const auto work = [&](size_t place, const Sample& sample) -> Merge {
    std::vector<std::pair<size_t, Losses>> seen;
    probe.run(crop(sample, subject.model.graph.inputs, place).sample, seeds.for_sample(place),
              [&](size_t id, const Tensor& value, const Tensor& gradient) {
                seen.emplace_back(id, losses_of(value, gradient, peak_of(*histograms[id])));
              });
    return [&totals, seen = std::move(seen)] {
      for (const auto& [id, losses] : seen) std::ranges::transform(totals[id], losses, totals[id].begin(), std::plus{});
    };
  };
  for_each_sample(subject.samples, first_of(subject.samples.fit, probed_samples), subject.runtime, "weighing ranges",
                  work);
  std::vector<Range> ranges;
  for (size_t i = 0; i < sites.size(); ++i) ranges.push_back(best_range(*histograms[i], totals[i]));
  return ranges;
}

}  // namespace

void fix_best_ranges(Evidence& evidence, const Scorer& scorer, const std::vector<Site>& open) {
  // Until the ranges have settled, the samples say too little about the tails to clip them: new data may well lie
  // there.
  if (open.empty() || !evidence.observation.settling.settled) return;
  std::vector<std::vector<Range>> offers{weighed_ranges(evidence, open)};
  for (const Method method : {Method::automatic, Method::entropy, Method::minmax}) {
    std::vector<Range>& ranges = offers.emplace_back();
    for (const Site& site : open)
      ranges.push_back(
          choose_range(evidence.tensors.at(site.tensor).histogram, method, evidence.target != Target::onnxruntime));
  }
  std::erase_if(offers, [](const auto& ranges) { return ranges.empty(); });
  const auto fix = [&](const std::vector<Range>& ranges) {
    for (const auto& [site, range] : std::views::zip(open, ranges)) fix_range(evidence, site.tensor, range);
  };
  std::vector<double> losses;
  for (const std::vector<Range>& ranges : offers) {
    fix(ranges);
    const Draft draft = apply_repairs(evidence, unbarred(evidence.layers), {Method::minmax});
    losses.push_back(scorer.score(emit(evidence, draft), kernels_for(evidence.target), "trying ranges").loss);
  }
  fix(offers[std::ranges::min_element(losses) - losses.begin()]);
}

}  // namespace tare
