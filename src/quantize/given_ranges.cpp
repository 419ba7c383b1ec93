#include "quantize/given_ranges.h"

#include <algorithm>
#include <ranges>

#include "base/fail.h"
#include "data/noise.h"
#include "plan/sites.h"
#include "quantize/budget.h"
#include "quantize/start.h"
#include "quantize/table_ranges.h"
#include "table/from_model.h"
#include "table/statistics.h"
#include "table/table.h"

namespace tare {
namespace {

void check_options(const QuantizeOptions& options) {
  if (!options.table.empty() && !options.statistics.empty())
    fail("--table and --statistics each give the ranges. Give only one of them.");
  if (!options.table.empty() && options.method != Method::automatic)
    fail("--method cannot change a table's ranges. Leave it out, or give --statistics.");
  if (!is_given(options.data) && (options.int8_share || !is_default(options.budget) || !options.report.empty()))
    fail("a budget, --int8-share and --report need errors measured on real samples. Give --data.");
}

Table table_from_statistics(const QuantizeOptions& options, const Dataset& data) {
  const Statistics statistics = read_statistics(options.statistics);
  const std::string now = image_preprocessing(data);
  if (!now.empty() && !statistics.preprocessing.empty() && now != statistics.preprocessing) {
    fail("{}: was made with other preprocessing ({}) than this run's ({}). Give the same options, or calibrate again.",
         options.statistics.string(), statistics.preprocessing, now);
  }
  return table_from(statistics, options.method, options.target != Target::onnxruntime);
}

// The plain form of an FP16 model has a Cast after each input, which the table does not know.
const Bounds* find_range(const Table& table, const Index& index, const std::string& tensor) {
  if (const auto found = table.ranges.find(tensor); found != table.ranges.end()) return &found->second;
  const Node* producer = index.producer(tensor);
  return producer != nullptr && producer->is("Cast") ? find_range(table, index, producer->inputs[0]) : nullptr;
}

Range as_range(const Bounds& bounds) { return {static_cast<float>(bounds.low), static_cast<float>(bounds.high)}; }

// Fixes the range of each site that the table knows, and returns the others.
std::vector<Site> fix_known_ranges(Evidence& evidence, const Table& table) {
  const Subject& subject = evidence.subject;
  const Index index(subject.model.graph);
  std::vector<Site> open;
  for (const Site& site :
       place_sites(subject.model, subject.survey, evidence.layers, unbarred(evidence.layers), evidence.target)) {
    const Bounds* bounds = find_range(table, index, site.tensor);
    if (bounds != nullptr) fix_range(evidence, site.tensor, as_range(*bounds));
    if (bounds == nullptr && !site.exact) open.push_back(site);
  }
  return open;
}

}  // namespace

QuantizeOptions with_given_ranges(QuantizeOptions options) {
  if (options.table.empty() && options.statistics.empty()) return options;
  check_options(options);
  options.method = Method::minmax;
  options.fast |= !is_given(options.data);
  return options;
}

Dataset open_data(const QuantizeOptions& options, const Model& original) {
  const bool has_ranges = !options.table.empty() || !options.statistics.empty();
  return has_ranges ? data_or_noise(options.data, original.graph.inputs)
                    : open_dataset(options.data, original.graph.inputs);
}

std::optional<Table> read_given_table(const QuantizeOptions& options, const Model& original, const Dataset& data) {
  if (options.table.empty() && options.statistics.empty()) return {};
  Table table = options.table.empty() ? table_from_statistics(options, data)
                                      : read_table(options.table, {.runtime = options.runtime});
  check_table_fits(table, options.table.empty() ? options.statistics : options.table, original);
  spread_ranges(original, table.ranges);
  return table;
}

void raise_peaks(Survey& survey, const Table& table) {
  for (const auto& [name, bounds] : table.ranges) {
    if (const auto seen = survey.find(name); seen != survey.end())
      seen->second.peak = std::max(seen->second.peak, static_cast<float>(bounds.magnitude()));
  }
}

void add_unobserved(Evidence& evidence, const Table& table) {
  for (const auto& [name, bounds] : table.ranges) {
    if (!evidence.tensors.contains(name)) fix_range(evidence, name, as_range(bounds));
  }
}

void use_table(Evidence& evidence, const Table& table) {
  for (Layer& layer : evidence.layers) {
    const std::string& name = layer.node->name;
    if (std::ranges::contains(table.fp16_nodes, name) || std::ranges::contains(table.fp32_nodes, name))
      layer.barrier = "the table keeps it out of INT8";
  }
  // A layer that leaves INT8 moves the sites.
  for (auto open = fix_known_ranges(evidence, table); !open.empty(); open = fix_known_ranges(evidence, table)) {
    for (const Site& site : open) {
      for (const size_t owner : site.owners)
        evidence.layers[owner].barrier = fmt::format("the table has no range for '{}'", site.tensor);
    }
  }
}

Names take_ranges(Evidence& evidence, const Scorer& scorer, const Table& table, const QuantizeOptions& options) {
  const bool fills = is_given(options.data) && (options.precision == Precision::int8 || options.int8_share);
  if (fills) fix_best_ranges(evidence, scorer, fix_known_ranges(evidence, table));
  if (!fills && options.precision != Precision::fp16) use_table(evidence, table);
  add_unobserved(evidence, table);
  Names warnings = table.format == TableFormat::model ? Names{} : table.notes;
  if (!is_given(options.data)) return warnings;
  for (const auto& [name, input] : evidence.observation.tally.inputs) {
    const auto known = table.ranges.find(name);
    const double seen = std::max(-input.low, input.high);
    if (known == table.ranges.end() || seen == 0) continue;
    const double given = known->second.magnitude();
    if (std::max(seen / given, given / seen) < 8) continue;
    warnings.push_back(
        fmt::format("input '{}' reaches {:.3g} in the data but has the range {:.3g}, so that was made with "
                    "other preprocessing. Check --scale, --mean and --std, or calibrate again.",
                    name, seen, given));
    if (!options.statistics.empty()) fail("{}: {}", options.statistics.string(), warnings.back());
  }
  return warnings;
}

}  // namespace tare
