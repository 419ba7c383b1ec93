#include "sensitivity/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "model/layer.h"

namespace tare {
namespace {

std::span<float> zeroed_result(const Shape& shape) {
  const std::span<float> result = hook_result(shape);
  std::ranges::fill(result, 0.0F);
  return result;
}

// Sums in lanes, which the compiler may vectorize without reordering anything.
template <class Value>
float mean_of(int64_t count, Value value) {
  std::array<float, 16> lanes{};
  int64_t i = 0;
  for (; i + 16 <= count; i += 16) {
    for (int lane = 0; lane < 16; ++lane) lanes[lane] += value(i + lane);
  }
  for (; i < count; ++i) lanes[0] += value(i);
  return std::accumulate(lanes.begin(), lanes.end(), 0.0F) / static_cast<float>(count);
}

struct Sampling {
  bool corners, nearest, border, reflection;
};

// The two pixels that a grid coordinate falls between; a pixel outside has the index -1.
struct Between {
  std::array<int64_t, 2> index{-1, -1};
  std::array<float, 2> weight{}, slope{};  // slope: of the weight, by the coordinate
};

Between between(const Sampling& how, float coordinate, int64_t size) {
  const auto last = static_cast<float>(size - 1);
  const float low = how.corners ? 0 : -0.5F, span = how.corners ? last : last + 1;
  float slope = span / 2, place = low + (coordinate + 1) * slope;
  if (how.reflection && span > 0) {
    const float turned = std::remainder(place - low, 2 * span);
    if (turned < 0) slope = -slope;
    place = low + std::abs(turned);
  }
  if ((how.border || how.reflection) && (place < 0 || place > last)) place = std::clamp(place, 0.0F, last), slope = 0;
  if (how.nearest) place = std::nearbyint(place), slope = 0;
  if (!(place > -1 && place < last + 1)) return {};
  const auto before = static_cast<int64_t>(place + 1) - 1;
  const float past = place - static_cast<float>(before);
  return {{before < size ? before : -1, before + 1 < size ? before + 1 : -1}, {1 - past, past}, {-slope, slope}};
}

}  // namespace

Kernel gate_kernel(float low, float high, float inside, float outside) {
  return [=](std::span<const Tensor> inputs) {
    const auto g = inputs[0].values(), v = inputs[1].values();
    const std::array<float, 4> local{low, high, inside, outside};  // cannot alias the result
    const std::span<float> result = hook_result(inputs[0].shape);
    for (size_t i = 0; i < g.size(); ++i)
      result[i] = g[i] * ((v[i] > local[0]) & (v[i] < local[1]) ? local[2] : local[3]);
  };
}

void sigmoid_kernel(std::span<const Tensor> inputs) {
  const auto g = inputs[0].values(), y = inputs[1].values();
  const std::span<float> result = hook_result(inputs[0].shape);
  for (size_t i = 0; i < g.size(); ++i) result[i] = g[i] * y[i] * (1 - y[i]);
}

void swish_kernel(std::span<const Tensor> inputs) {
  const auto g = inputs[0].values(), x = inputs[1].values(), s = inputs[2].values();
  const std::span<float> result = hook_result(inputs[0].shape);
  for (size_t i = 0; i < g.size(); ++i) result[i] = g[i] * s[i] * (1 + x[i] * (1 - s[i]));
}

void softmax_kernel(std::span<const Tensor> inputs) {
  const int64_t count = inputs[1].shape.back();
  const std::span<float> result = hook_result(inputs[1].shape);
  for (size_t start = 0; start < result.size(); start += count) {
    const float *g = &inputs[0].values()[start], *y = &inputs[1].values()[start];
    const float along = count * mean_of(count, [&](int64_t i) { return g[i] * y[i]; });
    for (int64_t i = 0; i < count; ++i) result[start + i] = y[i] * (g[i] - along);
  }
}

Kernel scatter_kernel(int first) {
  return [=](std::span<const Tensor> inputs) {
    const auto g = inputs[0].values();
    const std::span<float> result = zeroed_result(to_vector<int64_t>(inputs[2]));
    const auto scatter = [&](auto places) {
      for (size_t i = 0; i < g.size(); ++i) {
        if (const auto place = static_cast<size_t>(places[i] - first); place < result.size()) result[place] += g[i];
      }
    };
    inputs[1].type == DType::i32 ? scatter(inputs[1].values<int32_t>()) : scatter(inputs[1].values<int64_t>());
  };
}

Kernel max_pool_kernel(const Node& pool) {
  return [=](std::span<const Tensor> inputs) {
    const Shape &from = inputs[1].shape, &to = inputs[2].shape;
    const Ints kernel = pool.integers("kernel_shape"), strides = pool.integers("strides", {1, 1});
    const Ints pads = conv_pads(pool, from, kernel);
    const auto window = [&](int axis, int64_t place) {
      const int64_t start = place * strides[axis] - pads[axis];
      return std::pair(std::max<int64_t>(start, 0), std::min(start + kernel[axis], from[axis + 2]));
    };
    const float *g = inputs[0].values().data(), *x = inputs[1].values().data(), *y = inputs[2].values().data();
    const std::span<float> result = zeroed_result(from);
    for (int64_t line = 0; line < to[0] * to[1] * to[2]; ++line) {
      const auto [top, bottom] = window(0, line % to[2]);
      const int64_t plane = line / to[2] * from[2], width = from[3];
      for (int64_t column = 0; column < to[3]; ++column, ++g, ++y) {
        const auto [left, right] = window(1, column);
        // The last place that holds the maximum, without a branch that would be mispredicted.
        int64_t best = 0;
        for (int64_t row = plane + top; row < plane + bottom; ++row) {
          for (int64_t i = row * width + left; i < row * width + right; ++i) best = std::max(best, i * (x[i] >= *y));
        }
        result[best] += *g;
      }
    }
  };
}

Kernel spread_kernel(const Node& conv, const Ints& kernel) {
  return [=](std::span<const Tensor> inputs) {
    const Shape &from = inputs[0].shape, x = to_vector<int64_t>(inputs[1]);
    const Ints pads = conv_pads(conv, x, kernel), strides = conv.integers("strides", {1, 1});
    const Ints dilations = conv.integers("dilations", {1, 1});
    const int64_t reach_y = dilations[0] * (kernel[0] - 1), reach_x = dilations[1] * (kernel[1] - 1);
    const int64_t height = x[2] + reach_y, width = x[3] + reach_x, step = strides[1];
    const float* g = inputs[0].values().data();
    float* plane = hook_result({from[0], from[1], height, width}).data();
    for (int64_t p = 0; p < from[0] * from[1]; ++p, plane += height * width) {
      std::fill_n(plane, height * width, 0.0F);
      for (int64_t row = 0; row < from[2]; ++row, g += from[3]) {
        float* to = plane + (row * strides[0] + reach_y - pads[0]) * width + reach_x - pads[1];
        for (int64_t column = 0; column < from[3]; ++column) to[column * step] = g[column];
      }
    }
  };
}

Kernel normalization_kernel(int axis, int64_t groups, float epsilon, bool centred) {
  return [=](std::span<const Tensor> inputs) {
    const int64_t count = element_count(std::span(inputs[1].shape).subspan(axis)) / groups;
    const std::span<float> result = hook_result(inputs[1].shape);
    for (size_t start = 0; start < result.size(); start += count) {
      const float *g = &inputs[0].values()[start], *x = &inputs[1].values()[start];
      const float mean = centred ? mean_of(count, [&](int64_t i) { return x[i]; }) : 0;
      const float drift = centred ? mean_of(count, [&](int64_t i) { return g[i]; }) : 0;
      const float variance = epsilon + mean_of(count, [&](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
      const float along = mean_of(count, [&](int64_t i) { return g[i] * (x[i] - mean); }) / variance;
      const float gain = 1 / std::sqrt(variance);
      for (int64_t i = 0; i < count; ++i) result[start + i] = gain * (g[i] - drift - along * (x[i] - mean));
    }
  };
}

Kernel grid_sample_kernel(const Node& node, size_t input) {
  const std::string padding = node.text("padding_mode", "zeros");
  const Sampling how{node.integer("align_corners", 0) != 0, node.text("mode", "") == "nearest", padding == "border",
                     padding == "reflection"};
  return [=](std::span<const Tensor> inputs) {
    const auto g = inputs[0].values(), x = inputs[1].values(), grid = inputs[2].values();
    const Shape& shape = inputs[1].shape;
    const int64_t channels = shape[1], area = shape[2] * shape[3], points = inputs[2].shape[1] * inputs[2].shape[2];
    const std::span<float> result = zeroed_result(inputs[input + 1].shape);
    for (int64_t point = 0; point < shape[0] * points; ++point) {
      const int64_t image = point / points;
      const Between across = between(how, grid[2 * point], shape[3]);
      const Between down = between(how, grid[2 * point + 1], shape[2]);
      for (const int corner : {0, 1, 2, 3}) {
        const int row = corner / 2, column = corner % 2;
        if (down.index[row] < 0 || across.index[column] < 0) continue;
        for (int64_t plane = image * channels; plane < (image + 1) * channels; ++plane) {
          const int64_t pixel = plane * area + down.index[row] * shape[3] + across.index[column];
          const float back = g[(plane - image) * points + point];
          if (input == 0) {
            result[pixel] += back * down.weight[row] * across.weight[column];
          } else {
            result[2 * point] += back * x[pixel] * down.weight[row] * across.slope[column];
            result[2 * point + 1] += back * x[pixel] * down.slope[row] * across.weight[column];
          }
        }
      }
    }
  };
}

}  // namespace tare
