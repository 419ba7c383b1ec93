// Adds up how the outputs differ, one sample at a time.
#pragma once

#include "stats/error_measure.h"
#include "tare/compare.h"

namespace tare {

// One output in one sample, or the sum of many.
struct OutputTally {
  Difference difference;
  std::vector<double> shifts;  // sums for each channel, over `positions` values
  double positions = 0;
  uint64_t elements = 0, beyond = 0;
  std::vector<OutputError::Worst> worst;
  OutputError::Picture picture;  // of the worst

  void add(const OutputTally& other);
};

OutputTally tally_output(const OutputView& view, const Tensor& want, const Tensor& got, const std::string& sample,
                         const CompareOptions& options);
OutputError output_error(const OutputView& view, const OutputTally& tally);

// The loss against a typical sample's signal rather than this one's, so that samples and gradients add up. At most
// `ruined`.
double typical_loss(const OutputView& view, Difference difference);
constexpr double ruined = 1e9;

}  // namespace tare
