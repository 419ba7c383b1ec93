#include "verdict/clues.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "run/session.h"

namespace tare {
namespace {

using Doubles = std::vector<double>;

double median_magnitude(Doubles values) {
  if (values.empty()) return 0;
  for (double& value : values) value = std::abs(value);
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

// False unless the node is x + c, x - c, x * c or x / c, with one c or one for each of three colours.
bool add_normalizer(const Model& model, const Node& node, size_t data, Clues& clues) {
  if (!node.is_any({"Add", "Sub", "Mul", "Div"}) || (data == 1 && node.is_any({"Sub", "Div"}))) return false;
  const Tensor* operand = model.constant(node, 1 - data);
  if (operand == nullptr || (operand->size() != 1 && operand->size() != 3)) return false;
  const Doubles values = to_vector<double>(*operand);
  if (node.is_any({"Mul", "Div"}) && std::ranges::contains(values, 0.)) return false;
  clues.gain.resize(std::max(clues.gain.size(), values.size()), clues.gain[0]);
  clues.shift.resize(clues.gain.size(), clues.shift[0]);
  for (size_t c = 0; c < clues.gain.size(); ++c) {
    const double value = values[c % values.size()];
    const double factor = node.is("Mul") ? value : node.is("Div") ? 1 / value : 1;
    clues.gain[c] *= factor;
    clues.shift[c] = clues.shift[c] * factor + (node.is("Add") ? value : node.is("Sub") ? -value : 0);
  }
  if (clues.normalizer.empty()) clues.normalizer = node.name;
  return true;
}

struct Stem {
  const Node* conv = nullptr;
  bool keeps_colours = true;  // nothing on the way may have reordered them
};

Stem follow_input(const Model& model, const Index& index, std::string tensor, Clues& clues) {
  Stem stem;
  while (true) {
    const auto readers = index.readers(tensor);
    const auto conv =
        std::ranges::find_if(readers, [](const Index::Use& use) { return use.node->is("Conv") && use.input == 0; });
    if (conv != readers.end()) return {conv->node, stem.keeps_colours};
    const auto next = std::ranges::find_if(readers, [](const Index::Use& use) { return !use.node->is("Shape"); });
    if (next == readers.end()) return stem;
    const Node& node = *next->node;
    if (node.is_any({"Slice", "Concat", "Gather", "Reshape", "SpaceToDepth", "Split"})) {
      stem.keeps_colours = false;
    } else if (!node.is_any({"Cast", "Identity", "Transpose", "Pad", "Resize"})) {
      const size_t colours = clues.gain.size();
      if (!add_normalizer(model, node, next->input, clues)) return stem;
      if (!stem.keeps_colours && clues.gain.size() > colours) clues.gain.resize(1), clues.shift.resize(1);
    }
    tensor = node.outputs[0];
  }
}

// The flat image to which a Conv answers with `means`, by least squares. Empty if they do not tell the colours apart.
Doubles flat_image_for(const Tensor& weight, const Doubles& means, const Doubles& variances) {
  const Doubles weights = to_vector<double>(weight);
  const size_t colours = weight.shape[1], taps = weights.size() / (means.size() * colours);
  std::vector<Doubles> system(colours, Doubles(colours + 1));
  for (size_t row = 0; row < means.size(); ++row) {
    Doubles sums(colours + 1, means[row]);
    for (size_t c = 0; c < colours; ++c)
      sums[c] = std::ranges::fold_left(std::span(weights).subspan((row * colours + c) * taps, taps), 0., std::plus{});
    for (size_t i = 0; i < colours; ++i) {
      for (size_t j = 0; j <= colours; ++j) system[i][j] += sums[i] * sums[j] / (variances[row] + 1e-12);
    }
  }
  const double size = system[0][0];
  for (size_t pivot = 0; pivot < colours; ++pivot) {
    if (!(system[pivot][pivot] > size * 1e-3)) return {};
    for (size_t i = 0; i < colours; ++i) {
      const double factor = i == pivot ? 0 : system[i][pivot] / system[pivot][pivot];
      for (size_t j = 0; j <= colours; ++j) system[i][j] -= factor * system[pivot][j];
    }
  }
  Doubles image(colours);
  for (size_t c = 0; c < colours; ++c) image[c] = system[c][colours] / system[c][c];
  return image;
}

void read_batch_norm(const Model& model, const Stem& stem, const Node& norm, Clues& clues) {
  const Tensor *weight = model.constant(*stem.conv, 1), *bias = model.constant(*stem.conv, 2);
  const Tensor *mean = model.constant(norm, 3), *variance = model.constant(norm, 4);
  if (weight == nullptr || mean == nullptr || variance == nullptr) return;
  Doubles means = to_vector<double>(*mean);
  const Doubles variances = to_vector<double>(*variance);
  const auto is_untrained = [&](size_t c) { return means[c] == 0 && variances[c] == 1; };
  if (std::ranges::all_of(std::views::iota(size_t{0}, means.size()), is_untrained)) return;
  clues.trained_signal = std::sqrt(median_magnitude(variances));
  if (!stem.keeps_colours || stem.conv->integer("group", 1) != 1 || weight->shape[1] > 3) return;
  if (bias != nullptr) std::ranges::transform(means, to_vector<double>(*bias), means.begin(), std::minus{});
  Doubles image = flat_image_for(*weight, means, variances);
  if (image.empty()) return;
  for (size_t c = 0; c < image.size(); ++c)
    image[c] = (image[c] - clues.shift[c % clues.shift.size()]) / clues.gain[c % clues.gain.size()];
  clues.centre = std::move(image);
  clues.centre_source = norm.name;
}

// Each sample's deviation about its own mean, so that a change of brightness does not pass for contrast.
void measure_response(Model model, const std::string& result, std::span<const Sample> samples, const Runtime& runtime,
                      Clues& clues) {
  model.graph.outputs = {{result}};
  tidy(model);
  const Session session(model, runtime, Kernels::unoptimized);
  Doubles signals, offsets;
  for (const Sample& sample : samples) {
    const Tensor maps = cast(session.run(sample)[0], DType::f32);
    const int64_t height = maps.shape.size() == 4 ? maps.shape[2] : 0, width = height > 0 ? maps.shape[3] : 0;
    // The middle half: padding draws an edge around even a flat image.
    for (int64_t c = 0; width > 0 && c < maps.shape[1]; ++c) {
      double sum = 0, squares = 0, count = 0;
      for (int64_t y = height / 4; y < height - height / 4; y += 1 + height / 64) {
        for (const double value : maps.values().subspan((c * height + y) * width + width / 4, width - width / 4 * 2)) {
          sum += value;
          squares += value * value;
          ++count;
        }
      }
      offsets.push_back(sum / count);
      signals.push_back(std::sqrt(std::max(0., squares / count - offsets.back() * offsets.back())));
    }
  }
  clues.signal = median_magnitude(signals);
  clues.offset = median_magnitude(offsets);
}

}  // namespace

Clues gather_clues(const Model& model, const std::string& input, std::span<const Sample> samples,
                   const Runtime& runtime) {
  Clues clues;
  const Index index(model.graph);
  const Stem stem = follow_input(model, index, input, clues);
  if (std::ranges::any_of(clues.shift, [](double shift) { return shift != 0; })) {
    for (size_t c = 0; c < clues.gain.size(); ++c) clues.centre.push_back(-clues.shift[c] / clues.gain[c]);
    clues.centre_source = clues.normalizer;
  }
  const auto is_stem = [&](const Node& node) { return &node == stem.conv; };
  if (std::ranges::none_of(model.graph.nodes, is_stem)) return clues;
  clues.layer = stem.conv->name;
  if (const Tensor* bias = model.constant(*stem.conv, 2)) clues.bias = median_magnitude(to_vector<double>(*bias));
  const Node* norm = index.sole_reader(stem.conv->outputs[0]);
  if (norm != nullptr && norm->is("BatchNormalization")) read_batch_norm(model, stem, *norm, clues);
  if (norm != nullptr && norm->op.ends_with("Normalization")) clues.bias = 0;  // it had no part in training
  measure_response(model, stem.conv->outputs[0], samples, runtime, clues);
  return clues;
}

}  // namespace tare
