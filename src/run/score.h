// Real runs of a candidate on the samples kept out of fitting, against the float model's outputs. Those are computed
// once and wait in a temporary file, so that memory does not grow with the samples.
#pragma once

#include <cstdio>
#include <future>

#include "run/subject.h"

namespace tare {

struct Score {
  std::vector<Fidelity> outputs;  // one for each view
  double loss = 0;                // the sum of their relative errors
  // A mean of the samples' losses, of the power 1/4. One sample on the edge of a decision can make most of `loss`, so
  // this tells two candidates apart far more surely.
  double typical_loss = 0;
  std::vector<size_t> worst_first;  // the samples, by their loss
};

class Scorer {
 public:
  // `reference` runs the subject's model, with or without taps. The subject must outlive the scorer. A few runs go on
  // in the background, because making and opening a first candidate keeps only one core busy.
  Scorer(const Subject& subject, const Session& reference);
  explicit Scorer(const Subject& subject) : Scorer(subject, Session(subject.model, subject.runtime)) {}

  // The candidate must hold the measured tensors under their names. FP16 is simulated with real rounding.
  Score score(const Model& candidate, Kernels kernels, std::string_view stage) const;

 private:
  struct Stored {
    Shape shape;
    long offset;
  };
  struct Reference {
    std::shared_ptr<std::FILE> file;
    std::vector<size_t> samples;
    std::vector<std::vector<Stored>> stored;  // beside `samples`, for each view
    std::map<size_t, std::string> skipped;
  };
  static Reference run_reference(const Session& session, const Samples& samples, const Subject& subject,
                                 const Runtime& runtime);

  const Subject& subject_;
  std::shared_future<Reference> reference_;
};

}  // namespace tare
