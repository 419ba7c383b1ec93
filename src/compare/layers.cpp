#include "compare/layers.h"

#include <algorithm>

#include "model/layer.h"
#include "target/facts.h"

namespace tare {
namespace {

using Kind = ErrorSource::Kind;
constexpr size_t histogram_bins = 48;

std::vector<uint64_t> even_bins(const Histogram& histogram, const ErrorSource& source,
                                const LayerError::Activation& a) {
  const float low = std::min(a.low, a.lowest), high = std::max(a.high, a.highest);
  const std::vector<Bin> bins = histogram.bins();
  if (bins.empty() || !(high > low)) return {};
  std::vector<uint64_t> counts(histogram_bins);
  for (const Bin& bin : bins) {
    const float place = (std::clamp(bin.value, source.floor, source.ceiling) - low) / (high - low) * histogram_bins;
    counts[static_cast<size_t>(std::clamp(place, 0.F, histogram_bins - 1.F))] += bin.count;
  }
  return counts;
}

struct Lister {
  const Alignment& alignment;
  const Clean& clean;
  const Blame& blame;
  const Index index{clean.model.graph};

  // The graph output that the tensor becomes by only being moved, if any.
  std::string output_of(const std::string& tensor) const {
    if (index.outputs.contains(tensor)) return tensor;
    const Node* next = index.sole_reader(tensor);
    return next != nullptr && (moves_data(*next) || next->is("Cast")) ? output_of(next->outputs[0]) : "";
  }

  LayerError::Activation activation_of(size_t id) const {
    const ErrorSource& source = clean.sources[id];
    const ErrorTally& tally = blame.sources[id].tally;
    const std::string output = output_of(source.tensor);
    LayerError::Activation a{.name = output.empty() ? source.shown : output,
                             .lowest = tally.lowest,
                             .highest = tally.highest,
                             .clipped = tally.clipped / tally.count,
                             .is_output = !output.empty(),
                             .also_read_by = source.also_read_by};
    if (source.kind == Kind::half) {
      if (a.name.ends_with("/exact")) a.name.resize(a.name.size() - 6);
      a.low = -(a.high = largest_half);
      a.overflows = tally.clipped > 0;
    } else if (source.grid.scales.size() == 1) {
      a.low = source.grid.low();
      a.high = source.grid.high();
    }
    a.histogram = even_bins(blame.sources[id].histogram, source, a);
    return a;
  }

  void add_sources(LayerError& row, std::span<const size_t> ids) const {
    double activation_noise = 0, weights_noise = 0, most = -1;
    for (const size_t id : ids) {
      const ErrorSource& source = clean.sources[id];
      const ErrorTally& tally = blame.sources[id].tally;
      const double loss = tally.rounding + tally.clipping;
      weights_noise += source.weights_noise;
      (source.kind == Kind::weights ? row.weights
       : source.kind == Kind::half  ? row.fp16
                                    : row.rounding) += tally.rounding;
      (source.kind == Kind::half ? row.fp16 : row.clipping) += tally.clipping;
      if (source.kind == Kind::weights || tally.count == 0) continue;
      const bool overflows = source.kind == Kind::half && tally.clipped > 0;
      activation_noise += overflows ? INFINITY : tally.noise / std::max(tally.signal, 1e-30);
      if (loss > most) most = loss, row.activation = activation_of(id);
    }
    const double sum = row.rounding + row.clipping + row.weights + row.fp16;
    for (double* part : {&row.rounding, &row.clipping, &row.weights, &row.fp16}) *part = sum > 0 ? *part / sum : 0;
    if (row.activation) row.activation_db = decibels(activation_noise);
    if (weights_noise > 0) row.weights_db = decibels(weights_noise);
    if (row.activation_db || row.weights_db) row.added_db = decibels(activation_noise + weights_noise);
  }
};

void sort_worst_first(std::vector<LayerError>& layers) {
  for (size_t i = 0; i < layers.size(); ++i) layers[i].position = i;
  std::ranges::stable_sort(layers, std::greater{}, &LayerError::share);
}

}  // namespace

void list_layers(Comparison& comparison, const Model& reference, const Alignment& alignment, const Clean& clean,
                 const Measured& measured, const Blame& blame) {
  std::unordered_map<std::string, std::vector<size_t>> sources;
  for (size_t id = 0; id < clean.sources.size(); ++id) sources[clean.sources[id].node].push_back(id);
  comparison.unexplained = blame.unexplained;

  const Lister lister{alignment, clean, blame};
  std::unordered_set<std::string> paired;
  for_each_node(alignment.stripped.model.graph, [&](const Node& node) {
    const bool has_partner = alignment.pairs.contains(node.name);
    if (has_partner) paired.insert(alignment.name_of(node));
    if (is_layer(node) && !has_partner) comparison.only_in_other.push_back(node.name);
    if (!is_layer(node) && !sources.contains(node.name)) return;
    LayerError& row = comparison.layers.emplace_back(alignment.name_of(node),
                                                     has_partner ? alignment.pairs.at(node.name)->op : node.op);
    row.precision = alignment.precisions.contains(node.name) ? alignment.precisions.at(node.name) : "fp32";
    lister.add_sources(row, sources[node.name]);
    if (const auto found = blame.nodes.find(node.name); found != blame.nodes.end()) {
      row.share = found->second.share;
      row.confirmed = found->second.confirmed;
      row.alone_db = decibels(found->second.alone);
    }
    if (measured.drifts.contains(node.name))
      row.accumulated_db = measured.drifts.at(node.name).sqnr_db(alignment.rescaled);
  });
  for_each_node(reference.graph, [&](const Node& node) {
    if (is_layer(node) && !paired.contains(node.name)) comparison.only_in_reference.push_back(node.name);
  });
  sort_worst_first(comparison.layers);
}

void list_saved_layers(Comparison& comparison, const Model& model, const Measured& measured) {
  // The relative error of each tensor or, where it was not saved, the largest of those that it comes from.
  std::unordered_map<std::string, double> errors;
  std::unordered_map<std::string, const Node*> last_layer;
  double total = 1e-12;
  for (const Node& node : model.graph.nodes) {
    double before = 0;
    const Node* layer = is_layer(node) ? &node : nullptr;
    for (const std::string& input : tensors_read(node)) {
      before = std::max(before, errors[input]);
      if (layer == nullptr) layer = last_layer[input];
    }
    for (const std::string& output : node.outputs) {
      const auto db = measured.drifts.contains(output) ? measured.drifts.at(output).sqnr_db(false) : std::nullopt;
      errors[output] = db ? std::pow(10, -*db / 10) : before;
      last_layer[output] = db ? nullptr : layer;
      if (!db) continue;
      const Node& named = layer != nullptr ? *layer : node;
      LayerError& row = comparison.layers.emplace_back(named.name, named.op);
      row.accumulated_db = db;
      row.activation = {.name = output};
      // A ratio, because errors that have already grown large also vary by large amounts.
      total += row.share = std::max(std::log((errors[output] + 1e-6) / (before + 1e-6)), 0.0);
      row.added_db = decibels(std::max(errors[output] - before, 0.0));
    }
  }
  for (LayerError& row : comparison.layers) row.share /= total;
  sort_worst_first(comparison.layers);
}

}  // namespace tare
