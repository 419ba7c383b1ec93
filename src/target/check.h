// Judges a model in memory by every rule of a platform. Nothing is run unless a runtime is given.
#pragma once

#include "model/graph.h"
#include "tare/check.h"
#include "target/platform.h"

namespace tare {

// Errors first. With a runtime, a model for ONNX Runtime is also loaded into it.
std::vector<Finding> check_model(const Model& model, const Platform& platform, const Runtime* runtime = nullptr);
inline std::vector<Finding> check_model(const Model& model, Target target) {
  return check_model(model, make_platform(target));
}

bool has_errors(const std::vector<Finding>& findings);

// Dynamic dimensions are taken from `sample`; without one, a leading dynamic dimension counts as 1.
ModelSummary summarize(const Model& model, const Sample& sample = {});

}  // namespace tare
