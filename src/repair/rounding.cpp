#include "repair/rounding.h"

#include <cblas.h>
#include <f77blas.h>

#include <algorithm>
#include <numeric>

namespace tare {
namespace {

using Floats = std::vector<float>;

// Exact below 2^22, and vectorizes where std::nearbyint is a call.
float nearest(float x) { return (x + 0x1.8p23F) - 0x1.8p23F; }

float largest(std::span<const float> values) {
  const Moments moments = moments_of({DType::f32, {std::ssize(values)}, {std::shared_ptr<void>(), values.data()}});
  return std::max(-moments.low[0], moments.high[0]);
}

// For each column of a row, the one that shares its 16-bit sum, or -1. The kernels order columns by tap, then channel.
std::vector<int> partners_of(const RoundingJob& job) {
  const WeightLayout& layout = *job.layer.layout;
  if (job.target != Target::onnxruntime || (layout.inputs == 1 && layout.outputs == 1)) return {};
  std::vector<int> partners(layout.row_size(), -1);
  const auto column = [&](int64_t k) { return static_cast<int>(k % layout.inputs * layout.taps + k / layout.inputs); };
  for (int64_t k = 0; k + 1 < layout.row_size(); k += 2) {
    partners[column(k)] = column(k + 1);
    partners[column(k + 1)] = column(k);
  }
  return partners;
}

Floats choose_scales(const RoundingJob& job, const Floats& rows, const std::vector<int>& partners) {
  const int64_t size = job.layer.layout->row_size();
  Floats scales;
  for (int64_t k = 0; k < job.layer.layout->rows(); ++k) {
    const auto row = std::span(rows).subspan(k * size, size);
    float scale = largest(row) / 127;
    for (size_t j = 0; j < partners.size(); ++j)
      scale = std::max(scale, partners[j] < 0 ? 0 : std::abs(row[j] + row[partners[j]]) / 128);
    // Engines keep the bias in 32 bits, at the product of the two scales.
    if (!job.bias.empty()) scale = std::max(scale, std::abs(job.bias[k]) / job.input_step * 0x1p-29F);
    scales.push_back(storable_scale(scale, job.target, true));
  }
  if (!job.layer.per_channel) std::ranges::fill(scales, std::ranges::max(scales));
  return scales;
}

// One block of the Gram matrix, with its columns in the order of rising variance.
struct Factor {
  std::vector<size_t> order;  // columns of a patch
  Floats lower, noise;        // the Cholesky factor of H + N, and N
};

Factor factorize(const RoundingJob& job, const Gram::Part& part, const Floats& gains, const Floats& means) {
  const int size = static_cast<int>(part.size);
  const auto moment = [&](size_t i, size_t j) {
    const float centred = gains[i] * gains[j] * job.gram->covariance(part, i - part.first, j - part.first);
    return job.layer.biased != nullptr ? centred : centred + means[i] * means[j];
  };
  Factor factor{std::views::iota(part.first, part.first + size) | std::ranges::to<std::vector>(), Floats(size * size)};
  std::ranges::stable_sort(factor.order, {}, [&](size_t i) { return moment(i, i); });
  // Few patches show correlations that are not there.
  const float trust = 1 - std::max(0.002F, size / (size + 10.F * job.gram->rows));
  const float step = job.input_step;
  for (int i = 0; i < size; ++i) {
    for (int j = 0; j < i; ++j) factor.lower[i * size + j] = trust * moment(factor.order[i], factor.order[j]);
    const float variance = std::max(moment(factor.order[i], factor.order[i]), 0.F);
    factor.noise.push_back(0.5 * std::min(step * step, variance / 4) / 12);
    factor.lower[i * size + i] = variance + factor.noise[i] + 0.05F * step * step;
  }
  blasint n = size, failed = 0;
  char upper = 'U';  // of the transpose, which LAPACK sees
  BLASFUNC(spotrf)(&upper, &n, factor.lower.data(), &n, &failed);
  if (failed != 0 || !std::isfinite(factor.lower.back())) {
    std::ranges::fill(factor.lower, 0);
    std::ranges::fill(factor.noise, 0);
    for (int i = 0; i < size; ++i) factor.lower[i * size + i] = 1;
  }
  return factor;
}

// The weights of one group and block, with one row for each column of the block, so that loops run over outputs.
struct Slab {
  const WeightLayout& layout;
  const Factor& factor;
  int64_t outputs = layout.outputs, size = std::ssize(factor.order);
  int64_t first_row = factor.order[0] / layout.row_size() * outputs;

