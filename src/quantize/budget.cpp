#include "quantize/budget.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"

namespace tare {
namespace {

using Of = Limit::Of;

// Chosen so that real models keep 99% of their task metric: see docs/quantize.md.
std::vector<Limit> default_limits(size_t output, OutputKind kind) {
  switch (kind) {
    case OutputKind::image:
      return {{output, Of::psnr, 45.0}, {output, Of::colour_cast, 0.4}};
    case OutputKind::classes:
      return {{output, Of::sqnr, 21.0}};
    default:
      return {{output, Of::sqnr, 25}};
  }
}

double measured(const Limit& limit, const Score& score) {
  const Fidelity& output = score.outputs[limit.output];
  switch (limit.of) {
    case Of::sqnr:
      return output.sqnr_db;
    case Of::psnr:
      return output.psnr_db.value_or(output.sqnr_db);
    case Of::colour_cast:
      return output.colour_cast.value_or(0);
    default:
      return output.agreement.value_or(0);
  }
}

std::string in_words(Of of, double value) {
  switch (of) {
    case Of::sqnr:
      return fmt::format("SQNR {:.4g} dB", value);
    case Of::psnr:
      return fmt::format("PSNR {:.4g} dB", value);
    case Of::colour_cast:
      return fmt::format("colour cast {:.2g} levels", value);
    default:
      return fmt::format("agreement {:.4g}%", 100 * value);
  }
}

}  // namespace

bool is_default(const Budget& budget) {
  return !budget.min_sqnr_db && !budget.min_psnr_db && !budget.min_agreement && !budget.metric;
}

std::vector<Limit> limits_of(const Budget& budget, const std::vector<OutputView>& views) {
  if (std::isnan(budget.min_sqnr_db.value_or(0)) || std::isnan(budget.min_psnr_db.value_or(0)))
    fail("--min-sqnr or --min-psnr is NaN, which any model would meet. Give a number of dB.");
  std::vector<Limit> limits;
  for (size_t i = 0; i < views.size(); ++i) {
    const OutputKind kind = views[i].kind;
    if (is_default(budget)) limits.append_range(default_limits(i, kind));
    if (budget.min_sqnr_db) limits.push_back({i, Of::sqnr, *budget.min_sqnr_db});
    if (budget.min_psnr_db && kind == OutputKind::image) limits.push_back({i, Of::psnr, *budget.min_psnr_db});
    if (budget.min_agreement && (kind == OutputKind::classes || kind == OutputKind::detections))
      limits.push_back({i, Of::agreement, *budget.min_agreement});
  }
  if (budget.min_psnr_db && !std::ranges::contains(limits, Of::psnr, &Limit::of))
    fail("--min-psnr needs an image output, and none was recognized. Add --output-kind image, or use --min-sqnr.");
  if (budget.min_agreement && !std::ranges::contains(limits, Of::agreement, &Limit::of))
    fail(
        "--min-agreement needs classes or detections, and no output was recognized as such. Add --output-kind, or use "
        "--min-sqnr.");
  return limits;
}

double shortfall(const Limit& limit, const Score& score) {
  const double have = measured(limit, score);
  if (limit.of == Of::sqnr || limit.of == Of::psnr) return limit.value - have;
  // Shifts and changed decisions grow with the error's amplitude.
  const double ratio =
      limit.of == Of::colour_cast ? (have + 1e-9) / limit.value : (1 - have + 1e-3) / (1 - limit.value + 1e-3);
  return std::clamp(20 * std::log10(ratio), -60.0, 20.0);
}

std::string describe(const std::vector<Limit>& limits, const std::vector<OutputView>& views) {
  Names parts;
  for (const Limit& limit : limits) {
    const bool alike = std::ranges::all_of(views, [&](const OutputView& view) { return view.kind == views[0].kind; });
    const std::string part =
        in_words(limit.of, limit.value) + (alike ? "" : fmt::format(" for {}", kind_name(views[limit.output].kind)));
    if (!std::ranges::contains(parts, part)) parts.push_back(part);
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string describe_miss(const Limit& limit, const Score& score) {
  return fmt::format("'{}' has {}, and the budget is {}", score.outputs[limit.output].name,
                     in_words(limit.of, measured(limit, score)), in_words(limit.of, limit.value));
}

}  // namespace tare
