#include <fmt/ranges.h>

#include <ranges>

#include "base/fail.h"
#include "engine/trtexec.h"
#include "table/hash.h"
#include "table/table.h"
#include "target/facts.h"

namespace tare {

Names float_tensors(const Model& model) {
  const Facts facts(model, {});
  Names names;
  // Inference stops at a custom operator. What follows it may be float, unless the model has sequences.
  bool custom = false, sequences = false;
  for_each_node(model.graph, [&](const Node& node) {
    custom |= !node.domain.empty();
    sequences |= node.op.contains("Sequence") || node.op.starts_with("Optional") || node.domain == "ai.onnx.ml";
  });
  const auto add = [&](const std::string& name) {
    const bool may_be_float = custom && !sequences && !name.empty() && facts.type(name) == DType::unknown;
    if ((is_float(facts.type(name)) || may_be_float) && !facts.fixed.contains(name)) names.push_back(name);
  };
  for (const Value& input : model.graph.inputs) add(input.name);
  for_each_node(model.graph, [&](const Node& node) { std::ranges::for_each(node.outputs, add); });
  return names;
}

std::string weights_fingerprint(const Model& model) {
  Hash hash;
  for_each_node(model.graph, [&](const Node& node) {
    hash.add(fmt::format("{} {} {}", node.op, node.inputs, node.outputs));
    for (const auto& [key, attribute] : node.attributes) {
      const auto add = [&](const auto& value) {
        if constexpr (fmt::is_formattable<decltype(value)>()) hash.add(fmt::format("{} {}", key, value));
      };
      std::visit(add, attribute);
    }
    for (const std::string& input : node.inputs) {
      if (const Tensor* value = model.constant(input)) hash.add(*value);
    }
  });
  return fmt::format("{:016x}", hash.value);
}

void check_table_fits(const Table& table, const fs::path& path, const Model& model) {
  if (!table.weights.empty() && table.weights != weights_fingerprint(model)) {
    fail("{}: was made for other weights than those of {}. Calibrate this model.", path.string(), model.files.at(0));
  }
  const Index index(model.graph);
  const auto is_result = [&](const std::string& name) { return index.producer(name) != nullptr; };
  const auto is_read = [&](const std::string& name) { return is_result(name) || !index.readers(name).empty(); };
  const auto names = table.ranges | std::views::keys;
  // Inputs of different models often share a name.
  if (std::ranges::none_of(names, is_result) && !std::ranges::all_of(names, is_read)) {
    fail("{}: its tensors, such as '{}', are not those of {}. Give the model that it was made for.", path.string(),
         *std::ranges::find_if_not(names, is_read), model.files.at(0));
  }
}

std::optional<Version> header_version(const std::string& given, const Runtime& runtime, const std::string& otherwise) {
  if (!given.empty()) {
    const Platform platform = make_platform(Target::tensorrt, given);
    if (!platform.before({11})) fail("{} reads no calibration table. Use tare quantize instead.", platform.name());
    if (std::ranges::count(given, '.') < 2)
      fail("a cache's header holds the whole version, not only {}. Give three parts, such as 8.5.3 or 10.3.0.", given);
    return platform.version;
  }
  const Trtexec trtexec = find_trtexec(Target::tensorrt, {}, runtime, false);
  if (trtexec.present && trtexec.platform.before({11})) return trtexec.platform.version;
  if (otherwise.empty()) return {};
  Version version;
  std::sscanf(otherwise.c_str(), "%d.%d.%d", &version.major, &version.minor, &version.patch);
  return version;
}

}  // namespace tare
