#include "verdict/observation.h"

#include "stats/settling.h"

namespace tare {

Observation observe_samples(const Samples& samples, const Runtime& runtime,
                            std::span<const Histogram* const> histograms,
                            const std::function<Merge(size_t, const Sample&)>& work) {
  Observation observation;
  const auto observe = [&](size_t first, size_t end) {
    for_each_sample(samples, std::span(samples.fit).subspan(first, end - first), runtime, "calibrating",
                    [&](size_t place, const Sample& sample) -> Merge {
                      return [&observation, own = work(first + place, sample),
                              tally = tally_sample(sample, samples.fit[first + place])] {
                        merge(observation.tally, tally);
                        own();
                      };
                    });
  };
  observation.settling = observe_until_settled(samples.fit.size(), samples.enough, histograms, observe);
  return observation;
}

Samples draw_samples(Dataset data, std::optional<size_t> count, bool fast) {
  constexpr size_t most_fitted = 1024, most_held = 32;
  Samples samples = split_samples(std::move(data), count.value_or(most_fitted + most_held), fast ? 16 : 5);
  if (!count) samples.enough = fast ? for_speed : for_repairs;
  return samples;
}

}  // namespace tare
