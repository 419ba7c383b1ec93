// Users name nodes by pattern: a node's exact name, a shell-style glob over names and result names
// ("/head/*"), or an operator type ("ConvTranspose").
#pragma once

#include <set>

#include "model/graph.h"

namespace tare {

// The names of all nodes that match any pattern. A pattern that matches nothing is an Error that lists near names.
std::set<std::string> match_nodes(const Graph& graph, const Names& patterns);

}  // namespace tare