  size_t column(int64_t i) const { return factor.order[i] % layout.row_size(); }
  template <class Visit>
  void for_each(const Visit& visit) const {
    std::vector<size_t> columns(size);
    for (int64_t i = 0; i < size; ++i) columns[i] = column(i);
    for (int64_t first = 0; first < outputs; first += 16) {
      for (int64_t i = 0; i < size; ++i) {
        for (int64_t k = first; k < std::min(first + 16, outputs); ++k)
          visit(i * outputs + k, (first_row + k) * layout.row_size() + columns[i], i, k);
      }
    }
  }
};

void allow_for_noise(const Slab& slab, Floats& rows) {
  Floats change(slab.size * slab.outputs);
  slab.for_each([&](size_t own, size_t at, int64_t i, int64_t) { change[own] = rows[at] * slab.factor.noise[i]; });
  for (const auto side : {CblasNoTrans, CblasTrans}) {
    cblas_strsm(CblasRowMajor, CblasLeft, CblasLower, side, CblasNonUnit, slab.size, slab.outputs, 1,
                slab.factor.lower.data(), slab.size, change.data(), slab.outputs);
  }
  slab.for_each([&](size_t own, size_t at, int64_t, int64_t) { rows[at] -= change[own]; });
}

// With H = L L^T and the errors e, the loss is |e L|^2, whose term i holds only the errors from i on. So the columns
// are rounded from the last, each to cancel its term. `levels` holds zeros where nothing is rounded yet,
// and each row's loss is added to `losses`, in squared levels.
void round_slab(const Slab& slab, const Floats& rows, const Floats& scales, const std::vector<int>& partners,
                Floats& levels, Floats& losses) {
  constexpr int64_t batch = 32;
  const int64_t size = slab.size, outputs = slab.outputs, row_size = slab.layout.row_size();
  const float* lower = slab.factor.lower.data();
  Floats errors(size * outputs), sums(size * outputs), taken(outputs);
  slab.for_each(
      [&](size_t own, size_t at, int64_t, int64_t k) { errors[own] = rows[at] / scales[slab.first_row + k]; });
  for (int64_t end = size; end > 0; end -= batch) {
    const int64_t begin = std::max<int64_t>(end - batch, 0);
    for (int64_t i = end - 1; i >= begin; --i) {
      float *error = &errors[i * outputs], *sum = &sums[i * outputs];
      cblas_sgemv(CblasRowMajor, CblasTrans, end - i - 1, outputs, 1, error + outputs, outputs,
                  lower + (i + 1) * size + i, size, 1, sum, 1);
      const int partner = partners.empty() ? -1 : partners[slab.column(i)];
      float* first_level = &levels[slab.first_row * row_size];
      for (int64_t k = 0; k < outputs && !partners.empty(); ++k)
        taken[k] = partner < 0 ? 0 : first_level[k * row_size + partner];
      const float pivot = lower[i * size + i], inverse = 1 / pivot;
      float* loss = &losses[slab.first_row];
      for (int64_t k = 0; k < outputs; ++k) {
        const float least = std::max(-127.F, -128 - taken[k]), most = std::min(127.F, 128 - taken[k]);
        const float wanted = error[k] + sum[k] * inverse;
        sum[k] = nearest(std::min(std::max(wanted, least), most));
        loss[k] += (wanted - sum[k]) * (wanted - sum[k]) * pivot * pivot;
        error[k] -= sum[k];
      }
      for (int64_t k = 0, column = slab.column(i); k < outputs && !partners.empty(); ++k)
        first_level[k * row_size + column] = sum[k];
    }
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, begin, outputs, end - begin, 1, lower + begin * size, size,
                &errors[begin * outputs], outputs, 1, sums.data(), outputs);
  }
  slab.for_each([&](size_t own, size_t at, int64_t, int64_t) { levels[at] = sums[own]; });
}

// Which levels fit a short row is much a matter of luck, so each row tries several scales, as so many rows of a wider
// layer, and keeps the best. Returns the levels.
Floats round_best(const RoundingJob& job, const std::vector<Factor>& factors, const Floats& rows,
                  const std::vector<int>& partners, Floats& scales) {
  WeightLayout wide = *job.layer.layout;
  const int64_t size = wide.row_size(), tries = job.layer.per_channel ? std::clamp<int64_t>(1024 / size, 1, 32) : 1;
  wide.outputs *= tries;
  Floats copies, tried;
  for (size_t k = 0; k < scales.size(); ++k) {
    for (int64_t t = 0; t < tries; ++t) {
      copies.append_range(std::span(rows).subspan(k * size, size));
      tried.push_back(storable_scale(scales[k] * (1 + (t % 2 == 0 ? t : -t - 1) * 0.12F / tries), job.target));
    }
  }
  Floats levels(copies.size()), losses(tried.size()), best;
  for (const Factor& factor : factors) round_slab({wide, factor}, copies, tried, partners, levels, losses);
  for (size_t k = 0; k < scales.size(); ++k) {
    const size_t winner = std::ranges::min(std::views::iota(k * tries, (k + 1) * tries), {},
                                           [&](size_t t) { return std::sqrt(losses[t]) * tried[t]; });
    scales[k] = tried[winner];
    best.append_range(std::span(levels).subspan(winner * size, size));
  }
  return best;
}

void round_to_nearest(Floats& rows, const Floats& scales, const std::vector<int>& partners) {
  const size_t size = rows.size() / scales.size();
  for (size_t k = 0; k < scales.size(); ++k) {
    float* row = &rows[k * size];
    const float inverse = 1 / scales[k];
    for (size_t j = 0; j < size; ++j) row[j] = nearest(row[j] * inverse);
    for (size_t j = 0; j < partners.size(); ++j) {
      if (partners[j] >= 0) row[j] = std::clamp(row[j], -128 - row[partners[j]], 128 - row[partners[j]]);
    }
  }
}

Tensor as_integers(const Shape& shape, const Floats& levels) {
  return make_tensor(shape, std::vector<int8_t>(levels.begin(), levels.end()));
}

}  // namespace

