#include "quantize/repairs.h"

#include <fmt/format.h>
#include "base/tune.h"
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
  const auto loss_of = [&](const Draft& draft) {
    return scorer.score(emit(evidence, draft), kernels_for(evidence.target), "trying repairs").loss;
  };
  Repaired best{apply_repairs(evidence, int8, {method}), {method}};
  best.loss = loss_of(best.draft);
  const auto offer = [&](const char* name, Draft draft) {
    const double loss = loss_of(draft);
    if (tune("DEBUG", 0) > 1) {
      double h = 0;
      for (auto& t : draft.terms) h += t.harm;
      Draft w = draft;
      w.sites.clear();
      w.grids.clear();
      Draft a = draft;
      a.factors.assign(a.int8.size(), {});
      a.bias_changes.assign(a.int8.size(), {});
      double hw = 0;
      for (size_t i = 0; i < std::ranges::count(draft.int8, true) && h > 0; ++i) hw += draft.terms[i].harm;
      fmt::println(stderr,
                   "{}: real {:.1f} pred {:.1f} | weights {:.1f} pred {:.1f} | act {:.1f} pred {:.1f} | float {:.1f}",
                   name, decibels(loss), decibels(h), decibels(loss_of(w)), decibels(hw), decibels(loss_of(a)),
                   decibels(h - hw), decibels(scorer.score(draft.equalized.model, Kernels::as_written, "").loss));
    }
    best.repairs.push_back({name, decibels(loss) - decibels(best.loss), loss < best.loss});
    if (loss < best.loss) std::tie(best.draft, best.loss) = std::pair(std::move(draft), loss);
    return best.repairs.back().kept;
  };
  if (method == Method::automatic) {
    best.kept.equalized =
        offer("ranges and equalization", apply_repairs(evidence, int8, {.balanced = true, .equalized = true}));
    best.kept.balanced = best.kept.equalized || offer("ranges", apply_repairs(evidence, int8, {.balanced = true}));
  }
  Draft draft = best.draft;
  round_draft(evidence, draft, true);
  best.kept.compensated = offer("weight rounding", std::move(draft));
  draft = best.draft;
  correct_biases(evidence, draft);
  best.kept.corrected = offer("bias correction", std::move(draft));
  return best;
}

}  // namespace tare
