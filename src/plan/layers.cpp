#include "plan/layers.h"

#include <algorithm>
#include <set>

#include "stats/channels.h"

namespace tare {
namespace {

void find_bias(Layer& layer, const Model& model, const Index& index) {
  const Node* node = layer.node;
  if (node->is("MatMul")) {
    node = index.sole_reader(node->outputs[0]);
    if (node == nullptr || !node->is("Add")) return;
    layer.bias_input = model.constant(*node, 0) != nullptr ? 0 : 1;
  }
  const Tensor* bias = model.constant(*node, layer.bias_input);
  if (!node->has_input(layer.bias_input) || (bias != nullptr && bias->shape == Shape{layer.layout->rows()}))
    layer.biased = node;
}

std::string barrier_of(const Layer& layer, const Model& model, const Survey& survey, Target target) {
  const Node& node = *layer.node;
  for (const std::string& factor : std::span(node.inputs).first(2)) {
    const Tensor* constant = model.constant(factor);
    if ((constant != nullptr ? constant->type : survey.at(factor).type) != DType::f32)
      return "it does not work on FP32 or FP16";
    if (constant != nullptr ? !moments_of(*constant).finite() : !survey.at(factor).finite)
      return "'" + factor + "' holds infinity or NaN";
  }
  if (!node.is("MatMul") && !layer.layout) return "its weight is not a plain constant";
  if (target == Target::onnxruntime && node.is("ConvTranspose")) return "ONNX Runtime has no integer kernel for it";
  if (target == Target::onnxruntime && node.has_input(2) && layer.biased == nullptr)
    return "its bias is not a plain constant";
  return "";
}

}  // namespace

std::vector<Layer> list_layers(const Model& model, const Survey& survey, Target target) {
  const Index index(model.graph);
  std::vector<Layer> layers;
  for_each_node(model.graph, [&](const Node& node) {
    if (!is_layer(node)) return;
    Layer& layer = layers.emplace_back(&node);
    const std::span top(model.graph.nodes);
    layer.nested = std::less{}(&node, top.data()) || !std::less{}(&node, top.data() + top.size());
    const Shape *left = shape_of(model, survey, node.inputs[0]), *right = shape_of(model, survey, node.inputs[1]),
                *result = shape_of(model, survey, node.outputs[0]);
    if (left == nullptr || right == nullptr || result == nullptr || element_count(*result) == 0) {
      layer.barrier = "no sample reached it";
      return;
    }
    layer.multiply_adds = multiply_adds(node, *left, *right, *result);
    const Tensor* weight = model.constant(node, 1);
    if (weight != nullptr && weight->type == DType::f32 && model.constant(node, 0) == nullptr &&
        node.real("alpha", 1) == 1 && node.real("beta", 1) == 1)
      layer.layout = weight_layout(node, weight->shape);
    if (layer.layout) find_bias(layer, model, index);
    // TensorRT 8 gets ConvTranspose's channel axis wrong, and a grouped one has no axis that spans its outputs.
    layer.per_channel =
        layer.layout && (!node.is("ConvTranspose") || (target == Target::tensorrt && layer.layout->groups == 1));
    layer.barrier = barrier_of(layer, model, survey, target);
  });
  return layers;
}

double share_of(const std::vector<Layer>& layers, const Choice& chosen) {
  double all = 0, part = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    all += layers[i].multiply_adds;
    part += chosen[i] ? layers[i].multiply_adds : 0;
  }
  return all > 0 ? part / all : 0;
}

std::vector<std::vector<size_t>> layers_before(const Model& model, const std::vector<Layer>& layers) {
  using Indices = std::vector<size_t>;
  constexpr size_t nearest = 4;  // a residual stream would otherwise list every block
  std::unordered_map<std::string, Indices> sources;
  std::vector<Indices> before;
  for_each_node(model.graph, [&](const Node& node) {
    std::set<size_t, std::greater<>> found;
    for (const std::string& input : node.is("Shape") ? Names{} : tensors_read(node)) found.insert_range(sources[input]);
    Indices list = found | std::views::take(nearest) | std::ranges::to<Indices>();
    if (before.size() < layers.size() && layers[before.size()].node == &node)
      before.push_back(std::exchange(list, {before.size()}));
    for (const std::string& output : node.outputs) sources[output] = output.empty() ? Indices{} : list;
  });
  return before;
}

Shape input_channels(const Layer& layer, const Survey& survey) {
  const size_t rank = survey.at(layer.node->inputs[0]).shape.size();
  return along(rank, input_channel_axis(*layer.node, rank), layer.layout->groups * layer.layout->inputs);
}

Shape output_channels(const Layer& layer, const Survey& survey) {
  const size_t rank = survey.at(layer.node->outputs[0]).shape.size();
  return along(rank, output_channel_axis(*layer.node, rank), layer.layout->rows());
}

Rewriter::Rewriter(Model& copy) : model(copy) {
  for_each_node(copy.graph, [&](Node& node) { nodes[node.name] = &node; });
}

void Rewriter::set_constant(const Node* original, size_t input, Tensor value) {
  Node& node = (*this)[original];
  const std::string wish = node.has_input(input) ? node.inputs[input] : node.name + "_bias";
  node.inputs.resize(std::max(node.inputs.size(), input + 1));
  node.inputs[input] = editor.constant(wish, std::move(value));
}

std::vector<float> Rewriter::bias(const Layer& layer) const {
  const Tensor* values = model.constant((*this)[layer.biased], layer.bias_input);
  return values != nullptr ? to_vector<float>(*values) : std::vector<float>(layer.layout->rows());
}

void Rewriter::set_bias(const Layer& layer, std::vector<float> values) {
  set_constant(layer.biased, layer.bias_input, make_tensor({layer.layout->rows()}, std::move(values)));
}

}  // namespace tare
