#include "tare/compare.h"

#include <fmt/format.h>

#include "command.h"

namespace tare::cli {
namespace {

CompareOptions options;
std::filesystem::path model, other, marked;
bool all = false;

int run() {
  if (!marked.empty()) {
    fmt::println("Wrote {}: {} inner tensors are outputs too.", marked.string(), mark_outputs(model, marked).size());
    return exit_done;
  }
  if (!other.empty()) options.other = other;
  const Comparison result = compare(model, options);
  clear_progress();
  fmt::print("{}", to_text(result, all));
  return result.passed() ? exit_done : exit_check_failed;
}

}  // namespace

void add_compare(CLI::App& app, Action& action) {
  CLI::App& command = *app.add_subcommand("compare", "Find the layer that lost the accuracy");
  command.add_option("model", model, "The float model; alone, a Q/DQ or FP16 model")->required();
  command.add_option("other", other, "Any tool's quantized or FP16 version of it");
  command.add_option("--table", options.table, "Instead of a second model: a calibration table");
  command.add_option("--outputs", options.outputs,
                     "Instead of a second model: outputs saved by Polygraphy or trtexec, or .npz");
  add_data_options(command, options.data);
  add_samples_option(command, [](size_t count) {
    options.samples = count;
  })->description("The most samples to use (default: all)");
  add_output_kind_option(command, options.output_kinds);
  command.add_option("--atol", options.atol, "Exit with 1 if a value differs by more than this, plus --rtol's part")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--rtol", options.rtol, "The same, as a share of the float value")->check(CLI::NonNegativeNumber);
  command.add_option("--min-sqnr", options.min_sqnr_db, "Exit with 1 if an output has fewer dB");
  command.add_option("--report", options.report, "Write a report as one HTML file");
  command.add_option("--json", options.json, "Write the result as JSON");
  command.add_flag("--all", all, "List every layer");
  command.add_option("--save-inputs", options.save_inputs, "Write the samples for Polygraphy's --load-inputs");
  command
      .add_option("--mark", marked, "Only write a copy of the model that also outputs the inner tensors safe to mark")
      ->excludes("other", "--table", "--outputs", "--data", "--report", "--json", "--save-inputs");
  add_runtime_options(command, options.runtime);
  command.callback([&action] { action = run; });
}

}  // namespace tare::cli
