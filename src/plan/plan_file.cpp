#include "plan/plan_file.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "base/files.h"

namespace tare {
namespace {

constexpr std::string_view header = "tare plan 1";

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r");
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(" \t\r") - first + 1);
}

// As a line can hold it.
std::string written(std::string name) {
  std::ranges::replace(name, '\n', ' ');
  return std::string(trimmed(name));
}

}  // namespace

Plan read_plan(const fs::path& path, const Model& original, const Model& model, const std::vector<Layer>& layers) {
  std::unordered_map<std::string, const Node*> nodes;
  for (const Model* each : {&original, &model})
    for_each_node(each->graph, [&](const Node& node) { nodes[written(node.name)] = &node; });
  std::string text = read_file(path);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  std::map<std::string_view, std::set<std::string>> named{{"int8", {}}, {"fp16", {}}, {"fp32", {}}};
  bool begun = false;
  for (const auto [index, characters] : std::views::enumerate(std::views::split(text, '\n'))) {
    const std::string_view line = trimmed(std::string_view(characters)),
                           word = line.substr(0, line.find_first_of(" \t"));
    if (line.empty() || line.starts_with('#')) continue;
    const std::string place = fmt::format("{}, line {}", path.string(), index + 1),
                      name(trimmed(line.substr(word.size())));
    if (!std::exchange(begun, true)) {
      if (line != header) fail("{}: a plan begins with '{}'. Write one with --save-plan, in UTF-8.", place, header);
      continue;
    }
    if (!named.contains(word)) fail("{}: '{}' is no precision. Begin the line with int8, fp16 or fp32.", place, word);
    if (!nodes.contains(name))
      fail("{}: the model has no node '{}'. Use a plan that was saved for this model and target.", place, name);
    if (word == "int8" && !is_layer(*nodes.at(name)))
      fail("{}: '{}' is no Conv, ConvTranspose, Gemm or MatMul, so it cannot be int8. Remove the line.", place, name);
    const std::string& own = *named.at(word).insert(nodes.at(name)->name).first;
    if (named.at("fp16").contains(own) && (named.at("int8").contains(own) || named.at("fp32").contains(own)))
      fail("{}: '{}' has two precisions. Remove one of its lines.", place, name);
  }
  Plan plan{{}, named.at("fp16"), named.at("fp32")};
  for (const Layer& layer : layers) {
    const std::string& name = layer.node->name;
    plan.int8.push_back(named.at("int8").contains(name));
    if (!plan.int8.back() && !plan.fp16.contains(name) && !plan.fp32.contains(name))
      fail("{}: the layer '{}' has no line. Add 'int8 {}', or fp16 or fp32.", path.string(), name, name);
    if (plan.int8.back() && !layer.barrier.empty())
      fail("{}: '{}' cannot be int8: {}. Give it fp16 or fp32.", path.string(), name, layer.barrier);
  }
  return plan;
}

std::string plan_text(const QuantizeResult& result) {
  std::string text =
      fmt::format("{}\n# Change int8, fp16 or fp32 on any line, and give this file to tare quantize --plan.\n", header);
  const auto add = [&](const std::string& precision, const std::string& name, const std::string& reason) {
    if (!reason.empty()) text += fmt::format("# {}\n", written(reason));
    text += fmt::format("{} {}\n", precision, written(name));
  };
  auto others = result.fp32_nodes;
  for (const LayerChoice& layer : result.layers) {
    add(layer.precision, layer.name, layer.reason);
    if (layer.precision == "fp32") others.erase(layer.name);
  }
  for (const auto& [name, reason] : others) add("fp32", name, reason);
  return text;
}

}  // namespace tare