Rounded round_weights(const RoundingJob& job) {
  const WeightLayout& layout = *job.layer.layout;
  const std::vector<int> partners = partners_of(job);
  const bool compensate = job.gram != nullptr && job.gram->rows > 1;
  Floats rows = to_rows(layout, job.weight.values()), levels, gains, means;
  for (int64_t j = 0; j < layout.groups * layout.row_size(); ++j) {
    gains.push_back(job.input.gain[j / layout.taps]);
    means.push_back(gains[j] * ((compensate ? job.gram->mean(j) : 0) - job.input.offset[j / layout.taps]));
  }
  Rounded result;
  if (compensate) {
    Floats ideal = rows;
    std::vector<Factor> factors;
    for (const Gram::Part& part : job.gram->parts)
      allow_for_noise({layout, factors.emplace_back(factorize(job, part, gains, means))}, ideal);
    result.scales = choose_scales(job, ideal, partners);
    levels = round_best(job, factors, ideal, partners, result.scales);
  } else {
    result.scales = choose_scales(job, rows, partners);
    round_to_nearest(levels = rows, result.scales, partners);
  }
  const bool has_mean = job.layer.biased != nullptr && std::ranges::any_of(means, [](float mean) { return mean != 0; });
  for (int64_t k = 0, size = layout.row_size(); k < layout.rows() && has_mean; ++k) {
    for (int64_t j = k * size; j < (k + 1) * size; ++j) rows[j] -= levels[j] * result.scales[k];
    result.mean_sums.push_back(cblas_sdot(size, &levels[k * size], 1, &means[k / layout.outputs * size], 1));
    result.bias_change.push_back(cblas_sdot(size, &rows[k * size], 1, &means[k / layout.outputs * size], 1));
  }
  if (!job.layer.per_channel) result.scales.resize(1);
  result.integers = as_integers(job.weight.shape, from_rows(layout, levels));
  return result;
}

void fit_to_half(std::vector<float>& bias, Rounded& rounded) {
  if (rounded.scales.size() != bias.size()) return;
  const auto half = [](float x) { return std::copysign(storable_scale(std::abs(x), Target::tensorrt), x); };
  for (size_t k = 0; k < rounded.mean_sums.size(); ++k) {
    const float scale = rounded.scales[k], wanted = bias[k];
    float least = INFINITY;
    for (const int step : {0, 1, -1, 2, -2, 3, -3, 4, -4}) {
      const float moved = half(scale * (1 + step * 0x1.8p-11F)),
                  needed = wanted - (moved - scale) * rounded.mean_sums[k];
      // A changed scale is an error too, on values of about the mean's size.
      const float error = std::abs(half(needed) - needed) + std::abs((moved - scale) * rounded.mean_sums[k]) / 64;
      if (error < least) std::tie(least, rounded.scales[k], bias[k]) = std::tuple(error, moved, needed);
    }
  }
}

Rounded round_constant(const Tensor& constant, Target target) {
  Floats levels = to_vector<float>(constant);
  const Floats scale{storable_scale(largest(levels) / (target == Target::onnxruntime ? 64 : 127), target, true)};
  round_to_nearest(levels, scale, {});
  return {as_integers(constant.shape, levels), scale};
}

}  // namespace tare
