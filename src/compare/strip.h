// Takes the rounding out of a model, and lists where it was.
#pragma once

#include "compare/source.h"
#include "tare/runtime.h"

namespace tare {

struct Stripped {
  // FP32. Each activation's Q and DQ, and each pair of Casts through FP16, has become two Identity nodes, so all
  // tensors keep their names. Weights are constants.
  Model model;
  std::vector<ErrorSource> sources;         // in running order, not yet charged to any node
  std::unordered_set<std::string> integer;  // tensors that came from a DQ
};

enum class Rounding { keep, undo };  // of weights, where the file has them in float

// `model` is in Q/DQ form, with its FP16 rounding spelled out. Without a float model to ask, a Q whose range starts at
// zero is taken to stand for a Relu, and for a Relu6 if it ends at six.
Stripped strip(Model model, Rounding weights, const Runtime& runtime);

// Makes the sources' floors and ceilings part of the model.
Model with_clamps(Model model, std::span<const ErrorSource> sources);

}  // namespace tare
