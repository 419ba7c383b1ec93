#include "quantize/clipping.h"

#include <numeric>

#include "run/crop.h"
#include "sensitivity/seeds.h"

namespace tare {
namespace {

// One random gradient can miss most of an error, so each sample gets two.
constexpr size_t worst_samples = 3, probes_each = 2;

double clipping_loss(const Edges& edges, const Shape& channels, const Tensor& value, const Tensor& gradient) {
  const std::vector<float> ones(edges.high.size(), 1);
  const TrialGrids grids{ones, ones, edges.high, edges.low};
  std::vector<float> unused(ones.size()), above(ones.size()), below(ones.size());
  for_each_block(value.shape, channels, [&](const Block& block) {
    add_trial_errors(value.values().data(), gradient.values().data(), grids, 1, block,
                     {unused.data(), unused.data(), above.data(), below.data()});
  });
  const double dot = std::reduce(above.begin(), above.end(), 0.0) + std::reduce(below.begin(), below.end(), 0.0);
  return std::isfinite(dot) ? dot * dot : 0;
}

}  // namespace

std::vector<Term> held_out_clipping(const Evidence& evidence, const Score& score, std::vector<Term> terms) {
  const Subject& subject = evidence.subject;
  std::erase_if(terms, [](const Term& term) { return term.edges.high.empty(); });
  if (terms.empty()) return {};
  std::vector<Watch> watches;
  for (Term& term : terms) {
    term.harm = 0;
    watches.push_back({term.tensor, term.reader == nullptr ? Names{} : Names{term.reader->name}});
  }
  std::vector<size_t> samples;
  for (const size_t sample : first_of(score.worst_first, worst_samples))
    samples.insert(samples.end(), probes_each, sample);
  const Seeds seeds(subject);
  const Probe probe(subject.model, subject.survey, seeds.outputs, watches, subject.runtime);
  for_each_sample(subject.samples, samples, subject.runtime, "probing", [&](size_t place, const Sample& sample) {
    const Cropped cropped = crop(sample, subject.model.graph.inputs, place);
    std::vector<double> losses(watches.size());
    probe.run(cropped.sample, seeds.for_sample(place << 16),
              [&](size_t i, const Tensor& value, const Tensor& gradient) {
                const Shape& channels = evidence.tensors.at(terms[i].tensor).channels;
                if (value.size() > 0)
                  losses[i] = clipping_loss(terms[i].edges, channels, value, gradient) / cropped.part;
              });
    return [&, losses = std::move(losses)] {
      for (const auto [term, loss] : std::views::zip(terms, losses))
        term.harm += loss / probes_each / score.worst_first.size();
    };
  });
  return terms;
}

}  // namespace tare
