#include "engine/log.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/files.h"
#include "engine/commands.h"
#include "model/layer.h"
#include "target/facts.h"

namespace tare {
namespace {

using Texts = std::vector<std::string_view>;
using Nodes = std::vector<const Node*>;

constexpr std::string_view no_kernel = "Could not find any implementation for node ";

struct Cause {
  Texts signs;
  std::string_view remedy;
  bool fixable = false;
};

// A line belongs to the first cause that fits it.
const Cause causes[]{
    {{no_kernel}, ""},
    {{"Calibration table does not match"},
     "TensorRT ignored the table and would calibrate on noise. Write the table for exactly this version of TensorRT."},
    {{"only activation types allowed", "input has type Int32 but must have type FP8"},
     "Keep biases in float: TensorRT cannot dequantize int32.",
     true},
    {{"invalid weights type of Int8"}, "Store weights as float, followed by Q and DQ.", true},
    {{"shiftIsAllZeros", "zero point is not supported", "input type of UINT8"}, "Use symmetric int8.", true},
    {{"Scale coefficients must all be positive"}, "Make every scale positive.", true},
    {{"must have same input types", "incompatible types", "must be of same type", "but must have type"},
     "Cast the inputs to one type that the operator takes.",
     true},
    {{"Could not fuse 2nd input"}, "Remove the graph outputs between a weight and its layer."},
    {{"Plugin not found", "could not find plugin", "UNSUPPORTED_NODE"},
     "TensorRT lacks this operator or this form of it. Replace it, or load a plugin.",
     true},
    {{"no optimization profile"},
     "Give the range of the dynamic inputs: tare build takes --data or --min-shapes, --opt-shapes and --max-shapes."},
    {{"out of memory", "OutOfMemory"}, "Free the GPU's memory, or lower --max-shapes."},
    {{"CUDA driver version is insufficient", "no CUDA-capable device"},
     "No usable GPU was found. Check the driver with nvidia-smi."},
    {{"Unknown option"}, "This version of trtexec lacks that option. tare build gives the options for each version."},
};

bool contains_any(std::string_view line, const Texts& parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return line.contains(part); });
}

// Whether `name` stands in `text` after one of `openers` and before one of `closers`.
bool stands_in(std::string_view text, std::string_view name, const Texts& openers, const Texts& closers) {
  for (size_t at = text.find(name); !name.empty() && at != std::string::npos; at = text.find(name, at + 1)) {
    const auto opens = [&](std::string_view part) { return text.substr(0, at).ends_with(part); };
    const auto closes = [&](std::string_view part) { return text.substr(at + name.size()).starts_with(part); };
    if (std::ranges::any_of(openers, opens) && std::ranges::any_of(closers, closes)) return true;
  }
  return false;
}

// The parser calls a node without a name after its result.
Nodes nodes_between(const Graph& graph, std::string_view text, const Texts& openers, const Texts& closers,
                    bool by_result) {
  Nodes found;
  for_each_node(graph, [&](const Node& node) {
    const auto stands = [&](const std::string& name) { return stands_in(text, name, openers, closers); };
    if (stands(node.name) || stands("node_of_" + node.outputs[0]) || (by_result && stands(node.outputs[0])))
      found.push_back(&node);
  });
  return found;
}

Nodes on_paths(const Graph& graph, const Nodes& firsts, const Nodes& lasts) {
  Nodes all, after, result;
  for_each_node(graph, [&](const Node& node) { all.push_back(&node); });
  std::set<std::string> reached, needed;
  for (const Node* node : all) {
    const auto is_reached = [&](const std::string& name) { return reached.contains(name); };
    if (!std::ranges::contains(firsts, node) && !std::ranges::contains(lasts, node) &&
        std::ranges::none_of(node->inputs, is_reached))
      continue;
    reached.insert(node->outputs.begin(), node->outputs.end());
    after.push_back(node);
  }
  for (const Node* node : after | std::views::reverse) {
    const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
    if (!std::ranges::contains(lasts, node) && !std::ranges::contains(firsts, node) &&
        std::ranges::none_of(node->outputs, is_needed))
      continue;
    needed.insert(node->inputs.begin(), node->inputs.end());
    result.push_back(node);
  }
  std::ranges::reverse(result);
  return result;
}

// Outside a fused name, only where the wording says that a name follows: nodes are often called "input" or "12".
Nodes nodes_in_line(const Graph& graph, const std::string& line) {
  if (const size_t at = line.find(no_kernel); at != std::string::npos)
    return nodes_in_fused_name(graph, line.substr(at + no_kernel.size()));
  Nodes found = nodes_between(graph, line + "\n", {"name: ", "Node - ", "Error (", "Layer ", "layer ", "]: "},
                              {":", " ", "\n"}, false);
  found.append_range(nodes_between(graph, line, {"-> \""}, {"\""}, true));
  return found;
}

// The profile in the command that trtexec repeats in its log, as options of `tare build`.
Names profile_in(const std::string& log) {
  Names options;
  for (const char* end : {"min", "opt", "max"}) {
    const std::string flag = fmt::format(" --{}Shapes=", end);
    if (!log.contains(flag)) continue;
    const size_t at = log.find(flag) + flag.size();
    options.append_range(Names{fmt::format("--{}-shapes", end), log.substr(at, log.find_first_of(" \n", at) - at)});
  }
  return options;
}

struct Advisor {
  const Model& model;
  fs::path path;
  Platform platform;
  Names profile;

