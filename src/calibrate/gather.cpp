#include "calibrate/gather.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/fail.h"
#include "model/fold.h"
#include "run/session.h"
#include "stats/channels.h"
#include "table/hash.h"
#include "table/table.h"
#include "target/facts.h"

namespace tare {
namespace {

// A mask's infinities take no part in a range.
std::optional<Sketch> finite_sketch(const Tensor& tensor) {
  if (!is_float(tensor.type) || tensor.size() == 0) return {};
  const Tensor wide = cast(tensor, DType::f32);
  if (const Moments moments = moments_of(wide); moments.finite())
    return sketch_of(wide.values(), moments.low[0], moments.high[0]);
  std::vector<float> finite;
  std::ranges::copy_if(wide.values(), std::back_inserter(finite), [](float value) { return std::isfinite(value); });
  if (finite.empty()) return {};
  const auto [low, high] = std::ranges::minmax(finite);
  return sketch_of(finite, low, high);
}

// The tensor whose values this one only rearranges, so that one histogram serves both.
const std::string& source_of(const Index& index, const std::string& tensor) {
  const Node* node = index.producer(tensor);
  const bool rearranges = node != nullptr && node->is_any({"Identity", "Reshape", "Transpose", "Flatten", "Squeeze",
                                                           "Unsqueeze", "DepthToSpace", "SpaceToDepth"});
  return rearranges && index.producer(node->inputs[0]) != nullptr ? source_of(index, node->inputs[0]) : tensor;
}

// Shards may see the data under different folders, so only the files' own names count.
uint64_t listing_fingerprint(const Dataset& data) {
  Hash hash;
  for (size_t i = 0; i < data.size; ++i) hash.add(fs::path(data.label(i)).filename().string());
  return hash.value;
}

}  // namespace

Dataset in_content_order(Dataset data, const Runtime& runtime) {
  if (data.size > 2000) return data;
  const auto order = std::make_shared<std::vector<std::pair<uint64_t, size_t>>>(data.size);
  parallel_for(runtime, "reading samples", data.size, [&](size_t index) {
    Hash hash;
    try {
      for (const auto& [name, tensor] : data.load(index)) hash.add(tensor);
    } catch (const Error&) {  // it is named when it is drawn
    }
    (*order)[index] = {hash.value, index};
  });
  std::ranges::sort(*order);
  data.load = [order, load = data.load](size_t place) { return load((*order)[place].second); };
  data.label = [order, label = data.label](size_t place) { return label((*order)[place].second); };
  return data;
}

Gathered gather_statistics(const Model& original, const Samples& samples, const Runtime& runtime) {
  const Index index(original.graph);
  const Names tensors = float_tensors(original);
  std::vector<Names> taps;
  for (const std::string& name : tensors) {
    if (source_of(index, name) == name) taps.push_back({name});
  }
  Model model = original;
  widen_half(model);
  const Session session(with_taps(std::move(model), taps), runtime);
  std::vector<Histogram> histograms(taps.size());
  std::vector<const Histogram*> watched;
  for (const Histogram& histogram : histograms) watched.push_back(&histogram);

  Gathered gathered{
      {weights_fingerprint(original), image_preprocessing(samples.data), listing_fingerprint(samples.data)}};
  gathered.observation = observe_samples(samples, runtime, watched, [&](size_t, const Sample& sample) -> Merge {
    std::vector<std::pair<size_t, Sketch>> sketches;
    session.run(sample, [&](size_t id, std::span<const Tensor> inputs) {
      if (auto sketch = finite_sketch(inputs[0])) sketches.emplace_back(id, std::move(*sketch));
      return Tensor{};
    });
    return [&histograms, sketches = std::move(sketches)] {
      for (const auto& [id, sketch] : sketches) histograms[id].add(sketch);
    };
  });
  gathered.statistics.samples = gathered.observation.tally.samples;
  std::map<std::string, Histogram>& named = gathered.statistics.tensors;
  for (size_t id = 0; id < taps.size(); ++id) {
    if (histograms[id].low <= histograms[id].high) named[taps[id][0]] = std::move(histograms[id]);
  }
  for (const std::string& name : tensors) {
    if (const auto source = named.find(source_of(index, name)); source != named.end())
      named.insert({name, source->second});
  }
  return gathered;
}

}  // namespace tare
