// load -> gather statistics -> choose ranges and layers -> simulate -> write the tables
#include "tare/calibrate.h"

#include <algorithm>
#include <ranges>

#include "base/fail.h"
#include "calibrate/gather.h"
#include "calibrate/hybrid.h"
#include "engine/commands.h"
#include "model/pattern.h"
#include "quantize/given_ranges.h"
#include "quantize/observe.h"
#include "quantize/outcome.h"
#include "quantize/repairs.h"
#include "quantize/start.h"
#include "table/formats.h"
#include "table/table.h"
#include "verdict/verdict.h"

namespace tare {
namespace {

constexpr auto cache_file = "tensorrt.cache", statistics_name = "statistics.tare";
constexpr std::array table_files{cache_file, "calibration.flatbuffers", "calibration.cache", "calibration.json"};

void check_options(const CalibrateOptions& options) {
  if (options.output.empty()) fail("there is no folder for the tables. Give one with -o.");
  if (!options.shard) return;
  if (options.shard->count == 0 || options.shard->index > options.shard->count || options.shard->count > most_shards)
    fail("there is no shard {}/{}. Give I/N, with I from 1 to N or from 0 to N - 1.", options.shard->index,
         options.shard->count);
  if (options.samples.value_or(0) != 0) fail("--shard divides all the samples. Leave out --samples.");
}

// Before any long work.
void prepare_folder(const CalibrateOptions& options, const Model& model, const Dataset& data) {
  std::error_code problem;
  fs::create_directories(options.output, problem);
  if (problem)
    fail("{}: cannot be made a folder: {}. Choose another place.", options.output.string(), problem.message());
  std::vector<fs::path> read = data.files;
  read.append_range(model.files);
  if (!options.json.empty()) check_output(options.json, read);
  Names names(table_files.begin(), table_files.end());
  names.emplace_back(statistics_name);
  for (const std::string& name : names) {
    check_output(options.output / name, read);
    if (!options.json.empty() &&
        fs::weakly_canonical(fs::absolute(options.json)) == fs::weakly_canonical(fs::absolute(options.output / name)))
      fail("{}: is one of the tables. Give --json another name.", options.json.string());
  }
}

// With all samples asked for, none is kept from the statistics, so that shards can add up to the same.
Samples samples_to_gather(Samples samples, const CalibrateOptions& options) {
  if (!options.shard && options.samples != 0) return samples;
  const Shard shard = options.shard.value_or(Shard{});
  samples.enough = {};
  samples.held.clear();
  samples.fit = spread_order(samples.data.size);
  std::erase_if(samples.fit, [&](size_t index) { return index % shard.count != shard.index % shard.count; });
  return samples;
}

void pin_nodes(Table& table, const Model& original, const Bench& bench, const Choice& int8) {
  const Survey& survey = bench.evidence.subject.survey;
  for_each_node(original.graph, [&](const Node& node) {
    const auto result = survey.find(node.outputs[0]);
    const bool is_float = is_layer(node) || (result != survey.end() && result->second.type == DType::f32);
    if (bench.fp32.contains(node.name) && is_float && node.bodies.empty()) table.fp32_nodes.push_back(node.name);
  });
  for (const auto& [layer, is_int8] : std::views::zip(bench.evidence.layers, int8)) {
    if (!is_int8 && !bench.fp32.contains(layer.node->name)) table.fp16_nodes.push_back(layer.node->name);
  }
}

// Improves the table unless it is to have every tensor, and reports how the model fares with it.
void simulate(CalibrateResult& result, Table& table, const Model& original, Samples samples,
              const CalibrateOptions& options) {
  const bool searching = !options.fast && options.method == Method::automatic;
  const QuantizeOptions as_engine{.target = Target::tensorrt_8,
                                  .precision = searching ? Precision::automatic : Precision::int8,
                                  .budget = options.budget};
  const std::set<std::string> exempt = match_nodes(original.graph, options.keep_float);
  if (!searching && options.samples == 0) samples.held.resize(std::min<size_t>(samples.held.size(), 4));
  Subject subject = open_subject(original, result.input, std::move(samples),
                                 {0, searching ? 4U : 1U, options.output_kinds}, options.runtime);
  raise_peaks(subject.survey, table);
  Fp32Nodes fp32 = first_fp32(subject);
  Evidence evidence{subject, as_engine.target, list_layers(subject.model, subject.survey, as_engine.target)};
  for (Layer& layer : evidence.layers) {
    if (exempt.contains(layer.node->name) || fp32.contains(layer.node->name)) layer.barrier = "pinned";
  }
  if (!searching) use_table(evidence, table);
  const auto sites = [&] {
    return place_sites(subject.model, subject.survey, evidence.layers, unbarred(evidence.layers), evidence.target);
  };
  const Scorer scorer = searching ? Scorer(subject, observe(evidence, sites(), false)) : Scorer(subject);
  Bench bench{evidence,        as_engine,
              scorer,          limits_of(options.budget, subject.views),
              std::move(fp32), float_metric(original, as_engine)};
  const Choice allowed = unbarred(evidence.layers);
  Candidate candidate;
  if (searching) {
    add_unobserved(evidence, table);
    Hybrid hybrid = search_hybrid(evidence, bench, allowed);
    write_draft(table, original, bench, hybrid.draft, std::ranges::contains(allowed, true));
    candidate = std::move(hybrid.candidate);
  } else {
    candidate = evaluate(bench, apply_repairs(evidence, allowed, {Method::minmax}));
  }
  pin_nodes(table, original, bench, candidate.int8);
  QuantizeResult judged;
  report_budget(judged, bench, candidate);
  std::tie(result.budget, result.misses, result.budget_binds) =
      std::tie(judged.budget, judged.misses, judged.budget_binds);
  result.outputs = candidate.score.outputs;
  result.int8_share = share_of(evidence.layers, candidate.int8);
  const bool flatters = subject.samples.data.size == 1 || (!searching && options.samples == 0);
  result.samples_held_out = flatters ? 0 : count_usable(subject.samples, subject.samples.held);
}

std::string build_command(const Model& original, const CalibrateResult& result, const fs::path& cache, Version version,
                          const Tally& tally) {
  BuildRecipe recipe = make_recipe(original, result.input, {Target::tensorrt, version},
                                   shape_ranges(original.graph.inputs, tally.shapes), cache);
  recipe.fp16_nodes = result.fp16_nodes;
  recipe.fp32_nodes = result.fp32_nodes;
  return shell_join(trtexec_command(recipe));
}

// All files are written before any replaces an older one.
void write_files(CalibrateResult& result, const fs::path& folder, const std::map<std::string, std::string>& files) {
  std::vector<std::unique_ptr<Staging>> staged;
  for (const auto& [name, bytes] : files) {
    const std::string_view content = bytes;
    staged.emplace_back(std::make_unique<Staging>(result.files.emplace_back(folder / name)))->write({&content, 1});
  }
  for (const auto& file : staged) file->commit();
  for (const char* name : table_files) {
    if (!files.contains(name) && fs::exists(folder / name))
      result.warnings.push_back(fmt::format("{} is from an earlier run. Delete it.", (folder / name).string()));
  }
}

}  // namespace

CalibrateResult calibrate(const ModelSource& source, const CalibrateOptions& options) {
  check_options(options);
  const std::optional<Version> version = header_version(options.tensorrt_version, options.runtime);
  const Model original = load_model(source);
  refuse_quantized(original, source.path);
  match_nodes(original.graph, options.keep_float);
  Dataset data = open_dataset(options.data, original.graph.inputs);
  prepare_folder(options, original, data);
  const bool uses_all =
      options.shard || (options.samples == 0 && (options.fast || options.method != Method::automatic));
  if (!uses_all) data = in_content_order(std::move(data), options.runtime);
  Samples samples = draw_samples(std::move(data), options.samples, options.fast);

  auto [statistics, observation] = gather_statistics(original, samples_to_gather(samples, options), options.runtime);
  CalibrateResult result{source.path, {}, samples.data.preprocessing, samples.data.size, statistics.samples};
  result.verdict = judge_data(original, samples.data, observation, options.runtime);
  std::map<std::string, std::string> files;
  if (options.shard) {
    statistics.shard_count = options.shard->count;
    statistics.shards = {options.shard->index % options.shard->count};
    result.tensors = statistics.tensors.size();
  } else {
    if (statistics.tensors.empty())
      fail("{}: has no float tensor to calibrate. Give a float model.", source.path.string());
    Table table = table_from(statistics, options.method);
    if (!options.samples) samples.fit.resize(observation.settling.samples);
    samples.enough = {};
    simulate(result, table, original, samples, options);
    std::tie(result.tensors, result.fp16_nodes, result.fp32_nodes) =
        std::tuple(table.ranges.size(), table.fp16_nodes, table.fp32_nodes);
    result.tensors_left_out = statistics.tensors.size() - table.ranges.size();
    files = {{table_files[1], flatbuffers_table(table)},
             {table_files[2], text_table(table)},
             {table_files[3], json_table(table)}};
    if (version) {
      files[cache_file] = tensorrt_cache(table, *version);
      result.trtexec = build_command(original, result, options.output / cache_file, *version, observation.tally);
    } else {
      result.warnings.push_back(fmt::format("{} was not written, since no trtexec of version 8 to 10 is installed: {}.",
                                            cache_file, why_no_header));
    }
  }
  files[statistics_name] = statistics_bytes(statistics);
  result.warnings.append_range(result.verdict.warnings);
  result.warnings.append_range(skipped_messages(samples));
  write_files(result, options.output, files);
  if (!options.json.empty()) write_file(options.json, to_json(result));
  return result;
}

}  // namespace tare
