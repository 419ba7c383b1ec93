// Runs both models on every sample, and compares their outputs and, on the first few, what each paired node reads.
#pragma once

#include "compare/alignment.h"
#include "compare/drift.h"
#include "compare/outputs.h"
#include "compare/saved.h"
#include "run/crop.h"
#include "run/subject.h"

namespace tare {

// The wanted and the actual values of `all_views` for one sample, and what was seen within.
struct BothRuns {
  std::vector<Tensor> want, got;
  std::vector<Drift> drifts;
};

struct Measured {
  std::vector<OutputError> outputs;
  std::vector<double> losses;                    // beside the subject's samples; negative for one that was skipped
  Drifts drifts;                                 // by the other's node name or, of saved outputs, by tensor
  std::vector<double> plain_signals;             // of each view's values as they are, in a typical sample
  std::function<BothRuns(const Sample&)> rerun;  // of two models; refers to the subject and the alignment
  std::function<Cropped(const Sample&, size_t place)> window;  // likewise: the part of a sample in which to look within
};

// The subject's views, and then plain ones of its outputs that are not measured.
std::vector<OutputView> all_views(const Subject& subject);

// The sample under the other model's input names and types.
Sample translated(const Sample& sample, const Model& from, const Model& to);

// `partners` are the other model's names for `all_views`.
Measured measure_models(const Subject& subject, const Alignment& alignment, const Names& partners,
                        const CompareOptions& options);

// Compares `model`, as it is written, with saved tensors of these names: outputs, and inner ones of the main graph.
Measured measure_saved(const Subject& subject, const Model& model, const Saved& saved, const Names& inner,
                       const CompareOptions& options);

}  // namespace tare
