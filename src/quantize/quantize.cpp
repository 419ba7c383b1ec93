// load -> normalize -> observe -> probe -> choose precisions -> repair -> emit -> verify -> report
#include "tare/quantize.h"

#include <algorithm>

#include "base/fail.h"
#include "base/tune.h"
#include "data/noise.h"
#include "half/mend.h"
#include "model/pattern.h"
#include "plan/plan_file.h"
#include "plan/speed.h"
#include "quantize/given_ranges.h"
#include "quantize/observe.h"
#include "quantize/outcome.h"
#include "quantize/repairs.h"
#include "quantize/search.h"
#include "quantize/start.h"
#include "stats/error_measure.h"
#include "table/statistics.h"
#include "table/table.h"
#include "tare/compare.h"

namespace tare {
namespace {

constexpr double half_goal_db = 45;

void check_options(const QuantizeOptions& options) {
  if (options.int8_share && !(*options.int8_share >= 0 && *options.int8_share <= 1))
    fail("--int8-share is {}. Give a share from 0 to 1, such as 0.9.", *options.int8_share);
  if (const auto& agreement = options.budget.min_agreement; agreement && !(*agreement >= 0 && *agreement <= 1))
    fail("--min-agreement is {}. Give a share from 0 to 1, such as 0.99.", *agreement);
  if ((options.precision != Precision::automatic) + options.int8_share.has_value() + !options.plan.empty() > 1)
    fail("--precision, --int8-share and --plan each decide which layers are INT8. Give only one of them.");
  if (options.tune && options.target != Target::onnxruntime)
    fail("--tune times ONNX Runtime's kernels. Add --target onnxruntime, or leave it out.");
  if (options.fp16_io && options.target != Target::tensorrt)
    fail("--fp16-io needs the strongly typed --target tensorrt. Leave one of them out.");
}

// Before any long work. Returns the files that are read.
std::vector<fs::path> check_outputs(const Model& model, const Dataset& data, const QuantizeOptions& options) {
  std::vector<fs::path> read = data.files;
  read.append_range(model.files);
  std::vector<fs::path> taken = read;
  taken.append_range(std::array{options.plan, table_file(options.table), statistics_file(options.statistics)});
  for (const fs::path& output : {options.output, options.json, options.save_plan, options.report}) {
    if (output.empty()) continue;
    check_output(output, taken);
    const fs::path full = fs::weakly_canonical(fs::absolute(output));
    if (std::ranges::contains(taken, full)) fail("{}: two outputs have this name. Give each its own.", output.string());
    taken.push_back(full);
  }
  return read;
}

// For each layer, why it is not to be INT8, as far as that is known before any error is measured.
Names first_reasons(const Evidence& evidence, const QuantizeOptions& options, const std::set<std::string>& exempt,
                    const std::optional<Plan>& plan) {
  Names reasons;
  for (const auto& [i, layer] : std::views::enumerate(evidence.layers)) {
    reasons.push_back(options.precision == Precision::fp16 ? "--precision fp16"
                      : exempt.contains(layer.node->name)  ? "--keep-float"
                      : !layer.barrier.empty()             ? layer.barrier
                      : plan && !plan->int8[i]             ? "the plan says so"
                                                           : "");
  }
  return reasons;
}

Choice without_reason(const Names& reasons) {
  return reasons | std::views::transform([](const std::string& reason) { return reason.empty(); }) |
         std::ranges::to<Choice>();
}

Fp32Nodes fp32_nodes(const Subject& subject, const std::optional<Plan>& plan) {
  Fp32Nodes nodes = first_fp32(subject);
  if (!plan) return nodes;
  for (const std::string& name : plan->fp16) nodes.erase(name);
  for (const std::string& name : plan->fp32) nodes.try_emplace(name, "the plan says so");
  return nodes;
}

// Whether FP16, and not INT8, may be what holds the candidate back.
bool suspects_half(const Candidate& candidate, const Repaired& repaired) {
  const double db = decibels(candidate.score.loss);
  if (!std::ranges::contains(candidate.int8, true)) return db < half_goal_db || candidate.shortfall > 0;
  return repaired.repairs.empty() ? db < 0 : db < std::min(decibels(repaired.loss) - 1, half_goal_db);
}

// Repairs and verifies one choice of layers and, if the precision is ours to choose, searches on from there.
Outcome decide(Evidence& evidence, Bench& bench, const std::vector<Site>& sites, Names reasons) {
  const QuantizeOptions& options = bench.options;
  const Choice int8 = without_reason(reasons);
  const bool any = std::ranges::contains(int8, true), searching = any && !dictates_precision(options);
  Outcome outcome{.reasons = std::move(reasons)};
  std::vector<Rung> ladder;
  const auto rank = [&] {
    if (evidence.probed.empty()) probe(evidence, sites);
    const bool equalized = !options.fast && options.method == Method::automatic;
    outcome.terms = balanced_draft(evidence, int8, equalized).terms;
    // A little more, because other input sizes shift the shares.
    ladder = build_ladder(evidence, int8, outcome.terms,
                          options.int8_share.transform([](double share) { return share + 0.001; }));
  };
  if (any && options.int8_share) rank();
  const size_t start = std::max<size_t>(ladder.size(), 1) - 1;
  const Choice first = choice_at(int8, ladder, start);
  Repaired repaired{.kept = {options.method}};
  if (options.fast || !std::ranges::contains(first, true)) {
    repaired.draft = apply_repairs(evidence, first, repaired.kept);
  } else {
    if (evidence.probed.empty()) probe(evidence, sites);
    repaired = try_repairs(evidence, bench.scorer, first, options.method);
  }
  outcome.repairs = repaired.repairs;
  Found found{evaluate(bench, repaired.draft), start};
  if (bench.uses_half() && is_given(options.data) && options.precision != Precision::fp16 &&
      suspects_half(found.candidate, repaired)) {
    const size_t before = bench.fp32.size();
    mend_half(evidence.subject, bench.fp32, half_goal_db);
    if (bench.fp32.size() != before) found.candidate = evaluate(bench, repaired.draft);
  }
  found.losses[start] = found.candidate.score.loss;
  if (ladder.empty() && !repaired.draft.terms.empty())
    ladder = build_ladder(evidence, int8, outcome.terms = repaired.draft.terms, {});
  if (tune("DEBUG", 0) && !ladder.empty())
    fmt::println(stderr, "predicted {:.2f} fp32 {:.2f}", decibels(ladder[start].harm), decibels(repaired.loss));
  repaired.draft = {};
  if (searching && found.candidate.shortfall > 0) {
    if (ladder.empty()) rank();
    found = search(ladder, start, std::move(found.candidate), [&](size_t rung) {
      const Choice chosen = choice_at(int8, ladder, rung);
      return evaluate(bench,
                      apply_repairs(evidence, chosen, std::ranges::contains(chosen, true) ? repaired.kept : Kept{}));
    });
  }
  if (!ladder.empty()) outcome.trade_off = trade_off(ladder, found);
  outcome.candidate = std::move(found.candidate);
  return outcome;
}

}  // namespace

QuantizeResult quantize(const ModelSource& source, const QuantizeOptions& asked) {
  check_options(asked);
  const QuantizeOptions options = with_given_ranges(asked);
  const Model original = load_model(source);
  refuse_quantized(original, source.path);
  const std::set<std::string> exempt = match_nodes(original.graph, options.keep_float);
  Samples samples = draw_samples(open_data(options, original), options.samples, options.fast);
  const std::optional<Table> table = read_given_table(asked, original, samples.data);
  const std::vector<fs::path> read = check_outputs(original, samples.data, options);
  // TensorRT 8.5 lacks opset 17's LayerNormalization, and TensorRT 10 misreads opset 20's GridSample.
  const int opset = options.target == Target::tensorrt ? 19 : options.target == Target::tensorrt_8 ? 16 : 0;
  Subject subject = open_subject(original, source.path, std::move(samples),
                                 {opset, options.fast ? 2U : 4U, options.output_kinds}, options.runtime);
  std::vector<Limit> limits = is_given(options.data) ? limits_of(options.budget, subject.views) : std::vector<Limit>{};

  Evidence evidence{subject, options.target, list_layers(subject.model, subject.survey, options.target)};
  std::optional<Plan> plan;
  if (!options.plan.empty()) plan = read_plan(options.plan, subject.model, evidence.layers);
  const auto sites = [&] {
    return place_sites(subject.model, subject.survey, evidence.layers,
                       without_reason(first_reasons(evidence, options, exempt, {})), options.target);
  };
  const bool only_half = options.precision == Precision::fp16;
  if (only_half) evidence.observation = survey_all(subject);
  const Scorer scorer = only_half ? Scorer(subject) : Scorer(subject, observe(evidence, sites(), !options.fast));
  subject.samples.fit.resize(evidence.observation.settling.samples);
  const Names mismatches = table ? take_ranges(subject.survey, evidence, *table, options) : Names{};
  Names reasons = first_reasons(evidence, options, exempt, plan);
  if (!dictates_precision(options)) {
    const Names slow = slow_in_int8(subject, evidence.layers, without_reason(reasons), options.target, options.tune);
    for (size_t i = 0; i < reasons.size(); ++i) reasons[i] += slow[i];
  }

  Bench bench{evidence, options, scorer, std::move(limits), {}, float_metric(original, options)};
  if (bench.uses_half()) bench.fp32 = fp32_nodes(subject, plan);
  if (only_half && is_given(options.data) && !plan) mend_half(subject, bench.fp32, half_goal_db, options.fast ? 4 : 16);
  const Outcome outcome = decide(evidence, bench, sites(), std::move(reasons));

  QuantizeResult result = report(bench, outcome);
  report_data(result, original, evidence, options);
  result.warnings.append_range(mismatches);
  result.read_files = read;
  for (const std::string& file : original.files)
    result.input_bytes += source.bytes && file == source.path ? 0 : fs::file_size(file);
  if (source.bytes) result.input_bytes += source.bytes->size();
  if (!options.output.empty()) outcome.candidate.file->commit();
  if (!options.save_plan.empty()) write_file(options.save_plan, plan_text(result));
  if (!options.json.empty()) write_file(options.json, to_json(result));
  if (!options.report.empty()) write_file(options.report, to_html(compare(source, options, result)));
  return result;
}

void save(const QuantizeResult& result, const fs::path& path) {
  check_output(path, result.read_files);
  save_model(*result.model, path);
}

}  // namespace tare
