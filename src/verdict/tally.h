// What the samples themselves are like, gathered while another pass has them in hand.
#pragma once

#include <limits>

#include "model/graph.h"

namespace tare {

// Where an image's one or three colours lie in [N,C,H,W] or [N,H,W,C]; none for any other shape.
std::optional<size_t> colour_axis(const Shape& shape);

struct InputTally {
  double low = std::numeric_limits<double>::infinity(), high = -low;
  size_t samples = 0;
  // Sums over the samples.
  std::vector<double> means;
  double spread = 0;                  // standard deviation about the channel means
  double tilt = 0, tilt_squared = 0;  // first colour's mean minus last colour's
  bool is_image = false;

  double mean(size_t channel) const { return means[channel] / static_cast<double>(samples); }
};

struct Tally {
  std::map<std::string, InputTally> inputs;
  std::map<std::string, std::vector<Shape>> shapes;
  std::map<uint64_t, size_t> first_seen;  // a sample's hash and its number
  size_t samples = 0, flat = 0;           // flat: every input holds one value throughout
  size_t first_flat = 0;
  std::optional<std::pair<size_t, size_t>> first_twins;
};

Tally tally_sample(const Sample& sample, size_t index);
void merge(Tally& into, const Tally& other);

}  // namespace tare
