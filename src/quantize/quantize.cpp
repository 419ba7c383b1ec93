// load -> normalize -> observe -> probe -> choose precisions -> repair -> emit -> verify -> report
#include "tare/quantize.h"

#include <algorithm>

#include "base/fail.h"
#include "data/noise.h"
#include "half/mend.h"
#include "model/pattern.h"
#include "plan/plan_file.h"
#include "quantize/decide.h"
#include "quantize/given_ranges.h"
#include "quantize/observe.h"
#include "quantize/start.h"
#include "table/statistics.h"
#include "table/table.h"
#include "tare/compare.h"

namespace tare {
namespace {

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
  std::set<fs::path> written;
  for (const fs::path& output : {options.output, options.json, options.save_plan, options.report}) {
    if (output.empty()) continue;
    check_output(output, taken);
    if (!written.insert(fs::weakly_canonical(fs::absolute(output))).second)
      fail("{}: two outputs have this name. Give each its own.", output.string());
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

Fp32Nodes fp32_nodes(const Subject& subject, const std::optional<Plan>& plan) {
  Fp32Nodes nodes = first_fp32(subject);
  if (!plan) return nodes;
  for (const std::string& name : plan->fp16) nodes.erase(name);
  for (const std::string& name : plan->fp32) nodes.try_emplace(name, "the plan says so");
  return nodes;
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
  // One sample shows shapes and types. Recognizing the outputs matters only where a budget decides.
  const size_t surveyed = !options.fast ? 4 : dictates_precision(options) ? 1 : 3;
  Subject subject =
      open_subject(original, source.path, std::move(samples), {opset, surveyed, options.output_kinds}, options.runtime);
  std::vector<Limit> limits = is_given(options.data) ? limits_of(options.budget, subject.views) : std::vector<Limit>{};

  Evidence evidence{subject, options.target, list_layers(subject.model, subject.survey, options.target)};
  std::optional<Plan> plan;
  if (!options.plan.empty()) plan = read_plan(options.plan, original, subject.model, evidence.layers);
  const bool only_half = options.precision == Precision::fp16;
  if (only_half) evidence.observation = survey_all(subject);
  const Scorer scorer =
      only_half
          ? Scorer(subject)
          : Scorer(subject, observe(evidence, sites_without(evidence, first_reasons(evidence, options, exempt, {})),
                                    !options.fast));
  subject.samples.fit.resize(evidence.observation.settling.samples);
  if (table) raise_peaks(subject.survey, *table);
  for (Layer& layer : evidence.layers)
    layer.barrier = exempt.contains(layer.node->name) ? "--keep-float" : layer.barrier;
  const Names mismatches = table ? take_ranges(evidence, scorer, *table, options) : Names{};

  Bench bench{evidence, options, scorer, std::move(limits), {}, float_metric(original, options)};
  if (bench.uses_half()) bench.fp32 = fp32_nodes(subject, plan);
  if (only_half && is_given(options.data) && !plan) mend_half(subject, bench.fp32, half_goal_db, options.fast ? 4 : 16);
  const Outcome outcome = decide(evidence, bench, first_reasons(evidence, options, exempt, plan));

  QuantizeResult result = report(bench, outcome);
  report_data(result, original, evidence, options);
  result.warnings.append_range(mismatches);
  result.read_files = read;
  for (const std::string& file : original.files)
    result.input_bytes += source.bytes && file == source.path ? 0 : fs::file_size(file);
  if (source.bytes) result.input_bytes += source.bytes->size();
  const std::string page = options.report.empty() ? "" : to_html(compare(source, options, result));
  if (!options.output.empty()) outcome.candidate.file->commit();
  if (!options.save_plan.empty()) write_file(options.save_plan, plan_text(result));
  if (!options.json.empty()) write_file(options.json, to_json(result));
  if (!options.report.empty()) write_file(options.report, page);
  return result;
}

void save(const QuantizeResult& result, const fs::path& path) {
  check_output(path, result.read_files);
  save_model(*result.model, path);
}

}  // namespace tare
