// What quantizing is expected to add to the loss, as functions cheap enough to be minimized.
//
// A channel with the step d that covers [low, high] costs
//     influence * d^2 / 12  +  for each side: tail influence * E[ excess^2 * values that pass ]
// where the expectation is over the channel's extreme in a run. That has a heavier tail than the samples have shown,
// so a range from few samples gets more headroom than one from many. Both parts assume independent errors, and are
// corrected by what trial grids really did in the probes.
//
// A weight with one scale for each row, on inputs with the gains g, costs
//     sum_rows( influence * max_j (W_j / g_j)^2 )  *  sum_j( g_j^2 variance_j )  /  (12 * 127^2)
// with the 8-norm standing in for the maximum.
#pragma once

#include "plan/sites.h"
#include "repair/evidence.h"

namespace tare {

struct Tail {
  static constexpr size_t points = 4;
  std::array<float, points> extreme, chance;  // the largest first
  float far = 0, far_chance = 0;              // a rare surprise, like those that other channels had
  float weight, decay, most_values;
  bool hard;  // several runs had the very same extreme

  double harm(double edge) const;
};

struct ChannelHarm {
  double rounding;  // times the squared step
  Tail up, down;
  float anchor = 1, power = 0;  // coarser steps round more neighbours alike: a further factor (step / anchor)^power

  double operator()(double step, double low, double high) const {
    return rounding * step * step * std::pow(static_cast<float>(step) / anchor, power) + up.harm(high + step / 2) +
           down.harm(step / 2 - low);
  }
};

// For each channel, the steps that it would have alone and with the whole tensor, and edges just inside its extremes.
TrialGrids trial_grids(const Observed& observed);

// Of all the site's readers together, or of one.
Influence influence_on(const Evidence& evidence, const Site& site, const Node* reader = nullptr);
std::vector<ChannelHarm> channel_harms(const Evidence& evidence, const Site& site, const std::vector<bool>& scalable);

// Of one group of a layer.
struct WeightHarm {
  size_t first_channel;
  std::vector<float> eighth;  // for some rows and each input, the weight's eighth power, relative to the row's largest
  std::vector<double> rows, inputs;  // influence times the squared largest weight; variance

  // For these gains. Multiplying gain j by t then adds at most about shrink[j] * (t^-8 - 1) + grow[j] * (t^2 - 1).
  double evaluate(std::span<const double> gains, std::span<double> shrink, std::span<double> grow) const;
};

std::vector<WeightHarm> weight_harms(const Evidence& evidence, size_t layer);

}  // namespace tare
