// The choice of precisions as text: a header, then a precision and a node's name on each line.
//
//     tare plan 1
//     int8 /stem/Conv
//     # why it was left out
//     fp16 /head/Conv
//
// Every layer has a line. Any other node may have an fp32 line, and so may an INT8 layer, whose result is then FP32.
#pragma once

#include <filesystem>
#include <set>

#include "plan/layers.h"
#include "tare/quantize.h"

namespace tare {

struct Plan {
  Choice int8;
  std::set<std::string> fp16, fp32;
};

// Throws Error, with the line, if the file does not fit the model. It may name any node of the original, even one that
// normalizing has merged into another.
Plan read_plan(const std::filesystem::path& path, const Model& original, const Model& model,
               const std::vector<Layer>& layers);

std::string plan_text(const QuantizeResult& result);

}  // namespace tare
