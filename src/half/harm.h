// Each FP16 rounding's share of the output error, from one backward pass: the rounding error times the gradient.
//
// A rounded weight's error is found where it lands. Its node gets a twin with the rounded constants, and the
// difference between the two results is watched like any other tensor.
#pragma once

#include "run/subject.h"

namespace tare {

struct HalfHarm {
  std::string tensor;  // that is rounded: a result, an input or a node's largest constant
  Names nodes;         // that must all be FP32 to spare it
  double loss = 0;
};

std::vector<HalfHarm> measure_half_harm(const Subject& subject, std::span<const size_t> samples);

}  // namespace tare
