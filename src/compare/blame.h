// What each source of error does to the outputs, by itself.
//
// One backward pass for each of a few samples estimates that for all sources: a random gradient dotted with a source's
// error, and squared. The estimate is noisy and of first order, so the nodes that it puts first are then run for real.
#pragma once

#include "compare/measure.h"
#include "compare/weights.h"
#include "run/subject.h"
#include "stats/histogram.h"

namespace tare {

// Losses are means over the samples, as in `typical_loss`.
struct SourceBlame {
  ErrorTally tally;  // of all probed samples, but with the losses from rounding and from clipping for its dot products
  Histogram histogram;
};

struct NodeBlame {
  double alone = 0, part = 0;  // its loss by itself, and its part in the loss of all together
  double share = 0;
  bool confirmed = false;
};

struct Blame {
  std::vector<SourceBlame> sources;        // beside the clean model's
  std::map<std::string, NodeBlame> nodes;  // by the other's node name
  double unexplained = 0;                  // the share of the clean model's own loss
  size_t samples = 0;
};

// `partners` are the clean model's names for the subject's views.
Blame find_blame(const Subject& subject, const Clean& clean, const Names& partners, const Measured& measured,
                 bool histograms);

}  // namespace tare
