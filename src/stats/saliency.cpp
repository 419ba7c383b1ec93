#include "stats/saliency.h"

#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/stride.h"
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

float leak_of(const Tensor& value, const Tensor& gradient) {
  std::array<double, 2> sizes{}, counts{};
  const auto x = value.values(), g = gradient.values();
  const size_t stride = coprime_stride(37, x.size());
  for (size_t i = 0; i < x.size(); i += stride) {
    sizes[x[i] > 0] += g[i] * g[i];
    ++counts[x[i] > 0];
  }
  const double ratio = sizes[0] * counts[1] / (sizes[1] * counts[0]);
  return ratio < 1 ? ratio : 1;
}

Response response_of(const Tensor& tensor, const Shape& channels, const Saliency& saliency, float leak,
                     std::span<const float> knees) {
  const size_t count = element_count(channels);
  if (saliency.size() * count != tensor.size()) return {};
  const std::vector<float> weights(saliency.begin(), saliency.end());
  std::vector<float> above(count), below(count), active(count);
  for_each_block(tensor.shape, channels, [&](const Block& block) {
    add_sides(tensor.values().data(), &weights[block.offset / count], knees.data(), block,
              {above.data(), below.data(), active.data()});
  });
  const double total = std::reduce(weights.begin(), weights.end(), 0.0);
  Response response;
  for (size_t c = 0; c < count; ++c) {
    response.mean.push_back((above[c] - leak * below[c]) / total);
    response.slope.push_back(std::lerp(leak, 1, active[c] / total));
  }
  return response;
}

}  // namespace tare
