#include "half/mend.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "half/convert.h"
#include "half/harm.h"
#include "model/layer.h"
#include "run/score.h"
#include "run/simulate.h"

namespace tare {
namespace {

constexpr int most_rounds = 12;
constexpr size_t traced_samples = 8;
constexpr double not_finite_db = -99;

// The first result that FP16 makes infinite or NaN, with its writer.
std::pair<const Node*, std::string> first_failure(const Subject& subject, const Model& half) {
  const Surveyor surveyor(with_half_rounding(half), subject.runtime);
  Survey seen;
  for_each_sample(subject.samples, subject.samples.held, subject.runtime, "finding FP16's overflow",
                  [&](size_t, const Sample& sample) {
                    Survey survey;
                    surveyor.run(sample, survey);
                    return [&seen, survey] { merge(seen, survey); };
                  });
  std::pair<const Node*, std::string> failure;
  for_each_node(subject.model.graph, [&](const Node& node) {
    for (const std::string& name : node.outputs) {
      const bool fails =
          seen.contains(name) && !seen[name].finite && subject.survey.contains(name) && subject.survey.at(name).finite;
      if (fails && failure.first == nullptr) failure = {&node, name};
    }
  });
  return failure;
}

// If the writer is FP32 already, an input reached it damaged, such as a divisor rounded to 0. The region then grows
// by the nearest FP16 nodes before it.
bool keep_failure(const Subject& subject, const Model& half, Fp32Nodes& fp32) {
  const auto [writer, tensor] = first_failure(subject, half);
  if (writer == nullptr) return false;
  const Index index(subject.model.graph);
  const std::string reason = fmt::format("'{}' is the first tensor that FP16 makes infinite or NaN", tensor);
  const size_t before = fp32.size();
  for (const Index::Use& use : index.readers(tensor)) fp32.try_emplace(use.node->name, reason);
  for (std::set<const Node*> level{writer}; !level.empty();) {
    std::set<const Node*> earlier;
    for (const Node* node : level) {
      fp32.try_emplace(node->name, reason);
      for (const std::string& input : node->inputs) earlier.insert(index.producer(input));
    }
    earlier.erase(nullptr);
    level = fp32.size() > before ? std::set<const Node*>{} : earlier;
  }
  return fp32.size() > before;
}

// What each node adds to the time in FP32: its share of the multiply-adds, and a little for its memory traffic.
std::unordered_map<std::string, double> node_costs(const Subject& subject) {
  std::unordered_map<std::string, double> costs;
  for_each_node(subject.model.graph, [&](const Node& node) {
    const auto shape = [&](const std::string& name) { return shape_of(subject.model, subject.survey, name); };
    const Shape* result = shape(node.outputs[0]);
    double& cost = costs[node.name] = 1;
    if (result == nullptr) return;
    cost += static_cast<double>(element_count(*result));
    if (is_layer(node) && shape(node.inputs[0]) != nullptr && shape(node.inputs[1]) != nullptr)
      cost += static_cast<double>(multiply_adds(node, *shape(node.inputs[0]), *shape(node.inputs[1]), *result));
  });
  // Each scattered node brings its own Casts, so a few large ones are better than many small ones.
  const double overhead = std::ranges::fold_left(costs | std::views::values, 0., std::plus{}) / 200;
  for (double& cost : costs | std::views::values) cost += overhead;
  return costs;
}

// Spares the roundings with the most harm for their cost, until only this share of the present harm is left.
bool keep_worst(const Subject& subject, const std::vector<HalfHarm>& harms, double share, Fp32Nodes& fp32) {
  const auto costs = node_costs(subject);
  const auto cost_of = [&](const HalfHarm& harm) {
    double cost = 0;
    for (const std::string& node : harm.nodes) cost += fp32.contains(node) ? 0 : costs.at(node);
    return cost;
  };
  std::vector<double> left(harms.size()), worth(harms.size());
  std::unordered_map<std::string, std::vector<size_t>> harms_at;
  const auto rate = [&](size_t i) {
    const double cost = cost_of(harms[i]);
    left[i] = cost > 0 ? harms[i].loss : 0;
    worth[i] = cost > 0 ? harms[i].loss / cost : -1;
  };
  for (size_t i = 0; i < harms.size(); ++i) {
    rate(i);
    for (const std::string& node : harms[i].nodes) harms_at[node].push_back(i);
  }
  const double total = std::ranges::fold_left(harms | std::views::transform(&HalfHarm::loss), 0., std::plus{});
  const double present = std::ranges::fold_left(left, 0., std::plus{});
  while (std::ranges::fold_left(left, 0., std::plus{}) > present * share) {
    const HalfHarm& worst = harms[std::ranges::max_element(worth) - worth.begin()];
    const auto reason =
        fmt::format("rounding '{}' makes {:.2g}% of FP16's error", worst.tensor, 100 * worst.loss / total);
    for (const std::string& node : worst.nodes) {
      if (fp32.try_emplace(node, reason).second) std::ranges::for_each(harms_at[node], rate);
    }
  }
  return present > 0;
}

}  // namespace

Observation survey_all(Subject& subject) {
  const Surveyor surveyor(subject.model, subject.runtime);
  return observe_samples(subject.samples, subject.runtime, {}, [&](size_t, const Sample& sample) -> Merge {
    Survey seen;
    surveyor.run(sample, seen);
    return [&subject, seen = std::move(seen)] { merge(subject.survey, seen); };
  });
}

void mend_half(const Subject& subject, Fp32Nodes& fp32, double goal_db, size_t samples) {
  // The samples that verify the result take no part in this.
  Subject trial = subject;
  trial.samples.held = first_of(subject.samples.fit, samples) | std::ranges::to<std::vector>();
  const Scorer scorer(trial);
  std::vector<HalfHarm> harms;
  for (int round = 0; round < most_rounds; ++round) {
    const Model half = to_half(trial.model, trial.survey, fp32, false);
    const Score score = scorer.score(half, Kernels::as_written, "trying FP16");
    const double db = std::ranges::min(score.outputs, {}, &Fidelity::sqnr_db).sqnr_db;
    if (db >= goal_db) return;
    if (db > not_finite_db || !keep_failure(trial, half, fp32)) {
      if (harms.empty()) harms = measure_half_harm(trial, first_of(score.worst_first, traced_samples));
      // The estimate is rough, so aim a little further, but let a real run confirm each 6 dB.
      if (!keep_worst(trial, harms, std::max(0.25, 0.75 * std::pow(10, (db - goal_db) / 10)), fp32)) return;
    }
    close_gaps(trial.model, trial.survey, fp32);
  }
}

}  // namespace tare
