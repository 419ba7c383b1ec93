#include "quantize/outcome.h"

#include <algorithm>

#include "data/noise.h"
#include "engine/commands.h"
#include "quantize/ladder.h"
#include "target/check.h"
#include "verdict/verdict.h"

namespace tare {
namespace {

void report_layers(QuantizeResult& result, const Bench& bench, const Outcome& outcome) {
  const std::vector<Layer>& layers = bench.evidence.layers;
  const Model& model = outcome.candidate.model;
  const std::vector<double> shares = error_shares(layers.size(), outcome.terms);
  const Types types = bench.options.target == Target::tensorrt_8 || !bench.uses_half() ? Types{} : infer_types(model);
  std::unordered_map<std::string, bool> is_half;
  for_each_node(model.graph, [&](const Node& node) {
    const auto type = is_layer(node) ? types.find(node.outputs[0]) : types.end();
    is_half[node.name] = type != types.end() && type->second.type != DType::unknown
                             ? type->second.type == DType::f16
                             : bench.uses_half() && !bench.fp32.contains(node.name);
  });
  Choice half;
  for (size_t i = 0; i < layers.size(); ++i) {
    const std::string& name = layers[i].node->name;
    const bool int8 = outcome.candidate.int8[i];
    half.push_back(!int8 && is_half[name]);
    LayerChoice& layer = result.layers.emplace_back(name, layers[i].node->op,
                                                    int8          ? "int8"
                                                    : half.back() ? "fp16"
                                                                  : "fp32",
                                                    outcome.reasons[i], layers[i].multiply_adds);
    if (layer.reason.empty() && !outcome.terms.empty()) layer.error_share = shares[i];
    if (layer.reason.empty() && !int8)
      layer.reason = fmt::format("it would make {:.2g}% of the INT8 error", 100 * shares[i]);
    if (!int8 && bench.fp32.contains(name) && layers[i].multiply_adds > 0) layer.reason += "; " + bench.fp32.at(name);
  }
  result.int8_share = share_of(layers, outcome.candidate.int8);
  result.fp16_share = share_of(layers, half);
}

void report_samples(QuantizeResult& result, const Samples& samples) {
  result.preprocessing = samples.data.preprocessing;
  result.samples_found = samples.data.size;
  result.samples_fitted = count_usable(samples, samples.fit);
  result.samples_held_out = samples.data.size == 1 ? 0 : count_usable(samples, samples.held);
  result.warnings.append_range(skipped_messages(samples));
  if (result.samples_held_out == 0)
    result.warnings.emplace_back(
        "no sample could be kept out of fitting, so the figures flatter the model. Give more samples.");
}

// What the target refuses in the float model too is no failure of this run, but the user must know before building.
void report_findings(QuantizeResult& result, const Subject& subject, const Platform& platform) {
  result.findings = check_model(*result.model, platform);
  std::erase_if(result.findings, [](const Finding& finding) { return finding.severity != Severity::error; });
  if (result.findings.empty()) return;
  std::set<std::string> told;
  for (const Finding& old : check_model(subject.model, platform)) {
    const auto same = [&](const Finding& finding) { return finding.code == old.code && finding.node == old.node; };
    if (std::erase_if(result.findings, same) == 0 || !told.insert(old.code).second) continue;
    result.warnings.push_back(fmt::format(
        "{} will refuse this model, as it does the float one, at '{}': {}. {} tare check lists every such node.",
        platform.name(), old.node, old.reason, old.remedy));
  }
}

void report_deployment(QuantizeResult& result, const Subject& subject, const Platform& platform) {
  const fs::path path = result.output.empty() ? "model.onnx" : result.output;
  if (!platform.is_tensorrt()) return;
  Dataset used = subject.samples.data;
  std::vector<size_t> indices = subject.samples.fit;
  indices.append_range(subject.samples.held);
  std::erase_if(indices, [&](size_t index) { return subject.samples.skipped->contains(index); });
  used.size = indices.size();
  used.load = [&](size_t place) { return subject.samples.data.load(indices[place]); };
  const auto recipe =
      make_recipe(*result.model, path, platform, shape_ranges(result.model->graph.inputs, used, subject.runtime));
  result.trtexec = shell_join(trtexec_command(recipe));
  result.python = python_builder(recipe);
}

}  // namespace

void report_budget(QuantizeResult& result, const Bench& bench, const Candidate& candidate) {
  const Budget& budget = bench.options.budget;
  result.budget = describe(bench.limits, bench.evidence.subject.views);
  result.budget_binds = !dictates_precision(bench.options) || !is_default(budget);
  for (const Limit& limit : bench.limits) {
    if (shortfall(limit, candidate.score) > 0) result.misses.push_back(describe_miss(limit, candidate.score));
  }
  if (!bench.float_metric) return;
  result.float_metric = bench.float_metric;
  result.metric = candidate.metric;
  result.budget += fmt::format("{}a drop of {:.4g} in the metric", result.budget.empty() ? "" : ", ", budget.max_drop);
  if (*result.float_metric - *result.metric > budget.max_drop)
    result.misses.push_back(
        fmt::format("the metric falls from {:.6g} to {:.6g}", *result.float_metric, *result.metric));
}

void report_data(QuantizeResult& result, const Model& original, const Evidence& evidence,
                 const QuantizeOptions& options) {
  if (is_given(options.data)) {
    result.verdict = judge_data(original, evidence.subject.samples.data, evidence.observation, options.runtime);
    result.warnings.append_range(result.verdict.warnings);
    return;
  }
  result.samples_found = result.samples_fitted = 0;
  result.preprocessing.clear();
  result.outputs.clear();
  result.warnings = {"not verified: without --data, nothing tells how accurate this model is."};
  if (std::ranges::any_of(original.graph.inputs, is_dynamic) && !result.trtexec.empty())
    result.warnings.emplace_back("the shapes in the build command are made up. Put in your own.");
}

QuantizeResult report(const Bench& bench, const Outcome& outcome) {
  const Subject& subject = bench.evidence.subject;
  const Platform platform = make_platform(bench.options.target);
  QuantizeResult result{subject.path, bench.options.output, platform.name()};
  result.model = std::make_shared<const Model>(outcome.candidate.model);
  result.output_bytes = outcome.candidate.bytes;
  result.outputs = outcome.candidate.score.outputs;
  result.fp32_nodes = bench.fp32;
  result.repairs = outcome.repairs;
  result.trade_off = outcome.trade_off;
  report_layers(result, bench, outcome);
  report_budget(result, bench, outcome.candidate);
  report_samples(result, subject.samples);
  report_findings(result, subject, platform);
  report_deployment(result, subject, platform);
  return result;
}

}  // namespace tare
