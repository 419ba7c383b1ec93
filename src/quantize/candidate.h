// A candidate is a finished model: given its FP16, written to a file, read back, and run on the held-out samples.
// What is reported is therefore true of the very bytes that the user gets.
#pragma once

#include "half/regions.h"
#include "model/io.h"
#include "quantize/budget.h"
#include "quantize/draft.h"

namespace tare {

// What stays the same from one candidate to the next.
struct Bench {
  const Evidence& evidence;
  const QuantizeOptions& options;
  const Scorer& scorer;
  std::vector<Limit> limits;
  Fp32Nodes fp32;
  std::optional<double> float_metric;

  // ONNX Runtime's CPU kernels gain nothing from FP16, so it gets that only on request.
  bool uses_half() const { return options.target != Target::onnxruntime || options.precision == Precision::fp16; }
};

struct Candidate {
  Choice int8;
  Model model;
  std::shared_ptr<Staging> file;
  size_t bytes = 0;
  Score score;
  std::optional<double> metric;
  double shortfall = 0;  // in dB, of the worst limit; at most 0 if the budget is met
};

Candidate evaluate(const Bench& bench, const Draft& draft);

// The caller's metric of the float model, if there is one.
std::optional<double> float_metric(const Model& original, const QuantizeOptions& options);

}  // namespace tare