  std::string command(const char* verb, const Names& options, const char* suffix) const {
    Names words{"tare", verb, path.string()};
    words.append_range(options);
    words.append_range(Names{"-o", fs::path(path).replace_extension(suffix).string()});
    return shell_join(words);
  }
  std::string fix(Names options) const {
    const Version& version = platform.version;
    options.insert(options.begin(), {"--tensorrt-version",
                                     fmt::format("{}.{}.{}", version.major, version.minor, version.patch), "--fix"});
    return command("check", options, ".fixed.onnx");
  }
  std::string report(const Nodes& nodes) const {
    const auto layer = std::ranges::find_if(nodes, [](const Node* node) { return is_layer(*node); });
    const std::string& name = (layer == nodes.end() ? nodes.front() : *layer)->name;
    return "Cut out a small case for a bug report: " + command("extract", {"--around", name}, ".part.onnx");
  }

  Names for_missing_kernel(const Nodes& nodes) const {
    Names build{"tare", "build", path.string()};
    build.append_range(profile);
    build.append_range(Names{"--", "--memPoolSize=workspace:8192"});
    Names remedies{"Build with trtexec's defaults (TF32 on) and more workspace: " + shell_join(build)};
    const Facts facts(model, platform);
    if (std::ranges::any_of(model.graph.outputs,
                            [&](const Value& output) { return !facts.index.readers(output.name).empty(); })) {
      remedies.emplace_back("Remove the outputs that were added for debugging: they break fused kernels apart.");
    }
    Names layers, others;
    for (const Node* node : nodes) {
      if (is_q(node) || is_dq(node) ||
          (facts.dequantizer(*node, 0) == nullptr && facts.dequantizer(*node, 1) == nullptr))
        continue;
      (is_layer(*node) ? layers : others).append_range(Names{"--keep-float", node->name});
    }
    if (layers.empty()) layers = others;
    if (!layers.empty())
      remedies.push_back("Leave it in float (tare quantize takes the same --keep-float): " + fix(layers));
    if (platform.before({10})) remedies.emplace_back("Upgrade: TensorRT 10 has kernels that 8 lacks.");
    return remedies;
  }

  LogFailure explain(const Cause* cause, const std::string& line, const Nodes& nodes) const {
    LogFailure failure{line};
    for (const Node* node : nodes) {
      if (!std::ranges::contains(failure.nodes, node->name)) failure.nodes.push_back(node->name);
    }
    if (cause == &causes[0]) {
      failure.remedies = for_missing_kernel(nodes);
    } else if (cause != nullptr) {
      failure.remedies.emplace_back(cause->remedy);
    }
    if (cause != nullptr && cause->fixable) failure.remedies.push_back("Let Tare try: " + fix({}));
    if (!nodes.empty()) failure.remedies.push_back(report(nodes));
    if (failure.remedies.empty())
      failure.remedies.emplace_back(
          "Tare does not know this message. Build with --verbose to see the last node that TensorRT reached.");
    return failure;
  }
};

}  // namespace

std::string read_log(const fs::path& path) {
  std::string log = read_file(path);
  std::erase_if(log, [](char c) { return c == '\r' || c == '\0'; });
  return log;
}

std::vector<const Node*> nodes_in_fused_name(const Graph& graph, std::string name) {
  // The number in "(Unnamed Layer* 14)" is no tensor's name.
  for (size_t at = 0; (at = name.find("(Unnamed Layer*")) != std::string::npos;)
    name.erase(at, std::min(name.find(']', at), name.size()) - at + 1);
  name = " " + name + " ";
  const Texts openers{" ", "(", "["},
      closers{" ", ")", "]", ",", ". ", ".)", "_quantize_scale", "_dequantize_scale", "_clone_", "_myl"};
  const size_t dots = name.find("...");
  if (dots == std::string::npos) return nodes_between(graph, name, openers, closers, true);
  const Nodes firsts = nodes_between(graph, name.substr(0, dots) + " ", openers, closers, true);
  const Nodes lasts = nodes_between(graph, " " + name.substr(dots + 3), openers, closers, true);
  return firsts.empty() ? lasts : on_paths(graph, firsts, lasts);
}

std::vector<LogFailure> explain_log(const std::string& log, const Model& model, const fs::path& path,
                                    const Platform& platform) {
  std::map<const Cause*, std::pair<std::string, Nodes>> found;  // null: unknown errors
  Nodes parsing;                                                // the parser names its node on a line of its own
  for (const std::string& line : log | std::views::split('\n') | std::ranges::to<Names>()) {
    const auto cause =
        std::ranges::find_if(causes, [&](const Cause& entry) { return contains_any(line, entry.signs); });
    // A refused table is not logged as an error. Memory that one tactic lacks is, harmlessly, logged as a warning.
    const bool is_error =
        contains_any(line, {"[E]", "[F]", "Error Code", "ERROR:", "Error[", "In node ", "Assertion failed"}) &&
        !line.contains("[W]");
    if (!is_error && cause > &causes[1]) continue;
    const Nodes named = nodes_in_line(model.graph, line);
    if (line.contains("While parsing node")) parsing = named;
    auto& [message, nodes] = found[cause == std::end(causes) ? nullptr : cause];
    if (message.empty()) message = line.substr(0, 600);
    nodes.append_range(named);
  }
  // After the real fault come lines that only say that the build failed.
  if (found.size() > 1) found.erase(nullptr);
  const Advisor advisor{model, path, platform, profile_in(log)};
  std::vector<LogFailure> failures;
  for (auto& [cause, entry] : found) {
    const bool about_node = cause != nullptr && cause->fixable;
    failures.push_back(
        advisor.explain(cause, entry.first, entry.second.empty() && about_node ? parsing : entry.second));
  }
  return failures;
}

}  // namespace tare
