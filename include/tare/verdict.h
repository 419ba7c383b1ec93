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

struct DataVerdict {
  std::vector<InputSummary> inputs;
  std::vector<std::string> warnings;  // each names what to change
};

std::string to_text(const DataVerdict& verdict);

}  // namespace tare
