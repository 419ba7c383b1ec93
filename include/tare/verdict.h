// Is the data right for the model, and was there enough of it?
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace tare {

struct InputSummary {
  std::string name;
  double low = 0, high = 0;
  std::vector<double> means;  // one for each channel of an image, else one
};

constexpr size_t least_to_settle = 8;

// What the second half of the samples changed, on average over the tensors.
struct Settling {
  size_t samples = 0;    // that ranges were taken from
  double drift = 0;      // of a range, as a share of it
  double excess_db = 0;  // more error with the first half's ranges
  bool judged = false;   // false where no range is taken from the samples
  bool settled = false;
};

struct DataVerdict {
  Settling settling;
  std::vector<InputSummary> inputs;
  std::vector<std::string> warnings;  // each names what to change
};

}  // namespace tare
