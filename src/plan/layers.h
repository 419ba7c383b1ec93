// The model's layers, with what every later step asks about them. They point into the subject's model.
#pragma once

#include "model/layer.h"
#include "run/survey.h"
#include "tare/target.h"

namespace tare {

struct Layer {
  const Node* node;
  std::optional<WeightLayout> layout;  // if input 1 is a constant matrix or kernel
  // The node whose input `bias_input` is, or may become, a constant for each output channel: the layer itself, or the
  // Add after a MatMul. Null if there is no such place.
  const Node* biased = nullptr;
  size_t bias_input = 2;
  bool per_channel = false;  // the target takes a weight scale for each output channel
  bool nested = false;       // in an If, Loop or Scan
  int64_t multiply_adds = 0;
  std::string barrier;  // why it cannot be INT8

  const std::string& result() const { return (biased != nullptr ? biased : node)->outputs[0]; }
};

// For each layer, whether it is INT8.
using Choice = std::vector<bool>;

// In running order.
std::vector<Layer> list_layers(const Model& model, const Survey& survey, Target target);

double share_of(const std::vector<Layer>& layers, const Choice& chosen);

// For each layer, those whose results reach it through no other layer.
std::vector<std::vector<size_t>> layers_before(const Model& model, const std::vector<Layer>& layers);

// The shapes that broadcast the channels which a layer with a layout reads, and those which it writes.
Shape input_channels(const Layer& layer, const Survey& survey);
Shape output_channels(const Layer& layer, const Survey& survey);

// Finds the nodes of a copy of the subject's model by name, and replaces their constants. New nodes must wait in a
// list of their own until the last use of it.
struct Rewriter {
  Model& model;
  Editor editor{model};
  std::unordered_map<std::string, Node*> nodes;

  explicit Rewriter(Model& copy);
  Node& operator[](const Node* original) const { return *nodes.at(original->name); }
  // The node gets a constant of its own, since the old one may be shared.
  void set_constant(const Node* original, size_t input, Tensor value);
  std::vector<float> bias(const Layer& layer) const;
  void set_bias(const Layer& layer, std::vector<float> values);
};

}  // namespace tare
