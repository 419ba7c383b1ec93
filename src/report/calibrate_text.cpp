#include <nlohmann/json.hpp>

#include "report/fidelity_text.h"
#include "report/verdict_text.h"
#include "report/words.h"
#include "tare/calibrate.h"

namespace tare {
namespace {

using Json = nlohmann::ordered_json;
using Lines = std::vector<std::string>;

Lines file_names(const CalibrateResult& result) {
  return result.files | std::views::transform([](const auto& file) { return file.string(); }) |
         std::ranges::to<Lines>();
}

Lines budget_lines(const CalibrateResult& result) {
  if (result.outputs.empty()) return {};
  Lines lines{fmt::format("{}: {}", result.budget,
                          result.misses.empty() ? "met"
                          : result.budget_binds ? "NOT MET"
                                                : "missed")};
  lines.append_range(result.misses);
  if (!result.misses.empty() && !result.budget_binds)
    lines.emplace_back("without --fast and --method, layers are left out of INT8 until it is met");
  if (!result.passed()) lines.emplace_back("no table with INT8 meets it, and these have every layer in INT8");
  if (!result.misses.empty() || result.int8_share < 0.8)
    lines.emplace_back("tare quantize can also rescale channels and correct weights, which no table can");
  return lines;
}

Lines table_lines(const CalibrateResult& result) {
  Lines lines{plural(result.tensors, "tensor")};
  if (result.outputs.empty()) return {lines[0] + " in this shard's statistics; join the shards with tare table merge"};
  if (result.tensors_left_out > 0) lines[0] += fmt::format(", and {} left out to stay float", result.tensors_left_out);
  lines.push_back(
      fmt::format("INT8 for {:.1f}% of the multiply-adds", std::floor(result.int8_share * 1000 + 1e-6) / 10));
  if (!result.fp16_nodes.empty()) lines.push_back("pinned to FP16: " + some_of(result.fp16_nodes, 3));
  if (!result.fp32_nodes.empty()) lines.push_back("pinned to FP32: " + some_of(result.fp32_nodes, 3));
  return lines;
}

}  // namespace

std::string to_text(const CalibrateResult& result) {
  Lines data{fmt::format("{} of {} used", result.samples_fitted, plural(result.samples_found, "sample"))}, outputs;
  if (result.samples_held_out > 0)
    data[0] += fmt::format(", {} kept out for the figures below", result.samples_held_out);
  if (result.samples_held_out == 0 && !result.outputs.empty()) data[0] += ", also for the figures below";
  data.append_range(result.preprocessing);
  data.append_range(verdict_lines(result.verdict));
  for (const Fidelity& output : result.outputs) outputs.push_back(to_text(output));
  std::string text = result.input.string() + "\n";
  add_section(text, "Data", data);
  add_section(text, "Table", table_lines(result));
  add_section(text, "Simulated", outputs);
  add_section(text, "Budget", budget_lines(result));
  add_section(text, "Wrote", file_names(result));
  add_section(text, "Warning", result.warnings);
  if (!result.trtexec.empty()) text += fmt::format("\nBuild the engine with\n  {}\n", result.trtexec);
  return printable(text);
}

std::string to_json(const CalibrateResult& result) {
  Json json{
      {"input", result.input.string()},
      {"files", file_names(result)},
      {"passed", result.passed()},
      {"samples",
       {{"found", result.samples_found}, {"fitted", result.samples_fitted}, {"held_out", result.samples_held_out}}},
      {"preprocessing", result.preprocessing},
      {"data", verdict_json<Json>(result.verdict)},
      {"tensors", result.tensors},
      {"tensors_left_out", result.tensors_left_out},
      {"outputs", Json::array()},
      {"int8_share", result.int8_share},
      {"fp16_nodes", result.fp16_nodes},
      {"fp32_nodes", result.fp32_nodes},
      {"budget",
       {{"limits", result.budget},
        {"met", result.misses.empty()},
        {"binds", result.budget_binds},
        {"misses", result.misses}}},
      {"warnings", result.warnings},
      {"trtexec", result.trtexec}};
  for (const Fidelity& output : result.outputs) json["outputs"].push_back(fidelity_json<Json>(output));
  return dump(json);
}

}  // namespace tare
