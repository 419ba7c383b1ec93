// Where did this model lose its accuracy? Compares a float model with any tool's quantized or FP16 version of it, with
// what a calibration table makes of it, or with outputs saved from an engine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tare/data.h"
#include "tare/fidelity.h"
#include "tare/model.h"
#include "tare/quantize.h"
#include "tare/runtime.h"

namespace tare {

struct CompareOptions {
  // At most one of these three. With none, the model is compared with itself without its Q/DQ and FP16.
  std::optional<ModelSource> other;
  std::filesystem::path table;
  std::filesystem::path outputs;  // from Polygraphy's --save-outputs or trtexec's --exportOutput, or .npz files

  Data data;                                       // may also be the file from Polygraphy's --save-inputs
  size_t samples = 0;                              // the most to use; 0 is all
  std::map<std::string, OutputKind> output_kinds;  // by output; the empty name stands for all
  // Any of these makes the comparison a check. An element passes if |other - float| <= atol + rtol * |float|.
  std::optional<double> atol, rtol, min_sqnr_db;

  std::filesystem::path report, json;  // get `to_html` and `to_json` of the result
  bool pictures = false;               // gather histograms and images for `to_html` even without `report`
  std::filesystem::path save_inputs;   // gets the samples, for Polygraphy's --load-inputs
  Runtime runtime;
};

// All figures in dB are signal-to-noise ratios.
struct LayerError {
  std::string name, op;  // of the float model's node
  size_t position = 0;   // in running order
  std::string precision, reason;

  double share = 0;                // of the final output error
  bool confirmed = false;          // by real runs with only this layer's errors; else estimated from gradients
  std::optional<double> alone_db;  // of the outputs, with only this layer's errors
  double rounding = 0, clipping = 0, weights = 0, fp16 = 0;   // what its share comes from; these sum to 1 or 0
  std::optional<double> activation_db, weights_db, added_db;  // its own rounding of each, and of both
  std::optional<double> accumulated_db;                       // of its input, as it reads it

  // The rounded activation that matters most here.
  struct Activation {
    std::string name;
    float low = 0, high = 0;        // that its grid can hold; equal where each sample has its own grid
    float lowest = 0, highest = 0;  // that it reaches
    double clipped = 0;             // the share of its values that are out of range
    bool overflows = false;         // FP16
    bool is_output = false;
    std::vector<std::string> also_read_by;  // other layers; its whole error is charged to this one
    std::vector<uint64_t> histogram;        // even bins, over both the grid and the values
  };
  std::optional<Activation> activation;
};

struct OutputError : Fidelity {
  bool measured = true;            // false behind an ArgMax, TopK or NonMaxSuppression, whose inputs count instead
  std::vector<double> mean_shift;  // of each channel, in the output's own units
  std::string colour_shift;        // images: "magenta: green is 3.0 levels low"; empty if there is none to see
  uint64_t elements = 0, beyond_tolerance = 0;
  struct Worst {
    std::string sample;
    double sqnr_db;
  };
  std::vector<Worst> worst_samples;
  // Images: the worst part of the worst sample, as rows of RGB pixels.
  struct Picture {
    int width = 0, height = 0;
    std::vector<uint8_t> expected, actual;
  } picture;
};

struct Comparison {
  std::string reference, other;  // in words
  std::vector<std::string> preprocessing, warnings;
  size_t samples = 0, probed_samples = 0;  // layers are judged on a few, chosen in proportion to their error

  std::vector<OutputError> outputs;
  std::vector<LayerError> layers;  // worst first
  double unexplained = 0;          // the share of the error that remains with all rounding undone
  bool rescaled = false;           // channels were equalized, so tensors are paired through a gain and an offset each
  std::vector<std::string> only_in_reference, only_in_other;  // layers, or saved tensors, without a partner

  std::vector<std::string> diagnosis;
  std::string remedy;  // a command
  bool checked = false;
  std::vector<std::string> failures;  // of the check

  // Only in a report of `quantize`.
  std::optional<double> int8_share;
  std::vector<TradeOff> trade_off;

  bool passed() const { return failures.empty(); }
};

Comparison compare(const ModelSource& model, const CompareOptions& options);

// For the report of `quantize`: its result, with each layer's reason and the trade-off, and the outputs' figures as it
// measured them on the samples kept out of fitting.
Comparison compare(const ModelSource& model, const QuantizeOptions& options, const QuantizeResult& result);

// Writes a copy whose further outputs are the inner tensors that an engine can give out without undoing a fusion.
// Returns their names.
std::vector<std::string> mark_outputs(const ModelSource& model, const std::filesystem::path& output);

// Without `every_layer`, only the worst are listed.
std::string to_text(const Comparison& comparison, bool every_layer = false);
std::string to_json(const Comparison& comparison);
// One file that needs no network.
std::string to_html(const Comparison& comparison);

}  // namespace tare
