#include "stats/error_measure.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "stats/channels.h"
#include "stats/rows.h"

namespace tare {
namespace {

using Values = std::vector<float>;
constexpr float least_score = 0.25F;

double group_weight(const OutputView& view, size_t group) { return group == 1 ? view.box_weight : 1; }

size_t width_of(const OutputView& view, const Tensor& tensor) { return view.axis < 0 ? 1 : tensor.shape[view.axis]; }

// A dynamic output may lose the layout that its view was made for.
bool fits(const OutputView& view, const Tensor& tensor) {
  return view.axis < std::ssize(tensor.shape) && (view.groups.empty() || view.groups.size() == width_of(view, tensor));
}

// 1 for each channel that holds a class's score, else 0.
Values class_mask(const OutputView& view) {
  Values mask;
  for (int c = 0; c < std::ssize(view.groups); ++c) mask.push_back(view.groups[c] == 0 && c != view.objectness ? 1 : 0);
  return mask;
}

// For each row, its best score.
Values box_weights(const OutputView& view, std::span<const float> rows) {
  const Values mask = class_mask(view);
  Values weights;
  for (const auto row : rows | std::views::chunk(mask.size())) {
    float best = 0;
#pragma omp simd reduction(max : best)
    for (size_t c = 0; c < mask.size(); ++c) best = mask[c] * row[c] > best ? mask[c] * row[c] : best;
    weights.push_back(best * (view.objectness < 0 ? 1 : row[view.objectness]));
  }
  return weights;
}

void apply_view(const OutputView& view, std::span<float> rows, size_t width, const Values& weights) {
  if (view.kind == OutputKind::image) {
    for (float& x : rows) x = std::clamp((x - view.black) / (view.white - view.black), 0.F, 1.F);
  } else if (view.kind == OutputKind::classes) {
    if (view.logits) softmax_rows(rows, width);
    for (float& x : rows) x = std::sqrt(std::max(x, 0.F));
  } else if (view.kind == OutputKind::detections) {
    for (size_t r = 0; r < weights.size(); ++r) {
      float* row = &rows[r * width];
      const float object = view.objectness < 0 ? 1 : std::exchange(row[view.objectness], 0);
      const float weight = weights[r];
      for (size_t c = 0; c < width; ++c) row[c] *= view.groups[c] == 0 ? object : weight;
    }
  }
}

// Of the wanted values and their errors, in one group of channels.
struct Sums {
  double count = 0, sum = 0, squares = 0, noise = 0;

  void add(const PairMoments& moments, size_t channel) {
    count += static_cast<double>(moments.first.positions);
    sum += moments.first.sum[channel];
    squares += moments.first.squares[channel];
    noise += moments.difference.squares[channel];
  }
  Difference::Power power() const {
    // The variance of a few values, or of a constant, says nothing about their size.
    const double variation = squares - sum * sum / count;
    return {count < 8 || variation < 1e-5 * squares ? squares : variation, noise};
  }
};

void add_agreement(Difference& result, const OutputView& view, std::span<const float> want, std::span<const float> got,
                   size_t width) {
  if (view.kind == OutputKind::classes) {
    const ClassAgreement classes = compare_classes(want, got, width);
    result.rows += static_cast<double>(want.size()) / static_cast<double>(width);
    result.agreeing += classes.agreeing;
    result.kl += classes.kl;
    return;
  }
  int found = 0, agreeing = 0;
  for (size_t at = 0; at < want.size(); at += width) {
    const float *a = &want[at], *b = &got[at];
    for (size_t c = 0; c < width; ++c) {
      const int counts = (view.groups[c] == 0) & ((a[c] >= least_score) | (b[c] >= least_score));
      found += counts;
      // A score at the threshold may waver.
      agreeing += counts & (a[c] >= 0.8F * least_score) & (b[c] >= 0.8F * least_score);
    }
  }
  result.rows += found;
  result.agreeing += agreeing;
}

// Takes the view of a few rows at a time, which stay in the cache.
void add_view(Difference& result, const OutputView& view, const Tensor& want, const Tensor& got) {
  const size_t width = width_of(view, want), rows = want.size() / width, at_once = std::max<size_t>(8192 / width, 1);
  const bool image = view.kind == OutputKind::image;
  std::vector<Sums> groups(view.groups.empty() ? 1 : 2);
  result.shifts.resize(image ? width : 0);
  for (size_t first = 0; first < rows; first += at_once) {
    const size_t count = std::min(at_once, rows - first);
    Values a = channels_last(want, view.axis, first, count), b = channels_last(got, view.axis, first, count);
    const Values weights = view.kind == OutputKind::detections ? box_weights(view, a) : Values{};
    apply_view(view, a, width, weights);
    apply_view(view, b, width, weights);
    if (view.kind == OutputKind::classes || view.kind == OutputKind::detections)
      add_agreement(result, view, a, b, width);
    const Shape shape{static_cast<int64_t>(count), static_cast<int64_t>(width)};
    const PairMoments seen =
        pair_moments_of(a.data(), b.data(), shape, image || !view.groups.empty() ? Shape{1, shape[1]} : Shape{});
    for (size_t c = 0; c < seen.first.sum.size(); ++c) {
      groups[view.groups.empty() ? 0 : view.groups[c]].add(seen, c);
      if (image) result.shifts[c] += 255.0 * seen.difference.sum[c];
    }
  }
  result.groups.assign_range(groups | std::views::transform(&Sums::power));
  if (image) result.rows = static_cast<double>(rows);
  for (const double shift : result.shifts) result.cast = std::max(result.cast, std::abs(shift / result.rows));
}

// Masks hold -inf on purpose. Where both tensors agree on such a value, it is left out.
std::pair<Tensor, Tensor> without_infinities(const Tensor& want, const Tensor& got) {
  Values a = to_vector<float>(want), b = to_vector<float>(got);
  for (size_t i = 0; i < a.size(); ++i) {
    if (!std::isfinite(a[i]) && (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i])))) a[i] = b[i] = 0;
  }
  return {make_tensor(want.shape, std::move(a)), make_tensor(want.shape, std::move(b))};
}

