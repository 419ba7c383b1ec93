// Decodes an image file by its content, whatever its name says.
#pragma once

#include <opencv2/core/mat.hpp>

#include "base/files.h"

namespace tare {

constexpr int64_t max_image_pixels = 250'000'000;  // the largest camera sensors have 200 million

// Three channels in the order B, G, R, of 8 or 16 bits, turned upright as EXIF says. Alpha is dropped.
// Throws Error, naming the file, unless all of the image can be read.
cv::Mat read_image(const fs::path& path);

}  // namespace tare
