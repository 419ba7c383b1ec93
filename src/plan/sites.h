// Where activations are rounded to 8 bits, given which layers are INT8. A site is one Q/DQ pair.
//
// TensorRT wants a pair on each input of an INT8 layer, on the skip of a residual Add and before an average pool. It
// moves the next Q up into the layer by itself, and commutes pairs with MaxPool and Concat.
//
// ONNX Runtime fuses DQ -> operator -> Q, so a Conv's result needs a pair too, and so does every operator between two
// layers that is to stay in integers. Those after the last layer, such as a decoding head, stay float.
#pragma once

#include <cmath>
#include <set>

#include "plan/layers.h"

namespace tare {

struct Site {
  std::string tensor;
  std::vector<Index::Use> uses;  // that get the rounded values
  std::vector<size_t> owners;    // beside `uses`: the layer that each serves. For a whole site: all that need it
  bool whole = false;            // the tensor is made in integers, so every reader and the graph get it rounded
  bool exact = false;            // its values are on the grid already
  size_t tie = 0;                // the first site of those that share its grid
  // Its values never pass these, or its readers cannot tell.
  float least = -INFINITY, most = INFINITY;
  // Nodes added before the Q: a scale and shift for each channel, and the readers' padding made explicit.
  bool affine = false, pad = false;
  bool undone = false;    // a whole site whose readers get its gains undone by a Mul behind the DQ, and stay float
  unsigned branches = 0;  // or, if a Concat makes the tensor, a scale and shift on the inputs with these bits
};

// x = (q - zero) * step, for q from 0 to 255. A symmetric grid has its zero at 128.
struct Grid {
  float step = 1;
  int zero = 128;
};

// `exits` end the integers: on TensorRT, Adds that get no pair; on ONNX Runtime, Convs whose site is `undone`.
std::vector<Site> place_sites(const Model& model, const Survey& survey, const std::vector<Layer>& layers,
                              const Choice& int8, Target target, const std::set<const Node*>& exits = {});

// A Clip's constant bounds; a Relu's are 0 and infinity.
std::optional<std::pair<float, float>> clip_bounds(const Model& model, const Node& node);

// The nearest scale that the target stores exactly, or with `up` the next one. Always positive.
float storable_scale(float scale, Target target, bool up = false);

}  // namespace tare
