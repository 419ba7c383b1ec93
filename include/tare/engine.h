// From a model to an engine: building it with the user's own trtexec, timing it, and cutting out a part that fails.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tare/check.h"

namespace tare {

// What build and bench share.
struct TensorRtOptions {
  // trtexec or tensorrt_rtx. Default: the first of them on the PATH, or trtexec where Jetson has it.
  std::filesystem::path program;
  std::string version;  // default: the program is asked
  bool fp16 = false;    // lets TensorRT 8 to 10 move a float model to FP16
  // As trtexec takes them: "image:1x3x224x224,mask:1x224". One dynamic input needs no name. Default: from the data.
  std::string min_shapes, opt_shapes, max_shapes;
  std::vector<std::string> arguments;  // added to the build command as they are
};

struct BuildOptions {
  Target target = Target::tensorrt;
  TensorRtOptions tensorrt;
  std::filesystem::path engine;  // default: beside the model
  std::filesystem::path table;   // in any format, or a folder from calibrate
  bool dry_run = false;
  bool check_first = true;  // errors then stop the build before it starts
  Data data;
  Runtime runtime;
};

struct BuildResult {
  enum class Outcome { planned, refused, failed, built };
  Outcome outcome = Outcome::planned;
  std::string platform;
  std::string command;  // quoted for a shell
  std::string python;   // a script that does the same
  std::filesystem::path engine, log;
  std::filesystem::path cache;  // if the table has to be written anew for this trtexec
  std::vector<Finding> errors;
  std::vector<LogFailure> failures;
  std::vector<std::string> warnings;
};

BuildResult build(const std::filesystem::path& model, const BuildOptions& options);
std::string to_text(const BuildResult& result);

struct BenchOptions {
  Target target = Target::onnxruntime;
  TensorRtOptions tensorrt;
  double seconds = 3;  // for each model
  Data data;           // its first sample is timed. Default: noise
  Runtime runtime;
};

struct Timing {
  std::filesystem::path model;
  double median_ms = 0, low_ms = 0, high_ms = 0;  // over the rounds, with the quartiles
  double speedup = 1;                             // over the first model: the median of the rounds' ratios
  bool faster = false;                            // in at least three rounds of four
  size_t quantized_layers = 0;
  std::vector<std::string> float_layers;  // of those, the ones that the runtime ran in float
};

struct BenchResult {
  std::string platform;
  size_t rounds = 0;
  std::vector<Timing> timings;
};

// Models take turns, so that a change in the machine's load or clock affects them alike.
BenchResult bench(const std::vector<std::filesystem::path>& models, const BenchOptions& options);
std::string to_text(const BenchResult& result);
std::string to_json(const BenchResult& result);

struct ExtractOptions {
  std::vector<std::string> from, to;  // tensors. Default: the model's inputs and outputs
  std::vector<std::string> around;    // instead: patterns of nodes
  int radius = 1;                     // how many nodes away from those to go. Q and DQ do not count
  Data data;                          // default: noise
  size_t sample = 0;
  Runtime runtime;
};

struct ExtractResult {
  std::vector<std::filesystem::path> files;
  std::string values_from;  // the sample
  ModelSummary summary;
  std::string problem;  // why input or output values are missing
};

// Writes the part, and beside it NAME.inputs.npz and NAME.outputs.npz with the values at its two ends.
ExtractResult extract(const std::filesystem::path& model, const std::filesystem::path& part,
                      const ExtractOptions& options);
std::string to_text(const ExtractResult& result);

}  // namespace tare
