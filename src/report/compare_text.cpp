// Text for `tare compare`.
#include <cmath>

#include "report/words.h"
#include "tare/compare.h"

namespace tare {
namespace {

constexpr size_t listed_layers = 8;

std::string db_text(std::optional<double> db) { return db && *db < 200 ? fmt::format("{:.1f}", *db) : "-"; }

std::string output_text(const OutputError& output) {
  std::string text = fmt::format("  {} ({}): SQNR {:.1f} dB", output.name,
                                 output.measured ? kind_name(output.kind) : "decoded", output.sqnr_db);
  if (output.psnr_db)
    text += fmt::format(", PSNR {:.1f} dB, colour cast {:.2f} levels", *output.psnr_db, output.colour_cast.value_or(0));
  if (output.agreement)
    text += fmt::format(", {} {:.1f}%", output.kind == OutputKind::classes ? "same top-1" : "same boxes",
                        100 * *output.agreement);
  if (output.kl) text += fmt::format(", KL {:.3g}", *output.kl);
  text += fmt::format("\n    as it is: SQNR {:.1f} dB, cosine {:.5f}, largest error {:.3g}", output.raw_sqnr_db,
                      output.cosine, output.largest_error);
  if (!output.mean_shift.empty()) {
    const auto most = std::ranges::max_element(output.mean_shift, {}, [](double shift) { return std::abs(shift); });
    text += fmt::format(", largest mean shift {:+.3g} (channel {})", *most, most - output.mean_shift.begin());
  }
  std::vector<std::string> worst;
  for (const auto& [sample, db] : output.worst_samples)
    worst.push_back(fmt::format("{} ({:.1f} dB)", std::filesystem::path(sample).filename().string(), db));
  return text + fmt::format("\n    worst samples: {}\n", fmt::join(worst, ", "));
}

std::string cause_text(const LayerError& layer) {
  std::vector<std::pair<double, const char*>> parts{
      {layer.rounding, "rounding"},
      {layer.clipping, "clipping"},
      {layer.weights, "weights"},
      {layer.fp16, layer.activation && layer.activation->overflows ? "overflow" : "fp16"}};
  const auto [part, word] = std::ranges::max(parts, {}, [](const auto& entry) { return entry.first; });
  return part > 0 ? fmt::format("{} {:.0f}%", word, 100 * part) : "-";
}

std::string layers_text(const Comparison& comparison, size_t most) {
  if (comparison.layers.empty()) return "";
  std::string text =
      comparison.probed_samples == 0
          ? "\nSaved tensors, by their part of the fall in dB:\n"
          : fmt::format("\nLayers, by their share of the output error (on {}; * confirmed by real runs):\n",
                        plural(comparison.probed_samples, "sample"));
  text += "   share  mostly from    activation  weights  accumulated  layer\n";
  for (const LayerError& layer : comparison.layers | std::views::take(most)) {
    text += fmt::format("  {:5.1f}%{} {:<14} {:>9} {:>8} {:>12}  {} ({})\n", 100 * layer.share,
                        layer.confirmed ? '*' : ' ', cause_text(layer), db_text(layer.activation_db),
                        db_text(layer.weights_db), db_text(layer.accumulated_db), layer.name, layer.op);
  }
  if (comparison.layers.size() > most) text += fmt::format("  and {} more (--all)\n", comparison.layers.size() - most);
  return text;
}

}  // namespace

std::string to_text(const Comparison& comparison, bool every_layer) {
  std::string text;
  if (!comparison.outputs.empty()) {
    text = fmt::format("{} against {}, on {}.\n", comparison.other, comparison.reference,
                       plural(comparison.samples, "sample"));
    for (const std::string& line : comparison.preprocessing) text += "  " + line + "\n";
    text += "\nOutputs:\n";
    for (const OutputError& output : comparison.outputs) text += output_text(output);
    text += layers_text(comparison, every_layer ? comparison.layers.size() : listed_layers) + "\n";
  }
  const size_t most = every_layer ? SIZE_MAX / 2 : 5;
  if (!comparison.only_in_reference.empty())
    text += fmt::format("Only in {}: {}\n", comparison.reference, some_of(comparison.only_in_reference, most));
  if (!comparison.only_in_other.empty())
    text += fmt::format("Only in {}: {}\n", comparison.other, some_of(comparison.only_in_other, most));
  for (const std::string& warning : comparison.warnings) text += "Warning: " + warning + "\n";
  for (const std::string& line : comparison.diagnosis) text += line + "\n";
  if (!comparison.remedy.empty()) text += "To mend it:\n  " + comparison.remedy + "\n";
  for (const std::string& failure : comparison.failures) text += "Failed: " + failure + "\n";
  if (comparison.checked && comparison.passed()) text += "Passed.\n";
  return printable(text);
}

}  // namespace tare
