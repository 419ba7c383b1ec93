// Were there enough samples? Ranges from the first half of them are tried on all of them. If that costs almost nothing
// against the ranges from all, both the ranges and their error have settled, and more samples would change little.
#pragma once

#include <functional>

#include "stats/histogram.h"
#include "tare/verdict.h"

namespace tare {

// Fewer samples can look settled and still lack the rare cases.
constexpr size_t least_to_stop = 128;

// Calls observe(first, end) for growing parts of `count` samples, which must add them to the histograms. With `stop`,
// it ends as soon as they have settled.
Settling observe_until_settled(size_t count, bool stop, std::span<const Histogram* const> histograms,
                               const std::function<void(size_t first, size_t end)>& observe);

}  // namespace tare
