#include "quantize/bias.h"

#include <algorithm>

#include "quantize/emit.h"
#include "run/crop.h"

namespace tare {
namespace {

using Shifts = std::vector<std::vector<float>>;  // for each layer and channel

Model with_hooks(const Evidence& evidence, Model model) {
  Rewriter rewriter(model);
  std::vector<Node> hooks;
  for (size_t i = 0; i < evidence.layers.size(); ++i) {
    const Layer& layer = evidence.layers[i];
    if (layer.biased == nullptr || layer.nested || evidence.of_layers[i].means.empty()) continue;
    std::string& result = rewriter[layer.biased].outputs[0];
    const std::string uncorrected = rewriter.editor.fresh(result);
    hooks.push_back(hook_node(rewriter.editor, i, {uncorrected}));
    hooks.back().outputs[0] = std::exchange(result, uncorrected);
  }
  model.graph.nodes.append_range(std::move(hooks));
  return model;
}

// Writes the hook's result, and returns what it added to each channel.
std::vector<float> match_means(const Tensor& value, const Shape& channels, const Means& means,
                               const Transform& transform) {
  const std::span<float> result = hook_result(value.shape);
  if (result.empty()) return {};
  std::vector<float> shifts(element_count(channels)), knees;
  for (const auto [gain, offset] : std::views::zip(transform.gain, transform.offset)) knees.push_back(-gain * offset);
  const Response own = response_of(value, channels, means.saliency, means.leak, knees);
  constexpr float least_slope = 0.2;  // a channel that is seldom active says little
  for (size_t c = 0; c < own.mean.size(); ++c) {
    const float shift = (transform.gain[c] * means.values[c] - own.mean[c]) / std::max(own.slope[c], least_slope);
    shifts[c] = std::isfinite(shift) ? shift : 0;
  }
  for_each_block(value.shape, channels, [&](const Block& block) {
    for (size_t row = 0, at = block.offset; row < block.rows; ++row, at += block.length) {
      const auto from = value.values().subspan(at, block.length);
      if (block.across)
        std::ranges::transform(from, std::span(shifts).subspan(block.first_channel), &result[at], std::plus{});
      if (!block.across)
        std::ranges::transform(from, &result[at],
                               [shift = shifts[block.first_channel + row]](float x) { return x + shift; });
    }
  });
  return shifts;
}

}  // namespace

void correct_biases(const Evidence& evidence, Draft& draft) {
  const Subject& subject = evidence.subject;
  const Session session(emit(evidence, draft, with_hooks(evidence, draft.equalized.model)), subject.runtime);
  std::vector<ChannelStats> stats(evidence.layers.size());
  for_each_sample(
      subject.samples, evidence.probed, subject.runtime, "correcting biases", [&](size_t place, const Sample& sample) {
        Shifts shifts(stats.size());
        session.run(crop(sample, subject.model.graph.inputs, place).sample, [&](size_t i,
                                                                                std::span<const Tensor> inputs) {
          const Shape channels = output_channels(evidence.layers[i], subject.survey);
          shifts[i] = match_means(inputs[0], channels, evidence.of_layers[i].means[place], draft.equalized.outputs[i]);
          return Tensor{};
        });
        return [&stats, shifts = std::move(shifts)] {
          for (size_t i = 0; i < stats.size(); ++i) {
            const Shape shape{std::ssize(shifts[i])};
            if (!shifts[i].empty()) stats[i].add(moments_of(make_tensor(shape, shifts[i]), shape));
          }
        };
      });
  for (size_t i = 0; i < stats.size(); ++i) {
    if (stats[i].runs < 2) continue;
    draft.bias_changes[i].resize(stats[i].channels.size());
    for (size_t c = 0; c < stats[i].channels.size(); ++c) {
      // A mean that does not stand out from its own uncertainty is mostly noise.
      const double mean = stats[i].mean(c), doubt = stats[i].variance(c) / (stats[i].runs - 1);
      if (mean != 0) draft.bias_changes[i][c] += mean * mean * mean / (mean * mean + doubt);
    }
  }
}

}  // namespace tare
