#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "data/noise.h"
#include "engine/log.h"
#include "engine/trtexec.h"
#include "model/io.h"
#include "table/formats.h"
#include "table/table.h"
#include "target/check.h"

namespace tare {
namespace {

// trtexec ignores a cache with another header without failing, and calibrates on noise. So any table is written anew
// for this version, unless it is already just that. Returns the new cache, or nothing.
std::string adopt_table(const fs::path& path, const Model& model, BuildRecipe& recipe) {
  const Table table = read_table(path);
  check_table_fits(table, path, model);
  recipe.fp16_nodes = table.fp16_nodes;
  recipe.fp32_nodes.append_range(table.fp32_nodes);
  std::string cache = tensorrt_cache(table, recipe.version);
  if (table.format == TableFormat::tensorrt && read_file(path).starts_with(cache.substr(0, cache.find('\n') + 1)))
    return "";
  recipe.table = fs::path(recipe.engine) += ".cache";
  return cache;
}

// With --int8 and no scales, trtexec makes some up.
void require_scales(const Model& model, const BuildRecipe& recipe, const Names& arguments) {
  const auto given = [&](const char* start) {
    return std::ranges::any_of(arguments, [&](const std::string& word) { return word.starts_with(start); });
  };
  if ((given("--int8") || given("--best")) && !given("--calib") && recipe.table.empty() &&
      !summarize(model).operators.contains("DequantizeLinear")) {
    fail("{} has no Q/DQ, so an INT8 engine needs a table. Run tare calibrate and give its folder as --table.",
         recipe.model.string());
  }
}

void run_build(const Trtexec& trtexec, BuildRecipe recipe, const Model& model, const BuildOptions& options,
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
  Names skipped;
  const ShapeRanges shapes =
      choose_shapes(inputs, options.tensorrt, shape_ranges(inputs, data, options.runtime, &skipped));
  BuildRecipe recipe = trtexec.recipe(model, path, options.tensorrt, shapes, options.table);
  if (!options.engine.empty()) recipe.engine = options.engine;
  const std::string cache = options.table.empty() ? "" : adopt_table(options.table, model, recipe);
  require_scales(model, recipe, options.tensorrt.arguments);

  BuildResult result{.platform = trtexec.rtx ? "TensorRT-RTX" : trtexec.platform.name(),
                     .command = shell_join(trtexec.build_command(recipe, options.tensorrt.arguments)),
                     .python = fmt::format("{}\n", fmt::join(python_builder(recipe), "\n")),
                     .engine = recipe.engine,
                     .log = fs::path(recipe.engine) += ".log",
                     .warnings = skipped};
  if (options.check_first) result.errors = check_model(model, trtexec.platform);
  std::erase_if(result.errors, [](const Finding& finding) { return finding.severity != Severity::error; });
  if (!result.errors.empty()) result.outcome = BuildResult::Outcome::refused;
  if (!cache.empty()) result.cache = recipe.table;
  if (options.dry_run || !result.errors.empty()) return result;

  std::vector<fs::path> read = data.files;
  read.append_range(model.files);
  read.push_back(options.table);
  for (const fs::path& output : {result.engine, result.log}) check_output(output, read);
  if (!cache.empty()) {
    check_output(result.cache, read);
    write_file(result.cache, cache);
  }
  run_build(trtexec, recipe, model, options, result);
  return result;
}

}  // namespace tare
