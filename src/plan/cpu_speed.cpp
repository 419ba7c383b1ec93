#include "plan/cpu_speed.h"

#include <algorithm>
#include <chrono>

#include "plan/sites.h"

namespace tare {
namespace {

// For each value that changes between a float and an integer layer: rounding, and two changes of layout.
constexpr double boundary_nanoseconds = 0.6;

double elements(const Subject& subject, const std::string& tensor) {
  return subject.survey.contains(tensor) ? element_count(subject.survey.at(tensor).shape) : 0;
}

LayerTime in_cache(const Subject& subject, const Layer& layer) {
  const double results = elements(subject, layer.node->outputs[0]), inputs = elements(subject, layer.node->inputs[0]),
               work = layer.multiply_adds;
  const auto padded = [&](int64_t block) {
    const int64_t outputs = layer.layout && layer.node->is("Conv") ? layer.layout->outputs : block;
    const int64_t computed = (outputs + block - 1) / block * block;
    return work * computed / outputs;
  };
  const WeightLayout layout = layer.layout.value_or(WeightLayout{1, 0, 16, 1});
  if (layout.groups > 1 && layout.inputs == 1)
    return {0.028 * work + 0.12 * results + 0.05 * inputs,
            layout.rows() % 16 == 0 ? 0.036 * work + 0.33 * results + 0.025 * inputs : 0.14 * work};
  if (layout.groups > 1) return {0.027 * work, 0.03 * work};
  // One row is bound by reading the weights, which are a quarter of the size.
  if (results == layout.rows()) return {0.085 * work, 0.035 * work + 2000};
  if (layout.inputs <= 4)
    return {0.021 * padded(8) + 0.15 * results + 0.34 * inputs,
            0.0176 * padded(16) + 0.43 * results + 1.3 * inputs + 2000};
  const bool wide = layout.taps > 1;
  return {0.0205 * padded(8) + (wide ? 0.45 : 0.075) * results + 0.07 * inputs,
          0.0105 * padded(16) + (wide ? 0.75 : 0.19) * results + 0.04 * inputs + 2000};
}

// A large float result does not fit the core's cache, and is written to the shared one.
LayerTime estimate(const Subject& subject, const Layer& layer) {
  constexpr double cached_values = 1 << 18;
  LayerTime time = in_cache(subject, layer);
  time.in_float += 0.1 * std::max(elements(subject, layer.node->outputs[0]) - cached_values, 0.0);
  return time;
}

// The layer alone, on constant values: in float, or from integers to integers.
std::pair<Model, Sample> alone(const Subject& subject, const Node& original, bool integer) {
  Model model{.opset = subject.model.opset};
  Editor editor(model);
  std::vector<Node>& nodes = model.graph.nodes;
  const auto filled = [](const Shape& shape, DType type) {
    return cast(make_tensor(shape, std::vector(element_count(shape), 1.F)), type);
  };
  const auto convert = [&](const char* op, const std::string& tensor, DType type) {
    return integer ? editor.add(nodes, op, op,
                                {tensor, editor.scalar(1),
                                 editor.constant("zero", make_tensor({}, std::vector<uint8_t>(1), type))})
                   : tensor;
  };
  Sample sample;
  Names inputs;
  for (const std::string& factor : std::span(original.inputs).first(2)) {
    const bool fixed = subject.model.constant(factor) != nullptr;
    const DType type = !integer ? DType::f32 : fixed && !inputs.empty() ? DType::i8 : DType::u8;
    const Tensor value = filled(*shape_of(subject.model, subject.survey, factor), type);
    const std::string name = fixed ? editor.constant("weight", value) : editor.fresh("input");
    if (!fixed) model.graph.inputs.push_back({name, type, (sample[name] = value).shape});
    inputs.push_back(convert("DequantizeLinear", name, type));
  }
  const std::string result = editor.add(nodes, "layer", original.op, inputs, original.attributes);
  model.graph.outputs.push_back({convert("QuantizeLinear", result, DType::u8), integer ? DType::u8 : DType::f32});
  return {model, sample};
}

double least_time(const Subject& subject, const Node& layer, bool integer) {
  const auto [model, sample] = alone(subject, layer, integer);
  const Session session(model, subject.runtime, Kernels::integer);
  double least = INFINITY;
  for (int run = 0; run < 8; ++run) {
    const auto start = std::chrono::steady_clock::now();
    session.run(sample);
    least = std::min(least, std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count());
  }
  return least;
}

using Capacities = std::vector<std::map<size_t, double>>;

// Pushes flow along shortest paths until none is left, and returns the nodes that the source still reaches. The last
// two are the source and the sink. What is left of the capacities may be added to, and used again.
std::vector<bool> source_side(Capacities& room) {
  const size_t source = room.size() - 2, sink = source + 1;
  while (true) {
    std::vector<bool> reached(room.size());
    std::vector<size_t> queue{source}, from(room.size());
    reached[source] = true;
    for (size_t i = 0; i < queue.size() && !reached[sink]; ++i) {
      for (const auto& [next, left] : room[queue[i]]) {
        if (left < 1 || reached[next]) continue;
        reached[next] = true;
        from[queue.emplace_back(next)] = queue[i];
      }
    }
    if (!reached[sink]) return {reached.begin(), reached.end() - 2};
    double flow = INFINITY;
    for (size_t at = sink; at != source; at = from[at]) flow = std::min(flow, room[from[at]][at]);
    for (size_t at = sink; at != source; at = from[at]) {
      room[from[at]][at] -= flow;
      room[at][from[at]] += flow;
    }
  }
}

Capacities costs_of(const Subject& subject, const std::vector<Layer>& layers, const Choice& int8,
                    const std::vector<LayerTime>& times) {
  std::set<std::string> in_integers;
  for (const Site& site : place_sites(subject.model, subject.survey, layers, int8, Target::onnxruntime)) {
    if (site.whole) in_integers.insert(site.tensor);
  }
  // Cutting a layer from the source makes it float, and cutting it from the sink INT8.
  const size_t source = layers.size(), sink = source + 1;
  Capacities costs(layers.size() + 2);
  std::vector<bool> feeds_integers(layers.size());
  for (const auto& [i, before] : std::views::enumerate(layers_before(subject.model, layers))) {
    const Node& node = *layers[i].node;
    const double boundary =
        boundary_nanoseconds * (elements(subject, node.inputs[0]) + elements(subject, node.inputs[1]));
    const bool joined = in_integers.contains(node.inputs[0]);
    costs[source][i] = times[i].in_float;
    costs[i][sink] = int8[i] ? times[i].in_int8 + (joined ? 0 : boundary / 2) : INFINITY;
    for (const size_t other : joined ? before : std::vector<size_t>{}) {
      costs[i][other] = costs[other][i] = boundary / before.size();
      feeds_integers[other] = true;
    }
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!feeds_integers[i]) costs[i][sink] += boundary_nanoseconds / 2 * elements(subject, layers[i].node->outputs[0]);
  }
  return costs;
}

// A whole region can leave at one price, and a budget may need only part of it. So this adds the choices on the way
// to `goal`, each without the layer whose leaving costs least.
void walk_to(const Choice& goal, const Capacities& costs, std::vector<Choice>& choices) {
  const size_t source = goal.size(), sink = source + 1;
  for (Choice now = choices.back(); now != goal; choices.push_back(now)) {
    std::pair<double, size_t> cheapest{INFINITY, sink};
    for (size_t i = 0; i < goal.size(); ++i) {
      if (!now[i] || goal[i]) continue;
      double change = costs[source].at(i) - costs[i].at(sink);
      for (const auto& [other, cost] : costs[i])
        change += other >= source ? 0 : now[other] ? costs[other].at(i) : -cost;
      cheapest = std::min(cheapest, {change, i});
    }
    now[cheapest.second] = false;
  }
}

}  // namespace

