#include "tare/calibrate.h"

#include <fmt/format.h>

#include "command.h"

namespace tare::cli {
namespace {

Shard parse_shard(const std::string& text) {
  const size_t slash = text.find('/');
  Shard shard;
  if (slash == std::string::npos || text.find_first_not_of("0123456789/") != std::string::npos ||
      std::from_chars(text.data(), &text[slash], shard.index).ec != std::errc{} ||
      std::from_chars(&text[slash + 1], &text[text.size()], shard.count).ptr != &text[text.size()] ||
      text.ends_with('/')) {
    throw CLI::ValidationError("--shard", "give I/N, such as 3/8");
  }
  return shard;
}

}  // namespace

void add_calibrate(CLI::App& app, Action& action) {
  static CalibrateOptions options;
  static std::filesystem::path model;
  CLI::App& command =
      *app.add_subcommand("calibrate", "Write calibration tables for TensorRT 8 to 10 and ONNX Runtime");
  command.add_option("model", model, "The float ONNX model")->required();
  command.add_option("-o,--output", options.output, "The folder for the tables")->required();
  command.add_option("--tensorrt-version", options.tensorrt_version,
                     "For the cache's header, such as 8.5.3 (default: the installed trtexec's)");
  command.add_flag("--fast", options.fast, "Every tensor's range from one pass, without a search");
  add_calibration_options(command, options.method, options.samples);
  command.add_option_function<std::string>(
      "--shard", [](const std::string& text) { options.shard = parse_shard(text); },
      "I/N: write only the statistics of this part of the samples, for tare table merge");
  add_budget_options(command, options.budget, options.keep_float);
  add_output_kind_option(command, options.output_kinds);
  command.add_option("--json", options.json, "Write all that is printed to this file");
  add_data_options(command, options.data);
  add_runtime_options(command, options.runtime);
  command.callback([&action] {
    action = [] {
      const CalibrateResult result = calibrate(model, options);
      clear_progress();
      fmt::print("{}", to_text(result));
      return result.passed() ? exit_done : exit_check_failed;
    };
  });
}

}  // namespace tare::cli
