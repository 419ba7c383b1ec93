#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "base/fail.h"
#include "data/noise.h"
#include "engine/log.h"
#include "engine/trtexec.h"
#include "model/io.h"
#include "model/layer.h"
#include "run/session.h"
#include "target/facts.h"

namespace tare {
namespace {

struct Contender {
  std::function<double()> time_ms;    // one round
  std::set<std::string> float_nodes;  // as the runtime reports them
};

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  return std::lerp(values[static_cast<size_t>(place)], values[static_cast<size_t>(std::ceil(place))],
                   place - std::floor(place));
}

// Read from the graph as ONNX Runtime has fused it.
std::set<std::string> float_in_onnxruntime(const Model& model, const Runtime& runtime) {
  const Staging scratch = scratch_folder();
  std::ignore = Session(model, runtime, Kernels::integer, scratch.path());
  const Model fused = load_model(scratch.path());
  const Index index(model.graph);
  std::set<std::string> names;
  for_each_node(fused.graph, [&](const Node& node) {
    static const std::set<std::string> kernels{"Conv",      "FusedConv", "ConvTranspose", "Gemm",
                                               "FusedGemm", "MatMul",    "FusedMatMul"};
    if (!kernels.contains(node.op)) return;
    names.insert(node.name);
    // A layer fused with what follows it may be renamed, but still gives that node's result.
    const Node* source = index.producer(node.outputs[0]);
    while (source != nullptr && !is_layer(*source) && source->has_input(0)) source = index.producer(source->inputs[0]);
    if (source != nullptr) names.insert(source->name);
  });
  return names;
}

Contender on_onnxruntime(const Model& model, const BenchOptions& options) {
  const std::vector<Value>& inputs = model.graph.inputs;
  std::map<std::string, Shape> shapes;
  if (!options.tensorrt.opt_shapes.empty()) {
    for (const auto& [name, range] : choose_shapes(inputs, options.tensorrt, {})) shapes[name] = range.opt;
  }
  const Sample sample =
      is_given(options.data) ? open_dataset(options.data, inputs).load(0) : noise_sample(inputs, shapes);
  const Session session(model, options.runtime, Kernels::integer);
  session.run(sample);
  const auto time_ms = [session, sample] {
    session.run(sample);  // refills the caches that the other models have used
    const auto start = std::chrono::steady_clock::now();
    session.run(sample);
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  };
  return {time_ms, float_in_onnxruntime(model, options.runtime)};
}

// A node counts as float if kernels that bear its name exist and none of them reads INT8.
std::set<std::string> float_in_engine(const Model& model, const fs::path& layer_info) {
  const auto info = nlohmann::json::parse(read_file(layer_info));
  std::set<std::string> names, integer;
  for (const auto& layer : info.at("Layers")) {
    const bool reads_int8 = layer.at("Inputs").dump().contains("Int8");
    for (const Node* node :
         nodes_in_fused_name(model.graph, layer.value("Name", "") + " " + layer.value("Metadata", ""))) {
      (reads_int8 ? integer : names).insert(node->name);
    }
  }
  std::erase_if(names, [&](const std::string& name) { return integer.contains(name); });
  return names;
}

std::string succeed(const Trtexec& trtexec, const Names& words, const Model& model, const Runtime& runtime,
                    std::string_view stage) {
  const auto [succeeded, log] = trtexec.run(words, runtime, stage);
  if (succeeded) return log;
  const auto failures = explain_log(log, model, model.files.at(0), trtexec.platform);
  fail("{} failed: {}. tare build keeps the log and explains it.", trtexec.program.string(),
       failures.empty() ? "its log names no error" : failures[0].message);
}

constexpr size_t trtexec_rounds = 5;

Contender on_tensorrt(const Model& model, const Trtexec& trtexec, const fs::path& engine, const BenchOptions& options) {
  const std::vector<Value>& inputs = model.graph.inputs;
  const Dataset data = is_given(options.data) ? open_dataset(options.data, inputs) : Dataset{};
  BuildRecipe recipe =
      trtexec.recipe(model, model.files.at(0), options.tensorrt,
                     choose_shapes(inputs, options.tensorrt, shape_ranges(inputs, data, options.runtime)));
  recipe.engine = engine;
  Names extra = options.tensorrt.arguments;
  extra.emplace_back("--profilingVerbosity=detailed");
  succeed(trtexec, trtexec.build_command(recipe, extra), model, options.runtime, "building an engine");

  const fs::path layer_info = fs::path(engine) += ".json";
  Names words{"", "--loadEngine=" + engine.string(),
              fmt::format("--duration={}", std::ceil(options.seconds / trtexec_rounds))};
  if (!recipe.shapes.empty()) words.push_back(shapes_option("--shapes", recipe.shapes, &ShapeRange::opt));
  Names inspect = words;
  inspect.append_range(Names{"--profilingVerbosity=detailed", "--exportLayerInfo=" + layer_info.string()});
  succeed(trtexec, inspect, model, options.runtime, "warming up");
  const auto time_ms = [=, &options] {
    const std::string log = succeed(trtexec, words, model, options.runtime, "timing");
    const size_t at = log.find("median = ", log.find("GPU Compute Time: min"));
    const double median = at == std::string::npos ? 0 : std::atof(log.c_str() + at + std::strlen("median = "));
    if (!(median > 0)) fail("{} printed no GPU compute time. Check that it can use the GPU.", trtexec.program.string());
    return median;
  };
  return {time_ms, float_in_engine(model, layer_info)};
}

// times[model][round]. Each round begins with another model.
std::vector<std::vector<double>> take_turns(const std::vector<Contender>& contenders, size_t least_rounds,
                                            double seconds, const Runtime& runtime) {
  constexpr size_t most_rounds = 10000, steps = 100;
  std::vector<std::vector<double>> times(contenders.size());
  const auto start = std::chrono::steady_clock::now();
  double spent = 0;
  for (size_t round = 0; round < least_rounds || (spent < seconds && round < most_rounds); ++round) {
    for (size_t turn = 0; turn < contenders.size(); ++turn) {
      const size_t i = (round + turn) % contenders.size();
      times[i].push_back(contenders[i].time_ms());
    }
    spent = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (runtime.progress && spent < seconds)
      runtime.progress("timing", static_cast<size_t>(steps * spent / seconds), steps);
  }
  return times;
}

Timing judge(const Model& model, const Contender& contender, const std::vector<double>& times,
             const std::vector<double>& first) {
  const auto ratios = std::views::zip_transform(std::divides{}, first, times) | std::ranges::to<std::vector>();
  Timing timing{model.files.at(0),     quantile(times, 0.5),  quantile(times, 0.25),
                quantile(times, 0.75), quantile(ratios, 0.5), quantile(ratios, 0.25) > 1};
  const Facts facts(model, {});
  for_each_node(model.graph, [&](const Node& node) {
    if (!facts.is_quantized_layer(node)) return;
    ++timing.quantized_layers;
    if (contender.float_nodes.contains(node.name)) timing.float_layers.push_back(node.name);
  });
  return timing;
}

}  // namespace

