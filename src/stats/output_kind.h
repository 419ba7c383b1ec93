// What an output is, told from its values and from the node that makes it, and never from a name.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "tare/fidelity.h"
#include "tare/tensor.h"

namespace tare {

struct OutputView {
  std::string name;
  OutputKind kind = OutputKind::other;
  int axis = -1;               // of the channels; none for a plain tensor
  float black = 0, white = 1;  // image
  bool logits = false;         // classes: else probabilities
  int objectness = -1;         // detections: the channel that multiplies all class scores
  double box_weight = 1;       // of the second group's relative error
  // For each channel, its group. Groups are measured apart, so that pixel coordinates cannot hide lost scores.
  // Detections have scores in group 0 and boxes in group 1. Empty: one group.
  std::vector<int> groups;
  std::vector<double> signals;  // of each group in a typical sample, which weighs the groups in a gradient
};

struct OutputOrigin {
  bool from_layer = false;           // a layer makes it, through nothing but pooling, resizing and changes of layout
  bool joined = false;               // a Concat makes it, in the same sense
  std::vector<Shape> input_shapes;   // of the model
  std::optional<OutputKind> stated;  // by the user
};

// `examples` are the FP32 output for a few samples. Throws Error if the stated kind cannot fit them.
OutputView recognize_output(const std::string& name, std::span<const Tensor> examples, const OutputOrigin& origin);

// The values with `axis` moved last, from row `first` and at most `count` rows; and all of them back.
std::vector<float> channels_last(const Tensor& tensor, int axis, size_t first = 0, size_t count = SIZE_MAX);
Tensor channels_back(std::vector<float> rows, const Shape& shape, int axis);

}  // namespace tare
