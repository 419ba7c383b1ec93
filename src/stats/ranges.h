// The part of a tensor's values that its 8-bit grid should cover, read from a histogram.
#pragma once

#include "stats/histogram.h"
#include "tare/method.h"

namespace tare {

struct Range {
  float low = 0, high = 0;
};

// The result holds zero. Only `automatic` goes beyond the values seen, if they are few. A symmetric grid will span its
// larger side both ways.
Range choose_range(const Histogram& histogram, Method method, bool symmetric);

}  // namespace tare
