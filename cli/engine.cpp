// build, bench and extract.
#include "tare/engine.h"

#include <fmt/format.h>

#include "command.h"

namespace tare::cli {
namespace {

void add_tensorrt_options(CLI::App& command, TensorRtOptions& options) {
  command.add_option("--trtexec", options.program, "The trtexec or tensorrt_rtx program (default: from the PATH)");
  command.add_option("--tensorrt-version", options.version, "Such as 8.5.3 (default: the program is asked)");
  command.add_flag("--fp16", options.fp16, "Let TensorRT 8 to 10 move a float model to FP16");
  command.add_option("--min-shapes", options.min_shapes, "Such as image:1x3x64x64,mask:1x64 (default: from --data)");
  command.add_option("--opt-shapes", options.opt_shapes, "The shapes to optimize for, and to time");
  command.add_option("--max-shapes", options.max_shapes, "The largest shapes");
}

}  // namespace

void add_build(CLI::App& app, Action& action) {
  static BuildOptions options;
  static std::filesystem::path model;
  static bool python = false;
  CLI::App& command = *app.add_subcommand("build", "Build a TensorRT engine with your trtexec");
  command.add_option("model", model, "The ONNX model")->required();
  command.add_option("arguments", options.tensorrt.arguments, "After --, further arguments for trtexec");
  command.add_option("-o,--output", options.engine, "The engine (default: beside the model)");
  add_target_option(command, options.target);
  add_tensorrt_options(command, options.tensorrt);
  command.add_option("--table", options.table,
                     "For a float model on TensorRT 8 to 10: any table, or calibrate's folder");
  command.add_flag("--dry-run", options.dry_run, "Only print the command");
  command.add_flag("--python", python, "Only print a Python script that builds the engine");
  command.add_flag_callback("--no-check", [] { options.check_first = false; }, "Build even if tare check finds errors");
  add_data_options(command, options.data);
  add_runtime_options(command, options.runtime);
  command.callback([&action] {
    action = [] {
      using enum BuildResult::Outcome;
      options.dry_run |= python;
      const BuildResult result = build(model, options);
      clear_progress();
      fmt::print("{}", python && result.outcome == planned ? result.python : to_text(result));
      return result.outcome == planned || result.outcome == built ? exit_done : exit_check_failed;
    };
  });
}

void add_bench(CLI::App& app, Action& action) {
  static BenchOptions options;
  static std::vector<std::filesystem::path> models;
  static bool json = false;
  CLI::App& command = *app.add_subcommand("bench", "Time models side by side");
  command.add_option("models", models, "ONNX models; the first is the baseline")->required();
  add_target_option(command, options.target);
  command.get_option("--target")->description("Where to time them (default: onnxruntime, or tensorrt with --trtexec)");
  add_tensorrt_options(command, options.tensorrt);
  command.add_option("--seconds", options.seconds, "Time to spend on each model (default: 3)")
      ->check(CLI::Range(0.0, 3600.0));
  command.add_flag("--json", json, "Print JSON");
  add_data_options(command, options.data);
  add_runtime_options(command, options.runtime);
  command.remove_option(command.get_option("--provider"));  // --target says where to time
  command.callback([&action, &command] {
    if (command.count("--target") == 0 &&
        command.count("--trtexec") + command.count("--tensorrt-version") + command.count("--fp16") > 0)
      options.target = Target::tensorrt;
    action = [] {
      const BenchResult result = bench(models, options);
      clear_progress();
      fmt::print("{}", json ? to_json(result) : to_text(result));
      return exit_done;
    };
  });
}

void add_extract(CLI::App& app, Action& action) {
  static ExtractOptions options;
  static std::filesystem::path model, part;
  CLI::App& command = *app.add_subcommand("extract", "Cut out part of a model, with its values, for a bug report");
  command.add_option("model", model, "The ONNX model")->required();
  command.add_option("-o,--output", part, "Where to write the part")->required();
  command.add_option("--from", options.from, "A tensor at which the part begins")->allow_extra_args(false);
  command.add_option("--to", options.to, "A tensor at which the part ends")->allow_extra_args(false);
  command.add_option("--around", options.around, "Instead: nodes of this name, glob or type")->allow_extra_args(false);
  command.add_option("--radius", options.radius, "How many nodes away from those to go (default: 1)")
      ->check(CLI::Range(0, 100));
  command.add_option("--sample", options.sample, "Which sample of --data to take the values from (default: 0)");
  add_data_options(command, options.data);
  add_runtime_options(command, options.runtime);
  command.callback([&action] {
    action = [] {
      fmt::print("{}", to_text(extract(model, part, options)));
      return exit_done;
    };
  });
}

}  // namespace tare::cli
