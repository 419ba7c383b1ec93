#include "compare/outputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "stats/channels.h"

namespace tare {
namespace {

constexpr size_t worst_kept = 3;
constexpr int64_t picture_side = 192;

uint64_t count_beyond(const Tensor& want, const Tensor& got, double atol, double rtol) {
  if (want.shape != got.shape) return std::max<int64_t>(want.size(), 1);
  const auto a = to_vector<double>(want), b = to_vector<double>(got);
  uint64_t count = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const bool close = std::isfinite(a[i]) && std::abs(a[i] - b[i]) <= atol + rtol * std::abs(a[i]);
    count += close || a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i])) ? 0 : 1;
  }
  return count;
}

void add_shifts(OutputTally& tally, const OutputView& view, const Tensor& want, const Tensor& got) {
  const int rank = static_cast<int>(want.shape.size()), axis = view.axis >= 0 ? view.axis : rank == 3 ? 2 : 1;
  const Shape channels = axis < rank ? along(rank, axis, want.shape[axis]) : Shape{};
  const Moments moved = pair_moments_of(want.values().data(), got.values().data(), want.shape, channels).difference;
  if (!moved.finite()) return;
  tally.shifts.assign_range(moved.sum);
  tally.positions = static_cast<double>(moved.positions);
}

// The tile of the first image in which the two differ most.
OutputError::Picture picture_of(const OutputView& view, const Tensor& want, const Tensor& got, bool bgr) {
  Shape sides = want.shape;
  if (sides.size() < 3 || view.axis < 0 || view.axis >= std::ssize(sides)) return {};
  const int64_t channels = sides[view.axis];
  sides.erase(sides.begin() + view.axis);
  const int64_t height = sides.end()[-2], width = sides.back();
  const int64_t rows = std::min(height, picture_side), columns = std::min(width, picture_side);
  const auto tile = [&](const std::vector<float>& values, int64_t top, int64_t left) {
    std::vector<uint8_t> pixels;
    for (int64_t i = 0; i < rows * columns * 3; ++i) {
      const int64_t channel = channels < 3 ? 0 : bgr ? 2 - i % 3 : i % 3;
      const float value = values[((top + i / 3 / columns) * width + left + i / 3 % columns) * channels + channel];
      pixels.push_back(std::fmin(std::fmax(255 * (value - view.black) / (view.white - view.black) + 0.5F, 0.F), 255.F));
    }
    return pixels;
  };
  const std::vector<float> a = channels_last(want, view.axis), b = channels_last(got, view.axis);
  OutputError::Picture best;
  int64_t most = -1;
  for (int64_t top = 0; top + rows <= height; top += rows) {
    for (int64_t left = 0; left + columns <= width; left += columns) {
      OutputError::Picture picture{static_cast<int>(columns), static_cast<int>(rows), tile(a, top, left),
                                   tile(b, top, left)};
      int64_t error = 0;
      for (size_t i = 0; i < picture.actual.size(); ++i) error += std::abs(picture.actual[i] - picture.expected[i]);
      if (error > most) most = error, best = std::move(picture);
    }
  }
  return best;
}

// The channel that stands furthest from the others names the cast.
std::string colour_shift(const std::vector<double>& rgb) {
  if (rgb.size() != 3 && rgb.size() != 1) return "";
  const double mean = std::ranges::fold_left(rgb, 0.0, std::plus{}) / static_cast<double>(rgb.size());
  const size_t odd =
      std::ranges::max_element(rgb, {}, [&](double shift) { return std::abs(shift - mean); }) - rgb.begin();
  const double apart = 1.5 * (rgb[odd] - mean);  // from the other two
  if (std::max(std::abs(apart), std::abs(mean)) < 0.5) return "";
  if (std::abs(apart) < std::max(0.5, std::abs(mean) / 2))
    return fmt::format("{}: all channels are {:.1f} levels {}", mean < 0 ? "darker" : "brighter", std::abs(mean),
                       mean < 0 ? "low" : "high");
  constexpr std::array names{"red", "green", "blue"}, opposites{"cyan", "magenta", "yellow"};
  return fmt::format("{}: {} is {:.1f} levels {}", apart < 0 ? opposites[odd] : names[odd], names[odd], std::abs(apart),
                     apart < 0 ? "low" : "high");
}

}  // namespace

void OutputTally::add(const OutputTally& other) {
  difference.add(other.difference);
  if (shifts.empty()) shifts.resize(other.shifts.size());
  if (shifts.size() == other.shifts.size()) {
    std::ranges::transform(shifts, other.shifts, shifts.begin(), std::plus{});
    positions += other.positions;
  }
  elements += other.elements;
  beyond += other.beyond;
  if (worst.empty() || other.worst[0].sqnr_db < worst[0].sqnr_db) picture = other.picture;
  worst.append_range(other.worst);
  std::ranges::stable_sort(worst, {}, &OutputError::Worst::sqnr_db);
  worst.resize(std::min(worst.size(), worst_kept));
}

OutputTally tally_output(const OutputView& view, const Tensor& want, const Tensor& got, const std::string& sample,
                         const CompareOptions& options) {
  OutputTally tally{.difference = difference_of(view, want, got), .elements = static_cast<uint64_t>(want.size())};
  tally.worst = {{sample, fidelity_of(view, tally.difference).sqnr_db}};
  if (options.atol || options.rtol)
    tally.beyond = count_beyond(want, got, options.atol.value_or(0), options.rtol.value_or(0));
  if (want.shape != got.shape || want.size() == 0) return tally;
  const Tensor a = cast(want, DType::f32), b = cast(got, DType::f32);
  add_shifts(tally, view, a, b);
  if (view.kind != OutputKind::image) return tally;
  const bool bgr = options.data.images.channels == ChannelOrder::bgr;
  if (bgr) std::ranges::reverse(tally.difference.shifts);
  if (options.pictures || !options.report.empty()) tally.picture = picture_of(view, a, b, bgr);
  return tally;
}

OutputError output_error(const OutputView& view, const OutputTally& tally) {
  OutputError error{fidelity_of(view, tally.difference)};
  for (const double sum : tally.shifts) error.mean_shift.push_back(sum / tally.positions);
  error.colour_shift = colour_shift(error.channel_shift);
  error.elements = tally.elements;
  error.beyond_tolerance = tally.beyond;
  error.worst_samples = tally.worst;
  error.picture = tally.picture;
  return error;
}

double typical_loss(const OutputView& view, Difference difference) {
  for (size_t i = 0; i < std::min(view.signals.size(), difference.groups.size()); ++i) {
    if (view.signals[i] > 0) difference.groups[i].signal = view.signals[i];
  }
  return std::min(loss_of(view, difference), ruined);
}

}  // namespace tare
