// Which nodes FP16 would harm. FP16 holds 11 bits between 6.1e-5 and 65504, which suits nearly all activations but
// not sums of squares, epsilons, masks or coordinates.
//
// A tensor is FP32 only between two FP32 nodes, so each rule keeps a tensor's writer together with its readers.
// Those seeds then grow into regions that begin and end where a Cast is harmless.
#pragma once

#include "run/survey.h"

namespace tare {

// Node name, and the reason in plain words.
using Fp32Nodes = std::map<std::string, std::string>;

// `model` is the float model that `survey` describes.
Fp32Nodes choose_fp32(const Model& model, const Survey& survey);

// Adds the few cheap nodes that would be FP16 between Casts. `choose_fp32` ends with this.
void close_gaps(const Model& model, const Survey& survey, Fp32Nodes& fp32);

}  // namespace tare
