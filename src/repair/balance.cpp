#include "repair/balance.h"

#include <algorithm>
#include <numeric>

namespace tare {
namespace {

// One channel of one site.
struct Member {
  ChannelHarm harm;
  size_t site, group;
  int gain, offset;  // variables; 0 is pinned
  bool inverse, floored;
  float ceiling;
};

using Members = std::vector<const Member*>;

// Sites that share a grid.
struct Group {
  double step = 0;
  int zero = 128;
  Members members;
};

struct Gain {
  double value = 1, least = 1.0 / 16, most = 1;
  double shrink = 0, grow = 0;  // of the weights that read it
  Members members;
  bool shared = false;  // by several groups
  bool paired = false;  // some members take its reciprocal
};

struct Offset {
  double value = 0;
  Members members;
};

struct Problem {
  bool symmetric;
  std::vector<Member> members;
  std::vector<Group> groups;  // at the index of their first site
  std::vector<size_t> group_of;
  std::vector<Gain> gains;
  std::vector<Offset> offsets;
  std::vector<int> floor_site;  // for each floor, a site that sees it, or -1 if it cannot be used

  double step(const Member& m) const {
    return m.inverse ? groups[m.group].step * gains[m.gain].value : groups[m.group].step / gains[m.gain].value;
  }
  // How far a channel was seen to reach from its offset.
  double above(const Member& m) const { return m.harm.up.extreme[1] - offsets[m.offset].value; }
  double below(const Member& m) const { return m.harm.down.extreme[1] + offsets[m.offset].value; }
  double low_edge(const Member& m) const {
    return m.floored ? 0 : offsets[m.offset].value - groups[m.group].zero * step(m);
  }
  double harm(const Member& m) const {
    const double d = step(m), low = low_edge(m), high = low + 255 * d;
    return m.harm(d, low, high) + (high > m.ceiling * 1.001 ? 1e30 * high / m.ceiling : 0);
  }
  double harm(const Members& some) const {
    return std::ranges::fold_left(some, 0.0, [&](double sum, const Member* m) { return sum + harm(*m); });
  }
};

// Moves `value` up or down for as long as the cost falls.
template <class Value, class Move, class Cost>
void descend(Value& value, const Move& move, const Cost& cost) {
  double best = cost();
  for (const int direction : {1, -1}) {
    bool moved = false;
    for (int i = 0; i < 16; ++i, moved = true) {
      const Value before = std::exchange(value, move(value, direction));
      if (const double now = cost(); now < best) {
        best = now;
        continue;
      }
      value = before;
      break;
    }
    if (moved) return;
  }
}

// A floor needs a symmetric grid to lie on, and must not cut off negative values. Its sites must share their step.
void tie_floors(Problem& p, const Evidence& evidence, const std::vector<Site>& sites, const Flow& flow, bool allowed) {
  const auto for_each_floor = [&](const auto& visit) {
    for (size_t i = 0; i < sites.size(); ++i) {
      for (size_t c = 0; c < flow.sites[i].ids.size(); ++c) {
        if (const int offset = flow.offset[flow.sites[i].ids[c]]; flow.floor[offset]) visit(i, c, offset);
      }
    }
  };
  std::vector<bool> barred(flow.offset.size(), !allowed);
  for_each_floor([&](size_t i, size_t c, int offset) {
    if (evidence.tensors.at(sites[i].tensor).stats.channels[c].down.top[0] > 0) barred[offset] = true;
  });
  p.floor_site.assign(flow.offset.size(), -1);
  for_each_floor([&](size_t i, size_t, int offset) {
    if (barred[offset]) return;
    if (p.floor_site[offset] < 0) p.floor_site[offset] = static_cast<int>(i);
    const auto [first, second] = std::minmax({p.group_of[i], p.group_of[p.floor_site[offset]]});
    if (first != second) std::ranges::replace(p.group_of, second, first);
  });
}

Problem pose(const Evidence& evidence, const std::vector<Site>& sites, const Flow& flow, bool equalize) {
  Problem p{.symmetric = evidence.target != Target::onnxruntime};
  p.groups.resize(sites.size());
  p.gains.resize(flow.gain.size());
  p.offsets.resize(flow.gain.size());
  for (const Site& site : sites) p.group_of.push_back(site.tie);
  tie_floors(p, evidence, sites, flow, equalize && p.symmetric);
  for (size_t i = 0; i < sites.size(); ++i) {
    if (sites[i].exact) continue;
    std::vector<bool> scalable;
    for (const int id : flow.sites[i].ids) scalable.push_back(equalize && flow.gain[id] != 0);
    for (const auto& [harm, id] : std::views::zip(channel_harms(evidence, sites[i], scalable), flow.sites[i].ids)) {
      const int offset = equalize ? flow.offset[id] : 0;
      p.members.push_back({harm, i, p.group_of[i], equalize ? flow.gain[id] : 0, flow.floor[offset] ? 0 : offset,
                           flow.inverse[id], p.floor_site[offset] >= 0, flow.ceilings[i]});
    }
  }
  for (const Member& m : p.members) {
    p.groups[m.group].members.push_back(&m);
    if (m.offset != 0) p.offsets[m.offset].members.push_back(&m);
    if (m.gain == 0) continue;
    Gain& gain = p.gains[m.gain];
    gain.members.push_back(&m);
    gain.shared |= gain.members[0]->group != m.group;
    gain.paired |= m.inverse;
    gain.most = std::clamp(8192.0 / flow.peak[m.gain], 1.0, 256.0);  // far from FP16's limit
  }
  return p;
}

// Gains bring an outlying channel to the size of the others, so where all have one, the zero point suits the usual
// channel. The descent would not find that: behind a GELU, an outlier alone leaves no level for the negative values.
int first_zero(const Problem& p, const Group& group) {
  double up = 1e-30, down = 0, usual = 0;
  for (const Member* m : group.members) {
    const double above = std::max(p.above(*m), 1e-30), below = std::max(p.below(*m), 0.0);
    std::tie(up, down) = std::pair(std::max(up, above), std::max(down, below));
    usual += below / (above + below) / group.members.size();
  }
  const bool scalable = !std::ranges::contains(group.members, 0, &Member::gain);
  return std::min<int>(std::lround(255 * (scalable ? usual : down / (up + down))), 254);
}

// Grids that clip nothing seen, centred offsets, and gains most of the way to equal ranges.
void start(Problem& p) {
  const auto needed = [&](const Member& m) {
    const int zero = m.floored ? 0 : p.groups[m.group].zero;
    const double gain = m.inverse ? 1 / p.gains[m.gain].value : p.gains[m.gain].value;
    return std::max({gain * p.above(m) / std::max(255 - zero, 1), gain * p.below(m) / std::max(zero, 1), 1e-30});
  };
  for (Offset& offset : p.offsets) {
    if (!offset.members.empty()) offset.value = (p.above(*offset.members[0]) - p.below(*offset.members[0])) / 2;
  }
  // Queries and keys meet in the middle.
  for (Gain& gain : p.gains) {
    std::array<double, 2> reach{};
    for (const Member* m : gain.members) reach[m->inverse] = std::max(reach[m->inverse], needed(*m));
    if (gain.paired && reach[0] > 0)
      gain.value = std::clamp(std::sqrt(reach[1] / reach[0]), gain.least, gain.most = std::min(gain.most, 16.0));
  }
  for (Group& group : p.groups) {
    if (!p.symmetric) group.zero = first_zero(p, group);
    double cap = INFINITY;
    for (const Member* m : group.members) {
      group.step = std::max(group.step, needed(*m));
      if (m->gain == 0) cap = std::min<double>(cap, m->ceiling / (255 - (m->floored ? 0 : group.zero)));
    }
    group.step = std::min(group.step > 1e-30 ? group.step : 1.0 / 128, cap);  // any step serves a dead tensor
  }
  for (Gain& gain : p.gains) {
    double room = INFINITY, least = 0;
    for (const Member* m : gain.members) {
      const Group& group = p.groups[m->group];
      room = std::min(room, group.step / needed(*m));
      least = std::max(least, group.step * (255 - (m->floored ? 0 : group.zero)) / m->ceiling);
    }
    if (!gain.members.empty() && !gain.paired)
      gain.value = std::max(std::min({std::pow(room, 0.5), 4.0, gain.most}), least);
  }
}

// For each layer, the gain variable of each input channel.
std::vector<std::vector<int>> input_gains(const Evidence& evidence, const std::vector<Site>& sites, const Flow& flow) {
  std::vector<std::vector<int>> gains(evidence.layers.size());
  for (size_t i = 0; i < sites.size(); ++i) {
    for (const size_t owner : sites[i].owners) {
      const Layer& layer = evidence.layers[owner];
      if (!layer.layout || layer.node->inputs[0] != sites[i].tensor ||
          !std::ranges::contains(sites[i].uses, layer.node, &Index::Use::node))
        continue;
      gains[owner].assign(layer.layout->groups * layer.layout->inputs, 0);
      if (flow.sites[i].shape != input_channels(layer, evidence.subject.survey)) continue;
      std::ranges::transform(flow.sites[i].ids, gains[owner].begin(), [&](int id) { return flow.gain[id]; });
    }
  }
  return gains;
}

// Returns each layer's harm, and tells each gain how that changes with it.
std::vector<double> weigh(Problem& p, const WeightHarms& weights, const std::vector<std::vector<int>>& inputs) {
  for (Gain& gain : p.gains) gain.shrink = gain.grow = 0;
  std::vector<double> harms(weights.size()), values, shrink, grow;
  for (size_t layer = 0; layer < weights.size(); ++layer) {
    for (const WeightHarm& harm : weights[layer]) {
      const auto ids = std::span(inputs[layer]).subspan(harm.first_channel, harm.inputs.size());
      for (auto* list : {&values, &shrink, &grow}) list->resize(ids.size());
      std::ranges::transform(ids, values.begin(), [&](int id) { return p.gains[id].value; });
      harms[layer] += harm.evaluate(values, shrink, grow);
      for (size_t j = 0; j < ids.size() && ids.size() > 1; ++j) {
        p.gains[ids[j]].shrink += shrink[j];
        p.gains[ids[j]].grow += grow[j];
      }
    }
  }
  return harms;
}

void move_gain(Problem& p, Gain& gain, double factor) {
  const double from = gain.value;
  const auto move = [&](double value, int way) {
    return std::clamp(way > 0 ? value * factor : value / factor, gain.least, std::max(gain.most, from));
  };
  descend(gain.value, move, [&] {
    const double t2 = gain.value * gain.value / (from * from);
    return p.harm(gain.members) + gain.shrink / (t2 * t2 * t2 * t2) + gain.grow * t2;
  });
}

// Gains that belong to this group alone move with its step, so that their channels do not hold it back.
void move_grid(Problem& p, Group& group, double factor) {
  Members bound;
  std::set<int> carried;
  for (const Member* m : group.members) {
    const Gain& gain = p.gains[m->gain];
    if (m->gain != 0 && !gain.shared && !gain.paired && std::isinf(m->ceiling)) {
      carried.insert(m->gain);
    } else {
      bound.push_back(m);
    }
  }
  const double from = group.step;
  descend(
      group.step, [&](double step, int way) { return way > 0 ? step * factor : step / factor; },
      [&] { return p.harm(bound); });
  for (const int id : carried)
    p.gains[id].value = std::clamp(p.gains[id].value * group.step / from, p.gains[id].least,
                                   std::max(p.gains[id].most, p.gains[id].value));
  const auto is_signed = [&](const Member* m) { return p.below(*m) > 0; };
  if (p.symmetric || std::ranges::none_of(group.members, is_signed)) return;  // a Relu needs a zero point of 0 to fuse
  const int stride = static_cast<int>(std::ceil((factor - 1) * 24));
  descend(
      group.zero, [&](int zero, int way) { return std::clamp(zero + way * stride, 0, 255); },
      [&] { return p.harm(group.members); });
}

// Zero is a common value, and belongs on the grid. So do all 256 levels of an image, which lie between hard bounds.
void snap(Problem& p, Target target) {
  for (Group& group : p.groups) group.step = storable_scale(group.step, target);
  for (const Member& m : p.members) {
    const double low = -m.harm.down.extreme[0], span = m.harm.up.extreme[0] - low;
    const bool alone = p.gains[m.gain].members.size() == 1 && !m.inverse &&
                       ((m.floored && low == 0) || p.offsets[m.offset].members.size() == 1);
    if (alone && m.harm.up.hard && m.harm.down.hard && std::abs(255 * p.step(m) / span - 1) < 0.4) {
      p.gains[m.gain].value = p.groups[m.group].step * 255 / span;
      if (!m.floored) p.offsets[m.offset].value = low + p.groups[m.group].zero * p.step(m);
    } else if (m.offset != 0 && p.offsets[m.offset].members[0] == &m) {
      p.offsets[m.offset].value = std::round(p.offsets[m.offset].value / p.step(m)) * p.step(m);
    }
  }
}

}  // namespace

double Balance::total() const {
  return std::reduce(site_harm.begin(), site_harm.end()) + std::reduce(weight_harm.begin(), weight_harm.end());
}

Balance balance(const Evidence& evidence, const std::vector<Site>& sites, const Flow& flow, const WeightHarms& weights,
                bool equalize) {
  Problem p = pose(evidence, sites, flow, equalize);
  const auto inputs = input_gains(evidence, sites, flow);
  start(p);
  for (const double octaves : {2, 2, 4, 4, 4, 8, 8, 8, 16, 16}) {
    const double factor = std::exp2(1 / octaves);
    if (equalize) weigh(p, weights, inputs);
    for (Gain& gain : p.gains) {
      if (!gain.members.empty()) move_gain(p, gain, factor);
    }
    for (Offset& offset : p.offsets) {
      if (offset.members.empty()) continue;
      const double stride = (factor - 1) * 48 * p.step(*offset.members[0]);
      descend(
          offset.value, [&](double value, int way) { return value + way * stride; },
          [&] { return p.harm(offset.members); });
    }
    for (Group& group : p.groups) move_grid(p, group, factor);
  }
  snap(p, evidence.target);

  Balance result{.site_harm = std::vector<double>(sites.size()), .weight_harm = weigh(p, weights, inputs)};
  for (const size_t group : p.group_of)
    result.grids.push_back({static_cast<float>(p.groups[group].step), p.groups[group].zero});
  result.edges.resize(sites.size());
  for (const Member& m : p.members) {
    result.site_harm[m.site] += p.harm(m);
    result.edges[m.site].low.push_back(p.low_edge(m));
    result.edges[m.site].high.push_back(p.low_edge(m) + 255 * p.step(m));
  }
  for (size_t id = 0; id < flow.gain.size(); ++id) {
    const double gain = std::pow(p.gains[flow.gain[id]].value, flow.inverse[id] ? -1 : 1);
    const int floor = p.floor_site[flow.offset[id]];
    result.gain.push_back(gain);
    result.offset.push_back(floor >= 0 ? 128 * result.grids[floor].step / gain : p.offsets[flow.offset[id]].value);
  }
  return result;
}

}  // namespace tare
