#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "data/noise.h"
#include "engine/log.h"
#include "engine/trtexec.h"
#include "model/io.h"
#include "target/check.h"

namespace tare {
namespace {

// trtexec ignores a table with another header without failing, and calibrates on noise.
void check_table(const fs::path& table, const Version& version) {
  const std::string text = read_file(table), header = text.substr(0, std::min<size_t>(text.find_first_of("\r\n"), 60));
  const int number = version.major * (version.major < 10 ? 1000 : 10000) + version.minor * 100;
  // A version without its last part stands for any.
  for (int patch = version.patch; patch <= (version.patch == 0 ? 99 : version.patch); ++patch) {
    if (header == fmt::format("TRT-{}-EntropyCalibration2", number + patch)) return;
  }
  fail("{}: begins with {:?}, but this trtexec reads only TRT-{}-EntropyCalibration2. Convert it with tare table.",
       table.string(), header, number + version.patch);
}

void run_build(const Trtexec& trtexec, Recipe recipe, const Model& model, const BuildOptions& options,
               BuildResult& result) {
  const Staging staging(recipe.engine);
  recipe.engine = staging.path();
  const auto [succeeded, log] =
      trtexec.run(trtexec.build_command(recipe, options.tensorrt.arguments), options.runtime, "building the engine");
  write_file(result.log, log);
  const bool built = succeeded && fs::exists(staging.path()) && fs::file_size(staging.path()) > 0 &&
                     !log.contains("Calibration table does not match");
  result.outcome = built ? BuildResult::Outcome::built : BuildResult::Outcome::failed;
  if (built) return staging.commit();
  result.failures = explain_log(log, model, recipe.model, trtexec.platform);
}

}  // namespace

BuildResult build(const fs::path& path, const BuildOptions& options) {
  const Model model = load_model(path);
  const Trtexec trtexec = find_trtexec(options.target, options.tensorrt, options.runtime, !options.dry_run);
  const std::vector<Value>& inputs = model.graph.inputs;
  const Dataset data = is_given(options.data) ? open_dataset(options.data, inputs) : Dataset{};
  const ShapeRanges shapes = choose_shapes(inputs, options.tensorrt, shape_ranges(inputs, data, options.runtime));
  Recipe recipe = trtexec.recipe(model, path, options.tensorrt, shapes, options.table);
  if (!options.table.empty()) check_table(options.table, recipe.version);
  if (!options.engine.empty()) recipe.engine = options.engine;

  BuildResult result{.platform = trtexec.rtx ? "TensorRT-RTX" : trtexec.platform.name(),
                     .command = shell_join(trtexec.build_command(recipe, options.tensorrt.arguments)),
                     .python = fmt::format("{}\n", fmt::join(python_builder(recipe), "\n")),
                     .engine = recipe.engine,
                     .log = fs::path(recipe.engine) += ".log"};
  if (options.check_first) result.errors = check_model(model, trtexec.platform);
  std::erase_if(result.errors, [](const Finding& finding) { return finding.severity != Severity::error; });
  if (!result.errors.empty()) result.outcome = BuildResult::Outcome::refused;
  if (options.dry_run || !result.errors.empty()) return result;

  std::vector<fs::path> read = data.files;
  read.append_range(model.files);
  read.push_back(options.table);
  for (const fs::path& output : {result.engine, result.log}) check_output(output, read);
  run_build(trtexec, recipe, model, options, result);
  return result;
}

}  // namespace tare
