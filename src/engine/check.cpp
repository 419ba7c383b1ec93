// `tare check`: the one place where rules, mends and the reading of logs meet.
#include "target/check.h"

#include <algorithm>

#include "base/fail.h"
#include "data/noise.h"
#include "engine/log.h"
#include "model/io.h"
#include "target/fix.h"

namespace tare {
namespace {

constexpr size_t most_samples = 4;

Model load_reference(const fs::path& path, const Model& model) {
  Model reference = load_model(path);
  if (reference.graph.outputs.size() != model.graph.outputs.size()) {
    fail("{}: has {} outputs where the model has {}. Give a reference with the same outputs.", path.string(),
         reference.graph.outputs.size(), model.graph.outputs.size());
  }
  return reference;
}

Model mend_and_save(const Model& model, const Platform& platform, const Dataset& data, const CheckOptions& options,
                    CheckResult& result) {
  std::vector<fs::path> inputs = data.files;
  inputs.append_range(model.files);
  inputs.push_back(options.log);
  std::optional<Model> reference;
  if (!options.reference.empty()) inputs.append_range((reference = load_reference(options.reference, model))->files);
  check_output(options.fixed, inputs);
  std::vector<Sample> samples;
  for (size_t i = 0; i < std::min(data.size, most_samples); ++i) samples.push_back(data.load(i));
  Mended mended =
      fix_model(model, platform, options.keep_float, samples, reference ? &*reference : nullptr, options.runtime);
  save_model(mended.model, options.fixed);
  result.model = options.fixed;
  result.fixes = std::move(mended.fixes);
  result.total_change = mended.total;
  result.verified_on =
      is_given(options.data) ? fmt::format("{} sample{}", samples.size(), samples.size() == 1 ? "" : "s") : "noise";
  return std::move(mended.model);
}

}  // namespace

bool CheckResult::passed() const {
  // The log is of the model as it was, so it says nothing about a mended one.
  return !has_errors(findings) && (!log || log->empty() || !verified_on.empty());
}

CheckResult check(const ModelSource& source, const CheckOptions& options) {
  if (options.fixed.empty() && (!options.keep_float.empty() || !options.reference.empty())) {
    fail("--keep-float and --reference belong to --fix. Add --fix -o OUT.");
  }
  const std::string log = options.log.empty() ? "" : read_log(options.log);
  const bool ask_log = options.tensorrt_version.empty() && options.target != Target::onnxruntime;
  const Platform platform =
      make_platform(options.target, ask_log ? version_in_log(log) : options.tensorrt_version, options.dla);
  Model model = load_model(source);
  CheckResult result{.model = source.path, .platform = platform.name()};
  if (!options.log.empty()) result.log = explain_log(log, model, source.path, platform);
  const Dataset data = data_or_noise(options.data, model.graph.inputs);
  if (!options.fixed.empty()) model = mend_and_save(model, platform, data, options, result);
  result.findings = check_model(model, platform, &options.runtime);
  result.summary = summarize(model, is_given(options.data) ? data.load(0) : Sample{});
  return result;
}

}  // namespace tare
