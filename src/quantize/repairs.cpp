#include "quantize/repairs.h"

#include <fmt/format.h>
#include "quantize/bias.h"
#include "quantize/emit.h"
#include "stats/error_measure.h"

namespace tare {

namespace {

struct Trial {
  const Evidence& evidence;
  const Scorer& scorer;
  Repaired best;

  Score score(const Draft& draft) const {
    return scorer.score(emit(evidence, draft), kernels_for(evidence.target), "trying repairs");
  }
  Draft rounded(Draft draft, bool compensate) const {
    round_draft(evidence, draft, compensate);
    return draft;
  }
  bool settle(const std::string& name, double gain, Draft draft, Score result) {
    std::erase_if(best.repairs, [&](const Repair& earlier) { return earlier.name == name; });
    best.repairs.push_back({name, gain, gain > 0});
    if (gain > 0) std::tie(best.draft, best.score) = std::pair(std::move(draft), std::move(result));
    return gain > 0;
  }
  double gain_of(const Score& result) const {
    return decibels(result.typical_loss) - decibels(best.score.typical_loss);
  }
  bool offer(const std::string& name, const Draft& draft) {
    const Score result = score(draft);
    return settle(name, gain_of(result), draft, result);
  }
};

// New weights round every activation anew, which alone moves the error by a dB or two and can hide a real gain. So a
// small loss gets a second hearing, by runs in which only the weights are rounded.
bool offer_compensation(Trial& trial) {
  const Draft draft = trial.rounded(trial.best.draft, true);
  const Score result = trial.score(draft);
  double gain = trial.gain_of(result);
  if (gain <= 0 && gain > -3) {
    const auto of_weights = [&](Draft only) {
      only.sites.clear();
      return trial.scorer.score(emit(trial.evidence, only), Kernels::as_written, "trying repairs").typical_loss;
    };
    const double before = of_weights(trial.best.draft), total = std::max(trial.best.score.typical_loss, before);
    gain = decibels(total - before + of_weights(draft)) - decibels(total);
  }
  return trial.settle("weight rounding", gain, draft, result);
}

}  // namespace

Draft apply_repairs(const Evidence& evidence, const Choice& int8, const Kept& kept) {
  Draft draft =
      kept.balanced ? balanced_draft(evidence, int8, kept.equalized) : plain_draft(evidence, int8, kept.method);
  round_draft(evidence, draft, kept.compensated);
  if (kept.corrected) correct_biases(evidence, draft);
  return draft;
}

Repaired try_repairs(const Evidence& evidence, const Scorer& scorer, const Choice& int8, Method method) {
  Trial trial{evidence, scorer, {apply_repairs(evidence, int8, {method}), {method}}};
  Repaired& best = trial.best;
  Kept& kept = best.kept;
  best.score = trial.score(best.draft);
  const char* equalization = "ranges and equalization";
  const Draft equalized = method == Method::automatic ? balanced_draft(evidence, int8, true) : Draft{};
  best.terms = equalized.terms;
  if (method == Method::automatic) kept.equalized = trial.offer(equalization, trial.rounded(equalized, false));
  kept.compensated = offer_compensation(trial);
  if (method == Method::automatic && !kept.equalized) {
    // Equalization moves error into the weights, and may pay only once they are rounded well.
    kept.equalized = trial.offer(equalization, trial.rounded(equalized, true));
    kept.compensated |= kept.equalized;
    kept.balanced = !kept.equalized &&
                    trial.offer("ranges", trial.rounded(balanced_draft(evidence, int8, false), kept.compensated));
  }
  kept.balanced |= kept.equalized;
  Draft corrected = best.draft;
  correct_biases(evidence, corrected);
  kept.corrected = trial.offer("bias correction", corrected);
  return std::move(best);
}

}  // namespace tare
