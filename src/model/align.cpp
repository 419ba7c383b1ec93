#include "model/align.h"

#include <utility>

#include "base/broadcast.h"

namespace tare {
namespace {

// With fewer, the zeros would cost more than the kernel saves.
constexpr int64_t least_channels = 32;

int64_t aligned(int64_t channels, int64_t block) {
  return channels % 4 == 0 || channels < least_channels ? channels : (channels + block - 1) / block * block;
}

// DQ -> Conv -> Q, with integer constants that have a scale for each output channel.
struct IntegerConv {
  Node *conv, *result;
  const Node *data, *weight, *bias;
  Shape shape;  // of the weight
};

Ints channel_pads(size_t rank, int64_t added) {
  Ints pads(2 * rank);
  pads[rank + 1] = added;
  return pads;
}

struct Aligner {
  Model& model;
  const Index index{model.graph};
  Editor editor{model};
  std::vector<Node> added;

  const Node* dequantizer(const std::string& tensor) const {
    const Node* node = index.producer(tensor);
    return node != nullptr && node->is("DequantizeLinear") && node->has_input(2) ? node : nullptr;
  }
  bool is_per_channel(const Node* node) const {
    return node != nullptr && node->integer("axis", 1) == 0 && std::ranges::all_of(node->inputs, [&](const auto& name) {
             return model.constant(name) != nullptr && !model.constant(name)->shape.empty();
           });
  }
  bool is_per_tensor(const Node& node) const {
    return model.constant(node, 1) != nullptr && model.constant(node, 1)->size() == 1;
  }
  Ints integers(const Node& node, size_t input) const {
    return model.constant(node, input) != nullptr ? to_vector<int64_t>(*model.constant(node, input)) : Ints{};
  }

  std::optional<IntegerConv> match(Node& conv) const {
    if (!conv.is("Conv") || conv.integer("group", 1) != 1) return {};
    const Node *data = dequantizer(conv.inputs[0]), *weight = dequantizer(conv.inputs[1]),
               *bias = conv.has_input(2) ? dequantizer(conv.inputs[2]) : nullptr,
               *result = index.sole_reader(conv.outputs[0]);
    if (result != nullptr && result->is_any({"Relu", "Clip"})) result = index.sole_reader(result->outputs[0]);
    if (data == nullptr || !is_per_channel(weight) || (conv.has_input(2) && !is_per_channel(bias)) ||
        result == nullptr || !result->is("QuantizeLinear") || !is_per_tensor(*data) || !is_per_tensor(*result))
      return {};
    return IntegerConv{&conv, const_cast<Node*>(result), data, weight, bias, model.constant(*weight, 0)->shape};
  }

  // A copy of a constant's DQ.
  std::string with_shape(const Node& source, const Shape& shape) {
    std::vector<float> scales = to_vector<float>(*model.constant(source, 1));
    scales.resize(shape[0], float{scales.back()});
    return editor.add(added, source.name, source.op,
                      {editor.constant(source.inputs[0], resized(*model.constant(source, 0), shape)),
                       editor.constant(source.inputs[1], make_tensor({shape[0]}, std::move(scales))),
                       editor.constant(source.inputs[2], resized(*model.constant(source, 2), {shape[0]}))},
                      source.attributes);
  }

  void reshape(const IntegerConv& layer, const Shape& shape, const std::string& integers) {
    Names& inputs = layer.conv->inputs;
    if (shape[1] != layer.shape[1])
      inputs[0] =
          editor.add(added, layer.data->name, layer.data->op, {integers, layer.data->inputs[1], layer.data->inputs[2]});
    inputs[1] = with_shape(*layer.weight, shape);
    if (layer.bias != nullptr) inputs[2] = with_shape(*layer.bias, {shape[0]});
  }

  void align(const IntegerConv& layer) {
    const Shape& given = layer.shape;
    Shape shape = given;
    shape[0] = aligned(given[0], 8);  // AVX2 writes them in eights
    shape[1] = aligned(given[1], 4);
    // One tap needs no unfolding, which is what the general kernel spends its time on. Padding an odd number of inputs
    // would pair other weights than those that were rounded not to saturate together.
    const bool pays = shape[0] % 4 == 0 && shape[1] % 4 == 0 && element_count(shape) > shape[0] * shape[1];
    if (shape == given || !pays || given[1] % 2 != 0) return;
    const std::string& name = layer.conv->name;
    const Ints pads = channel_pads(shape.size(), shape[1] - given[1]);
    reshape(layer, shape, editor.add(added, name + "/padded", "Pad", {layer.data->inputs[0], editor.ints(pads)}));
    if (shape[0] == given[0]) return;
    std::string& wide = layer.result->outputs[0];
    const std::string narrow = std::exchange(wide, editor.fresh(wide + "/wide"));
    editor.add(added, name + "/cut", "Slice", {wide, editor.ints({0}), editor.ints({given[0]}), editor.ints({1})});
    added.back().outputs[0] = narrow;
  }

  // How many of the input's channels are padding that meets only zeros.
  int64_t idle_inputs(const IntegerConv& layer) const {
    const Node* pad = index.producer(layer.data->inputs[0]);
    const Ints pads = pad != nullptr && pad->is("Pad") ? integers(*pad, 1) : Ints{};
    Shape shape = layer.shape;
    const int64_t count = pads.size() == 2 * shape.size() ? pads[shape.size() + 1] : 0;
    if (count <= 0 || count >= shape[1] || pads != channel_pads(shape.size(), count)) return 0;
    shape[1] -= count;
    const Ints zero_points = integers(*layer.weight, 2);
    const Tensor kept = resized(resized(*model.constant(*layer.weight, 0), shape), layer.shape);
    const bool idle = to_vector<int64_t>(kept) == integers(*layer.weight, 0) && zero_points == Ints(zero_points.size());
    return idle ? count : 0;
  }

  void trim(const IntegerConv& layer) {
    const Node* cut = index.sole_reader(layer.result->outputs[0]);
    const bool cuts = cut != nullptr && cut->is("Slice") && cut->inputs.size() == 4 && integers(*cut, 1) == Ints{0} &&
                      integers(*cut, 3) == Ints{1} && integers(*cut, 2) > Ints{0} &&
                      integers(*cut, 2)[0] < layer.shape[0];
    Shape shape = layer.shape;
    if (cuts) shape[0] = integers(*cut, 2)[0];
    shape[1] -= idle_inputs(layer);
    if (shape == layer.shape) return;
    reshape(layer, shape, shape[1] != layer.shape[1] ? index.producer(layer.data->inputs[0])->inputs[0] : "");
    if (!cuts) return;
    Node& slice = const_cast<Node&>(*cut);
    slice.inputs[0] = layer.result->outputs[0] = std::exchange(slice.outputs[0], editor.fresh("unused"));
  }
};

void change_each(Model& model, void (Aligner::*change)(const IntegerConv&)) {
  Aligner aligner{model};
  std::vector<IntegerConv> layers;
  for (Node& node : model.graph.nodes) {
    if (const auto layer = aligner.match(node)) layers.push_back(*layer);
  }
  for (const IntegerConv& layer : layers) (aligner.*change)(layer);
  if (aligner.added.empty()) return;
  model.graph.nodes.append_range(std::move(aligner.added));
  tidy(model);
}

}  // namespace

void align_channels(Model& model) { change_each(model, &Aligner::align); }
void trim_channels(Model& model) { change_each(model, &Aligner::trim); }

}  // namespace tare
