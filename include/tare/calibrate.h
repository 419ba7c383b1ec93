// A float model and samples in, calibration tables for TensorRT 8 to 10 and ONNX Runtime's TensorRT provider out.
#pragma once

#include "tare/quantize.h"

namespace tare {

// Of `count` runs that share a calibration. They may be numbered from 0 or from 1: `count` stands for 0.
struct Shard {
  size_t index = 0, count = 1;
};

struct CalibrateOptions {
  Data data;
  std::filesystem::path output;  // a folder, which is created
  std::string tensorrt_version;  // for the cache's header. Default: the installed trtexec's
  Budget budget;
  // Either of these writes every tensor, with its range from its own histogram.
  Method method = Method::automatic;
  bool fast = false;
  std::optional<size_t> samples;  // how many to use; 0 is all. Default: until the ranges settle
  std::optional<Shard> shard;     // writes only statistics, of its part of all samples
  std::vector<std::string> keep_float;
  std::map<std::string, OutputKind> output_kinds;
  std::filesystem::path json;  // gets `to_json` of the result
  Runtime runtime;
};

struct CalibrateResult {
  std::filesystem::path input;
  std::vector<std::filesystem::path> files;
  std::vector<std::string> preprocessing;
  size_t samples_found = 0, samples_fitted = 0, samples_held_out = 0;
  DataVerdict verdict;
  size_t tensors = 0, tensors_left_out = 0;

  // Of a simulation, which a shard has none of.
  std::vector<Fidelity> outputs;
  double int8_share = 0;
  std::vector<std::string> fp16_nodes, fp32_nodes;  // that the build must pin
  std::string budget;
  std::vector<std::string> misses;
  bool budget_binds = true;  // false with `fast` or a `method`, unless the caller set a budget

  std::vector<std::string> warnings;
  std::string trtexec;  // empty if no TensorRT cache was written

  bool passed() const { return misses.empty() || !budget_binds; }
};

CalibrateResult calibrate(const ModelSource& source, const CalibrateOptions& options);

std::string to_text(const CalibrateResult& result);
std::string to_json(const CalibrateResult& result);

}  // namespace tare
