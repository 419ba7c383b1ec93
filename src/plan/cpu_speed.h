// What INT8 gains on ONNX Runtime's CPU kernels. Dense layers run twice as fast, depthwise ones slower, and each change
// between float and integers costs a pass over the tensor. So a slow layer between fast ones is best kept in INT8, and
// a fast one between slow ones in float: the cheapest choice for all layers together is a minimum cut.
// So is the best trade of time against error, with a price on each INT8 layer's error.
#pragma once

#include "plan/layers.h"
#include "run/subject.h"

namespace tare {

// In nanoseconds on one core.
struct LayerTime {
  double in_float = 0, in_int8 = 0;
};

// From a model fitted to kernels timed on an AMD EPYC with AVX2, so that the result is the same on any machine.
std::vector<LayerTime> estimate_times(const Subject& subject, const std::vector<Layer>& layers);
// Runs each distinct chosen layer alone, both ways.
std::vector<LayerTime> measure_times(const Subject& subject, const std::vector<Layer>& layers, const Choice& int8);

// The part of `int8` that makes the model fastest.
Choice fastest_on_cpu(const Subject& subject, const std::vector<Layer>& layers, const Choice& int8,
                      const std::vector<LayerTime>& times);

// From `int8` to none, each within the one before: the fastest choices as error gets dearer, and steps
// of one layer between them.
std::vector<Choice> fastest_for_each_error(const Subject& subject, const std::vector<Layer>& layers, const Choice& int8,
                                           const std::vector<LayerTime>& times,
                                           const std::vector<double>& error_shares);

}  // namespace tare
