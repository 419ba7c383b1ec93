// What FP16 cannot do whatever the samples are: operators whose schema forbids it, and constants that do not fit.
#pragma once

#include "run/survey.h"

namespace tare {

constexpr float largest_fp16 = 65504;
constexpr float smallest_normal_fp16 = 0x1p-14F;

// Element types, by inference and, past custom operators, from the survey.
class TensorTypes {
 public:
  TensorTypes(const Model& model, const Survey& survey);
  DType of(const std::string& tensor) const;
  bool is_fp32(const std::string& tensor) const { return of(tensor) == DType::f32; }
  bool touches_fp32(const Node& node) const;
  // Types for `Model::declared`, without which inference stops at a custom operator.
  const std::vector<Value>& declared() const { return declared_; }

 private:
  std::unordered_map<std::string, DType> types_;
  std::vector<Value> declared_;
};

// Why this node cannot be FP16, in words; empty if it can.
std::string fp16_obstacle(const Model& model, const TensorTypes& types, const Node& node);

// Whether this input of an FP16 node is FP16 too.
bool input_becomes_half(const Node& node, size_t input, int opset);

}  // namespace tare
