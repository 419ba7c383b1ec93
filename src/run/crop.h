// A backward pass keeps every activation, which for one 4K image takes more memory than most machines have. Where the
// model leaves height and width open, a part of the image tells as much.
#pragma once

#include "model/graph.h"

namespace tare {

struct Cropped {
  Sample sample;
  double part = 1;  // of the pixels
};

// Takes the same window, which depends only on `place`, from all images of a sample. One that is small, or has any
// other input of open size, stays whole.
Cropped crop(const Sample& sample, const std::vector<Value>& inputs, size_t place);

}  // namespace tare
