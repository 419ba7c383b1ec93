#include "compare/measure.h"

#include <algorithm>

#include "base/fail.h"
#include "model/layer.h"

#include "stats/channels.h"

namespace tare {
namespace {

constexpr size_t drift_samples = 8;

Measured measure(const Subject& subject, const std::vector<OutputView>& views, const Names& drift_names,
                 const CompareOptions& options, const std::function<BothRuns(size_t place, const Sample&)>& work) {
  const Samples& samples = subject.samples;
  Measured measured{.losses = std::vector<double>(samples.fit.size(), -1)};
  std::vector<OutputTally> totals(views.size());
  for_each_sample(samples, samples.fit, subject.runtime, "comparing", [&](size_t place, const Sample& sample) {
    BothRuns outcome = work(place, sample);
    std::vector<OutputTally> tallies;
    double loss = 0;
    for (size_t i = 0; i < views.size(); ++i) {
      tallies.push_back(
          tally_output(views[i], outcome.want[i], outcome.got[i], samples.data.label(samples.fit[place]), options));
      if (i < subject.views.size()) loss += typical_loss(views[i], tallies[i].difference);
    }
    return [&, place, loss, tallies = std::move(tallies), drifts = std::move(outcome.drifts)] {
      measured.losses[place] = loss;
      for (size_t i = 0; i < totals.size(); ++i) totals[i].add(tallies[i]);
      for (size_t i = 0; i < drifts.size(); ++i) measured.drifts[drift_names[i]].add(drifts[i]);
    };
  });
  const auto usable = static_cast<double>(count_usable(samples, samples.fit));
  for (size_t i = 0; i < views.size(); ++i) {
    measured.plain_signals.push_back(totals[i].difference.raw.signal / usable);
    measured.outputs.push_back(output_error(views[i], totals[i]));
    measured.outputs[i].measured = std::ranges::contains(subject.views, views[i].name, &OutputView::name);
  }
  return measured;
}

Names names_of(const std::vector<OutputView>& views) {
  return views | std::views::transform(&OutputView::name) | std::ranges::to<Names>();
}

// The latest activation that each layer, and each other node that is charged with something, reads in both models.
struct Taps {
  Names nodes;
  std::vector<Names> reference, other;
  std::vector<Shape> channels;
};

Shape channels_read(const Model& model, const Node& node, const Shape& shape) {
  if (shape.size() < 2) return {};
  if (node.is("MatMul") && shape.size() == 4 && model.constant(node, 1) == nullptr) return {1, shape[1], 1, shape[3]};
  const int axis = is_layer(node) ? input_channel_axis(node, shape.size()) : shape.size() == 3 ? 2 : 1;
  return along(shape.size(), axis, shape[axis]);
}

Taps choose_taps(const Subject& subject, const Alignment& alignment) {
  std::unordered_set<std::string> charged;
  for (const ErrorSource& source : alignment.stripped.sources) charged.insert(source.node);
  std::unordered_map<std::string, size_t> turns;  // when each FP32 activation is written; 0 for all else
  const auto note = [&](const std::string& name) {
    if (subject.survey.contains(name) && subject.survey.at(name).type == DType::f32)
      turns.emplace(name, turns.size() + 1);
  };
  std::ranges::for_each(subject.model.graph.inputs, note, &Value::name);
  for_each_node(subject.model.graph, [&](const Node& node) { std::ranges::for_each(node.outputs, note); });
  Taps taps;
  for_each_node(alignment.simulated.graph, [&](const Node& node) {
    const auto pair = alignment.pairs.find(node.name);
    if (pair == alignment.pairs.end() || !(is_layer(node) || charged.contains(node.name))) return;
    const Node& theirs = *pair->second;
    const auto places =
        std::views::iota(size_t{0}, is_layer(node) ? 1 : std::min(node.inputs.size(), theirs.inputs.size()));
    const auto latest = std::ranges::max_element(places, {}, [&](size_t i) { return turns[theirs.inputs[i]]; });
    const auto seen = latest == places.end() ? subject.survey.end() : subject.survey.find(theirs.inputs[*latest]);
    if (seen == subject.survey.end() || seen->second.type != DType::f32) return;
    taps.nodes.push_back(node.name);
    taps.reference.push_back({theirs.inputs[*latest]});
    taps.other.push_back({node.inputs[*latest]});
    taps.channels.push_back(alignment.rescaled ? channels_read(subject.model, theirs, seen->second.shape) : Shape{});
  });
  return taps;
}

}  // namespace

std::vector<OutputView> all_views(const Subject& subject) {
  std::vector<OutputView> views = subject.views;
  for (const Value& output : subject.model.graph.outputs) {
    if (output.type != DType::unknown && output.type != DType::string &&
        !std::ranges::contains(views, output.name, &OutputView::name))
      views.push_back({output.name});
  }
  return views;
}

Sample translated(const Sample& sample, const Model& from, const Model& to) {
  Sample result;
  for (size_t i = 0; i < to.graph.inputs.size(); ++i) {
    const Value& input = to.graph.inputs[i];
    result[input.name] =
        cast(sample.at(sample.contains(input.name) ? input.name : from.graph.inputs.at(i).name), input.type);
  }
  return result;
}

Measured measure_models(const Subject& subject, const Alignment& alignment, const Names& partners,
                        const CompareOptions& options) {
  const std::vector<OutputView> views = all_views(subject);
  const Taps taps = choose_taps(subject, alignment);
  std::array<std::optional<Session>, 2> sessions;
  parallel_for(subject.runtime, "loading", 2, [&](size_t which) {
    sessions[which].emplace(which == 0 ? with_taps(with_outputs(subject.model, names_of(views)), taps.reference)
                                       : with_taps(with_outputs(alignment.simulated, partners), taps.other),
                            subject.runtime);
  });
  const auto run = [&subject, &alignment, sessions, taps](const Sample& sample, bool within) {
    BothRuns outcome;
    if (within) outcome.drifts.resize(taps.nodes.size());
    std::vector<Tensor> kept(outcome.drifts.size());
    // In a loop's body, the first turn counts.
    outcome.want = sessions[0]->run(sample, [&](size_t id, std::span<const Tensor> read) {
      if (id < kept.size() && kept[id].type == DType::unknown)
        kept[id] = make_tensor(read[0].shape, to_vector<float>(read[0]));
      return Tensor{};
    });
    outcome.got = sessions[1]->run(
        translated(sample, subject.model, alignment.simulated), [&](size_t id, std::span<const Tensor> read) {
          if (id < kept.size())
            outcome.drifts[id].add(drift_of(std::exchange(kept[id], {}), read[0], taps.channels[id]));
          return Tensor{};
        });
    return outcome;
  };
  const auto window = [&own = subject.model, &other = alignment.simulated](const Sample& sample, size_t place) {
    const bool both = crop(translated(sample, own, other), other.graph.inputs, place).part < 1;
    return both ? crop(sample, own.graph.inputs, place) : Cropped{sample};
  };
  Measured measured = measure(subject, views, taps.nodes, options, [&](size_t place, const Sample& sample) {
    if (place >= drift_samples) return run(sample, false);
    const Cropped cropped = window(sample, place);
    BothRuns within = run(cropped.sample, true);
    if (cropped.part == 1) return within;
    BothRuns whole = run(sample, false);
    whole.drifts = std::move(within.drifts);
    return whole;
  });
  measured.window = window;
  measured.rerun = std::bind_back(run, false);
  return measured;
}

Measured measure_saved(const Subject& subject, const Model& model, const Saved& saved, const Names& inner,
                       const CompareOptions& options) {
  const Sample first = saved.load(0);
  std::vector<OutputView> views = all_views(subject);
  std::erase_if(views, [&](const OutputView& view) { return !first.contains(view.name); });
  Names names = names_of(views);
  names.append_range(inner);
  const Session session(with_outputs(model, names), subject.runtime);
  return measure(subject, views, inner, options, [&](size_t place, const Sample& sample) {
    const Sample given = saved.load(subject.samples.fit[place]);
    BothRuns outcome{session.run(sample)};
    for (size_t i = 0; i < names.size(); ++i) {
      const Tensor& want = outcome.want[i];
      if (!given.contains(names[i]))
        fail("{} lacks '{}' for this sample. Save the outputs again.", options.outputs.string(), names[i]);
      Tensor& got = outcome.got.emplace_back(given.at(names[i]));
      if (got.shape.size() != want.shape.size() && got.size() == want.size()) got.shape = want.shape;
      if (i >= views.size()) outcome.drifts.push_back(drift_of(want, cast(got, DType::f32)));
    }
    return outcome;
  });
}

}  // namespace tare
