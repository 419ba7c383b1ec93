#include "stats/saliency.h"

#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "stats/channels.h"

namespace tare {

Saliency saliency_of(const Tensor& gradient, const Shape& channels) {
  const size_t count = element_count(channels);
  std::vector<float> sizes(gradient.size() / count);
  for_each_block(gradient.shape, channels, [&](const Block& block) {
    float* into = &sizes[block.offset / count];
    for (size_t row = 0; row < block.rows; ++row) {
      const float* g = &gradient.values()[block.offset + row * block.length];
      if (block.across) into[row] = cblas_sdot(block.length, g, 1, g, 1);
      for (size_t i = 0; i < block.length && !block.across; ++i) into[i] += g[i] * g[i];
    }
  });
  for (float& size : sizes) size = std::isfinite(size) ? std::sqrt(size) : 0;
  // Capped, so that a few positions cannot decide the mean.
  const float cap = 4.0 * std::reduce(sizes.begin(), sizes.end()) / sizes.size();
  Saliency saliency(sizes.size(), 1);
  if (cap > 0)
    std::ranges::transform(sizes, saliency.begin(),
                           [&](float size) { return static_cast<uint8_t>(255 * std::min(size / cap, 1.F)); });
  return saliency;
}

std::vector<float> weighted_means(const Tensor& tensor, const Shape& channels, const Saliency& saliency) {
  std::vector<float> means(element_count(channels));
  if (saliency.size() * means.size() != tensor.size()) return {};
  const std::vector<float> weights(saliency.begin(), saliency.end());
  const float scale = 1 / std::reduce(weights.begin(), weights.end(), 0.0);
  for_each_block(tensor.shape, channels, [&](const Block& block) {
    cblas_sgemv(CblasRowMajor, block.across ? CblasTrans : CblasNoTrans, block.rows, block.length, scale,
                &tensor.values()[block.offset], block.length, &weights[block.offset / means.size()], 1, 1, means.data(),
                1);
  });
  return means;
}

}  // namespace tare
