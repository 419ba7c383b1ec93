#include "data/image_file.h"

#include <limits>
#include <mutex>
#include <opencv2/core/utility.hpp>
#include <opencv2/core/utils/logger.hpp>
#include <opencv2/imgcodecs.hpp>

#include "base/fail.h"

namespace tare {
namespace {

// OpenCV tells an image's size only by allocating it, which happens between reading the header and decoding.
struct PixelLimit : cv::MatAllocator {
  const cv::MatAllocator& standard = *cv::Mat::getStdAllocator();
  mutable bool passed = false;
  mutable cv::UMatData nothing{&standard};  // Mat never frees what it has given up on

  cv::UMatData* allocate(int rank, const int* sizes, int type, void* data, size_t* steps, cv::AccessFlag access,
                         cv::UMatUsageFlags usage) const override {
    passed |= rank == 2 && int64_t{sizes[0]} * sizes[1] > max_image_pixels;
    if (!passed) return standard.allocate(rank, sizes, type, data, steps, access, usage);
    // Mat answers an exception by allocating elsewhere, but gives up on a wrong step.
    steps[rank - 1] = 0;
    return &nothing;
  }
  bool allocate(cv::UMatData* data, cv::AccessFlag access, cv::UMatUsageFlags usage) const override {
    return standard.allocate(data, access, usage);
  }
  void deallocate(cv::UMatData* data) const override { standard.deallocate(data); }
};

// Each thread has an image of its own, and Tare words its own messages.
void configure_opencv() {
  cv::setNumThreads(0);
  cv::utils::logging::setLogLevel(cv::utils::logging::LOG_LEVEL_SILENT);
}

[[noreturn]] void too_large(const fs::path& path) {
  fail("{}: the image is past the limit of {} million pixels. Shrink it or cut it into tiles.", path.string(),
       max_image_pixels / 1'000'000);
}

// Empty if the bytes are no whole image.
cv::Mat decode(std::string bytes, const fs::path& path) {
  PixelLimit limit;
  cv::Mat image;
  image.allocator = &limit;
  try {
    const cv::Mat file(1, static_cast<int>(bytes.size()), CV_8U, bytes.data());
    cv::Mat decoded = cv::imdecode(file, cv::IMREAD_COLOR_BGR | cv::IMREAD_ANYDEPTH, &image);
    decoded.allocator = nullptr;
    return decoded;
  } catch (const cv::Exception& problem) {
    // The second is OpenCV's own, higher limit.
    if (limit.passed || problem.err.contains("CV_IO_MAX_IMAGE")) too_large(path);
    if (problem.code == cv::Error::StsNoMem) throw std::bad_alloc();
    return {};
  }
}

}  // namespace

cv::Mat read_image(const fs::path& path) {
  static std::once_flag configured;
  std::call_once(configured, configure_opencv);
  cv::Mat image = decode(read_file(path), path);
  // Float pixels have no known range.
  if (image.empty() || (image.depth() != CV_8U && image.depth() != CV_16U)) {
    fail("{}: is damaged, truncated, or no image of 8 or 16 bits. Replace or remove it.", path.string());
  }
  return image;
}

}  // namespace tare
