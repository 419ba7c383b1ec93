// The model that is being worked on, with all that every later step needs: its plain form, its samples, what its
// tensors are, and how the error of its outputs is measured.
//
// An output behind a last ArgMax, TopK or NonMaxSuppression changes by jumps and has no gradient. The tensors that
// enter those steps are measured instead, and are added to the model's outputs while it is worked on.
#pragma once

#include <filesystem>
#include <set>

#include "run/samples.h"
#include "run/survey.h"
#include "stats/output_kind.h"

namespace tare {

struct Subject {
  std::filesystem::path path;
  Model model;  // normalized, and checked against the original by running both
  Samples samples;
  Survey survey;
  std::vector<OutputView> views;   // of the measured tensors, which are all outputs of `model`
  size_t own_outputs = 0;          // the first outputs of `model`; the others were added
  std::set<std::string> decoding;  // the nodes behind the measured tensors
  Runtime runtime;
};

struct SubjectOptions {
  int opset = 19;  // 0: the model's own, but at least 19
  size_t surveyed = 4;
  std::map<std::string, OutputKind> output_kinds;  // the empty name stands for all
  bool shortened = true;                           // by the rewrites of model/shorten.h
};

// Converts the opset, widens FP16, and folds constants, identities and affine nodes. A model that cannot be lowered
// to the opset keeps its own.
Subject open_subject(const Model& original, const std::filesystem::path& path, Samples samples,
                     const SubjectOptions& options, const Runtime& runtime);

Names measured_tensors(const Subject& subject);

// The model with exactly these outputs, and without the nodes that they do not need. New ones are FP32.
Model with_outputs(Model model, const Names& outputs);

}  // namespace tare
