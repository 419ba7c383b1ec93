// A layer is a node that multiplies and adds: Conv, ConvTranspose, Gemm or MatMul. Its factors are inputs 0 and 1.
// These are the only nodes that INT8 makes faster, and their multiply-adds are the measure of a model's work.
#pragma once

#include "model/graph.h"

namespace tare {

bool is_layer(const Node& node);

int64_t multiply_adds(const Node& layer, const Shape& left, const Shape& right, const Shape& result);

// The axis of the weight (input 1) along which output channels lie. For a grouped ConvTranspose it spans one group.
int weight_axis(const Node& layer, size_t weight_rank);

// The axis of input 0 that the weight sums over, and the axis of the result that holds the output channels.
int input_channel_axis(const Node& layer, size_t rank);
int output_channel_axis(const Node& layer, size_t rank);

// A weight as `groups` matrices, each `outputs` by (`inputs` x `taps`), whatever its layout in the file.
struct WeightLayout {
  int64_t groups, outputs, inputs, taps;
  bool transposed;  // stored inputs first

  int64_t row_size() const { return inputs * taps; }
  int64_t rows() const { return groups * outputs; }
};

// None for a MatMul whose weight is not a matrix.
std::optional<WeightLayout> weight_layout(const Node& layer, const Shape& weight);
// Between the file's layout and one row for each output channel.
std::vector<float> to_rows(const WeightLayout& layout, std::span<const float> stored);
std::vector<float> from_rows(const WeightLayout& layout, std::span<const float> rows);

// A Conv's padding, all beginnings and then all ends, with auto_pad worked out for this input.
Ints conv_pads(const Node& conv, const Shape& input, const Ints& kernel);

inline int positive_axis(int64_t axis, size_t rank) { return static_cast<int>(axis < 0 ? axis + rank : axis); }

}  // namespace tare
