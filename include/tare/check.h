// Will the target take this model? Answered without a GPU, from rules that each say how certain they are.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tare/data.h"
#include "tare/model.h"
#include "tare/runtime.h"
#include "tare/target.h"

namespace tare {

enum class Severity {
  error,    // refused, or silently computed wrong
  warning,  // may be refused, wrong or slow
  note,     // usually harmless
};

// What a rule rests on, strongest first.
enum class Certainty {
  specified,   // ONNX's specification
  observed,    // seen by running TensorRT-RTX or ONNX Runtime
  source,      // read in the vendor's source code
  documented,  // stated by the vendor
  reported,    // by the vendor's users
  inferred,
};

struct Finding {
  std::string code;  // stable: docs/check.md lists them
  Severity severity = Severity::error;
  Certainty certainty = Certainty::specified;
  std::string node;  // or a graph input or output; empty for the model as a whole
  std::string reason, remedy;
  bool fixable = false;  // --fix has a mend for this rule, though it may not fit every node
};

struct Port {
  std::string name;
  DType type = DType::unknown;
  std::optional<Shape> shape;
};

struct Work {
  size_t layers = 0;
  int64_t multiply_adds = 0;
};

struct ModelSummary {
  int opset = 0;
  size_t weight_bytes = 0;
  std::vector<Port> inputs, outputs;
  std::map<std::string, size_t> operators;
  std::map<std::string, Work> work;  // by precision: "int8", "float16", ...
  size_t uncounted_layers = 0;       // whose shapes are not known, so that their multiply-adds are missing
};

// How a mended model's outputs differ from another's.
struct Change {
  bool same = true;    // up to float rounding
  double largest = 0;  // difference of any element
  double sqnr_db = 0;  // of the worst output; infinite if all are equal
};

struct Fix {
  std::string code;  // of the rule, or "keep-float"
  std::vector<std::string> nodes;
  std::optional<Change> change;  // none: unverified
  bool against_reference = false;
  std::string problem;  // why it is unverified or, if not `applied`, was left out
  bool applied = true;
};

// One cause of a failed build.
struct LogFailure {
  std::string message;                // as TensorRT gave it
  std::vector<std::string> nodes;     // the ONNX nodes that it names
  std::vector<std::string> remedies;  // to try in this order
};

struct CheckOptions {
  Target target = Target::tensorrt;
  std::string tensorrt_version;  // "8.5.3". Default: the log's, else 10.16, or 8.6 for tensorrt_8
  bool dla = false;
  std::filesystem::path log;  // of a failed build, to explain

  std::filesystem::path fixed;          // where to write the mended model; empty: only check
  std::vector<std::string> keep_float;  // patterns of nodes to take Q/DQ off
  std::filesystem::path reference;      // stands in for a model that cannot run
  Data data;                            // to verify fixes on, and for dynamic shapes. Default: noise
  Runtime runtime;
};

// With `fixed`, the summary and findings are those of the mended model.
struct CheckResult {
  std::filesystem::path model;
  std::string platform;  // "TensorRT 8.5.3"
  ModelSummary summary;
  std::vector<Finding> findings;
  std::vector<Fix> fixes;
  std::string verified_on;             // "4 samples" or "noise"
  std::optional<Change> total_change;  // of all fixes together
  std::optional<std::vector<LogFailure>> log;

  bool passed() const;  // no error, in the model or the log
};

CheckResult check(const ModelSource& model, const CheckOptions& options);

std::string to_text(const Finding& finding);
// Without `every_node`, only the first few findings of each code are spelled out.
std::string to_text(const CheckResult& result, bool every_node = false);
std::string to_json(const CheckResult& result);

}  // namespace tare
