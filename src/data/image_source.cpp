// Samples from images: decode, bring to size, normalize.
#include <algorithm>
#include <cmath>
#include <opencv2/imgproc.hpp>

#include "base/fail.h"
#include "data/conform.h"
#include "data/image_file.h"
#include "data/recipe.h"
#include "data/source.h"

namespace tare {
namespace {

// Pixel levels of the image's type for each of the 255 steps that the options count in.
double levels_per_step(const cv::Mat& image) { return image.depth() == CV_16U ? 257 : 1; }

// The largest centred box of `shape`'s proportions that fits into `share` of `outer`.
cv::Rect centred_box(cv::Size2d shape, cv::Size outer, double share = 1) {
  const double zoom = share * std::min(outer.width / shape.width, outer.height / shape.height);
  const cv::Size size(std::max(1, cvRound(shape.width * zoom)), std::max(1, cvRound(shape.height * zoom)));
  return {{(outer.width - size.width) / 2, (outer.height - size.height) / 2}, size};
}

// Shrinking averages, for sampling would add aliasing that the model never saw in training.
cv::Mat resized(const cv::Mat& image, cv::Size size) {
  if (image.size() == size) return image;
  cv::Mat result;
  const bool shrinks = size.width <= image.cols && size.height <= image.rows;
  cv::resize(image, result, size, 0, 0, shrinks ? cv::INTER_AREA : cv::INTER_LINEAR);
  return result;
}

cv::Size target_size(cv::Size own, ImageSize size, const std::string& path) {
  if (size == ImageSize{}) return own;
  const double width = size.width > 0 ? size.width : std::max(1.0, std::round(size.height * own.aspectRatio()));
  const double height = size.height > 0 ? size.height : std::max(1.0, std::round(size.width / own.aspectRatio()));
  if (width * height > max_image_pixels) {
    fail("{}: at {}x{} it would be past the limit of {} million pixels. Give a smaller --size.", path, width, height,
         max_image_pixels / 1'000'000);
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

cv::Mat brought_to(cv::Size size, const cv::Mat& image, const Recipe& recipe) {
  if (recipe.resize == Resize::stretch) return resized(image, size);
  if (recipe.resize == Resize::crop) return resized(image(centred_box(size, image.size(), recipe.crop_share)), size);
  cv::Mat canvas(size, image.type(), cv::Scalar::all(letterbox_grey * levels_per_step(image)));
  const cv::Rect place = centred_box(image.size(), size);
  resized(image, place.size()).copyTo(canvas(place));
  return canvas;
}

Tensor normalized(const cv::Mat& image, const Recipe& recipe) {
  std::vector<cv::Mat> planes(1);
  if (recipe.channels == 1) {
    cv::cvtColor(image, planes[0], cv::COLOR_BGR2GRAY);
  } else {
    cv::split(image, planes);
    if (recipe.order == ChannelOrder::rgb) std::ranges::reverse(planes);
  }
  cv::Mat stacked(recipe.channels * image.rows, image.cols, recipe.whole_numbers ? CV_32S : CV_32F);
  for (int channel = 0; channel < recipe.channels; ++channel) {
    const cv::Mat plane = stacked.rowRange(channel * image.rows, (channel + 1) * image.rows);
    planes[channel].convertTo(plane, plane.type(), recipe.scale / levels_per_step(image) / recipe.std[channel],
                              -recipe.mean[channel] / recipe.std[channel]);
    planes[channel] = plane;
  }
  const auto values = std::make_shared<cv::Mat>(recipe.channels_last ? cv::Mat() : stacked);
  if (recipe.channels_last) cv::merge(planes, *values);
  return {recipe.whole_numbers ? DType::i32 : DType::f32,
          recipe.channels_last ? Shape{1, image.rows, image.cols, recipe.channels}
                               : Shape{1, recipe.channels, image.rows, image.cols},
          {values, values->data}};
}

}  // namespace

Source image_source(const Listing& listing, const Value& input, const ImageOptions& options) {
  const Recipe recipe = make_recipe(input, options);
  Source source = file_source(listing);
  source.preprocessing = {fmt::format("{}: {}", input.name, recipe_text(recipe))};
  source.load = [recipe, input, label = source.label](size_t index) {
    const std::string path = label(index);
    const cv::Mat image = read_image(path);
    const cv::Mat sized = brought_to(target_size(image.size(), recipe.size, path), image, recipe);
    return Sample{{input.name, conform(normalized(sized, recipe), input, path)}};
  };
  return source;
}

}  // namespace tare
