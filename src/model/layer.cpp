#include "model/layer.h"

#include <algorithm>

namespace tare {
namespace {

// Swaps the two middle axes of [groups, rows, columns, taps], in tiles that stay in the cache.
std::vector<float> swap_axes(std::span<const float> from, const WeightLayout& layout, int64_t rows, int64_t columns) {
  if (!layout.transposed) return {from.begin(), from.end()};
  constexpr int64_t tile = 32;
  const int64_t taps = layout.taps;
  std::vector<float> to(from.size());
  for (int64_t start = 0; start < std::ssize(from); start += rows * columns * taps) {
    for (int64_t first = 0; first < rows; first += tile) {
      for (int64_t c = 0; c < columns; ++c) {
        for (int64_t r = first; r < std::min(rows, first + tile); ++r) {
          for (int64_t t = 0; t < taps; ++t)
            to[start + (c * rows + r) * taps + t] = from[start + (r * columns + c) * taps + t];
        }
      }
    }
  }
  return to;
}

}  // namespace

bool is_layer(const Node& node) { return node.is_any({"Conv", "ConvTranspose", "Gemm", "MatMul"}); }

int64_t multiply_adds(const Node& layer, const Shape& left, const Shape& right, const Shape& result) {
  if (layer.is("Conv")) return element_count(result) * element_count(std::span(right).subspan(1));
  if (layer.is("ConvTranspose")) return element_count(left) * element_count(std::span(right).subspan(1));
  return layer.is("Gemm") ? element_count(left) * result[1] : element_count(result) * left.back();
}

int weight_axis(const Node& layer, size_t weight_rank) {
  if (layer.is("MatMul")) return static_cast<int>(weight_rank) - 1;
  return layer.is("Conv") || layer.integer("transB", 0) != 0 ? 0 : 1;
}

int input_channel_axis(const Node& layer, size_t rank) {
  return layer.is("MatMul") ? static_cast<int>(rank) - 1 : layer.integer("transA", 0) != 0 ? 0 : 1;
}

int output_channel_axis(const Node& layer, size_t rank) { return layer.is("MatMul") ? static_cast<int>(rank) - 1 : 1; }

std::optional<WeightLayout> weight_layout(const Node& layer, const Shape& weight) {
  if (weight.size() < 2 || (layer.is("MatMul") && weight.size() != 2) || element_count(weight) == 0) return {};
  const int64_t groups = layer.integer("group", 1), taps = element_count(std::span(weight).subspan(2));
  if (groups < 1 || weight[0] % groups != 0) return {};
  if (weight_axis(layer, weight.size()) == 0) return WeightLayout{groups, weight[0] / groups, weight[1], taps, false};
  return WeightLayout{groups, weight[1], weight[0] / groups, taps, true};
}

std::vector<float> to_rows(const WeightLayout& layout, std::span<const float> stored) {
  return swap_axes(stored, layout, layout.inputs, layout.outputs);
}

std::vector<float> from_rows(const WeightLayout& layout, std::span<const float> rows) {
  return swap_axes(rows, layout, layout.outputs, layout.inputs);
}

Ints conv_pads(const Node& conv, const Shape& input, const Ints& kernel) {
  const size_t rank = kernel.size();
  const std::string mode = conv.text("auto_pad", "NOTSET");
  Ints pads(2 * rank);
  if (!mode.starts_with("SAME")) return mode == "VALID" ? pads : conv.integers("pads", pads);
  const Ints strides = conv.integers("strides", Ints(rank, 1)), dilations = conv.integers("dilations", Ints(rank, 1));
  for (size_t i = 0; i < rank; ++i) {
    const int64_t size = input[i + 2],
                  reach = (size - 1) / strides[i] * strides[i] + (kernel[i] - 1) * dilations[i] + 1;
    const int64_t total = std::max<int64_t>(reach - size, 0);
    pads[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    pads[i + rank] = total - pads[i];
  }
  return pads;
}

}  // namespace tare
