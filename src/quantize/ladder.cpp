#include "quantize/ladder.h"

#include <algorithm>

namespace tare {
namespace {

using Indices = std::vector<size_t>;

struct Edge {
  size_t other;
  double price;
};

struct Climber {
  const std::vector<Layer>& layers;
  const std::vector<Term>& terms;
  Choice int8;
  std::vector<Indices> terms_of{layers.size()};
  std::vector<std::vector<Edge>> edges{layers.size()};

  Indices still_int8(const Indices& some) const {
    Indices result;
    for (const size_t i : some) {
      if (int8[i] && !std::ranges::contains(result, i)) result.push_back(i);
    }
    return result;
  }
  double work(const Indices& move) const {
    return std::ranges::fold_left(move, 0.0, [&](double sum, size_t i) { return sum + layers[i].multiply_adds; });
  }
  double gain(const Indices& move) const {
    double sum = 0;
    for (const size_t i : move) {
      for (const size_t term : terms_of[i]) {
        const Indices owners = still_int8(terms[term].owners);
        const bool freed =
            std::ranges::all_of(owners, [&](size_t owner) { return std::ranges::contains(move, owner); });
        sum += freed && owners[0] == i ? terms[term].harm : 0;
      }
    }
    return sum;
  }
  double price(const Indices& move) const {
    double boundaries = 0;
    for (const size_t i : move) {
      for (const Edge& edge : edges[i])
        boundaries += std::ranges::contains(move, edge.other) ? 0 : int8[edge.other] ? edge.price : -edge.price;
    }
    return std::max(work(move) + boundaries, work(move) / 2) + 1;
  }
};

void add_edges(Climber& climber, const Subject& subject) {
  // A change of precision between two layers costs about as much for each value as this many multiply-adds, since
  // TensorRT folds most conversions into its kernels.
  const double boundary_multiply_adds = 4;
  const auto before = layers_before(subject.model, climber.layers);
  for (size_t i = 0; i < before.size(); ++i) {
    const Shape* input = shape_of(subject.model, subject.survey, climber.layers[i].node->inputs[0]);
    for (const size_t other : input == nullptr ? Indices{} : before[i]) {
      const double price = boundary_multiply_adds * element_count(*input) / before[i].size();
      climber.edges[i].push_back({other, price});
      climber.edges[other].push_back({i, price});
    }
  }
}

}  // namespace

std::vector<Rung> build_ladder(const Evidence& evidence, const Choice& int8, const std::vector<Term>& terms,
                               std::optional<double> least_share) {
  Climber climber{evidence.layers, terms, int8};
  if (!least_share) add_edges(climber, evidence.subject);
  std::set<Indices> moves;
  double harm = 0, all_work = 1e-9;
  for (const Layer& layer : evidence.layers) all_work += layer.multiply_adds;
  for (size_t term = 0; term < terms.size(); ++term) {
    harm += terms[term].harm;
    for (const size_t owner : *moves.insert(climber.still_int8(terms[term].owners)).first)
      climber.terms_of[owner].push_back(term);
  }
  std::vector<Rung> ladder{{{}, harm, share_of(evidence.layers, int8)}};
  while (true) {
    // Large models take several moves for each ranking, which keeps this from growing with the square of the layers.
    std::vector<std::pair<double, Indices>> ranked;
    for (const Indices& owners : moves) {
      const Indices move = climber.still_int8(owners);
      if (!move.empty() && ladder.back().share - climber.work(move) / all_work >= least_share.value_or(-1))
        ranked.emplace_back(climber.gain(move) / climber.price(move), move);
    }
    if (ranked.empty()) return ladder;
    std::ranges::sort(ranked, std::greater{});
    for (const auto& [rate, owners] : ranked | std::views::take(1 + moves.size() / 512)) {
      const Indices move = climber.still_int8(owners);
      const double share = ladder.back().share - climber.work(move) / all_work;
      if (move.empty() || share < least_share.value_or(-1)) continue;
      ladder.push_back({move, std::max(ladder.back().harm - climber.gain(move), harm * 1e-9), std::max(share, 0.0)});
      for (const size_t i : move) climber.int8[i] = false;
    }
  }
}

std::vector<Rung> ladder_through(const Evidence& evidence, const std::vector<Choice>& choices,
                                 const std::vector<Term>& terms) {
  std::vector<Rung> ladder;
  for (size_t k = 0; k < choices.size(); ++k) {
    const Choice& int8 = choices[k];
    Rung rung{{}, k == 0 ? 0 : ladder[0].harm * 1e-9, share_of(evidence.layers, int8)};
    for (const Term& term : terms)
      rung.harm += std::ranges::any_of(term.owners, [&](size_t i) { return int8[i]; }) ? term.harm : 0;
    for (size_t i = 0; k > 0 && i < int8.size(); ++i) {
      if (choices[k - 1][i] && !int8[i]) rung.leaving.push_back(i);
    }
    ladder.push_back(std::move(rung));
  }
  return ladder;
}

Choice choice_at(Choice int8, const std::vector<Rung>& ladder, size_t rung) {
  for (const Rung& each : ladder | std::views::take(rung + 1)) {
    for (const size_t i : each.leaving) int8[i] = false;
  }
  return int8;
}

std::vector<double> error_shares(size_t layers, const std::vector<Term>& terms) {
  const double total = std::ranges::fold_left(terms | std::views::transform(&Term::harm), 1e-300, std::plus{});
  std::vector<double> shares(layers);
  for (const Term& term : terms) {
    for (const size_t owner : term.owners) shares[owner] += term.harm / term.owners.size() / total;
  }
  return shares;
}

}  // namespace tare
