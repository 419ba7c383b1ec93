// How images become one input's tensor: the user's options, completed from the preset, the model and the defaults,
// in that order. A recipe leaves nothing open but the size, so `recipe_text` tells all that happens to a pixel.
#pragma once

#include "model/graph.h"
#include "tare/data.h"

namespace tare {

struct Recipe {
  int channels = 3;  // 1: grey
  bool channels_last = false;
  ChannelOrder order = ChannelOrder::rgb;
  ImageSize size;  // a side of 0 follows from the other by the image's proportions; both 0: the image's own size
  Resize resize = Resize::stretch;
  double crop_share = 1;  // of the largest crop that would fit, along each side
  double scale = 1;
  std::vector<double> mean, std;  // one for each channel
  bool whole_numbers = false;
};

constexpr int letterbox_grey = 114;

// Throws Error if the input takes no images, or the options contradict it.
Recipe make_recipe(const Value& input, const ImageOptions& options);

// "RGB images, stretched to 224x224, NCHW, (pixel / 255 - [0.5, 0.5, 0.5]) / [0.2, 0.2, 0.2]"
std::string recipe_text(const Recipe& recipe);

}  // namespace tare
