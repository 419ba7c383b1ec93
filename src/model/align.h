// ONNX Runtime's direct integer convolution reads channels in fours. A layer with any other number, in or out, falls
// back to a general kernel that takes a third longer, so a few channels of zeros make it faster.
#pragma once

#include "model/graph.h"

namespace tare {

// Pads the integers before such a Conv, and slices those behind it. No value changes.
void align_channels(Model& model);

// The reverse, so that the layers can be compared with the float model's.
void trim_channels(Model& model);

}  // namespace tare
