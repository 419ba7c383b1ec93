#include "stats/output_kind.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.h"
#include "stats/channels.h"
#include "stats/rows.h"

namespace tare {
namespace {

using Examples = std::span<const Tensor>;

// The axes that may hold channels, the likelier first. Their size is the same in all examples.
std::vector<int> channel_axes(Examples examples) {
  const Shape& shape = examples[0].shape;
  const int last = static_cast<int>(shape.size()) - 1;
  std::vector<int> axes;
  if (last >= 0) axes = {last};
  if (last == 2) axes = {2, 1};
  if (last > 2)
    axes = shape[last] < shape[1] && shape[last] != shape[last - 1] ? std::vector{last, 1} : std::vector{1, last};
  std::erase_if(axes, [&](int axis) {
    return std::ranges::any_of(
        examples, [&](const Tensor& t) { return t.shape.size() != shape.size() || t.shape[axis] != shape[axis]; });
  });
  return axes;
}

ChannelStats stats_along(Examples examples, int axis) {
  ChannelStats stats;
  for (const Tensor& t : examples) stats.add(moments_of(t, along(t.shape.size(), axis, t.shape[axis])));
  return stats;
}

bool within_unit(const Channel& channel) { return channel.down.top[0] <= 1e-6 && channel.up.top[0] <= 1.0001; }

// The mean over all rows of what `measure` says of one.
double mean_over_rows(Examples examples, int axis, const std::function<double(std::span<float>)>& measure) {
  double sum = 0, count = 0;
  for (const Tensor& example : examples) {
    const size_t width = example.shape[axis], inner = element_count(std::span(example.shape).subspan(axis + 1));
    const size_t rows = example.size() / width;
    std::vector<float> row(width);
    for (size_t r = 0; r < rows; r += rows / 512 | 1, ++count) {
      for (size_t c = 0; c < width; ++c) row[c] = example.values()[(r / inner * width + c) * inner + r % inner];
      sum += measure(row);
    }
  }
  return sum / count;
}

bool as_image(OutputView& view, Examples examples, const OutputOrigin& origin) {
  const Shape& shape = examples[0].shape;
  if (shape.size() < 3) return false;
  const int64_t colours = shape[view.axis];
  const auto has_colours = [&](const Shape& s) { return s.size() == shape.size() && s[view.axis] == colours; };
  const bool likely = shape.size() == 4 && shape[2] >= 16 && (colours == 3 || colours == 1) &&
                      std::ranges::any_of(origin.input_shapes, has_colours);
  if (origin.stated ? colours > 4 : !likely) return false;
  for (const auto& [black, white] : {std::pair{0.F, 1.F}, {-1.F, 1.F}, {0.F, 255.F}}) {
    view.black = black;
    view.white = white;
    const float slack = (white - black) / 8;
    const auto inside = [&](std::span<float> pixel) { return pixel[0] > black - slack && pixel[0] < white + slack; };
    const auto lit = [&](std::span<float> pixel) { return pixel[0] > black + slack / 2; };
    if (mean_over_rows(examples, view.axis, inside) > 0.9 && mean_over_rows(examples, view.axis, lit) > 0.2)
      return true;
  }
  return origin.stated.has_value();
}

bool as_classes(OutputView& view, Examples examples, const OutputOrigin& origin) {
  const size_t width = examples[0].shape[view.axis];
  if (width < 2) return false;
  const auto sums_to_one = [](std::span<float> row) {
    return std::ranges::min(row) >= 0 && std::abs(std::reduce(row.begin(), row.end()) - 1) < 0.01;
  };
  view.logits = mean_over_rows(examples, view.axis, sums_to_one) < 1;
  if (!view.logits || origin.stated) return true;
  // Trained logits single out a class, and stay within a few tens.
  const auto top = [](std::span<float> row) {
    if (std::ranges::max(row) - std::ranges::min(row) > 100) return 0.F;
    softmax_rows(row, row.size());
    return std::ranges::max(row);
  };
  const auto sure = std::clamp(20.0 / width, 0.1, 0.8);
  return origin.from_layer && width >= 5 && mean_over_rows(examples, view.axis, top) > sure;
}

// Four neighbouring channels of box, and scores that are mostly low.
bool as_detections(OutputView& view, Examples examples, const OutputOrigin& origin) {
  const Shape& shape = examples[0].shape;
  const int width = static_cast<int>(shape[view.axis]);
  if (shape.size() < 2 || width < 5 || (!origin.stated && (origin.from_layer || examples[0].size() / width < 32)))
    return false;
  const ChannelStats stats = stats_along(examples, view.axis);
  std::vector<int> scores;
  for (int c = 0; c < width; ++c) {
    if (within_unit(stats.channels[c])) scores.push_back(c);
  }
  if (std::ssize(scores) == width && origin.stated) scores.erase(scores.begin(), scores.begin() + 4);
  const int others = width - static_cast<int>(scores.size());
  if (scores.empty() || others < 4 || (others > 4 && scores.size() < 8 && !origin.stated)) return false;
  view.groups.assign(width, 1);
  for (const int c : scores) view.groups[c] = 0;
  // Offsets and log sizes are relative to the box, and cost less AP than scores with the same relative error. Pixels
  // are as large as the image, while it takes an error of a few percent of a box to lose a match.
  const bool in_pixels = std::ranges::any_of(stats.channels, [](const Channel& c) { return c.up.top[0] > 64; });
  view.box_weight = in_pixels ? 25 : 0.25;
  // Class scores that are high even on the background are conditional on a score for "any object".
  double classes = 0;
  for (const int c : scores | std::views::drop(1)) classes += stats.mean(c);
  if (classes > 0.25 && stats.mean(scores[0]) < classes / 4) view.objectness = scores[0];
  return true;
}

// Splits the channels into two runs if all of one are far larger than all of the other.
bool as_groups(OutputView& view, Examples examples) {
  const int64_t width = examples[0].shape[view.axis];
  if (width > 256 || examples[0].size() / width < 8) return false;
  const ChannelStats stats = stats_along(examples, view.axis);
  std::vector<double> power;
  for (const Channel& channel : stats.channels) power.push_back(channel.squares);
  for (int64_t cut = 1; cut < width; ++cut) {
    const auto [least, most] = std::ranges::minmax(std::span(power).first(cut));
    const auto [least_after, most_after] = std::ranges::minmax(std::span(power).subspan(cut));
    const double gap = std::max(least / most_after, least_after / most);
    if (!(gap > 100 && gap < 1e12)) continue;  // beyond that, the small ones are dead
    view.groups.assign(width, 0);
    std::fill(view.groups.begin() + cut, view.groups.end(), 1);
    return true;
  }
  return false;
}

}  // namespace

const char* kind_name(OutputKind kind) {
  return std::array{"image", "classes", "detections", "other"}[static_cast<size_t>(kind)];
}

std::vector<float> channels_last(const Tensor& tensor, int axis, size_t first, size_t count) {
  const size_t width = tensor.shape[axis], inner = element_count(std::span(tensor.shape).subspan(axis + 1));
  count = std::min(count, tensor.size() / std::max<size_t>(width, 1) - first);
  const float* from = tensor.values().data();
  if (inner <= 1) return {from + first * width, from + (first + count) * width};
  std::vector<float> rows(count * width);
  for (size_t row = 0, plane = first / inner, place = first % inner; row < count; ++row) {
    for (size_t c = 0; c < width; ++c) rows[row * width + c] = from[(plane * width + c) * inner + place];
    if (++place == inner) place = 0, ++plane;
  }
  return rows;
}

Tensor channels_back(std::vector<float> rows, const Shape& shape, int axis) {
  const int64_t inner = element_count(std::span(shape).subspan(axis + 1));
  if (inner == 1) return make_tensor(shape, std::move(rows));
  const Shape turned{element_count(std::span(shape).first(axis)), inner, shape[axis]};
  return make_tensor(shape, channels_last(make_tensor(turned, std::move(rows)), 1));
}

OutputView recognize_output(const std::string& name, std::span<const Tensor> examples, const OutputOrigin& origin) {
  std::vector<Tensor> filled;
  std::ranges::copy_if(examples, std::back_inserter(filled), [](const Tensor& t) { return t.size() > 0; });
  if (filled.empty()) return {name};
  for (const OutputKind kind : {OutputKind::image, OutputKind::detections, OutputKind::classes, OutputKind::other}) {
    if (origin.stated.value_or(kind) != kind) continue;
    for (const int axis : channel_axes(filled)) {
      OutputView view{name, kind, axis};
      if (kind == OutputKind::image        ? as_image(view, filled, origin)
          : kind == OutputKind::detections ? as_detections(view, filled, origin)
          : kind == OutputKind::classes    ? as_classes(view, filled, origin)
                                           : origin.joined && as_groups(view, filled))
        return view;
    }
  }
  if (origin.stated.value_or(OutputKind::other) != OutputKind::other) {
    fail("the output '{}' with the shape {} cannot be read as {}. Leave --output-kind out, or use 'other'.", name,
         shape_text(filled[0].shape), kind_name(*origin.stated));
  }
  return {name};
}

}  // namespace tare
