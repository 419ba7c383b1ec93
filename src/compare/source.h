// A source is one place where a model departs from float. Given what the float model has there, it tells the error
// that it makes; so each source can be judged alone, on values that no other has disturbed.
#pragma once

#include <cmath>

#include "model/graph.h"

namespace tare {

// real = (integer - zero) * scale, with one entry, or one for each index along `axis`.
struct Levels {
  std::vector<float> scales, zeros;
  int64_t axis = 0;
  float least = 0, greatest = 255;  // integer

  float low() const { return (least - zeros[0]) * scales[0]; }
  float high() const { return (greatest - zeros[0]) * scales[0]; }
  bool operator==(const Levels&) const = default;
};

struct ErrorSource {
  enum class Kind {
    integer,  // an activation's Q
    dynamic,  // the same, with a grid that spans each sample's values
    half,     // a result that is stored in FP16
    weights,  // a node's constants
  };
  Kind kind;
  std::string tensor;  // that the error adds to
  std::string shown;   // that the error follows from: the value before rounding or, for weights, the error itself
  Levels grid;
  // Tools delete a Relu or Clip whose work the Q does. Such clamping is meant, and no error.
  float floor = -INFINITY, ceiling = INFINITY;
  double weights_noise = 0;  // squared error of the constants over their squares
  std::string node;          // of the other model, that is charged with it
  Names also_read_by;
};

void write_error(const ErrorSource& source, const Tensor& shown, std::span<float> error);

// Sums over one tensor.
struct ErrorTally {
  double count = 0, signal = 0, noise = 0;  // elements, and the squares of values and errors
  double clipped = 0;                       // elements beyond the range; for FP16, that overflow
  double rounding = 0, clipping = 0;        // the gradient dotted with each part of the error
  float lowest = INFINITY, highest = -INFINITY;
};

ErrorTally tally_error(const ErrorSource& source, const Tensor& shown, const Tensor& gradient);

}  // namespace tare
