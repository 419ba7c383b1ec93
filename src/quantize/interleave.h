// Detectors often begin by slicing an image into its even and odd rows and columns, joining the four as channels, and
// convolving those. One convolution of twice the size and stride, on the image itself, has the very same products.
#pragma once

#include "model/io.h"

namespace tare {

// Only where the convolution is float. `types` are the model's.
void interleave_phases(Model& model, const Types& types);

}  // namespace tare
