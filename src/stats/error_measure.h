// The error of an output is taken on the view that its task has of it:
//   image       pixels clipped to their range
//   classes     roots of the probabilities, whose squared error is proportional to the KL divergence
//   detections  class scores (times objectness), and boxes weighted by the float model's score for them
//   other       the values
// The relative error is the squared error over the variance, for each group of channels.
#pragma once

#include <cstdint>

#include "stats/output_kind.h"

namespace tare {

// Sums over any number of samples.
struct Difference {
  struct Power {
    double signal = 0, noise = 0;
  };
  std::vector<Power> groups;
  Power raw;
  double want_squares = 0, got_squares = 0, largest = 0;
  double view_size = 0, rows = 0, agreeing = 0, kl = 0, cast = 0;
  std::vector<double> shifts;

  void add(const Difference& other);
};

// Tensors of any numeric type. A changed shape, or a value that is newly not finite, is an infinite error.
Difference difference_of(const OutputView& view, const Tensor& want, const Tensor& got);

// The sum of the groups' relative errors: what repairs and the search make small.
double loss_of(const OutputView& view, const Difference& difference);
Fidelity fidelity_of(const OutputView& view, const Difference& difference);
double decibels(double relative_error);

// Sets `view.signals` from a few FP32 outputs.
void measure_signals(OutputView& view, std::span<const Tensor> examples);

// A random vector whose product with a small error in `output` has an expected square equal to the loss.
Tensor random_gradient(const OutputView& view, const Tensor& output, uint64_t seed);

}  // namespace tare
