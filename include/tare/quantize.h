// The main job: a float model and samples in, a verified INT8/FP16 model out.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tare/check.h"
#include "tare/data.h"
#include "tare/fidelity.h"
#include "tare/method.h"
#include "tare/model.h"
#include "tare/runtime.h"
#include "tare/target.h"
#include "tare/verdict.h"

namespace tare {

enum class Precision {
  automatic,  // as much INT8 as the budget allows and as makes the target faster
  int8,       // every layer that the target can run in INT8
  fp16,       // no INT8
};

// With nothing set, each output gets the default for its kind. Otherwise only what is set counts.
struct Budget {
  std::optional<double> min_sqnr_db;
  std::optional<double> min_psnr_db;    // of images
  std::optional<double> min_agreement;  // of classes and detections, from 0 to 1
  // The caller's own score of the model in this file; higher is better. Called on the caller's thread, first with the
  // float model. A candidate passes if its score is at most `max_drop` below that one.
  std::function<double(const std::filesystem::path& model)> metric;
  double max_drop = 0;
};

struct QuantizeOptions {
  Data data;
  std::filesystem::path output;  // empty: nothing is written until `save`
  Target target = Target::tensorrt;
  Precision precision = Precision::automatic;
  std::optional<double> int8_share;  // the most accurate model with at least this share of multiply-adds in INT8
  Budget budget;
  Method method = Method::automatic;
  bool fast = false;                               // no repairs
  bool tune = false;                               // onnxruntime: time the layers on this machine instead of estimating
  bool fp16_io = false;                            // tensorrt: make float inputs and outputs FP16
  std::optional<size_t> samples;                   // how many to use; 0 is all. Default: until the ranges settle
  std::vector<std::string> keep_float;             // node names, globs or operator types
  std::map<std::string, OutputKind> output_kinds;  // by output; the empty name stands for all
  std::filesystem::path plan, save_plan;
  std::filesystem::path json;               // gets `to_json` of the result
  std::filesystem::path report;             // gets the HTML report of tare/compare.h
  std::filesystem::path table, statistics;  // take the ranges from either; `data` is then optional
  Runtime runtime;
};

struct LayerChoice {
  std::string name, op;
  std::string precision;  // "int8", "fp16" or "fp32"
  std::string reason;     // why it is not INT8
  int64_t multiply_adds = 0;
  std::optional<double> error_share;  // estimated, of the error with every layer in INT8
};

struct Repair {
  std::string name;
  double gain_db = 0;  // on the samples kept out of fitting
  bool kept = false;
};

struct TradeOff {
  double int8_share = 0, sqnr_db = 0;
  bool measured = false;  // else estimated from gradients
};

struct Model;

struct QuantizeResult {
  std::filesystem::path input, output;
  std::string platform;
  std::vector<std::string> preprocessing;
  size_t samples_found = 0, samples_fitted = 0, samples_held_out = 0;
  DataVerdict verdict;
  std::vector<std::string> warnings;

  std::vector<Fidelity> outputs;
  std::vector<LayerChoice> layers;
  std::map<std::string, std::string> fp32_nodes;  // of any type, with the reason
  double int8_share = 0, fp16_share = 0;          // of the multiply-adds
  std::vector<Repair> repairs;
  std::vector<TradeOff> trade_off;

  std::string budget;               // in words
  std::vector<std::string> misses;  // of the budget
  bool budget_binds = true;         // false where the caller dictated the precision and set no budget
  std::optional<double> float_metric, metric;
  std::vector<Finding> findings;  // errors from `check`

  size_t input_bytes = 0, output_bytes = 0;
  std::string trtexec;
  std::vector<std::string> python;  // lines that deploy it

  std::shared_ptr<const Model> model;
  std::vector<std::filesystem::path> read_files;  // that `save` will not overwrite

  bool passed() const { return findings.empty() && (misses.empty() || !budget_binds); }
};

QuantizeResult quantize(const ModelSource& model, const QuantizeOptions& options);
void save(const QuantizeResult& result, const std::filesystem::path& path);

std::string to_text(const QuantizeResult& result);
std::string to_json(const QuantizeResult& result);

}  // namespace tare
