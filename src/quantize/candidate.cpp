#include "quantize/candidate.h"

#include <algorithm>

#include "base/fail.h"
#include "data/noise.h"
#include "half/convert.h"
#include "model/align.h"
#include "quantize/emit.h"
#include "quantize/gemm.h"
#include "quantize/repairs.h"
#include "quantize/respell.h"
#include "target/platform.h"

namespace tare {
namespace {

std::shared_ptr<Staging> staging_for(const QuantizeOptions& options) {
  return std::make_shared<Staging>(options.output.empty() ? fs::temp_directory_path() / "model.onnx" : options.output);
}

Model finish(const Bench& bench, Model model) {
  const Subject& subject = bench.evidence.subject;
  if (bench.options.target != Target::onnxruntime && is_given(bench.options.data))
    merge_biases(model, subject.survey, bench.evidence.layers,
                 [&](const std::string& node) { return bench.fp32.contains(node); });
  if (!bench.uses_half() && bench.options.precision == Precision::automatic) align_channels(model);
  if (!bench.uses_half()) respell_for_cpu(model);
  if (bench.options.target == Target::tensorrt_8) {
    model.metadata[fp32_nodes_key] = fmt::format("{}", fmt::join(bench.fp32 | std::views::keys, "\n"));
  } else if (bench.uses_half()) {
    model = to_half(std::move(model), subject.survey, bench.fp32, bench.options.fp16_io);
  }
  model.metadata[target_key] =
      std::array{"tensorrt", "tensorrt-8", "onnxruntime"}[static_cast<size_t>(bench.options.target)];
  model.graph.outputs.resize(subject.own_outputs);
  tidy(model);
  return model;
}

double metric_of(const Budget& budget, const fs::path& model) {
  const double value = budget.metric(model);
  return std::isnan(value) ? -INFINITY : value;
}

}  // namespace

std::optional<double> float_metric(const Model& original, const QuantizeOptions& options) {
  if (!options.budget.metric) return {};
  const auto file = staging_for(options);
  stage_model(original, *file);
  const double value = metric_of(options.budget, file->path());
  if (!std::isfinite(value)) fail("the metric of the float model is not a finite number. Check the metric function.");
  return value;
}

Candidate evaluate(const Bench& bench, const Draft& draft) {
  const Subject& subject = bench.evidence.subject;
  Candidate candidate{.int8 = draft.int8, .file = staging_for(bench.options), .shortfall = -INFINITY};
  candidate.bytes = stage_model(finish(bench, emit(bench.evidence, draft)), *candidate.file);
  candidate.model = load_model(candidate.file->path());
  Model run = with_outputs(candidate.model, measured_tensors(subject));
  // TensorRT 8 makes FP16 by itself of all that is not pinned.
  if (bench.options.target == Target::tensorrt_8) run = to_half(std::move(run), subject.survey, bench.fp32, false);
  candidate.score = bench.scorer.score(run, kernels_for(bench.options.target), "verifying");
  for (const Limit& limit : bench.limits)
    candidate.shortfall = std::max(candidate.shortfall, shortfall(limit, candidate.score));
  if (bench.float_metric) {
    candidate.metric = metric_of(bench.options.budget, candidate.file->path());
    // A task's score falls about in proportion to the squared error.
    const double drop = *bench.float_metric - *candidate.metric, allowed = bench.options.budget.max_drop;
    const double distance = 10 * std::log10(std::max(drop, 1e-12) / std::max(allowed, 1e-12));
    candidate.shortfall = std::max(candidate.shortfall,
                                   drop > allowed ? std::clamp(distance, 0.5, 10.0) : std::clamp(distance, -3.0, 0.0));
  }
  return candidate;
}

}  // namespace tare
