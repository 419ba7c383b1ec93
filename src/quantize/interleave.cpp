#include "quantize/interleave.h"

#include <ranges>
#include <set>

#include "model/layer.h"

namespace tare {
namespace {

// image[:, :, first[0]::2, first[1]::2]
struct Phase {
  std::string image;
  std::array<int64_t, 2> first{-1, -1};
};

std::optional<Phase> as_phase(const Model& model, const Index& index, const Types& types, const std::string& tensor) {
  Phase phase{tensor};
  while (std::ranges::contains(phase.first, -1)) {
    const Node* slice = index.producer(phase.image);
    if (slice == nullptr || !slice->is("Slice")) return {};
    std::array<Ints, 4> operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (model.constant(*slice, i + 1) == nullptr) return {};
      operands[i] = to_vector<int64_t>(*model.constant(*slice, i + 1));
    }
    phase.image = slice->inputs[0];
    const Shape shape = types.contains(phase.image) ? types.at(phase.image).shape.value_or(Shape{}) : Shape{};
    if (shape.size() != 4) return {};
    for (const auto [start, end, given, step] : std::views::zip(operands[0], operands[1], operands[2], operands[3])) {
      const int axis = positive_axis(given, 4);
      const bool to_the_end = end >= (shape[axis] < 0 ? INT32_MAX : shape[axis]);
      if (axis < 2 || step != 2 || start < 0 || start > 1 || !to_the_end || phase.first[axis - 2] >= 0) return {};
      phase.first[axis - 2] = start;
    }
  }
  return phase;
}

// Empty unless the tensor is all four phases of one image. Their sizes then agree only if the image's are even.
std::vector<Phase> phases_of(const Model& model, const Index& index, const Types& types, const std::string& tensor) {
  const Node* join = index.producer(tensor);
  if (join == nullptr || !join->is("Concat") || join->integer("axis", 0) != 1 || join->inputs.size() != 4) return {};
  std::vector<Phase> phases;
  std::set<std::array<int64_t, 2>> seen;
  for (const std::string& part : join->inputs) {
    const auto phase = as_phase(model, index, types, part);
    if (!phase || (!phases.empty() && phase->image != phases[0].image) || !seen.insert(phase->first).second) return {};
    phases.push_back(*phase);
  }
  return phases;
}

Tensor interleaved(const Tensor& weight, const std::vector<Phase>& phases) {
  const int64_t outputs = weight.shape[0], channels = weight.shape[1] / 4, height = 2 * weight.shape[2],
                width = 2 * weight.shape[3];
  std::vector<float> values(weight.size());
  const float* from = weight.values().data();
  for (int64_t output = 0; output < outputs; ++output) {
    for (const Phase& phase : phases) {
      for (int64_t plane = output * channels; plane < (output + 1) * channels; ++plane) {
        for (int64_t y = phase.first[0]; y < height; y += 2) {
          for (int64_t x = phase.first[1]; x < width; x += 2) values[(plane * height + y) * width + x] = *from++;
        }
      }
    }
  }
  return make_tensor({outputs, channels, height, width}, std::move(values));
}

}  // namespace

void interleave_phases(Model& model, const Types& types) {
  const Index index(model.graph);
  Editor editor(model);
  for (Node& conv : model.graph.nodes) {
    const Tensor* weight = conv.is("Conv") ? model.constant(conv, 1) : nullptr;
    if (weight == nullptr || weight->type != DType::f32 || conv.integer("group", 1) != 1 ||
        element_count(conv.integers("dilations")) != 1 || conv.text("auto_pad", "NOTSET") != "NOTSET")
      continue;
    const std::vector<Phase> phases = phases_of(model, index, types, conv.inputs[0]);
    if (phases.empty()) continue;
    for (const auto& [key, otherwise] : {std::pair("strides", Ints{1, 1}), {"pads", Ints(4)}}) {
      Ints values = conv.integers(key, otherwise);
      for (int64_t& value : values) value *= 2;
      conv.attributes[key] = values;
    }
    conv.attributes.erase("kernel_shape");
    conv.inputs[0] = phases[0].image;
    conv.inputs[1] = editor.constant(conv.inputs[1], interleaved(*weight, phases));
  }
}

}  // namespace tare
