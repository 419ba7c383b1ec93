#include "verdict/verdict.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "report/words.h"
#include "verdict/clues.h"

namespace tare {
namespace {

constexpr size_t response_samples = 4;
constexpr double largest_small = 16;  // scaled or normalized pixels stay below this, and raw ones pass it

constexpr auto to_bytes = "Give pixels from 0 to 255: --scale 1 for images, without --mean and --std.";
constexpr auto to_units = "Give pixels from 0 to 1: --scale 1/255 for images, without --mean and --std.";

// A cause and a remedy, or nothing.
using Finding = std::string;

double magnitude(const InputTally& input) { return std::max(-input.low, input.high); }
double average(const std::vector<double>& values) {
  return std::ranges::fold_left(values, 0., std::plus{}) / static_cast<double>(values.size());
}

// The largest pixel that the model was built for, 1 or 255; 0 if it does not tell.
int full_scale(const Clues& clues) {
  if (clues.normalizer.empty()) return 0;
  const double gain = std::abs(average(clues.gain)), centre = -average(clues.shift) / average(clues.gain);
  if ((centre > 50 && centre < 200) || std::abs(gain * 255 - 1) < 0.01) return 255;
  return (centre > 0.2 && centre < 0.8) || std::abs(gain / 255 - 1) < 0.01 ? 1 : 0;
}

Finding against_normalizer(const InputTally& input, const Clues& clues) {
  const int full = full_scale(clues);
  if (full == 0) return {};
  const char* remedy = full == 1 ? to_units : to_bytes;
  if (input.low < -0.25 * input.high) {
    return fmt::format("it is normalized, but the model does that itself in node '{}'. {}", clues.normalizer, remedy);
  }
  if (input.high > 4 * full || input.high < full / largest_small)
    return fmt::format("node '{}' expects 0 to {}. {}", clues.normalizer, full, remedy);
  return {};
}

// ImageNet's constants, applied twice, take black to -11.4 and white to 10.
Finding normalized_twice(const InputTally& input, const Clues&) {
  const bool matches =
      input.means.size() == 3 && input.low > -11.5 && input.low < -10.5 && input.high > 7 && input.high < 10.1;
  return matches ? "that is what normalizing twice gives. Apply --mean and --std once, to pixels from 0 to 1." : "";
}

Finding against_batch_norm(const InputTally& input, const Clues& clues) {
  if (clues.trained_signal == 0 || clues.signal == 0) return {};
  const double contrast = clues.signal / clues.trained_signal;
  if (contrast > 8 || contrast < 1. / 50) {
    return fmt::format("layer '{}' sees {:.2g} times the contrast that it was trained on. Check --scale and --std.",
                       clues.layer, contrast);
  }
  if (clues.centre.empty()) return {};
  // The training mean lies at the edge of this range or beyond, and far from this mean.
  const double centre = average(clues.centre), width = input.high - input.low;
  const double place = (centre - input.low) / width, mean = average(input.means) / static_cast<double>(input.samples);
  if ((place > 0.1 && place < 0.9) || std::abs(mean - centre) < 0.3 * width) return {};
  return fmt::format("node '{}' was trained on a mean of {:.2g}. Check --mean and --std.", clues.centre_source, centre);
}

// On right data, the first layers of ten trained networks had a signal of 0.3 to 7 times their biases.
Finding against_first_layer(const InputTally& input, const Clues& clues) {
  if (clues.signal == 0 || clues.bias == 0 || clues.trained_signal > 0) return {};
  if (magnitude(input) < largest_small && clues.offset > 30 * clues.signal && clues.bias > 30 * clues.signal) {
    return fmt::format("layer '{}' barely responds: its biases are {:.0f} times its signal. {}", clues.layer,
                       clues.bias / clues.signal,
                       input.high - input.low < 0.05 ? "Was it divided by 255 twice? Check --scale." : to_bytes);
  }
  // Models that take raw pixels less their mean are loud by design.
  if (input.low > -1 && input.high > largest_small && clues.signal > 20 * clues.bias && clues.signal > 6) {
    return fmt::format(
        "layer '{}' is driven to {:.0f} times its biases. The model probably expects scaled pixels: "
        "--scale 1/255 for images, or --preset imagenet.",
        clues.layer, clues.signal / clues.bias);
  }
  return {};
}

// Most photos are redder than they are blue, and the model may know which way its own leaned.
Finding swapped_colours(const InputTally& input, const Clues& clues) {
  if (clues.centre.size() != 3 || input.means.size() != 3 || input.samples < 8) return {};
  const auto count = static_cast<double>(input.samples);
  const double trained = clues.centre[0] - clues.centre[2], seen = input.tilt / count;
  const double doubt = std::sqrt(std::max(0., input.tilt_squared / count - seen * seen) / (count - 1));
  const double least = 0.1 * input.spread / count;
  if (trained * seen > 0 || std::abs(trained) < least || std::abs(seen) < std::max(least, 3 * doubt)) return {};
  return fmt::format(
      "its colours lean the other way from the means in node '{}', {::.3g}. Unless the scenes do, red and "
      "blue are swapped: check --channels.",
      clues.centre_source, clues.centre);
}

Names repetition_warnings(const Dataset& dataset, const Tally& tally) {
  Names warnings;
  // An odd blank or repeated frame is normal, and does no harm.
  if (tally.flat * 10 > tally.samples) {
    warnings.push_back(fmt::format("{} of {} are constant, such as {}. Give real samples with --data.", tally.flat,
                                   plural(tally.samples, "sample"), dataset.label(tally.first_flat)));
  } else if (const size_t repeats = tally.samples - tally.first_seen.size();
             tally.first_twins && repeats * 10 > tally.samples) {
    warnings.push_back(fmt::format("{} of {} repeat another, as {} does {}. Give different samples with --data.",
                                   repeats, plural(tally.samples, "sample"), dataset.label(tally.first_twins->second),
                                   dataset.label(tally.first_twins->first)));
  }
  return warnings;
}

}  // namespace

DataVerdict judge_data(const Model& model, const Dataset& dataset, const Observation& observation,
                       const Runtime& runtime) {
  const Tally& tally = observation.tally;
  DataVerdict verdict{.settling = observation.settling, .warnings = repetition_warnings(dataset, tally)};
  std::vector<Sample> samples;
  for (const Value& port : model.graph.inputs) {
    if (!tally.inputs.contains(port.name)) continue;
    const InputTally& input = tally.inputs.at(port.name);
    verdict.inputs.push_back({port.name, input.low, input.high});
    for (size_t c = 0; c < input.means.size(); ++c) verdict.inputs.back().means.push_back(input.mean(c));
    if (!input.is_image || input.low == input.high) continue;
    for (const size_t index :
         tally.first_seen | std::views::values | std::views::take(samples.empty() ? response_samples : 0))
      samples.push_back(dataset.load(index));
    const Clues clues = gather_clues(model, port.name, samples, runtime);
    for (const auto test :
         {against_normalizer, normalized_twice, against_batch_norm, against_first_layer, swapped_colours}) {
      const Finding finding = test(input, clues);
      if (finding.empty()) continue;
      verdict.warnings.push_back(
          fmt::format("input '{}' runs from {:.3g} to {:.3g}, and {}", port.name, input.low, input.high, finding));
      break;
    }
  }
  return verdict;
}

}  // namespace tare
