// Holds the samples against what the model gives away. A warning needs a gross mismatch, because right data may well
// be darker, flatter or bluer than the training set.
#pragma once

#include "data/dataset.h"
#include "tare/runtime.h"
#include "tare/verdict.h"
#include "verdict/observation.h"

namespace tare {

// `model` is the original. A few of the tallied samples are loaded again.
DataVerdict judge_data(const Model& model, const Dataset& dataset, const Observation& observation,
                       const Runtime& runtime);

}  // namespace tare