BenchResult bench(const std::vector<fs::path>& paths, const BenchOptions& options) {
  if (paths.empty()) fail("there is no model to time. Give one or more.");
  const auto models = paths | std::views::transform(load_model) | std::ranges::to<std::vector>();
  std::optional<Trtexec> trtexec;
  if (options.target != Target::onnxruntime)
    trtexec = find_trtexec(options.target, options.tensorrt, options.runtime, true);
  const Staging scratch = scratch_folder();
  std::vector<Contender> contenders;
  for (const Model& model : models) {
    try {
      const fs::path engine = scratch.path() += std::to_string(contenders.size());
      contenders.push_back(trtexec ? on_tensorrt(model, *trtexec, engine, options) : on_onnxruntime(model, options));
    } catch (const Error& problem) {
      fail("{}: {}", model.files.at(0), problem.what());
    } catch (const nlohmann::json::exception& problem) {
      fail("{}: trtexec's layer information is not as expected: {}", model.files.at(0), problem.what());
    }
  }
  const auto times =
      trtexec ? take_turns(contenders, trtexec_rounds, 0, options.runtime)
              : take_turns(contenders, 7, options.seconds * static_cast<double>(models.size()), options.runtime);
  BenchResult result{!trtexec       ? "ONNX Runtime (CPU, one thread)"
                     : trtexec->rtx ? "TensorRT-RTX"
                                    : trtexec->platform.name(),
                     times[0].size()};
  for (size_t i = 0; i < models.size(); ++i)
    result.timings.push_back(judge(models[i], contenders[i], times[i], times[0]));
  return result;
}

}  // namespace tare
