#include "quantize/decide.h"

#include <algorithm>

#include "data/noise.h"
#include "half/mend.h"
#include "plan/speed.h"
#include "quantize/clipping.h"
#include "quantize/influence.h"
#include "quantize/repairs.h"
#include "quantize/search.h"
#include "stats/error_measure.h"

namespace tare {
namespace {

Choice without_reason(const Names& reasons) {
  return reasons | std::views::transform([](const std::string& reason) { return reason.empty(); }) |
         std::ranges::to<Choice>();
}

bool any_int8(const Choice& choice) { return std::ranges::contains(choice, true); }

struct Decision {
  Evidence& evidence;
  Bench& bench;
  Outcome outcome;
  const QuantizeOptions& options = bench.options;
  std::vector<LayerTime> times;
  Choice allowed = without_reason(outcome.reasons);
  std::vector<Rung> ladder;

  // A layer that was fast among INT8 neighbours may be slow once they have left, so this is asked of every choice.
  Names slow_among(const Choice& choice) const {
    if (dictates_precision(options)) return Names(choice.size());
    return slow_in_int8(evidence.subject, evidence.layers, choice, options.target, times);
  }
  void add_slow_reasons(const Choice& choice) {
    for (const auto& [reason, slow] : std::views::zip(outcome.reasons, slow_among(choice))) reason += slow;
  }
  Choice choice(size_t rung) const {
    Choice result = choice_at(allowed, ladder, rung);
    for (const auto& [i, slow] : std::views::enumerate(slow_among(result))) result[i] = result[i] && slow.empty();
    return result;
  }
  void need_probes() {
    if (evidence.probed.empty()) probe(evidence, sites_without(evidence, outcome.reasons));
  }
  // `terms` are those of a draft with every allowed layer, if one was made.
  void rank(std::vector<Term> terms) {
    need_probes();
    const bool equalized = !options.fast && options.method == Method::automatic;
    outcome.terms = terms.empty() ? balanced_draft(evidence, allowed, equalized).terms : std::move(terms);
    if (options.target == Target::onnxruntime && !dictates_precision(options)) {
      const auto shares = error_shares(allowed.size(), outcome.terms);
      ladder = ladder_through(
          evidence, fastest_for_each_error(evidence.subject, evidence.layers, allowed, times, shares), outcome.terms);
      return;
    }
    // A little more, because other input sizes shift the shares.
    ladder = build_ladder(evidence, allowed, outcome.terms,
                          options.int8_share.transform([](double share) { return share + 0.001; }));
  }
};

// Whether FP16, and not INT8, may be what holds the candidate back.
bool suspects_half(const Bench& bench, const Candidate& candidate, const Repaired& repaired) {
  if (!bench.uses_half() || !is_given(bench.options.data) || bench.options.precision == Precision::fp16) return false;
  const double db = decibels(candidate.score.loss);
  if (!any_int8(candidate.int8)) return db < half_goal_db || candidate.shortfall > 0;
  // Any change rounds the activations anew, which alone moves the error by a dB or two.
  return repaired.repairs.empty() ? !std::isfinite(candidate.score.loss) || db < -20
                                  : db < half_goal_db && candidate.score.typical_loss > 2 * repaired.score.typical_loss;
}

Candidate evaluate_and_mend(Bench& bench, const Repaired& repaired) {
  Candidate candidate = evaluate(bench, repaired.draft);
  if (!suspects_half(bench, candidate, repaired)) return candidate;
  const size_t before = bench.fp32.size();
  mend_half(bench.evidence.subject, bench.fp32,
            std::max(half_goal_db,
                     decibels(candidate.score.loss) + (any_int8(candidate.int8) ? 0 : candidate.shortfall + 1)));
  return bench.fp32.size() == before ? candidate : evaluate(bench, repaired.draft);
}

// Searches the ladder and, when that misleads, ranks the layers again if the misleading candidate clipped much.
Found climb(Decision& d, const Candidate& first, const Kept& kept) {
  constexpr int most_rankings = 3;
  constexpr double least_part = 0.1;  // of the error
  Score last_score;
  std::vector<Term> last_terms;
  const auto try_rung = [&](size_t rung) {
    const Choice chosen = d.choice(rung);
    const Repaired repaired{apply_repairs(d.evidence, chosen, any_int8(chosen) ? kept : Kept{})};
    Candidate candidate = evaluate_and_mend(d.bench, repaired);
    std::tie(last_score, last_terms) = std::tie(candidate.score, repaired.draft.terms);
    return candidate;
  };
  int rankings = 1;
  const auto clipping_is_the_cause = [&] {
    if (!kept.balanced || ++rankings > most_rankings) return false;
    const std::vector<Term> clipped = held_out_clipping(d.evidence, last_score, last_terms);
    const double harm = std::ranges::fold_left(clipped | std::views::transform(&Term::harm), 0., std::plus{});
    if (harm < least_part * last_score.loss) return false;
    d.outcome.terms.append_range(clipped);
    return true;
  };
  Found found = search(d.ladder, first, try_rung, clipping_is_the_cause);
  while (found.misled) {
    d.rank(std::move(d.outcome.terms));
    found = search(d.ladder, first, try_rung, clipping_is_the_cause);
  }
  d.add_slow_reasons(choice_at(d.allowed, d.ladder, found.rung));
  for (const size_t rung : found.losses | std::views::keys)
    d.ladder[rung].share = share_of(d.evidence.layers, d.choice(rung));
  return found;
}

}  // namespace

std::vector<Site> sites_without(const Evidence& evidence, const Names& reasons) {
  return place_sites(evidence.subject.model, evidence.subject.survey, evidence.layers, without_reason(reasons),
                     evidence.target);
}

Outcome decide(Evidence& evidence, Bench& bench, Names reasons) {
  Decision d{evidence, bench, {.reasons = std::move(reasons)}};
  const QuantizeOptions& options = bench.options;
  if (options.target == Target::onnxruntime)
    d.times = options.tune ? measure_times(evidence.subject, evidence.layers, d.allowed)
                           : estimate_times(evidence.subject, evidence.layers);
  for (Choice before; before != d.allowed; d.allowed = without_reason(d.outcome.reasons))
    d.add_slow_reasons(before = d.allowed);
  if (options.int8_share && any_int8(d.allowed)) d.rank({});

  const size_t start = std::max<size_t>(d.ladder.size(), 1) - 1;
  const Choice first = d.choice(start);
  Repaired repaired{.kept = {options.method}};
  if (options.fast || !any_int8(first)) {
    repaired.draft = apply_repairs(evidence, first, repaired.kept);
  } else {
    d.need_probes();
    repaired = try_repairs(evidence, bench.scorer, first, options.method);
  }
  d.outcome.repairs = repaired.repairs;
  Found found{evaluate_and_mend(bench, repaired), start};
  found.losses[start] = found.candidate.score.loss;

  const bool searching = !dictates_precision(options) && any_int8(first) && found.candidate.shortfall > 0;
  repaired.draft = {};
  if (d.ladder.empty() && (searching || !repaired.terms.empty())) d.rank(std::move(repaired.terms));
  if (searching) found = climb(d, found.candidate, repaired.kept);
  if (!d.ladder.empty()) d.outcome.trade_off = trade_off(d.ladder, found);
  d.outcome.candidate = std::move(found.candidate);
  return std::move(d.outcome);
}

}  // namespace tare