double relative(const Difference::Power& power) {
  if (!std::isfinite(power.noise)) return INFINITY;
  return power.noise == 0 ? 0 : power.noise / std::max(power.signal, 1e-30);
}

// Multiplies `signs` by the view's Jacobian, from the left.
void pull_back(const OutputView& view, Values& signs, Values rows, size_t width) {
  if (view.kind == OutputKind::image) {
    for (size_t i = 0; i < rows.size(); ++i)
      signs[i] *= rows[i] < view.black || rows[i] > view.white ? 0 : 1 / (view.white - view.black);
  } else if (view.kind == OutputKind::classes) {
    apply_view(view, rows, width, {});
    for (size_t at = 0; at < rows.size(); at += width) {
      const float mean = std::transform_reduce(&rows[at], &rows[at] + width, &signs[at], 0.F);
      for (size_t i = at; i < at + width; ++i) {
        const float root = std::max(rows[i], 1e-4F);
        signs[i] = view.logits ? root * (signs[i] - root * mean) / 2 : signs[i] / (2 * root);
      }
    }
  } else if (view.kind == OutputKind::detections) {
    const Values weights = box_weights(view, rows);
    for (size_t at = 0; at < rows.size(); at += width) {
      const float object = view.objectness < 0 ? 1 : std::exchange(rows[at + view.objectness], 0);
      float through = 0;
      for (size_t c = 0; c < width; ++c) {
        through += view.groups[c] == 0 ? signs[at + c] * rows[at + c] : 0;
        signs[at + c] *= view.groups[c] == 0 ? object : weights[at / width];
      }
      if (view.objectness >= 0) signs[at + view.objectness] = through;
    }
  }
}

}  // namespace

void Difference::add(const Difference& other) {
  groups.resize(std::max(groups.size(), other.groups.size()));
  for (size_t i = 0; i < other.groups.size(); ++i) {
    groups[i].signal += other.groups[i].signal;
    groups[i].noise += other.groups[i].noise;
  }
  shifts.resize(std::max(shifts.size(), other.shifts.size()));
  for (size_t i = 0; i < other.shifts.size(); ++i) shifts[i] += other.shifts[i];
  raw = {raw.signal + other.raw.signal, raw.noise + other.raw.noise};
  for (const auto sum : {&Difference::want_squares, &Difference::got_squares, &Difference::view_size, &Difference::rows,
                         &Difference::agreeing, &Difference::kl})
    this->*sum += other.*sum;
  largest = std::max(largest, other.largest);
  cast = std::max(cast, other.cast);
}

