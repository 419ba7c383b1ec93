// All that the samples have shown. It is gathered once, with every layer that could be INT8 in mind, and then serves
// any choice of layers. Its size does not depend on the number of samples.
#pragma once

#include "repair/gram.h"
#include "run/subject.h"
#include "stats/channels.h"
#include "stats/ranges.h"
#include "stats/saliency.h"
#include "verdict/observation.h"

namespace tare {

struct Observed {
  Shape channels;
  ChannelStats stats;
  Histogram histogram;
  bool finite = true;
  std::optional<Range> fixed;  // by a table: a plain draft takes it instead of reading the histogram
};

// For each channel, the squared gradient of the outputs: what a unit of squared error there adds to the loss.
struct Influence {
  std::vector<double> all, nonzero;  // summed over one run's values, and over those that are not exactly 0
  std::vector<double> up, down;      // of one value near the channel's extremes
  // What the real errors of `trial_grids` did: the loss for each squared step, and the loss from each edge. Alike
  // neighbours have alike errors, which add up, so this can be far more than the squares above say.
  std::vector<double> fine, coarse, high, low;
};

struct Means {
  Saliency saliency;
  float leak = 1;
  std::vector<float> values;  // for each output channel
};

struct LayerEvidence {
  std::optional<size_t> gram;
  std::vector<double> influence;  // of each output channel
  std::vector<Means> means;       // in each probed sample
};

struct Evidence {
  const Subject& subject;
  Target target;
  std::vector<Layer> layers;
  std::unordered_map<std::string, Observed> tensors;
  std::vector<LayerEvidence> of_layers;
  std::vector<Gram> grams;  // one for all the layers that share a weight, as the steps of an unrolled loop do
  // By tensor and reader. A null reader stands for all.
  std::map<std::pair<std::string, const Node*>, Influence> influence;
  std::vector<size_t> probed;  // samples
  Observation observation;
};

}  // namespace tare
