// No repair helps every model, so each is proposed from estimates and kept only if real runs on the held-out samples
// show a lower error. What was kept for the first choice of layers is then applied to any other.
#pragma once

#include "quantize/draft.h"
#include "run/score.h"
#include "tare/quantize.h"

namespace tare {

struct Kept {
  Method method = Method::automatic;
  bool balanced = false, equalized = false, compensated = false, corrected = false;
};

struct Repaired {
  Draft draft;
  Kept kept;
  std::vector<Repair> repairs;
  Score score;              // in FP32 around the INT8 layers
  std::vector<Term> terms;  // of the equalized draft, kept or not
};

// With a `method`, that alone sets the ranges.
Repaired try_repairs(const Evidence& evidence, const Scorer& scorer, const Choice& int8, Method method);

Draft apply_repairs(const Evidence& evidence, const Choice& int8, const Kept& kept);

inline Kernels kernels_for(Target target) {
  return target == Target::onnxruntime ? Kernels::integer : Kernels::as_written;
}

}  // namespace tare
