#include "tare/quantize.h"

#include <fmt/format.h>

#include "command.h"

namespace tare::cli {
namespace {

void add_precision_options(CLI::App& command, QuantizeOptions& options) {
  static const std::map<std::string, Precision> precisions{
      {"auto", Precision::automatic}, {"int8", Precision::int8}, {"fp16", Precision::fp16}};
  add_choice(command, "--precision", options.precision, precisions,
             "auto (default): as much INT8 as the budget allows");
  command.add_option("--int8-share", options.int8_share,
                     "The most accurate model with this share of INT8, such as 0.9");
  add_budget_options(command, options.budget, options.keep_float);
  command.add_flag("--tune", options.tune, "onnxruntime: time the layers here to find those that INT8 slows");
  command.add_flag("--fp16-io", options.fp16_io, "tensorrt: make the inputs and outputs FP16 too");
  command.add_option("--plan", options.plan, "Take each layer's precision from this file");
  command.add_option("--save-plan", options.save_plan, "Write each layer's precision to this file");
}

}  // namespace

void add_quantize(CLI::App& app, Action& action) {
  static QuantizeOptions options;
  static std::filesystem::path model;
  CLI::App& command = *app.add_subcommand("quantize", "Make a model INT8/FP16 within an accuracy budget");
  command.add_option("model", model, "The float ONNX model")->required();
  command.add_option("-o,--output", options.output, "Where to write the result")->required();
  add_target_option(command, options.target);
  add_precision_options(command, options);
  command.add_flag("--fast", options.fast, "One calibration pass and the check, without repairs");
  add_calibration_options(command, options.method, options.samples);
  command.add_option("--table", options.table, "Take the ranges from this calibration table; --data is then optional");
  command.add_option("--statistics", options.statistics, "Derive the ranges from this statistics.tare, by --method");
  add_output_kind_option(command, options.output_kinds);
  command.add_option("--json", options.json, "Write all that is printed, and every layer, to this file");
  command.add_option("--report", options.report, "Write a report as one HTML file");
  add_data_options(command, options.data);
  add_runtime_options(command, options.runtime);
  command.callback([&action] {
    action = [] {
      const QuantizeResult result = quantize(model, options);
      clear_progress();
      fmt::print("{}", to_text(result));
      return result.passed() ? exit_done : exit_check_failed;
    };
  });
}

}  // namespace tare::cli
