#include <fmt/format.h>
#include <malloc.h>

#include <csignal>

#include "command.h"

int main(int argc, char** argv) {
  using namespace tare::cli;
  std::signal(SIGXFSZ, SIG_IGN);  // a file-size limit then fails the write, like a full disk
  // Every sample allocates the same large buffers, which are quicker to reuse than to get from the kernel again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  CLI::App app("Makes a float ONNX model INT8/FP16 for TensorRT or ONNX Runtime, within an accuracy budget.", "tare");
  app.set_version_flag("--version", TARE_VERSION);
  app.require_subcommand(1);
  Action action;
  add_quantize(app, action);
  add_calibrate(app, action);
  add_table(app, action);
  add_compare(app, action);
  add_check(app, action);
  add_extract(app, action);
  add_build(app, action);
  add_bench(app, action);
  read_strictly(app);
  try {
    app.parse(argc, argv);
    return action();
  } catch (const CLI::ParseError& problem) {
    return app.exit(problem) == 0 ? exit_done : exit_bad_input;
  } catch (const Interrupted&) {
    clear_progress();
    fmt::println(stderr, "tare: interrupted. Nothing was written; run the command again.");
    return exit_interrupted;
  } catch (const std::exception& problem) {
    clear_progress();
    fmt::println(stderr, "tare: {}", problem.what());
    return exit_bad_input;
  }
}
