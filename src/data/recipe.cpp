#include "data/recipe.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/fail.h"
#include "data/conform.h"

namespace tare {
namespace {

constexpr int64_t max_side = 1 << 20;

// The last three dimensions are the image. Open channels count as three, and before the height if nothing else tells.
Recipe read_layout(const Value& input) {
  const Shape shape = input.shape.value_or(Shape(4, -1));
  const auto layout = [&](int64_t channels, bool last) {
    const auto side = [&](int back) { return static_cast<int>(std::clamp<int64_t>(shape.end()[-back], 0, max_side)); };
    return Recipe{.channels = channels == 1 ? 1 : 3, .channels_last = last, .size = {side(1 + last), side(2 + last)}};
  };
  if (shape.size() >= 3) {
    const int64_t first = shape.end()[-3], last = shape.back();
    for (const int64_t channels : {3, 1}) {
      if (first == channels) return layout(channels, false);
      if (last == channels) return layout(channels, true);
    }
    if (shape.size() == 3 && first < 0 && shape[1] > 0 && last > 4) return layout(1, false);  // a batch of grey ones
    if (first < 0 && (last < 0 || last > 4)) return layout(3, false);
    if (last < 0 && first > 4 && shape.end()[-2] > 0) return layout(3, true);
  }
  fail("The input {} is no image of 1 or 3 channels. Give its samples as .npy or .npz files.", input_text(input));
}

void choose_size(Recipe& recipe, const Value& input, const ImageOptions& options) {
  const int preset_side = !options.preset ? 0 : options.preset == Preset::imagenet ? 224 : 640;
  const ImageSize wanted = options.size.value_or(ImageSize{preset_side, preset_side});
  if (options.size && std::min(wanted.width, wanted.height) < 1) {
    fail("--size {}x{} has no pixels. Give a width and a height of 1 or more.", wanted.width, wanted.height);
  }
  if (recipe.size.width == 0) recipe.size.width = wanted.width;
  if (recipe.size.height == 0) recipe.size.height = wanted.height;
  if (options.size && recipe.size != wanted) {
    fail("--size {}x{} (width x height) does not fit the input {}. Drop it, or make it agree.", wanted.width,
         wanted.height, input_text(input));
  }
  if (options.resize && (recipe.size.width == 0 || recipe.size.height == 0)) {
    fail("--resize needs a size, and the input {} leaves it open. Add --size WIDTHxHEIGHT.", input_text(input));
  }
  if (options.preset) recipe.resize = options.preset == Preset::imagenet ? Resize::crop : Resize::letterbox;
  recipe.resize = options.resize.value_or(recipe.resize);
  if (options.preset == Preset::imagenet) recipe.crop_share = 224.0 / 256;
}

std::vector<double> per_channel(const std::vector<double>& values, std::string_view option, int channels) {
  if (values.size() != 1 && values.size() != channels) {
    fail("{} has {} values, but the model's images have {} channel{}. Give one value, or one for each channel.", option,
         values.size(), channels, channels == 1 ? "" : "s");
  }
  return values.size() == 1 ? std::vector(channels, values[0]) : values;
}

// A model that takes integers normalizes them itself, so a preset then only sets the geometry.
void choose_levels(Recipe& recipe, const ImageOptions& options) {
  std::vector<double> mean{0}, std{1};
  if (options.preset == Preset::imagenet && !recipe.whole_numbers) {
    mean = recipe.channels == 1 ? std::vector{0.449} : std::vector{0.485, 0.456, 0.406};
    std = recipe.channels == 1 ? std::vector{0.226} : std::vector{0.229, 0.224, 0.225};
    if (recipe.order == ChannelOrder::bgr) std::ranges::reverse(mean), std::ranges::reverse(std);
  }
  recipe.scale = options.scale.value_or(recipe.whole_numbers ? 1 : 1.0 / 255);
  recipe.mean = per_channel(options.mean.empty() ? mean : options.mean, "--mean", recipe.channels);
  recipe.std = per_channel(options.std.empty() ? std : options.std, "--std", recipe.channels);
  for (const auto& [mean, std] : std::views::zip(recipe.mean, recipe.std)) {
    if (!std::isnormal(recipe.scale) || !std::isfinite(mean) || !std::isnormal(std)) {
      fail("--scale, --mean and --std must be finite, and only --mean may be 0. Check their values.");
    }
    if (!options.scale && !recipe.whole_numbers && std::max(mean, std) > 1) {
      fail(
          "--mean and --std apply after pixels are scaled to 0..1, but {:g} looks meant for 0..255. "
          "Add --scale 1 if it is, or --scale 1/255 if not.",
          std::max(mean, std));
    }
  }
}

std::string size_text(const Recipe& recipe) {
  const auto [width, height] = recipe.size;
  if (width == 0 && height == 0) return "each at its own size";
  if (width == 0 || height == 0) {
    return fmt::format("resized in proportion to a {} of {}", width == 0 ? "height" : "width", width + height);
  }
  const std::string size = fmt::format("{}x{}", width, height);
  if (recipe.resize == Resize::stretch) return "stretched to " + size;
  if (recipe.resize == Resize::letterbox) return fmt::format("letterboxed to {} on grey {}", size, letterbox_grey);
  if (recipe.crop_share == 1) return "resized and centre-cropped to " + size;
  return fmt::format("resized to cover {:.0f}x{:.0f} and centre-cropped to {}", width / recipe.crop_share,
                     height / recipe.crop_share, size);
}

std::string levels_text(const Recipe& recipe) {
  const auto all_are = [](const std::vector<double>& values, double value) {
    return std::ranges::count(values, value) == values.size();
  };
  const auto numbers = [&](const std::vector<double>& values) {
    return all_are(values, values[0]) ? fmt::format("{:g}", values[0]) : fmt::format("[{:g}]", fmt::join(values, ", "));
  };
  std::string text = recipe.scale == 1  ? "pixel"
                     : recipe.scale < 1 ? fmt::format("pixel / {:g}", 1 / recipe.scale)
                                        : fmt::format("pixel * {:g}", recipe.scale);
  const bool shifted = !all_are(recipe.mean, 0);
  if (shifted) text += " - " + numbers(recipe.mean);
  if (!all_are(recipe.std, 1)) text = (shifted ? "(" + text + ")" : text) + " / " + numbers(recipe.std);
  return text == "pixel" ? "pixels from 0 to 255" : text;
}

}  // namespace

Recipe make_recipe(const Value& input, const ImageOptions& options) {
  Recipe recipe = read_layout(input);
  recipe.order = options.channels.value_or(ChannelOrder::rgb);
  recipe.whole_numbers = takes_integers(input);
  choose_size(recipe, input, options);
  choose_levels(recipe, options);
  return recipe;
}

std::string recipe_text(const Recipe& recipe) {
  const char* colours = recipe.channels == 1 ? "grey" : recipe.order == ChannelOrder::rgb ? "RGB" : "BGR";
  return fmt::format("{} images, {}, {}, {}", colours, size_text(recipe), recipe.channels_last ? "NHWC" : "NCHW",
                     levels_text(recipe));
}

}  // namespace tare