std::vector<LayerTime> estimate_times(const Subject& subject, const std::vector<Layer>& layers) {
  return layers | std::views::transform([&](const Layer& layer) { return estimate(subject, layer); }) |
         std::ranges::to<std::vector>();
}

std::vector<LayerTime> measure_times(const Subject& subject, const std::vector<Layer>& layers, const Choice& int8) {
  std::vector<LayerTime> times(layers.size());
  std::map<std::vector<Shape>, LayerTime> known;
  Runtime alone = subject.runtime;
  alone.threads = 1;
  parallel_for(alone, "timing layers", layers.size(), [&](size_t i) {
    if (!int8[i]) return;
    const Node& node = *layers[i].node;
    const auto shape = [&](const std::string& tensor) { return *shape_of(subject.model, subject.survey, tensor); };
    const auto [entry, is_new] = known.try_emplace(
        {shape(node.inputs[0]), shape(node.inputs[1]), shape(node.outputs[0]), node.integers("dilations")});
    if (is_new) entry->second = {least_time(subject, node, false), least_time(subject, node, true)};
    times[i] = entry->second;
  });
  return times;
}

Choice fastest_on_cpu(const Subject& subject, const std::vector<Layer>& layers, const Choice& int8,
                      const std::vector<LayerTime>& times) {
  Capacities costs = costs_of(subject, layers, int8, times);
  return source_side(costs);
}

std::vector<Choice> fastest_for_each_error(const Subject& subject, const std::vector<Layer>& layers, const Choice& int8,
                                           const std::vector<LayerTime>& times,
                                           const std::vector<double>& error_shares) {
  Capacities costs = costs_of(subject, layers, int8, times);
  const double total = std::ranges::fold_left(times | std::views::transform(&LayerTime::in_float), 1.0, std::plus{});
  std::vector<Choice> choices{int8};
  for (int step = -50; step < 100 && std::ranges::contains(choices.back(), true); ++step) {
    const double rise = 0.1 * total * std::pow(1.1, step);  // of the price of the whole error
    for (size_t i = 0; i < layers.size(); ++i) costs[i][layers.size() + 1] += rise * error_shares[i];
    Choice next = source_side(costs);
    std::ranges::transform(next, choices.back(), next.begin(), std::logical_and{});  // whatever rounding did
    walk_to(next, costs, choices);
  }
  if (std::ranges::contains(choices.back(), true)) choices.emplace_back(layers.size());
  return choices;
}

}  // namespace tare
