// Were there enough samples? Ranges from the first half of them are tried on all of them. If that costs almost nothing
// against the ranges from all, both the ranges and their error have settled, and more samples would change little.
#pragma once

#include <functional>

#include "stats/histogram.h"
#include "tare/verdict.h"

namespace tare {

// At least so many samples, of which the later ones changed the ranges' error by at most so much.
struct Enough {
  size_t samples = SIZE_MAX;
  double db = 0.25;
};

// Fewer samples can look settled and still lack the rare cases. That harms a single channel's range, which the repairs
// use, far sooner than a whole tensor's.
constexpr Enough for_repairs{128}, for_speed{16, 1};

// Calls observe(first, end) for growing parts of `count` samples, which must add them to the histograms. It ends
// as soon as there were enough.
Settling observe_until_settled(size_t count, Enough enough, std::span<const Histogram* const> histograms,
                               const std::function<void(size_t first, size_t end)>& observe);

}  // namespace tare
