// Joins the sources of several inputs into whole samples: folders by file name, all else by position.
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/fail.h"
#include "data/source.h"

namespace tare {
namespace {

constexpr size_t absent = -1;
using Pairs = std::vector<std::vector<size_t>>;  // for each sample, its index in each source

bool is_complete(const std::vector<size_t>& pair) { return !std::ranges::contains(pair, absent); }

// Drops the start and the end that all keys share, up to a digit: left_01 and right_01 both become 01.
Names without_affixes(Names keys) {
  for (int side = 0; side < 2; ++side) {
    std::string shared = keys[0].substr(0, keys[0].find_first_of("0123456789"));
    for (const std::string& key : keys) shared.erase(std::ranges::mismatch(shared, key).in1, shared.end());
    for (std::string& key : keys) std::ranges::reverse(key.erase(0, shared.size()));
  }
  return keys;
}

Pairs match_keys(const std::vector<Source>& sources, Names (*simplify)(Names)) {
  std::map<std::pair<std::string, size_t>, std::vector<size_t>> by_key;  // a key's repeats are numbered
  std::vector<size_t> blank;
  for (const Source& source : sources) blank.push_back(source.size == 1 ? 0 : absent);
  for (size_t side = 0; side < sources.size(); ++side) {
    if (sources[side].size == 1) continue;
    std::map<std::string, size_t> repeats;
    for (size_t index = 0; const std::string& key : simplify(sources[side].keys)) {
      by_key.try_emplace({key, repeats[key]++}, blank).first->second[side] = index++;
    }
  }
  return by_key | std::views::values | std::ranges::to<Pairs>();
}

Pairs by_name(const std::vector<Source>& sources) {
  Pairs pairs = match_keys(sources, [](Names keys) { return keys; });
  if (std::ranges::none_of(pairs, is_complete)) pairs = match_keys(sources, without_affixes);
  if (std::ranges::none_of(pairs, is_complete)) {
    fail("{} and {}: no names match. Give the files of a sample the same name, or give lists in matching order.",
         sources.front().label(0), sources.back().label(0));
  }
  return pairs;
}

Pairs by_position(const std::vector<Source>& sources) {
  const Source& longest = *std::ranges::max_element(sources, {}, &Source::size);
  Pairs pairs(longest.size);
  for (const Source& source : sources) {
    if (source.size != 1 && source.size != longest.size) {
      fail("{} has {} samples but {} has {}. Give the same number for each input.", source.files.back().string(),
           source.size, longest.files.back().string(), longest.size);
    }
    for (size_t index = 0; index < pairs.size(); ++index) pairs[index].push_back(index % source.size);
  }
  return pairs;
}

}  // namespace

Dataset pair_sources(std::vector<Source> sources) {
  if (sources.size() == 1) return std::move(sources[0]);
  auto varying = sources | std::views::filter([](const Source& source) { return source.size > 1; });
  const bool named =
      !varying.empty() && std::ranges::none_of(varying, [](const Source& source) { return source.keys.empty(); });
  const auto pairs = std::make_shared<const Pairs>(named ? by_name(sources) : by_position(sources));
  Dataset dataset{.size = pairs->size()};
  for (Source& source : sources) {
    dataset.preprocessing.append_range(source.preprocessing);
    dataset.files.append_range(source.files | std::views::as_rvalue);
  }
  const auto parts = std::make_shared<const std::vector<Source>>(std::move(sources));
  dataset.label = [pairs, parts](size_t index) {
    Names labels;
    for (const auto& [part, place] : std::views::zip(*parts, pairs->at(index))) {
      if (place != absent) labels.push_back(part.label(place));
    }
    return fmt::to_string(fmt::join(labels, " + "));
  };
  dataset.load = [pairs, parts, label = dataset.label](size_t index) {
    if (!is_complete(pairs->at(index))) {
      fail("{}: another input has no file of this name. Add its partner or remove it.", label(index));
    }
    Sample sample;
    for (const auto& [part, place] : std::views::zip(*parts, pairs->at(index))) sample.merge(part.load(place));
    return sample;
  };
  return dataset;
}

}  // namespace tare
