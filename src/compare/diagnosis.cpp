#include "compare/diagnosis.h"

#include <algorithm>
#include <cmath>

#include "engine/commands.h"
#include "report/words.h"

namespace tare {
namespace {

constexpr double standing_out = 0.2;  // a layer's share
constexpr double equal_db = 80, gross_db = 15;

enum class Cause { overflow, narrow, wide, coarse, weights, half };

// How much of the grid the values span.
double grid_used(const LayerError::Activation& a) {
  return a.high > a.low ? std::max(a.highest, -a.lowest) / std::max(a.high, -a.low) : 1;
}

Cause cause_of(const LayerError& layer) {
  const double most = std::max({layer.rounding, layer.clipping, layer.weights, layer.fp16});
  if (!layer.activation || most == layer.weights) return Cause::weights;
  if (most == layer.fp16) return layer.activation->overflows ? Cause::overflow : Cause::half;
  if (most == layer.clipping) return Cause::narrow;
  return grid_used(*layer.activation) < 0.2 ? Cause::wide : Cause::coarse;
}

std::string explain(const LayerError& layer) {
  const LayerError::Activation a = layer.activation.value_or(LayerError::Activation{});
  const std::string what = fmt::format("{} '{}'", a.is_output ? "the output" : "the tensor", a.name);
  const std::string range = fmt::format("Its range is {:.3g} to {:.3g}, but its values reach {:.3g} to {:.3g}", a.low,
                                        a.high, a.lowest, a.highest);
  switch (cause_of(layer)) {
    case Cause::overflow:
      return fmt::format("{} overflows FP16. It reaches {:.3g}, and FP16 ends at 65504.", what,
                         std::max(a.highest, -a.lowest));
    case Cause::narrow:
      return fmt::format("{} saturates. {}; {:.2g}% of them are clipped.", what, range, 100 * a.clipped);
    case Cause::wide:
      return fmt::format("the scale of {} is {:.0f} times too large. {}.", what, std::min(1 / grid_used(a), 1e9),
                         range);
    case Cause::coarse:
      return fmt::format("the rounding of {}, whose one scale has to span {:.3g} to {:.3g}.", what, a.lowest,
                         a.highest);
    case Cause::half:
      return fmt::format("the rounding of {} to FP16.", what);
    case Cause::weights:
      break;
  }
  return fmt::format("the rounding of its weights ({:.1f} dB), or a changed bias.", layer.weights_db.value_or(200));
}

// The layer whose input is the first to fall far below all before it.
const LayerError* parting_point(const std::vector<LayerError>& layers) {
  std::vector<const LayerError*> order(layers.size());
  for (const LayerError& layer : layers) order[layer.position] = &layer;
  const LayerError* worst = nullptr;
  double lowest = 60, steepest = 6;
  for (const LayerError* layer : order) {
    const double db = layer->accumulated_db.value_or(lowest);
    if (lowest - db > steepest && layer->position > 0) steepest = lowest - db, worst = layer;
    lowest = std::min(lowest, db);
  }
  return worst;
}

void append_data(Names& words, const Data& data) {
  for (const DataSource& source : data.sources)
    words.append_range(Names{"--data", (source.input.empty() ? "" : source.input + "=") + source.path.string()});
  if (data.sources.empty()) words.append_range(Names{"--data", "SAMPLES"});
  const auto add = [&](const char* option, const auto& value) {
    words.append_range(Names{option, fmt::format("{}", value)});
  };
  const ImageOptions& images = data.images;
  if (images.preset) add("--preset", images.preset == Preset::yolo ? "yolo" : "imagenet");
  if (images.size) add("--size", fmt::format("{}x{}", images.size->width, images.size->height));
  if (images.resize) add("--resize", std::array{"stretch", "crop", "letterbox"}[static_cast<size_t>(*images.resize)]);
  if (images.channels) add("--channels", images.channels == ChannelOrder::bgr ? "bgr" : "rgb");
  if (images.scale) add("--scale", *images.scale);
  if (!images.mean.empty()) add("--mean", fmt::format("{}", fmt::join(images.mean, ",")));
  if (!images.std.empty()) add("--std", fmt::format("{}", fmt::join(images.std, ",")));
}

std::string remedy(std::span<const LayerError> culprits, bool half, const std::filesystem::path& model,
                   const CompareOptions& options) {
  const bool alone = !options.other && options.table.empty();
  if (alone && (half || culprits.empty())) return "";  // without the float model, only Q/DQ can be taken off
  Names words = alone ? Names{"tare", "check", model, "--fix"}
                      : Names{"tare", options.table.empty() ? "quantize" : "calibrate", model};
  append_data(words, options.data);
  if (half) words.append_range(Names{"--precision", "fp16"});
  for (const LayerError& layer : culprits) {
    const Cause cause = cause_of(layer);
    if (!alone && (cause != Cause::coarse || !options.table.empty())) continue;  // new scales mend the others
    words.append_range(Names{"--keep-float", layer.name});
    for (const std::string& reader : layer.activation ? layer.activation->also_read_by : Names{})
      words.append_range(Names{"--keep-float", reader});
  }
  words.append_range(Names{"-o", model.stem().string() + (options.table.empty() ? ".mended.onnx" : ".calibration")});
  return shell_join(words);
}

// What is plainly wrong is worth mending even where others do more harm.
void add_lesser_faults(Names& lines, std::span<const LayerError> layers) {
  const auto wrong = std::ranges::find_if(layers, [](const LayerError& layer) {
    const Cause cause = cause_of(layer);
    return layer.confirmed && layer.share >= 0.02 && layer.activation_db.value_or(200) < gross_db &&
           (cause == Cause::narrow || cause == Cause::wide);
  });
  if (wrong != layers.end()) lines.push_back(fmt::format("Also, at '{}', {}", wrong->name, explain(*wrong)));
  Names overflowing;
  for (const LayerError& layer : layers) {
    if (layer.activation && layer.activation->overflows) overflowing.push_back(layer.name);
  }
  if (!overflowing.empty()) lines.push_back(fmt::format("FP16 also overflows in {}.", some_of(overflowing, 5)));
}

void diagnose_layers(Comparison& comparison, const std::filesystem::path& model, const CompareOptions& options) {
  Names& lines = comparison.diagnosis;
  const std::vector<LayerError>& layers = comparison.layers;
  if (comparison.unexplained > 0.5) {
    const LayerError* point = parting_point(layers);
    lines.push_back(
        fmt::format("Rounding does not explain {:.0f}% of the error: the models differ in some other way{}. Check that "
                    "both come from the same export.",
                    100 * comparison.unexplained,
                    point != nullptr ? fmt::format(", first seen at the input of '{}'", point->name) : ""));
  }
  const size_t count =
      std::ranges::count_if(layers, [](const LayerError& layer) { return layer.share >= standing_out; });
  for (const LayerError& layer : layers | std::views::take(count))
    lines.push_back(fmt::format("'{}' causes {:.0f}% of the error: {}", layer.name, 100 * layer.share, explain(layer)));
  if (lines.empty() && !layers.empty()) {
    lines.push_back(fmt::format("No layer stands out. The worst, '{}', causes {:.0f}% of the error: {}", layers[0].name,
                                100 * layers[0].share, explain(layers[0])));
  }
  add_lesser_faults(lines, std::span(layers).subspan(std::min(std::max<size_t>(count, 1), layers.size())));
  const bool half =
      std::ranges::none_of(layers, [](const LayerError& layer) { return layer.precision.contains("int8"); });
  if (comparison.unexplained <= 0.5) comparison.remedy = remedy(std::span(layers).first(count), half, model, options);
}

void diagnose_saved(Comparison& comparison) {
  if (comparison.layers.empty()) {
    comparison.diagnosis.emplace_back(
        "To find the layer, write a copy of the model with --mark, and save its engine's outputs.");
    return;
  }
  const LayerError& worst = comparison.layers[0];
  comparison.diagnosis.push_back(
      fmt::format("The saved tensors fall away most steeply at '{}': its result '{}' is at {:.1f} dB.", worst.name,
                  worst.activation->name, *worst.accumulated_db));
}

void check_limits(Comparison& comparison, const CompareOptions& options) {
  comparison.checked = options.atol || options.rtol || options.min_sqnr_db;
  for (const OutputError& output : comparison.outputs) {
    if (output.measured && options.min_sqnr_db && output.sqnr_db < *options.min_sqnr_db)
      comparison.failures.push_back(
          fmt::format("'{}' has {:.1f} dB, below --min-sqnr {}.", output.name, output.sqnr_db, *options.min_sqnr_db));
    if (output.beyond_tolerance > 0) {
      comparison.failures.push_back(fmt::format("'{}' has {} of {} values beyond --atol {} --rtol {}.", output.name,
                                                output.beyond_tolerance, output.elements, options.atol.value_or(0),
                                                options.rtol.value_or(0)));
    }
  }
}

}  // namespace

void diagnose(Comparison& comparison, const std::filesystem::path& model, const CompareOptions& options) {
  check_limits(comparison, options);
  if (std::ranges::all_of(comparison.outputs, [](const OutputError& output) { return output.sqnr_db >= equal_db; })) {
    comparison.diagnosis.emplace_back("The outputs agree to within the rounding of FP32.");
  } else if (options.outputs.empty()) {
    diagnose_layers(comparison, model, options);
  } else {
    diagnose_saved(comparison);
  }
  for (const OutputError& output : comparison.outputs) {
    if (!output.colour_shift.empty())
      comparison.diagnosis.push_back(fmt::format("'{}' turns {}.", output.name, output.colour_shift));
  }
}

}  // namespace tare
