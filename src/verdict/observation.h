// The loop of a calibration pass. Besides the caller's work it tallies the samples, and stops when there were enough.
#pragma once

#include "run/samples.h"
#include "stats/histogram.h"
#include "tare/verdict.h"
#include "verdict/tally.h"

namespace tare {

struct Observation {
  Tally tally;
  Settling settling;
};

// `for_each_sample` over the fitting samples. With `samples.enough`, it may end after `settling.samples` of them, once
// the histograms that `work` fills have settled.
Observation observe_samples(const Samples& samples, const Runtime& runtime,
                            std::span<const Histogram* const> histograms,
                            const std::function<Merge(size_t place, const Sample&)>& work);

// Without a count from the user, up to 1024 samples are fitted to, and they may settle earlier.
Samples draw_samples(Dataset data, std::optional<size_t> count, bool fast);

}  // namespace tare
