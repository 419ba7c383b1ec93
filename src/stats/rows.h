// Loops over an output as rows of `width` class scores, written with Highway like those of kernels.h.
#pragma once

#include <span>

namespace tare {

// In place.
void softmax_rows(std::span<float> rows, size_t width);

struct ClassAgreement {
  double agreeing = 0;  // rows whose best class is among the other's best
  double kl = 0;        // summed over the rows
};
// Both hold roots of probabilities.
ClassAgreement compare_classes(std::span<const float> want, std::span<const float> got, size_t width);

}  // namespace tare
