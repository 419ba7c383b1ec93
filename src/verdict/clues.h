// What a model gives away about the images that it was trained on.
//
// Nodes that normalize the input name its mean. So does a BatchNormalization after the first Conv, whose running means
// are the Conv's answer to the mean image. And without either, the first layer's weights and biases were learned to be
// of like effect: data 255 times too small leaves only the biases, and data 255 times too large drowns them.
#pragma once

#include "data/dataset.h"
#include "tare/runtime.h"

namespace tare {

struct Clues {
  std::string layer;  // the first Conv; empty if the input reaches none directly

  // The model's own x * gain + shift, by colour.
  std::string normalizer;
  std::vector<double> gain{1}, shift{0};

  // The mean of the training images by colour, in the input's units, and the node that tells; empty if none does.
  std::vector<double> centre;
  std::string centre_source;

  // Of the first layer's result on the user's samples: medians over its channels, 0 if unknown.
  double signal = 0;          // standard deviation
  double offset = 0;          // magnitude of the mean
  double bias = 0;            // magnitude of the bias
  double trained_signal = 0;  // standard deviation in training, from a BatchNormalization
};

// `model` is the original, with its BatchNormalizations. Runs its first layer on the given samples.
Clues gather_clues(const Model& model, const std::string& input, std::span<const Sample> samples,
                   const Runtime& runtime);

}  // namespace tare
