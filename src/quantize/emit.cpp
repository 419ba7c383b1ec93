#include "quantize/emit.h"

#include <algorithm>

#include "target/shield.h"

namespace tare {
namespace {

// The inputs of a DQ after the first.
struct Scaling {
  std::string scale, zero;
  Attributes attributes;
};

struct Emitter {
  Target target;
  Rewriter rewriter;
  Editor& editor = rewriter.editor;
  decltype(Draft::factors) factors;
  // What each node's input is to become. It is built in the graph of that node, once for each graph.
  std::vector<std::function<std::string(std::vector<Node>&, const std::string&)>> makers;
  std::map<std::pair<std::string, size_t>, size_t> maker_of;

  void replace(const Node* node, size_t input) { maker_of[{node->name, input}] = makers.size() - 1; }

  Scaling scaling(const std::string& name, std::vector<float> scales, DType type, int zero,
                  std::optional<int> axis = {}) {
    const Shape shape = axis ? Shape{std::ssize(scales)} : Shape{};
    const Tensor zeros = cast(make_tensor(shape, std::vector<int32_t>(scales.size(), zero)), type);
    return {editor.constant(name + "_scale", make_tensor(shape, std::move(scales))),
            editor.constant(name + "_zero", zeros), axis ? Attributes{{"axis", *axis}} : Attributes{}};
  }
  std::string add(std::vector<Node>& nodes, bool quantize, const std::string& name, const std::string& input,
                  const Scaling& s) {
    return editor.add(nodes, name + (quantize ? "_q" : "_dq"), quantize ? "QuantizeLinear" : "DequantizeLinear",
                      {input, s.scale, s.zero}, s.attributes);
  }
  std::string add_pair(std::vector<Node>& nodes, const std::string& name, const std::string& input, const Scaling& s) {
    return add(nodes, false, name, add(nodes, true, name, input, s), s);
  }
};

Tensor dequantized(const Rounded& rounded, std::optional<int> axis) {
  std::vector<float> values = to_vector<float>(rounded.integers);
  const Shape& shape = rounded.integers.shape;
  const int64_t inner = axis ? element_count(std::span(shape).subspan(*axis + 1)) : std::ssize(values);
  for (const auto [i, run] : std::views::enumerate(values | std::views::chunk(inner))) {
    for (float& value : run) value *= rounded.scales[i % rounded.scales.size()];
  }
  return make_tensor(shape, std::move(values));
}

void emit_factor(Emitter& e, const Layer& layer, const Rounded& rounded) {
  const auto axis =
      layer.per_channel ? std::optional(weight_axis(*layer.node, rounded.integers.shape.size())) : std::nullopt;
  e.makers.emplace_back([&e, &rounded, axis](std::vector<Node>& nodes, const std::string& name) {
    const Scaling scaling = e.scaling(name, rounded.scales, DType::i8, 0, axis);
    if (e.target == Target::tensorrt_8)
      return e.add_pair(nodes, name, e.editor.constant(name, dequantized(rounded, axis)), scaling);
    return e.add(nodes, false, name, e.editor.constant(name + "_int8", rounded.integers), scaling);
  });
}

// ONNX Runtime makes a Gemm of a MatMul and its Add, and runs that in float unless the bias is an integer too.
void emit_integer_bias(Emitter& e, const Layer& layer, std::vector<float> scales, float input_step) {
  std::vector<int32_t> levels;
  for (const auto& [value, scale] : std::views::zip(e.rewriter.bias(layer), scales)) {
    scale *= input_step;
    levels.push_back(static_cast<int32_t>(std::clamp(std::round(value / scale), -0x1p30F, 0x1p30F)));
  }
  e.makers.emplace_back([&e, levels, scales](std::vector<Node>& nodes, const std::string& name) {
    const std::string integers = e.editor.constant(name + "_int32", make_tensor({std::ssize(levels)}, levels));
    return e.add(nodes, false, name, integers, e.scaling(name, scales, DType::i32, 0, 0));
  });
  e.replace(layer.biased, layer.bias_input);
}

void emit_layers(Emitter& e, const std::vector<Layer>& layers, const Draft& draft) {
  e.factors = draft.factors;
  // Layers that shared a weight still do if it was rounded alike for both.
  std::unordered_map<std::string, std::tuple<const Rounded*, const Layer*, size_t>> first_uses;
  for (size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    if (!draft.bias_changes[i].empty()) {
      std::vector<float> bias = e.rewriter.bias(layer);
      std::ranges::transform(bias, draft.bias_changes[i], bias.begin(), std::plus{});
      if (e.target != Target::onnxruntime && layer.layout && e.factors[i][1]) fit_to_half(bias, *e.factors[i][1]);
      e.rewriter.set_bias(layer, std::move(bias));
    }
    for (size_t input = 0; input < 2; ++input) {
      if (!draft.factors[i][input]) continue;
      const Rounded& rounded = *e.factors[i][input];
      const auto [entry, is_first] =
          first_uses.try_emplace(e.rewriter[layer.node].inputs[input], &rounded, &layer, e.makers.size());
      const auto& [first, first_layer, maker] = entry->second;
      const bool same = !is_first && first->scales == rounded.scales &&
                        weight_axis(*first_layer->node, 2) == weight_axis(*layer.node, 2) &&
                        std::ranges::equal(first->integers.values<int8_t>(), rounded.integers.values<int8_t>());
      if (!same) emit_factor(e, layer, rounded);
      e.maker_of[{layer.node->name, input}] = same ? maker : e.makers.size() - 1;
    }
    if (draft.int8[i] && e.target == Target::onnxruntime && layer.biased != nullptr &&
        e.rewriter[layer.biased].has_input(layer.bias_input))
      emit_integer_bias(e, layer, draft.factors[i][1]->scales, draft.input_steps[i]);
  }
}

}  // namespace

Model emit(const Evidence& evidence, const Draft& draft, Model model) {
  Emitter e{evidence.target, Rewriter(model)};
  emit_layers(e, evidence.layers, draft);
  std::unordered_map<std::string, Scaling> whole;
  for (const auto& [site, grid] : std::views::zip(draft.sites, draft.grids)) {
    const bool is_unsigned = e.target == Target::onnxruntime;
    const Scaling scaling =
        e.scaling(site.tensor, {grid.step}, is_unsigned ? DType::u8 : DType::i8, is_unsigned ? grid.zero : 0);
    if (site.whole) {
      const auto& renamed = draft.equalized.renamed;
      whole[renamed.contains(site.tensor) ? renamed.at(site.tensor) : site.tensor] = scaling;
      continue;
    }
    e.makers.emplace_back([&e, scaling](std::vector<Node>& nodes, const std::string& name) {
      return e.add_pair(nodes, name, name, scaling);
    });
    for (const Index::Use& use : site.uses) e.replace(use.node, use.input);
  }
  for_each_graph(model.graph, [&](Graph& graph) {
    std::vector<Node> nodes;
    std::unordered_map<size_t, std::string> made;
    for (Node& node : graph.nodes) {
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        const auto maker = e.maker_of.find({node.name, input});
        if (maker == e.maker_of.end()) continue;
        if (!made.contains(maker->second)) made[maker->second] = e.makers[maker->second](nodes, node.inputs[input]);
        node.inputs[input] = made.at(maker->second);
      }
      // The DQ of a whole site takes over the tensor's name, and with it every reader.
      for (std::string& output : node.outputs) {
        if (!whole.contains(output)) continue;
        const std::string name = std::exchange(output, e.editor.fresh(output + "_float"));
        e.add_pair(nodes, name, output, whole.at(name));
        nodes.back().outputs[0] = name;
      }
      nodes.push_back(std::move(node));
    }
    graph.nodes = std::move(nodes);
  });
  tidy(model);
  if (e.target == Target::onnxruntime) add_shields(model);
  return model;
}

}  // namespace tare
