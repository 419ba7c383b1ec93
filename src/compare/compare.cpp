// open -> align -> measure -> clean -> blame -> list -> diagnose
#include "tare/compare.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "compare/diagnosis.h"
#include "compare/forms.h"
#include "compare/layers.h"
#include "data/conform.h"
#include "data/listing.h"
#include "model/io.h"
#include "report/words.h"
#include "run/simulate.h"
#include "table/table.h"
#include "target/facts.h"
#include "target/platform.h"

namespace tare {
namespace {

// All that is read.
struct Given {
  fs::path path;
  Model model;
  std::optional<Model> other;
  std::optional<Saved> saved;
  Dataset data;
};

Dataset open_data(const Data& data, const Model& model) {
  if (data.sources.size() != 1 || lower_extension(data.sources[0].path) != ".json")
    return open_dataset(data, model.graph.inputs);
  const Saved saved = open_saved(data.sources[0].path);
  Dataset dataset = open_dataset({.count = saved.size, .load = saved.load, .images = data.images}, model.graph.inputs);
  dataset.files = saved.files;
  dataset.preprocessing = {"Polygraphy's arrays, as they are"};
  return dataset;
}

Given open_given(const ModelSource& source, const CompareOptions& options) {
  if (options.other.has_value() + !options.table.empty() + !options.outputs.empty() > 1)
    fail("A model is compared with one thing. Give only one of a second model, --table and --outputs.");
  if (std::isnan(options.min_sqnr_db.value_or(0)))
    fail("--min-sqnr is NaN, which any model would meet. Give a number of dB.");
  Given given{source.path, load_model(source)};
  if (options.other) given.other = load_model(*options.other);
  if (!options.outputs.empty()) given.saved = open_saved(options.outputs);
  given.data = open_data(options.data, given.model);

  std::vector<fs::path> files = given.data.files;
  files.append_range(given.model.files);
  if (given.other) files.append_range(given.other->files);
  if (given.saved) files.append_range(given.saved->files);
  if (!options.table.empty()) files.push_back(options.table);
  for (const fs::path& output : {options.report, options.json, options.save_inputs}) {
    if (!output.empty()) check_output(output, files);
  }
  return given;
}

bool is_rounded(const Model& model) {
  bool found = std::ranges::contains(model.constants | std::views::values, DType::f16, &Tensor::type);
  for_each_node(model.graph, [&](const Node& node) {
    found |=
        node.op.contains("uantize") || (node.is("Cast") && node.integer("to", 0) == static_cast<int64_t>(DType::f16));
  });
  return found;
}

Subject open_reference(const Given& given, size_t count, const CompareOptions& options) {
  Samples samples{given.data, spread_order(count)};
  if (options.samples != 0 && options.samples < count) samples.fit.resize(options.samples);
  const Model plain = is_rounded(given.model) ? without_rounding(given.model, options.runtime) : given.model;
  // Nodes pair only if both models spell their arithmetic alike, and no other tool shortens it.
  const auto is_own = [](const Model& model) { return model.metadata.contains(target_key); };
  const bool shortened = given.other && is_own(*given.other) && !is_own(given.model);
  return open_subject(plain, given.path, std::move(samples),
                      {.output_kinds = options.output_kinds, .shortened = shortened}, options.runtime);
}

void expect_same_inputs(const Model& model, const Model& other, const fs::path& path) {
  const auto &mine = model.graph.inputs, &theirs = other.graph.inputs;
  const auto is_known = [&](const Value& input) { return std::ranges::contains(mine, input.name, &Value::name); };
  if (mine.size() != theirs.size() && !std::ranges::all_of(theirs, is_known)) {
    fail("{}: its inputs are {}, but the first model's are {}. Give two versions of one model.", path.string(),
         input_names(theirs), input_names(mine));
  }
}

void compare_models(Comparison& result, const Subject& subject, const Model& other, const CompareOptions& options) {
  const Alignment alignment = align(subject.model, other, options.runtime);
  Names partners;
  for (const OutputView& view : all_views(subject)) {
    if (partners.emplace_back(alignment.counterpart(subject.model, view.name)).empty())
      fail("nothing in it stands for the first model's '{}'. Give two versions of one model.", view.name);
  }
  const Measured measured = measure_models(subject, alignment, partners, options);
  const Clean clean = clean_model(subject.model, alignment, measured.drifts);
  const Blame blame = find_blame(subject, clean, partners, measured, options.pictures || !options.report.empty());
  result.outputs = measured.outputs;
  result.probed_samples = blame.samples;
  result.rescaled = alignment.rescaled;
  list_layers(result, subject.model, alignment, clean, measured, blame);
}

void compare_saved(Comparison& result, const Subject& subject, const Given& given, const CompareOptions& options) {
  const Model model = with_half_rounding(given.model);
  const Index index(model.graph);
  const std::vector<OutputView> views = all_views(subject);
  const Types types = infer_types(model);
  Names inner, all;
  for (const auto& [name, tensor] : given.saved->load(0)) {
    all.push_back(name);
    if (std::ranges::contains(views, name, &OutputView::name)) continue;
    const bool known = index.producer(name) != nullptr && is_float(tensor.type) &&
                       (!types.contains(name) || types.at(name).type == DType::f32);
    (known ? inner : result.only_in_other).push_back(name);
  }
  for (const Value& output : model.graph.outputs) {
    if (!std::ranges::contains(all, output.name)) result.only_in_reference.push_back(output.name);
  }
  if (result.only_in_reference.size() == model.graph.outputs.size()) {
    fail("{}: holds {}, but the model's outputs are {}. Give outputs that were saved from this model.",
         options.outputs.string(), some_of(all, 5), some_of(result.only_in_reference, 5));
  }
  const Measured measured = measure_saved(subject, model, *given.saved, inner, options);
  result.outputs = measured.outputs;
  list_saved_layers(result, model, measured);
}

// What the first model is compared with, if that is a model too.
Model other_model(Comparison& result, const Given& given, const Subject& subject, const CompareOptions& options) {
  if (is_rounded(given.model)) result.reference += " without its rounding";
  if (given.other) {
    result.other = options.other->path;
    expect_same_inputs(given.model, *given.other, result.other);
    return *given.other;
  }
  if (options.table.empty()) {
    result.other = given.path;
    return given.model;
  }
  result.other = options.table;
  const Table table = read_table(options.table, {.runtime = options.runtime});
  check_table_fits(table, options.table, given.model);
  return with_table(subject.model, table);
}

Comparison compare_given(const Given& given, const CompareOptions& options) {
  Comparison result{.reference = given.path, .preprocessing = given.data.preprocessing};
  if (!given.other && !given.saved && options.table.empty() && !is_rounded(given.model)) {
    if (options.save_inputs.empty()) {
      fail(
          "{}: has no Q/DQ and no FP16, so there is nothing to compare it with. Add a second model, --table or "
          "--outputs.",
          given.path.string());
    }
    save_inputs(given.data, options.samples, options.save_inputs);
    return {.diagnosis = {fmt::format("Wrote {}.", options.save_inputs.string())}};
  }
  const size_t count = given.saved ? std::min(given.saved->size, given.data.size) : given.data.size;
  if (given.saved && given.saved->size != given.data.size) {
    result.warnings.push_back(fmt::format("{} has {} and the data {}; the first {} are compared, in order",
                                          options.outputs.string(), plural(given.saved->size, "sample"),
                                          given.data.size, count));
  }
  const Subject subject = open_reference(given, count, options);
  if (given.saved) {
    result.other = options.outputs;
    compare_saved(result, subject, given, options);
  } else {
    const Model other = other_model(result, given, subject, options);
    try {
      compare_models(result, subject, other, options);
    } catch (const Error& problem) {
      fail("{}: {}", result.other, problem.what());
    }
  }
  result.samples = count_usable(subject.samples, subject.samples.fit);
  result.warnings.append_range(skipped_messages(subject.samples));
  diagnose(result, given.path, options);
  if (!options.save_inputs.empty()) save_inputs(given.data, options.samples, options.save_inputs);
  if (!options.json.empty()) write_file(options.json, to_json(result));
  if (!options.report.empty()) write_file(options.report, to_html(result));
  return result;
}

void add_choices(Comparison& comparison, const QuantizeResult& result) {
  for (OutputError& output : comparison.outputs) {
    const auto held = std::ranges::find(result.outputs, output.name, &Fidelity::name);
    if (held != result.outputs.end()) static_cast<Fidelity&>(output) = *held;
  }
  for (LayerError& layer : comparison.layers) {
    if (result.fp32_nodes.contains(layer.name)) layer.reason = result.fp32_nodes.at(layer.name);
    const auto choice = std::ranges::find(result.layers, layer.name, &LayerChoice::name);
    if (choice != result.layers.end())
      std::tie(layer.precision, layer.reason) = std::tie(choice->precision, choice->reason);
  }
  comparison.preprocessing.push_back(fmt::format("The outputs' figures are from the {} kept out of fitting.",
                                                 plural(result.samples_held_out, "sample")));
  comparison.warnings = result.warnings;
  comparison.diagnosis.insert(comparison.diagnosis.begin(), fmt::format("Budget: {}.", result.budget));
  comparison.remedy.clear();
  comparison.checked = result.budget_binds || !result.passed();
  (result.budget_binds ? comparison.failures : comparison.diagnosis).append_range(result.misses);
  for (const Finding& finding : result.findings) comparison.failures.push_back(finding.reason);
  comparison.int8_share = result.int8_share;
  comparison.trade_off = result.trade_off;
}

}  // namespace

Comparison compare(const ModelSource& model, const CompareOptions& options) {
  return compare_given(open_given(model, options), options);
}

Comparison compare(const ModelSource& model, const QuantizeOptions& given, const QuantizeResult& result) {
  CompareOptions options{.data = given.data,
                         .samples = 32,
                         .output_kinds = given.output_kinds,
                         .pictures = true,
                         .runtime = given.runtime};
  Given both = open_given(model, options);
  both.other = *result.model;
  options.other = result.output.empty() ? "the quantized model" : result.output;
  Comparison comparison = compare_given(both, options);
  add_choices(comparison, result);
  return comparison;
}

Names mark_outputs(const ModelSource& source, const fs::path& output) {
  Model model = load_model(source);
  check_output(output, std::vector<fs::path>(model.files.begin(), model.files.end()));
  const Types types = infer_types(model);
  Names marked;
  for (const std::string& name : safe_to_mark(model)) {
    if (!types.contains(name) || !is_float(types.at(name).type)) continue;
    model.graph.outputs.push_back(types.at(name));
    marked.push_back(name);
  }
  save_model(model, output);
  return marked;
}

}  // namespace tare
