#include "repair/harm.h"

#include <algorithm>
#include <numeric>

namespace tare {
namespace {

double square(double x) { return x * x; }

// What is rare in a handful of samples may be the rule in other data.
double wariness(const ChannelStats& stats) { return 1 + std::pow(32.0 / stats.runs, 3); }

// What all channels show of one side.
struct Pooled {
  double reach = 0;   // from the mean to the extreme
  double spread = 0;  // the part of that which only the most extreme run had: large for heavy tails

  void add(const Reach& own, double centre, const ChannelStats& stats) {
    const double length = std::max(own.top[0] - centre, 1e-20);
    reach += length / stats.channels.size();
    spread += std::clamp((own.top[0] - own.sum / stats.runs) / length, 0.0, 1.0) / stats.channels.size();
  }
};

// `centre` and `bound` are negated for the lower side, as the reach is. `between` is the share of the variance that
// lies between runs: where it is high, a run is one draw, however many values it has.
Tail tail_of(const Reach& reach, const ChannelStats& stats, double centre, const Pooled& pooled, double between,
             float bound, double weight) {
  const double runs = stats.runs, positions = std::max(1.0, stats.positions / runs), usual = reach.sum / runs;
  const size_t known = std::min<size_t>(stats.runs, reach.top.size());
  const double top = reach.top[0], last = reach.top[known - 1];
  const bool varies = top > centre + 1e-3 * std::abs(centre);
  Tail tail{.weight = static_cast<float>(weight), .most_values = static_cast<float>(positions)};
  tail.hard = top >= bound || (known > 2 && top == reach.top[2] && varies);
  // In an exponential tail, the mean excess over the last of the top values is the distance to the next record.
  double gap =
      (std::reduce(reach.top.begin(), reach.top.begin() + known) - known * last) / std::max<size_t>(known - 1, 1);
  // Where tails are heavy, a channel that was quiet may yet fire like the others.
  const double quiet = (0.01 + 0.5 * std::pow(pooled.spread, 2) / std::sqrt(runs)) * pooled.reach;
  gap = tail.hard
            ? 0
            : std::max({gap, 0.25 * (top - usual),
                        (0.02 + 0.25 * pooled.spread + std::min(1.5, 200.0 * between / square(runs))) * (top - centre),
                        quiet});
  const std::array extremes{top + 1.5 * gap, top, last, std::min(usual, last)};
  const std::array chances{0.5 / runs, 1 / runs, (known - 1) / runs, (runs - known) / runs};
  for (size_t i = 0; i < Tail::points; ++i) {
    tail.extreme[i] = std::min<float>(extremes[i], bound);
    tail.chance[i] = chances[i];
  }
  // Values pile up at a hard bound.
  tail.decay =
      (top == last && tail.hard ? 0.003 : 1.0 / std::log(positions + 2)) * (std::max(usual - centre, gap) + 1e-20);
  return tail;
}

// In a run like those that were seen.
double clipped_energy(Tail tail, double edge) {
  tail.weight = 1;
  tail.chance[0] = 0;
  return tail.harm(edge);
}

// A flat region, such as a border or a blank page, is rounded the same way all over, which can cost a hundred times
// what independent errors would. One channel's trial is noisy, so it counts half, and the tensor's half.
void allow_for_alike_errors(std::vector<ChannelHarm>& harms, const Influence& influence, const TrialGrids& trial) {
  double independent = 0;
  for (const ChannelHarm& harm : harms) independent += harm.rounding;
  const double all_fine = std::reduce(influence.fine.begin(), influence.fine.end()) / independent,
               all_coarse = std::reduce(influence.coarse.begin(), influence.coarse.end()) / independent;
  for (const auto [c, harm] : std::views::enumerate(harms)) {
    const double fine = std::max(0.5, (all_fine + influence.fine[c] / harm.rounding) / 2),
                 coarse = std::max(0.5, (all_coarse + influence.coarse[c] / harm.rounding) / 2),
                 span = std::log(trial.coarse[c] / trial.fine[c]);
    harm.power = std::clamp(std::log(coarse / fine) * span / (span * span + 1), -0.5, 1.0);
    harm.anchor = std::sqrt(trial.coarse[c]) * std::sqrt(trial.fine[c]);
    harm.rounding *= std::sqrt(fine * coarse);
  }
}

// Clipped values all err to one side, and come in patches, such as the white in a photograph. At a hard bound their
// number hardly falls towards the extreme, though the tail's does.
void weigh_by_trial(Tail& tail, double edge, double loss) {
  if (const double energy = clipped_energy(tail, edge); energy > 1e-30)
    tail.weight = std::max<double>(tail.weight, std::min((tail.hard ? 3 : 1) * loss / energy, 1e30));
}

// The tails guess how many values pass an edge, and the histogram knows it for the tensor as a whole: this is its
// clipped energy over theirs, well inside the extreme.
double tail_correction(const std::vector<ChannelHarm>& harms, Tail ChannelHarm::* side, const std::vector<Bin>& bins,
                       double runs) {
  if (bins.empty()) return 1;  // only a table's range is known
  const double sign = side == &ChannelHarm::up ? 1 : -1,
               edge = 0.6 * sign * (sign > 0 ? bins.back() : bins.front()).value;
  double guessed = 0, seen = 0;
  for (const ChannelHarm& harm : harms) guessed += clipped_energy(harm.*side, edge);
  for (const Bin& bin : bins) seen += bin.count * square(std::max(sign * bin.value - edge, 0.0)) / runs;
  return edge > 0 && guessed > 0 ? std::clamp(seen / guessed, 0.1, 30.0) : 1;
}

// Other data wakes channels that these samples left quiet, the more likely the fewer they were. A channel that can be
// scaled up therefore keeps room for values that would give it a share of the mean effect, up to what the tensor has
// had.
void leave_room(std::vector<ChannelHarm>& harms, Tail ChannelHarm::* side, const ChannelStats& stats,
                const Influence& influence, const std::vector<bool>& scalable, float bound) {
  const double sign = side == &ChannelHarm::up ? 1 : -1, share = 200.0 / square(stats.runs);
  double effect = 0, widest = 0;
  for (size_t c = 0; c < harms.size(); ++c) {
    const double reach = (harms[c].*side).extreme[1] - sign * stats.mean(c);
    effect += influence.all[c] * square(reach) / harms.size();
    widest = std::max(widest, reach);
  }
  for (size_t c = 0; c < harms.size(); ++c) {
    Tail& tail = harms[c].*side;
    const double room = std::min(widest, std::sqrt(share * effect / (influence.all[c] + 1e-60)));
    if (scalable[c] && !tail.hard)
      tail.extreme[0] = std::clamp<float>(sign * stats.mean(c) + room, tail.extreme[0], bound);
  }
}

// Deep features are sparse: one that never fired in a few dozen samples may fire as strongly as any. How often that
// happens shows when each channel's most extreme run is left out. A channel is given the surprises of those that would
// then have looked no larger than it does, as one point with their second and fourth moments.
void expect_surprises(std::vector<ChannelHarm>& harms, Tail ChannelHarm::* side, const ChannelStats& stats,
                      const std::vector<bool>& scalable, float bound) {
  if (stats.runs < 2) return;
  const bool upper = side == &ChannelHarm::up;
  const auto top = [&](size_t c, size_t rank) -> double {
    return upper ? stats.channels[c].up.top[rank] - stats.mean(c) : stats.channels[c].down.top[rank] + stats.mean(c);
  };
  std::vector<std::array<double, 3>> others;  // reach without that run; sums of the powers of the surprises up to there
  for (size_t c = 0; c < harms.size(); ++c)
    others.push_back({top(c, 1), square(top(c, 0) - top(c, 1)), square(square(top(c, 0) - top(c, 1)))});
  std::ranges::sort(others);
  for (size_t i = 1; i < others.size(); ++i) {
    for (const size_t k : {1, 2}) others[i][k] += others[i - 1][k];
  }
  for (size_t c = 0; c < harms.size(); ++c) {
    Tail& tail = harms[c].*side;
    const size_t below =
        std::ranges::upper_bound(others, top(c, 0), {}, [](const auto& other) { return other[0]; }) - others.begin();
    const size_t count = std::max({below, others.size() / 8, size_t{1}});
    const double second = others[count - 1][1] / count, fourth = others[count - 1][2] / count;
    if (!scalable[c] || tail.hard || !(fourth > 1e-60)) continue;
    tail.far = std::min<float>(tail.extreme[1] + std::sqrt(fourth / second), bound);
    tail.far_chance = second * second / fourth / stats.runs;
    // These were counted, not guessed, so they need little of the wariness that is in the tail's weight.
    tail.far_chance /= std::max(1.0, wariness(stats) / 3);
  }
}

}  // namespace

TrialGrids trial_grids(const Observed& observed) {
  const float peak = std::max({-observed.histogram.low, observed.histogram.high, 1e-20F});
  TrialGrids trial;
  for (const auto& [c, channel] : std::views::enumerate(observed.stats.channels)) {
    const float high = channel.up.top[0], low = -channel.down.top[0], mean = observed.stats.mean(c);
    trial.fine.push_back(std::max(high - low, peak / 256) / 255);
    trial.coarse.push_back(peak / 127);
    trial.high.push_back(std::lerp(mean, high, 0.9F));
    trial.low.push_back(std::lerp(mean, low, 0.9F));
  }
  return trial;
}

double Tail::harm(double edge) const {
  const auto clipped = [&](double excess) {
    return square(excess) * std::min<double>(square(1 + excess / decay), most_values);
  };
  double sum = far > edge ? far_chance * clipped(far - edge) : 0;
  for (size_t i = 0; i < points && extreme[i] > edge; ++i) sum += chance[i] * clipped(extreme[i] - edge);
  return sum * weight;
}

Influence influence_on(const Evidence& evidence, const Site& site, const Node* reader) {
  if (evidence.target == Target::onnxruntime || reader != nullptr) return evidence.influence.at({site.tensor, reader});
  Influence total = influence_on(evidence, site, site.uses[0].node);
  for (const Index::Use& use : site.uses | std::views::drop(1)) {
    const Influence& more = evidence.influence.at({site.tensor, use.node});
    for (const auto part : {&Influence::all, &Influence::nonzero, &Influence::up, &Influence::down, &Influence::fine,
                            &Influence::coarse, &Influence::high, &Influence::low})
      std::ranges::transform(total.*part, more.*part, (total.*part).begin(), std::plus{});
  }
  return total;
}

std::vector<ChannelHarm> channel_harms(const Evidence& evidence, const Site& site, const std::vector<bool>& scalable) {
  const ChannelStats& stats = evidence.tensors.at(site.tensor).stats;
  const Influence influence = influence_on(evidence, site);
  const size_t count = stats.channels.size();
  Pooled up, down;
  double mean = 0;
  for (size_t c = 0; c < count; ++c) {
    up.add(stats.channels[c].up, stats.mean(c), stats);
    down.add(stats.channels[c].down, -stats.mean(c), stats);
    mean += influence.all[c] / count;
  }
  // A tensor that never went below zero has a reason not to.
  const bool positive = std::ranges::all_of(stats.channels, [](const Channel& c) { return c.down.top[0] <= 0; });
  const float least = positive ? std::max(site.least, 0.F) : site.least;

  std::vector<ChannelHarm> harms;
  for (size_t c = 0; c < count; ++c) {
    // A few probes can miss a channel's effect, so none counts as having no influence.
    const double prior = 1e-4 * mean + 1e-30, usual = (influence.all[c] + prior) * stats.runs / stats.positions;
    const double between = std::clamp(
        (stats.channels[c].means_squared / stats.positions - square(stats.mean(c))) / (stats.variance(c) + 1e-60), 0.0,
        1.0);
    const auto weight = [&](double tail) { return std::max(wariness(stats) * std::max(tail, usual), 1e-36); };
    harms.push_back(
        {(influence.nonzero[c] + prior) / 12,
         tail_of(stats.channels[c].up, stats, stats.mean(c), up, between, site.most, weight(influence.up[c])),
         tail_of(stats.channels[c].down, stats, -stats.mean(c), down, between, -least, weight(influence.down[c]))});
  }
  const TrialGrids trial = trial_grids(evidence.tensors.at(site.tensor));
  allow_for_alike_errors(harms, influence, trial);
  const std::vector<Bin> bins = evidence.tensors.at(site.tensor).histogram.bins();
  for (const auto& [side, bound] : {std::pair(&ChannelHarm::up, site.most), {&ChannelHarm::down, -least}}) {
    const double correction = tail_correction(harms, side, bins, stats.runs);
    // A channel with a range of its own is clipped in every run, not only where the whole tensor is at its extreme.
    for (size_t c = 0; c < count; ++c) {
      (harms[c].*side).weight *= scalable[c] ? 3.0 * std::max(correction, 1.0) : 0.5 * correction;
      const bool upper = side == &ChannelHarm::up;
      weigh_by_trial(harms[c].*side, upper ? trial.high[c] : -trial.low[c],
                     (upper ? influence.high : influence.low)[c]);
    }
    leave_room(harms, side, stats, influence, scalable, bound);
    expect_surprises(harms, side, stats, scalable, bound);

    for (ChannelHarm& harm : site.pad ? std::span(harms) : std::span<ChannelHarm>()) {
      for (float& extreme : (harm.*side).extreme) extreme = std::max(extreme, 0.F);  // the padding is in every run
    }
  }
  return harms;
}

double WeightHarm::evaluate(std::span<const double> gains, std::span<double> shrink, std::span<double> grow) const {
  const size_t width = inputs.size();
  std::vector<double> inverse(width);
  double of_rows = 0, of_inputs = 0;
  for (size_t j = 0; j < width; ++j) {
    inverse[j] = 1 / square(square(square(gains[j])));
    of_inputs += grow[j] = square(gains[j]) * inputs[j];
    shrink[j] = 0;
  }
  for (size_t k = 0; k < rows.size(); ++k) {
    const float* row = &eighth[k * width];
    const double sum = std::transform_reduce(inverse.begin(), inverse.end(), row, 1e-100);
    const double own = rows[k] * std::sqrt(std::sqrt(sum)), slope = own / sum / 4;
    of_rows += own;
    for (size_t j = 0; j < width; ++j) shrink[j] += slope * row[j];
  }
  for (size_t j = 0; j < width; ++j) {
    shrink[j] *= inverse[j] * of_inputs;
    grow[j] *= of_rows;
  }
  return of_rows * of_inputs;
}

std::vector<WeightHarm> weight_harms(const Evidence& evidence, size_t index) {
  const Layer& layer = evidence.layers[index];
  const std::vector<double>& influence = evidence.of_layers[index].influence;
  if (influence.empty()) return {};
  const WeightLayout& layout = *layer.layout;
  const std::vector<float> weights = to_rows(layout, evidence.subject.model.constant(*layer.node, 1)->values());
  const ChannelStats& stats = evidence.tensors.at(layer.node->inputs[0]).stats;
  const int64_t stride = (layout.outputs + 127) / 128;
  // Measured errors of weights are about twice what independent roundings would give, even once compensated.
  const double scale = 2.0 * layout.taps / (12 * 127 * 127);
  std::vector<WeightHarm> harms;
  for (int64_t group = 0; group < layout.groups; ++group) {
    WeightHarm& harm = harms.emplace_back(group * layout.inputs);
    for (int64_t j = 0; j < layout.inputs; ++j) {
      const size_t c = (harm.first_channel + j) % stats.channels.size();
      harm.inputs.push_back(scale * (stats.variance(c) + (layer.biased == nullptr ? 0.1 : 0) * square(stats.mean(c))));
    }
    const int64_t end = (group + 1) * layout.outputs;
    for (int64_t k = group * layout.outputs; k < end; k += stride) {
      const auto row = [&](int64_t at) {
        return std::span(weights).subspan(at * layout.row_size(), layout.row_size());
      };
      const auto largest = [&](int64_t at) {
        return std::ranges::fold_left(row(at), 1e-30F, [](float a, float b) { return std::max(a, std::abs(b)); });
      };
      double total = 0;
      for (int64_t at = k; at < std::min(k + stride, end); ++at) total += influence[at] * square(largest(at));
      harm.rows.push_back(total);
      const double unit = 1 / largest(k);
      for (const auto taps : row(k) | std::views::chunk(layout.taps)) {
        const auto add = [&](double sum, float w) { return sum + square(square(square(w * unit))); };
        harm.eighth.push_back(static_cast<float>(std::ranges::fold_left(taps, 1e-30, add)));
      }
    }
  }
  return harms;
}

}  // namespace tare
