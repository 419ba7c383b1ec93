// Real runs of the clean model in which a single node makes its errors, set against the runs of both whole models.
//
// Errors of first order add up, but large ones mask and cancel each other. So a large one, e, counts only as far as it
// is found in the whole error E: by its product e.E, which sums to E.E over all nodes.
#pragma once

#include "compare/measure.h"
#include "compare/weights.h"

namespace tare {

// Samples that stand for all: the sum of weight times loss estimates the mean loss.
struct Picks {
  std::vector<size_t> samples;
  std::vector<double> weights;
};

// In proportion to their `losses`, so that a fault that spoils a single sample is still seen. One may come twice.
Picks pick_samples(const Subject& subject, std::span<const double> losses, size_t count);

struct Products {
  double own = 0, shared = 0, whole = 0;  // e.e, e.E and E.E

  void add(const Products& other, double weight);
  double part() const;  // in the whole loss
};

// What the runs showed through one set of views. These have the clean model's names.
struct Confirmed {
  std::vector<OutputView> views;
  Products clean;  // of the clean model's own error, such as biases that were moved to cancel the rounding
  std::map<std::string, Products> nodes;
};

struct Confirmer {
  const Subject& subject;
  const Clean& clean;
  const Measured& measured;
  Names outputs;               // of the clean model, beside the views
  std::vector<size_t> places;  // of those among `all_views`
  std::vector<Confirmed> found;

  // Each sample's runs that involve no single node are made once.
  struct Losses {
    double left, undone, whole;  // from want to exact, from exact to got, and from want to got
  };
  struct Basis {
    std::vector<Tensor> want, got, exact;  // of the float model, the other and the clean one
    std::vector<Losses> losses;            // beside `found`
  };
  std::vector<Basis> bases;

  // Adds the nodes to all that is `found`, with these of their sources. Errors of weights are scaled by the gain.
  void run(const Names& nodes, const std::vector<size_t>& sources, float weights_gain);
};

}  // namespace tare
