// Finds the float model's node for each node of another tool's version of it. Both are float, with affine nodes
// folded into their layers. Nodes pair by name, then by their result's name; layers by the signs of their weights,
// which neither rounding nor equalization changes much; and the rest by reading what paired nodes wrote.
#pragma once

#include "model/graph.h"

namespace tare {

// By the other model's node name. The pointers are into `reference`.
using Pairs = std::unordered_map<std::string, const Node*>;

Pairs pair_nodes(const Model& reference, const Model& other);

// A layer's constant weight with one row for each output channel; empty if it has none.
std::vector<float> weight_rows(const Model& model, const Node& layer);

}  // namespace tare
