// Rounding shifts the mean of a channel, later layers add those shifts up, and an image gets a colour cast.
//
// Each bias should be corrected with all earlier ones already in place, which would take a pass for each layer. One
// pass does instead: a hook behind every layer measures how far each channel's mean is from the float model's on that
// sample, and takes the difference out before the run goes on. The average of what it took out goes into the bias.
//
// Before a ReLU or its like, the mean is that of what passes. A plain mean is mostly of values that do not, so it takes
// a signal that has shrunk for one that has shifted. The correction then shrinks it further, more with each layer.
#pragma once

#include "quantize/draft.h"

namespace tare {

// Adds to the draft's `bias_changes`. Needs the probes' means.
void correct_biases(const Evidence& evidence, Draft& draft);

}  // namespace tare
