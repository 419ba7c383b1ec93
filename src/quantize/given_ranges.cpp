#include "quantize/given_ranges.h"

#include <algorithm>
#include <ranges>

#include "base/fail.h"
#include "data/noise.h"
#include "plan/sites.h"
#include "quantize/budget.h"
#include "quantize/start.h"
#include "stats/ranges.h"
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

// Returns whether a layer had to leave INT8, which moves the sites.
bool set_ranges(Evidence& evidence, const Table& table, bool fill) {
  const Subject& subject = evidence.subject;
  const Index index(subject.model.graph);
  bool barred = false;
  for (const Site& site :
       place_sites(subject.model, subject.survey, evidence.layers, unbarred(evidence.layers), evidence.target)) {
    Histogram& histogram = evidence.tensors[site.tensor].histogram;
    if (const Bounds* bounds = find_range(table, index, site.tensor)) {
      histogram = {.low = static_cast<float>(bounds->low), .high = static_cast<float>(bounds->high)};
    } else if (fill) {
      const Range range = choose_range(histogram, Method::automatic, evidence.target != Target::onnxruntime);
      histogram = {.low = range.low, .high = range.high};
    } else if (!site.exact) {
      for (const size_t owner : site.owners)
        evidence.layers[owner].barrier = fmt::format("the table has no range for '{}'", site.tensor);
      barred = true;
    }
  }
  return barred;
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

void use_table(Evidence& evidence, const Table& table, bool fill) {
  for (Layer& layer : evidence.layers) {
    const std::string& name = layer.node->name;
    if (!fill && (std::ranges::contains(table.fp16_nodes, name) || std::ranges::contains(table.fp32_nodes, name)))
      layer.barrier = "the table keeps it out of INT8";
  }
  while (set_ranges(evidence, table, fill)) {
  }
}

Names take_ranges(Survey& survey, Evidence& evidence, const Table& table, const QuantizeOptions& options) {
  raise_peaks(survey, table);
  use_table(evidence, table, is_given(options.data) && (options.precision == Precision::int8 || options.int8_share));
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
