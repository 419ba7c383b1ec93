#include "compare/confirm.h"

#include <algorithm>

namespace tare {
namespace {

constexpr size_t confirming_samples = 4;

Picks each_once(const Picks& picks) {
  Picks once;
  for (const auto [sample, weight] : std::views::zip(picks.samples, picks.weights)) {
    if (once.samples.empty() || once.samples.back() != sample)
      once.samples.push_back(sample), once.weights.push_back(0);
    once.weights.back() += weight;
  }
  return once;
}

// The clean model, in which hook i gives the error of source i, for these sources.
Model with_switches(const Clean& clean, const std::vector<size_t>& sources) {
  Model model = clean.model;
  Editor editor(model);
  for (const size_t id : sources) {
    const ErrorSource& source = clean.sources[id];
    const std::string exact = editor.fresh(source.tensor);
    for_each_graph(model.graph, [&](Graph& graph) {
      const auto writer =
          std::ranges::find(graph.nodes, source.tensor, [](const Node& node) { return node.outputs[0]; });
      if (writer == graph.nodes.end()) return;
      writer->outputs[0] = exact;
      for (Node& node : graph.nodes) {
        if (source.kind == ErrorSource::Kind::weights && node.outputs[0] == source.shown) node.inputs[1] = exact;
      }
      graph.nodes.push_back(hook_node(editor, id, {source.shown}));
      graph.nodes.push_back(
          {"Add", {exact, graph.nodes.back().outputs[0]}, {source.tensor}, {}, editor.fresh("spoil")});
    });
  }
  return model;
}

Hook only(const Clean& clean, const std::string& node, float weights_gain) {
  return [&clean, node, weights_gain](size_t id, std::span<const Tensor> shown) {
    if (clean.sources[id].node != node) return make_tensor<float>({}, {0});
    const std::span<float> error = hook_result(shown[0].shape);
    write_error(clean.sources[id], shown[0], error);
    if (clean.sources[id].kind != ErrorSource::Kind::weights) return Tensor{};
    for (float& value : error) value *= weights_gain;
    return Tensor{};
  };
}

double loss_between(const Confirmed& by, std::span<const Tensor> want, std::span<const Tensor> got) {
  double loss = 0;
  for (size_t i = 0; i < by.views.size(); ++i)
    loss += typical_loss(by.views[i], difference_of(by.views[i], want[i], got[i]));
  return loss;
}

}  // namespace

// A part of the chance is even, because sources that cancel in the sum may not do so alone.
Picks pick_samples(const Subject& subject, std::span<const double> losses, size_t count) {
  std::vector<size_t> order;
  double total = 1e-30;
  for (size_t i = 0; i < losses.size(); ++i) {
    if (losses[i] >= 0) order.push_back(i), total += losses[i];
  }
  std::ranges::stable_sort(order, std::greater{}, [&](size_t i) { return losses[i]; });
  const auto usable = static_cast<double>(order.size());
  Picks picks;
  double reached = 0;
  for (const size_t i : order) {
    const double expected = count * (total > 1e-30 ? 0.75 * losses[i] / total + 0.25 / usable : 1 / usable);
    for (reached += expected; reached > picks.samples.size() + 0.5;) {
      picks.samples.push_back(subject.samples.fit[i]);
      picks.weights.push_back(1 / (usable * expected));
    }
  }
  return picks;
}

void Products::add(const Products& other, double weight) {
  for (const auto sum : {&Products::own, &Products::shared, &Products::whole}) this->*sum += weight * other.*sum;
}

// The smaller e is beside E, the more of e.E is chance, and the better e.e tells its part.
double Products::part() const {
  const double trust = std::min(2 * own / (whole + 1e-30), 1.0);
  return std::lerp(own, std::clamp(shared, 0.0, std::sqrt(own * whole)), trust);
}

void Confirmer::run(const Names& nodes, const std::vector<size_t>& sources, float weights_gain) {
  const Picks picks =
      each_once(pick_samples(subject, measured.losses, std::min(confirming_samples, measured.losses.size())));
  const Session session(with_outputs(with_switches(clean, sources), outputs), subject.runtime);
  const bool first = bases.empty();
  bases.resize(picks.samples.size());
  for_each_sample(
      subject.samples, picks.samples, subject.runtime, "confirming", [&](size_t place, const Sample& sample) {
        const Cropped cropped = measured.window(sample, place);
        const Sample fed = translated(cropped.sample, subject.model, clean.model);
        Basis& basis = bases[place];
        if (first) {
          const BothRuns real = measured.rerun(translated(fed, clean.model, subject.model));  // as its inputs round it
          for (const size_t i : places) basis.want.push_back(real.want[i]), basis.got.push_back(real.got[i]);
          basis.exact = session.run(fed, only(clean, "", 0));
          for (const Confirmed& by : found) {
            basis.losses.push_back({loss_between(by, basis.want, basis.exact), loss_between(by, basis.exact, basis.got),
                                    loss_between(by, basis.want, basis.got)});
          }
        }
        std::vector<std::vector<Products>> products(found.size());
        for (const std::string& node : nodes) {
          const std::vector<Tensor> alone = session.run(fed, only(clean, node, weights_gain));
          for (const auto [by, losses, list] : std::views::zip(found, basis.losses, products)) {
            // (alone - exact).(got - want), from distances only
            const double twice =
                loss_between(by, basis.want, alone) + losses.undone - loss_between(by, alone, basis.got) - losses.left;
            list.push_back({loss_between(by, basis.exact, alone), twice / 2, losses.whole});
          }
        }
        return [&, products, weight = picks.weights[place] / cropped.part] {
          for (const auto [by, losses, list] : std::views::zip(found, basis.losses, products)) {
            if (first)
              by.clean.add({losses.left, (losses.left + losses.whole - losses.undone) / 2, losses.whole}, weight);
            for (const auto [node, own] : std::views::zip(nodes, list)) by.nodes[node].add(own, weight);
          }
        };
      });
}

}  // namespace tare
