// The order in which layers leave INT8: at each rung, those that remove the most expected error for the time that they
// cost. Layers that a grid ties together leave together, and a new boundary between precisions has a price.
#pragma once

#include "quantize/draft.h"

namespace tare {

struct Rung {
  std::vector<size_t> leaving;
  double harm, share;  // expected loss and INT8 share after they have left
};

// The first rung has every chosen layer in INT8. With `least_share` no rung goes below it, and only multiply-adds
// count as time; without it the last rung has no INT8.
std::vector<Rung> build_ladder(const Evidence& evidence, const Choice& int8, const std::vector<Term>& terms,
                               std::optional<double> least_share);

// A rung for each choice, which must lie within the one before.
std::vector<Rung> ladder_through(const Evidence& evidence, const std::vector<Choice>& choices,
                                 const std::vector<Term>& terms);

Choice choice_at(Choice int8, const std::vector<Rung>& ladder, size_t rung);

// For each layer, its part of the expected loss.
std::vector<double> error_shares(size_t layers, const std::vector<Term>& terms);

}  // namespace tare
