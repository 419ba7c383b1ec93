#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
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
