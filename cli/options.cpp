#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <csignal>

#include "command.h"

namespace tare::cli {
namespace {

std::atomic<bool> interrupted = false;

void on_signal(int signal) {
  interrupted = true;
  std::signal(signal, SIG_DFL);  // a second Ctrl-C does not wait for the running sample
}

void show_progress(std::string_view stage, size_t done, size_t total) {
  if (interrupted) throw Interrupted{};
  if (isatty(STDERR_FILENO) == 0) return;
  constexpr size_t width = 30;
  fmt::print(stderr, "\r\033[K{:<22} [{:<{}}] {}/{}", stage, std::string(width * done / total, '#'), width, done,
             total);
}

}  // namespace

void clear_progress() {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r\033[K");
}

void add_target_option(CLI::App& command, Target& target) {
  static const std::map<std::string, Target> targets{
      {"tensorrt", Target::tensorrt}, {"tensorrt-8", Target::tensorrt_8}, {"onnxruntime", Target::onnxruntime}};
  add_choice(command, "--target", target, targets, "The engine that will run the model (default: tensorrt, 10 and 11)");
}

void add_budget_options(CLI::App& command, Budget& budget, std::vector<std::string>& keep_float) {
  command.add_option("--min-sqnr", budget.min_sqnr_db, "Budget for every output, in dB");
  command.add_option("--min-psnr", budget.min_psnr_db, "Budget for images, in dB against the float model's");
  command.add_option("--min-agreement", budget.min_agreement, "Budget for classes and detections, such as 0.99");
  command.add_option("--keep-float", keep_float, "Keep nodes of this name, glob or type out of INT8")
      ->allow_extra_args(false);
}

CLI::Option* add_method_option(CLI::App& command, Method& method) {
  static const std::map<std::string, Method> methods{{"auto", Method::automatic},
                                                     {"minmax", Method::minmax},
                                                     {"percentile", Method::percentile},
                                                     {"entropy", Method::entropy},
                                                     {"mse", Method::mse}};
  return add_choice(command, "--method", method, methods,
                    "How ranges are chosen (default: auto, by their effect on the outputs)");
}

CLI::Option* add_samples_option(CLI::App& command, const std::function<void(size_t)>& set) {
  const auto read = [set](const std::string& text) {
    size_t count = 0;
    const char* end = &text[text.size()];
    if (text != "all" && (std::from_chars(text.data(), end, count).ptr != end || count == 0))
      throw CLI::ValidationError("--samples", "give a number above 0, or 'all'");
    set(count);
  };
  return command.add_option_function<std::string>("--samples", read)->type_name("COUNT|all");
}

void add_calibration_options(CLI::App& command, Method& method, std::optional<size_t>& samples) {
  add_method_option(command, method);
  add_samples_option(command, [&samples](size_t count) {
    samples = count;
  })->description("How many samples to use (default: until the ranges settle)");
}

void add_output_kind_option(CLI::App& command, std::map<std::string, OutputKind>& kinds) {
  const auto set = [&kinds](const std::vector<std::string>& texts) {
    constexpr std::array all{OutputKind::image, OutputKind::classes, OutputKind::detections, OutputKind::other};
    for (const std::string& text : texts) {
      const size_t word = text.rfind('=') + 1;
      const auto kind = std::ranges::find(all, text.substr(word), kind_name);
      if (kind == all.end())
        throw CLI::ValidationError("--output-kind", "give image, classes, detections or other, or OUTPUT=KIND");
      kinds[text.substr(0, std::max<size_t>(word, 1) - 1)] = *kind;
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--output-kind", set, "image, classes, detections or other, or OUTPUT=KIND (default: recognized)")
      ->allow_extra_args(false);
}

void add_runtime_options(CLI::App& command, Runtime& runtime) {
  command.add_option("--threads", runtime.threads, "Threads to use (default: all cores)")->check(CLI::Range(1, 4096));
  command.add_option("--ops-library", runtime.ops_libraries, "ONNX Runtime library with the model's custom operators")
      ->allow_extra_args(false);
  command.add_option("--runtime", runtime.library, "Your own libonnxruntime.so or its folder, such as a GPU build");
  command.add_option("--provider", runtime.provider, "One of its execution providers, such as cuda (default: cpu)");
  runtime.progress = show_progress;
  std::signal(SIGINT, on_signal);
  std::signal(SIGTERM, on_signal);
}

}  // namespace tare::cli
