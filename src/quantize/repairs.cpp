#include "quantize/repairs.h"

#include <fmt/format.h>
#include "quantize/bias.h"
#include "quantize/emit.h"
#include "stats/error_measure.h"

namespace tare {

Draft apply_repairs(const Evidence& evidence, const Choice& int8, const Kept& kept) {
  Draft draft =
      kept.balanced ? balanced_draft(evidence, int8, kept.equalized) : plain_draft(evidence, int8, kept.method);
  round_draft(evidence, draft, kept.compensated);
  if (kept.corrected) correct_biases(evidence, draft);
  return draft;
}

Repaired try_repairs(const Evidence& evidence, const Scorer& scorer, const Choice& int8, Method method) {
  const auto score_of = [&](const Draft& draft) {
    return scorer.score(emit(evidence, draft), kernels_for(evidence.target), "trying repairs");
  };
  Repaired best{apply_repairs(evidence, int8, {method}), {method}};
  best.score = score_of(best.draft);
  const auto offer = [&](const std::string& name, Draft draft) {
    Score score = score_of(draft);
    const double gain = decibels(score.typical_loss) - decibels(best.score.typical_loss);
    std::erase_if(best.repairs, [&](const Repair& earlier) { return earlier.name == name; });
    best.repairs.push_back({name, gain, gain > 0});
    if (gain > 0) std::tie(best.draft, best.score) = std::pair(std::move(draft), std::move(score));
    return gain > 0;
  };
  const auto rounded = [&](Draft draft, bool compensate) {
    round_draft(evidence, draft, compensate);
    return draft;
  };
  Kept& kept = best.kept;
  const char* equalization = "ranges and equalization";
  const Draft equalized = method == Method::automatic ? balanced_draft(evidence, int8, true) : Draft{};
  best.terms = equalized.terms;
  if (method == Method::automatic) kept.equalized = offer(equalization, rounded(equalized, false));
  kept.compensated = offer("weight rounding", rounded(best.draft, true));
  if (method == Method::automatic && !kept.equalized) {
    // Equalization moves error into the weights, and may pay only once they are rounded well.
    kept.equalized = offer(equalization, rounded(equalized, true));
    kept.compensated |= kept.equalized;
    kept.balanced =
        !kept.equalized && offer("ranges", rounded(balanced_draft(evidence, int8, false), kept.compensated));
  }
  kept.balanced |= kept.equalized;
  Draft draft = best.draft;
  correct_biases(evidence, draft);
  kept.corrected = offer("bias correction", std::move(draft));
  return best;
}

}  // namespace tare
