// How a tensor's range is read from its histogram.
#pragma once

namespace tare {

enum class Method {
  automatic,   // by the effect on the outputs; where that is not measured, like mse but more wary of clipping
  minmax,      // clips nothing
  percentile,  // keeps 99.999% of the values
  entropy,     // NVIDIA's: least divergence between 2048 bins and 128 levels
  mse,         // least squared error in the tensor itself
};

}  // namespace tare
