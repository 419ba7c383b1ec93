// The limits of NVIDIA's Deep Learning Accelerator. A layer outside them falls back to the GPU, if that is allowed.
#include <algorithm>

#include "target/rule.h"

namespace tare {
namespace {

bool exceeds(const Ints& values, int64_t limit) {
  return std::ranges::any_of(values, [&](int64_t value) { return value > limit; });
}

Reason dla_version(const Facts& facts) {
  return reason_if(!facts.platform.before({10, 8}) && facts.platform.before({11, 4}),
                   "TensorRT 10.8 to 11.3 has no DLA support");
}

Reason dla_qdq(const Facts& facts, const Node& node) {
  return reason_if(is_dq(&node) && facts.platform.before({9}), "on TensorRT 8, DLA takes no Q/DQ");
}

Reason dla_shape(const Facts& facts, const Value& port) {
  const Shape* shape = facts.shape(port.name);
  if (shape == nullptr || shape->empty()) return {};
  if (std::ranges::contains(*shape, -1)) return fmt::format("{} is dynamic", shape_text(*shape));
  return reason_if(shape->front() > 4096 || exceeds(*shape, 8192), "{} passes a batch of 4096 or a size of 8192",
                   shape_text(*shape));
}

Reason convolution(const Node& node, const Shape& weight) {
  if (weight.size() != 4) return "convolutions must be 2-D";
  const Ints kernel(weight.begin() + 2, weight.end()), pads = node.integers("pads");
  if (node.is("ConvTranspose"))
    return reason_if(node.integer("group", 1) > 1 || exceeds(pads, 0),
                     "ConvTranspose must have one group and no padding");
  if (exceeds(kernel, 32) || exceeds(node.integers("dilations"), 32)) return "kernel and dilation must be at most 32";
  for (size_t i = 0; i < pads.size(); ++i) {
    if (pads[i] >= kernel[i % 2]) return "padding must be smaller than the kernel";
  }
  return reason_if(exceeds(node.integers("strides"), 8), "strides must be at most 8");
}

Reason dla_layer(const Facts& facts, const Node& node) {
  if (node.is_any({"Conv", "ConvTranspose"}) && facts.shape(node, 1) != nullptr)
    return convolution(node, *facts.shape(node, 1));
  if (node.is_any({"MaxPool", "AveragePool"})) {
    const bool beyond = exceeds(node.integers("kernel_shape"), 8) || exceeds(node.integers("strides"), 16) ||
                        exceeds(node.integers("pads"), 7);
    return reason_if(beyond, "pooling is limited to windows of 8, strides of 16 and padding of 7");
  }
  if (node.is("Concat") && is_float(facts.type(node, 0)) && facts.rank(node, 0) == 4) {
    return reason_if((node.integer("axis", 1) + 4) % 4 != 1, "Concat must join channels");
  }
  if (node.is_any({"Add", "Sub", "Mul", "Min", "Max"}) && is_dq(facts.producer(node, 0)) &&
      is_dq(facts.producer(node, 1))) {
    const Tensor *left = facts.constant(*facts.producer(node, 0), 1),
                 *right = facts.constant(*facts.producer(node, 1), 1);
    return reason_if(left != nullptr && right != nullptr && to_vector<float>(*left) != to_vector<float>(*right),
                     "INT8 inputs of {} must share one scale", node.op);
  }
  return {};
}

}  // namespace

std::span<const Rule> dla_rules() {
  using enum Scope;
  using enum Severity;
  using enum Certainty;
  static const Rule rules[]{
      {"dla-version", dla, error, documented, dla_version, "Use 10.7 or earlier, or 11.4 or later."},
      {"dla-qdq", dla, error, documented, dla_qdq, "Build the float model with a table from tare calibrate."},
      {"dla-shape", dla, error, documented, dla_shape, "Export with fixed sizes within those limits."},
      {"dla-layer", dla, warning, source, dla_layer, "Change the layer, or build with --allowGPUFallback."},
  };
  return rules;
}

}  // namespace tare
