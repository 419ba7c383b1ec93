#include "tare/check.h"

#include <fmt/format.h>

#include "command.h"

namespace tare::cli {

void add_check(CLI::App& app, Action& action) {
  static CheckOptions options;
  static std::filesystem::path model;
  static bool json = false, all = false;
  CLI::App& command = *app.add_subcommand("check", "Say whether the target will take a model, and mend it");
  command.add_option("model", model, "The ONNX model")->required();
  add_target_option(command, options.target);
  command.add_option("--tensorrt-version", options.tensorrt_version,
                     "Such as 8.5.3 (default: the log's, else 10.16, or 8.6 for tensorrt-8)");
  command.add_flag("--dla", options.dla, "Also check the limits of the Deep Learning Accelerator");
  command.add_option("--log", options.log, "Explain this log of a failed build");
  auto* output = command.add_option("-o,--output", options.fixed, "Where to write the mended model");
  output->needs(command.add_flag("--fix", "Mend what can be mended, and check the result")->needs(output));
  command.add_option("--keep-float", options.keep_float, "With --fix: take Q/DQ off nodes of this name, glob or type")
      ->allow_extra_args(false);
  command.add_option("--reference", options.reference,
                     "With --fix: a model to compare with, if the original cannot run");
  command.add_flag("--all", all, "List every node of each finding");
  command.add_flag("--json", json, "Print JSON");
  add_data_options(command, options.data);
  add_runtime_options(command, options.runtime);
  command.callback([&action] {
    action = [] {
      const CheckResult result = check(model, options);
      clear_progress();
      fmt::print("{}", json ? to_json(result) : to_text(result, all));
      return result.passed() ? exit_done : exit_check_failed;
    };
  });
}

}  // namespace tare::cli
