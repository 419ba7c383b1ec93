// The state of one walk through the model for flow.h: the labels so far, and the steps that join, pin and free them.
#pragma once

#include <algorithm>

#include "repair/flow.h"

namespace tare {

inline int root(std::vector<int>& forest, int id) {
  while (forest[id] != id) id = forest[id] = forest[forest[id]];
  return id;
}

inline void unite(std::vector<int>& forest, int a, int b) {
  a = root(forest, a);
  b = root(forest, b);
  forest[std::max(a, b)] = std::min(a, b);
}

struct Tracer {
  const Model& model;
  const Survey& survey;
  const std::vector<Site>& sites;
  const Index index{model.graph};
  std::unordered_map<const Node*, const Layer*> layers;  // with a layout, by their node and by the Add of their bias
  std::unordered_map<std::string, std::vector<size_t>> sites_on;
  Flow flow{.gain = {0}, .offset = {0}};
  std::vector<int> floors;
  std::unordered_set<int> siblings;  // components of one quantity, which keep one gain even across a bridge
  std::vector<std::pair<int, int>> reciprocals;

  const Shape& shape(const std::string& tensor) const { return *shape_of(model, survey, tensor); }
  Label label(const std::string& tensor) const {
    const auto found = flow.labels.find(tensor);
    return found != flow.labels.end() ? found->second : pinned_label(Shape(shape(tensor).size(), 1));
  }

  Label fresh(const Shape& channels) {
    Label result = pinned_label(channels);
    for (int& id : result.ids) {
      flow.gain.push_back(id = static_cast<int>(flow.gain.size()));
      flow.offset.push_back(id);
    }
    return result;
  }
  // The same gains with new offsets.
  Label shifted(const Label& from) {
    const Label result = fresh(from.shape);
    for (size_t i = 0; i < from.ids.size(); ++i) unite(flow.gain, result.ids[i], from.ids[i]);
    return result;
  }
  const Label& pin_offsets(const Label& label) {
    for (const int id : label.ids) unite(flow.offset, id, 0);
    return label;
  }
  void pin_gains(const Label& label) {
    for (const int id : label.ids) unite(flow.gain, id, 0);
  }
  void pin(const Label& label) { pin_gains(pin_offsets(label)); }
  void floor(const Label& label) {
    for (const int id : label.ids) unite(flow.offset, id, label.ids[0]);
    floors.push_back(label.ids[0]);
  }
  bool has_free_gain(const Label& label) {
    return std::ranges::any_of(label.ids, [&](int id) { return root(flow.gain, id) != 0; });
  }
  // Pins a label that varies along other axes.
  Label fitted(const Label& label, const Shape& channels) {
    if (joint_shape(label.shape, channels) == channels) return broadcast(label, channels);
    pin(label);
    return pinned_label(channels);
  }

  bool is_whole(const std::string& tensor) const {
    return sites_on.contains(tensor) && sites[sites_on.at(tensor)[0]].whole;
  }

  const Site* site_for(const Node& node, size_t input) const {
    const auto found = sites_on.find(node.inputs[input]);
    if (found == sites_on.end()) return nullptr;
    for (const size_t i : found->second) {
      if (std::ranges::any_of(sites[i].uses, [&](const auto& use) { return use.node == &node && use.input == input; }))
        return &sites[i];
    }
    return nullptr;
  }

  // What an input reads, behind the bridge if there is one.
  Label operand(const Node& node, size_t input) const {
    const Site* site = site_for(node, input);
    return site != nullptr ? flow.sites[site - sites.data()] : label(node.inputs[input]);
  }

  // One node can scale or shift. Only BatchNormalization does both, and only along axis 1.
  Label bridge(const Label& from, bool scales) {
    if (!scales) return shifted(from);
    const Label result = fresh(from.shape);
    for (size_t i = 1; i < from.ids.size(); ++i) {
      if (!siblings.contains(from.ids[i]) || !siblings.contains(from.ids[i - 1])) continue;
      unite(flow.gain, result.ids[i], result.ids[i - 1]);
      for (const size_t k : {i - 1, i}) unite(flow.offset, result.ids[k], 0);
    }
    if (from.shape.size() >= 2 && from.shape[1] == element_count(from.shape)) return result;
    pin_offsets(from);
    return pin_offsets(result);
  }

  // A site's channels are those of a layer that reads its tensor, or else those of its label.
  void define(const std::string& tensor, Label defined) {
    if (const auto found = sites_on.find(tensor); found != sites_on.end()) {
      Shape channels = defined.shape;
      for (const Index::Use& use : index.readers(tensor)) {
        if (layers.contains(use.node) && is_layer(*use.node) && use.input == 0)
          channels = input_channels(*layers.at(use.node), survey);
      }
      defined = fitted(defined, channels);
      for (const size_t i : found->second) {
        flow.sites[i] = sites[i].affine ? bridge(defined, layers.contains(sites[i].uses[0].node)) : defined;
        if (sites[i].pad) floor(defined);
        if (sites[i].undone) defined = pinned_label(pin_offsets(defined).shape);
      }
    }
    flow.labels[tensor] = std::move(defined);
  }
};

// Defines the labels of the node's results by its operator's rule (trace_rules.cpp). Without one, all is pinned.
void trace(Tracer& t, const Node& node);

}  // namespace tare
