// A layer's error from rounded weights is (W - Q) H (W - Q)^T, where H is the covariance of the patches of input that
// it multiplies. H is gathered from a few thousand patches, in blocks along its diagonal that bound time and memory.
// Half of them are drawn evenly, and half where the gradients are large: a detector is judged on its few objects.
#pragma once

#include "plan/layers.h"
#include "stats/saliency.h"

namespace tare {

struct Gram {
  struct Part {
    size_t first, size;           // columns of a patch, within one group
    std::vector<float> products;  // the lower triangle, about `pivot`
  };
  size_t width = 0, rows = 0, layers = 0;
  std::vector<Part> parts;
  std::vector<float> pivot;  // near the mean, which keeps the sums exact
  std::vector<double> sums;  // about `pivot`
  std::vector<float> waiting;

  void add(std::span<const float> patches);
  // Call it after the last `add`.
  void flush();
  float mean(size_t column) const { return pivot[column] + static_cast<float>(sums[column] / rows); }
  float covariance(const Part& part, size_t i, size_t j) const;
};

Gram empty_gram(const WeightLayout& layout);

// The share of one of `samples` draws, at positions that depend only on `seed` and, if it is given, the saliency of
// the layer's result. Columns are ordered as in `to_rows`.
std::vector<float> draw_patches(const Layer& layer, const Shape& weight, const Tensor& input, size_t samples,
                                uint64_t seed, const Saliency& saliency = {});

}  // namespace tare