Difference difference_of(const OutputView& view, const Tensor& wanted, const Tensor& given) {
  const Difference ruined{.groups = {{1, INFINITY}}, .raw = {1, INFINITY}, .largest = INFINITY};
  if (wanted.shape != given.shape) return ruined;
  if (wanted.size() == 0) return {};
  if (!fits(view, wanted)) return difference_of({}, wanted, given);
  Tensor want = cast(wanted, DType::f32), got = cast(given, DType::f32);
  const auto moments = [&] { return pair_moments_of(want.values().data(), got.values().data(), want.shape); };
  PairMoments all = moments();
  if (!all.first.finite()) {
    std::tie(want, got) = without_infinities(want, got);
    all = moments();
  }
  if (!all.difference.finite()) return ruined;
  Sums raw;
  raw.add(all, 0);
  Difference result{.groups = {raw.power()},
                    .raw = raw.power(),
                    .want_squares = raw.squares,
                    .got_squares = all.second.squares[0],
                    .largest = std::max(-all.difference.low[0], all.difference.high[0]),
                    .view_size = raw.count};
  if (view.axis >= 0) add_view(result, view, want, got);
  return result;
}

double decibels(double relative_error) { return std::clamp(-10 * std::log10(relative_error), -99.0, 200.0); }

double loss_of(const OutputView& view, const Difference& difference) {
  double loss = 0;
  for (size_t i = 0; i < difference.groups.size(); ++i) loss += group_weight(view, i) * relative(difference.groups[i]);
  return loss;
}

Fidelity fidelity_of(const OutputView& view, const Difference& d) {
  double worst = 0;
  for (size_t i = 0; i < d.groups.size(); ++i) worst = std::max(worst, group_weight(view, i) * relative(d.groups[i]));
  const double norms = std::sqrt(d.want_squares * d.got_squares);
  const double cosine = norms > 0 ? (d.want_squares + d.got_squares - d.raw.noise) / (2 * norms) : d.raw.noise == 0;
  Fidelity result{view.name, view.kind, decibels(worst), decibels(relative(d.raw)), std::clamp(cosine, -1.0, 1.0),
                  d.largest};
  if (view.kind == OutputKind::image && !d.groups.empty()) {
    result.psnr_db = decibels(relative({d.view_size, d.groups[0].noise}));
    result.colour_cast = d.cast;
    for (const double shift : d.shifts) result.channel_shift.push_back(shift / d.rows);
  } else if (view.kind == OutputKind::classes || view.kind == OutputKind::detections) {
    result.agreement = std::isinf(worst) ? 0 : d.rows > 0 ? d.agreeing / d.rows : 1;
    if (view.kind == OutputKind::classes && d.rows > 0) result.kl = std::max(d.kl / d.rows, 0.0);
  }
  return result;
}

void measure_signals(OutputView& view, std::span<const Tensor> examples) {
  Difference total;
  for (const Tensor& example : examples) total.add(difference_of(view, example, example));
  view.signals.clear();
  for (const Difference::Power& group : total.groups) view.signals.push_back(group.signal / examples.size());
}

Tensor random_gradient(const OutputView& view, const Tensor& output, uint64_t seed) {
  if (output.size() == 0 || !fits(view, output)) return make_tensor(output.shape, Values(output.size()));
  const size_t width = width_of(view, output);
  Values sizes(width), signs(output.size());
  for (size_t c = 0; c < width; ++c) {
    const size_t group = view.groups.empty() ? 0 : view.groups[c];
    const double signal = group < view.signals.size() ? view.signals[group] : 0;
    sizes[c] = signal > 0 ? std::sqrt(group_weight(view, group) / signal) : 0;
  }
  std::mt19937_64 random(seed);
  uint64_t bits = 0;
  for (size_t i = 0, c = 0; i < signs.size(); ++i, bits >>= 1, c = c + 1 == width ? 0 : c + 1) {
    if (i % 64 == 0) bits = random();
    signs[i] = sizes[c] * (static_cast<float>(bits & 1) * 2 - 1);
  }
  if (view.axis < 0) return make_tensor(output.shape, std::move(signs));
  pull_back(view, signs, channels_last(output, view.axis), width);
  return channels_back(std::move(signs), output.shape, view.axis);
}

}  // namespace tare
