#include "engine/trtexec.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <ranges>
#include <thread>

#include "base/fail.h"
#include "engine/log.h"

namespace tare {
namespace {

bool is_program(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

bool can_start(const fs::path& program) {
  if (program.has_parent_path()) return is_program(program);
  const char* folders = std::getenv("PATH");
  for (const auto folder : std::string_view(folders == nullptr ? "" : folders) | std::views::split(':')) {
    if (is_program(fs::path(std::string_view(folder)) / program)) return true;
  }
  return false;
}

pid_t start(Names& words, const fs::path& log) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&streams, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int problem = posix_spawnp(&child, arguments[0], &streams, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  if (problem != 0) fail("{}: cannot start: {}. Check --trtexec.", words[0], std::strerror(problem));
  return child;
}

int wait_for(pid_t child, const Runtime& runtime, std::string_view stage) {
  int status = 0;
  try {
    for (pid_t ended = 0; ended == 0;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      ended = waitpid(child, &status, WNOHANG);
      if (ended != 0) child = 0;
      if (runtime.progress) runtime.progress(stage, 0, 1);
    }
  } catch (...) {
    if (child != 0 && kill(child, SIGKILL) == 0) waitpid(child, &status, 0);
    throw;
  }
  return status;
}

}  // namespace

Trtexec::Run Trtexec::run(Names words, const Runtime& runtime, std::string_view stage) const {
  const Staging scratch = scratch_folder();
  words[0] = program;
  const int status = wait_for(start(words, scratch.path()), runtime, stage);
  Run result{status == 0, read_log(scratch.path())};
  if (WIFSIGNALED(status)) result.log += fmt::format("\n[E] {} died: {}\n", words[0], strsignal(WTERMSIG(status)));
  return result;
}

BuildRecipe Trtexec::recipe(const Model& model, const fs::path& path, const TensorRtOptions& options,
                            ShapeRanges shapes, const fs::path& table) const {
  if (options.fp16 && !platform.before({11}))
    fail("TensorRT 11 and TensorRT-RTX have no --fp16. Use tare quantize --precision fp16.");
  BuildRecipe result = make_recipe(model, path, platform, std::move(shapes), table, options.fp16);
  result.rtx = rtx;
  return result;
}

Names Trtexec::build_command(const BuildRecipe& recipe, const Names& extra) const {
  Names words = trtexec_command(recipe);
  words[0] = program;
  words.emplace_back(platform.before({8, 6}) ? "--buildOnly" : "--skipInference");
  words.append_range(extra);
  return words;
}

Trtexec find_trtexec(Target target, const TensorRtOptions& options, const Runtime& runtime, bool required) {
  if (target == Target::onnxruntime)
    fail("ONNX Runtime needs no engine: it loads the model. Choose a TensorRT target.");
  Trtexec found{options.program};
  for (const char* candidate : {"trtexec", "/usr/src/tensorrt/bin/trtexec", "tensorrt_rtx"}) {
    if (found.program.empty() && can_start(candidate)) found.program = candidate;
  }
  if (found.program.empty()) found.program = "trtexec";
  found.present = can_start(found.program);
  if (required && !found.present) {
    fail("{}: no such program. Install TensorRT and add its bin folder to the PATH, or give --trtexec PATH.",
         found.program.string());
  }
  found.rtx = found.program.filename().string().contains("rtx");
  // TensorRT-RTX numbers its releases separately. What 1.7 builds matches 11.2.
  std::string version = found.rtx ? "11.2" : options.version;
  if (version.empty() && found.present) {
    const std::string help = found.run({"", "--help"}, runtime, "asking trtexec").log;
    version = version_in_log(help);
    if (version.empty()) {
      fail("{} does not say its version. Give --tensorrt-version. It said: {}", found.program.string(),
           help.substr(0, help.find('\n')));
    }
  }
  found.platform = make_platform(target, version);
  return found;
}

}  // namespace tare
