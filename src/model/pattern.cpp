#include "model/pattern.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <ranges>

#include "base/fail.h"

namespace tare {
namespace {

bool matches(const Node& node, const std::string& pattern) {
  const auto fits = [&](const std::string& name) {
    return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  };
  return node.op == pattern || fits(node.name) || std::ranges::any_of(node.outputs, fits);
}

// Edits needed to find the pattern somewhere in the name. Case and punctuation are ignored, since people give
// module names ("layer1.conv") for node names ("/layer1/conv/Conv").
size_t distance(const std::string& pattern, const std::string& name) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 ? std::tolower(c) : '.'; };
  std::vector<size_t> row(name.size() + 1);
  for (const char wanted : pattern) {
    if (wanted == '*') continue;
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t best = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (plain(wanted) != plain(name[i - 1]))});
      diagonal = row[i];
      row[i] = best;
    }
  }
  return std::ranges::min(row);
}

}  // namespace

std::set<std::string> match_nodes(const Graph& graph, const Names& patterns) {
  std::set<std::string> names;
  for (const std::string& pattern : patterns) {
    bool found = false;
    for_each_node(graph, [&](const Node& node) {
      if (!matches(node, pattern)) return;
      names.insert(node.name);
      found = true;
    });
    if (found) continue;
    std::set<std::tuple<size_t, size_t, std::string>> ranked;
    for_each_node(graph,
                  [&](const Node& node) { ranked.emplace(distance(pattern, node.name), node.name.size(), node.name); });
    fail("'{}' matches no node. Near names: '{}'. Use * for any text.", pattern,
         fmt::join(ranked | std::views::take(3) | std::views::elements<2>, "', '"));
  }
  return names;
}

}  // namespace tare
