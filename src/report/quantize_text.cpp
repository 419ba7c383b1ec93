#include <nlohmann/json.hpp>

#include "report/fidelity_text.h"
#include "report/verdict_text.h"
#include "report/words.h"
#include "tare/quantize.h"

namespace tare {
namespace {

using Json = nlohmann::ordered_json;
using Lines = std::vector<std::string>;

std::string size_text(size_t bytes) {
  return bytes < 1e6 ? fmt::format("{:.0f} kB", bytes / 1e3) : fmt::format("{:.1f} MB", bytes / 1e6);
}

// Rounded down, so that 100% means all.
std::string percent(double share) { return fmt::format("{:.1f}%", std::floor(share * 1000 + 1e-6) / 10); }

Lines precision_lines(const QuantizeResult& result) {
  const auto count = [&](const char* precision) {
    return std::ranges::count(result.layers, precision, &LayerChoice::precision);
  };
  Lines lines{fmt::format("INT8 {} of the multiply-adds ({} of {}), FP16 {}", percent(result.int8_share), count("int8"),
                          plural(result.layers.size(), "layer"), percent(result.fp16_share))};
  std::vector<LayerChoice> others;
  std::ranges::copy_if(result.layers, std::back_inserter(others),
                       [](const LayerChoice& layer) { return layer.precision != "int8"; });
  std::ranges::stable_sort(others, std::greater{}, &LayerChoice::error_share);
  // Layers with one reason share a line.
  std::vector<std::pair<std::string, Lines>> groups;
  for (const LayerChoice& layer : others) {
    const std::string reason = fmt::format("{}: {}", layer.precision, layer.reason);
    auto group = std::ranges::find(groups, reason, &std::pair<std::string, Lines>::first);
    (group == groups.end() ? groups.emplace_back(reason, Lines{}) : *group).second.push_back(layer.name);
  }
  constexpr size_t most = 6;
  for (const auto& [reason, names] : groups | std::views::take(most))
    lines.push_back(fmt::format("{} in {}", some_of(names, 2), reason));
  if (groups.size() > most) lines.emplace_back("--json or --save-plan lists every layer with its reason");
  if (!result.fp32_nodes.empty()) {
    const auto& [name, reason] = *result.fp32_nodes.begin();
    lines.push_back(
        fmt::format("{} kept in FP32, such as {}: {}", plural(result.fp32_nodes.size(), "node"), name, reason));
  }
  return lines;
}

Lines budget_lines(const QuantizeResult& result) {
  if (result.outputs.empty()) return {"not verified"};
  Lines lines{fmt::format("{}: {}", result.budget,
                          result.misses.empty() ? "met"
                          : result.budget_binds ? "NOT MET; this came closest"
                                                : "missed")};
  if (result.metric) lines.push_back(fmt::format("metric {:.6g}, float {:.6g}", *result.metric, *result.float_metric));
  for (const std::string& miss : result.misses) lines.push_back((result.budget_binds ? "" : "warning: ") + miss);
  if (!result.misses.empty() && !result.budget_binds) lines.emplace_back("--precision auto keeps to the budget");
  return lines;
}

Lines one_line(const Lines& parts, std::string_view after = "") {
  return parts.empty() ? Lines{} : Lines{fmt::format("{}{}", fmt::join(parts, ", "), after)};
}

}  // namespace

std::string to_text(const QuantizeResult& result) {
  std::string text = fmt::format("{} ({}) -> {} ({}) for {}\n", result.input.string(), size_text(result.input_bytes),
                                 result.output.empty() ? "not saved yet" : result.output.string(),
                                 size_text(result.output_bytes), result.platform);
  Lines data{fmt::format("{} of {} fitted, {} kept out for the figures below", result.samples_fitted,
                         plural(result.samples_found, "sample"), result.samples_held_out)},
      outputs, repairs, points, findings;
  data.append_range(result.preprocessing);
  data.append_range(verdict_lines(result.verdict));
  if (result.samples_found == 0) data = {"none"};
  for (const Fidelity& output : result.outputs) outputs.push_back(to_text(output));
  for (const Repair& repair : result.repairs)
    repairs.push_back(fmt::format("{} {:+.1f} dB{}", repair.name, repair.gain_db, repair.kept ? "" : " (dropped)"));
  for (const TradeOff& point : result.trade_off)
    points.push_back(
        fmt::format("{:.0f}% {}{:.1f} dB", 100 * point.int8_share, point.measured ? "" : "~", point.sqnr_db));
  for (const Finding& finding : result.findings)
    findings.push_back(fmt::format("{} at {}: {} {}", finding.code, finding.node, finding.reason, finding.remedy));
  add_section(text, "Data", data);
  add_section(text, "Outputs", outputs);
  add_section(text, "Budget", budget_lines(result));
  add_section(text, "Precision", precision_lines(result));
  add_section(text, "Repairs", one_line(repairs));
  add_section(text, "Trade-off", one_line(points, " (~ estimated; pick with --int8-share)"));
  add_section(text, "Warning", result.warnings);
  add_section(text, "REFUSED", findings);
  if (!result.trtexec.empty())
    text += fmt::format("\nBuild the engine with\n  {}\nor in Python with\n  {}\n", result.trtexec,
                        fmt::join(result.python, "\n  "));
  return printable(text);
}

std::string to_json(const QuantizeResult& result) {
  Json json{
      {"input", result.input.string()},
      {"output", result.output.string()},
      {"platform", result.platform},
      {"passed", result.passed()},
      {"input_bytes", result.input_bytes},
      {"output_bytes", result.output_bytes},
      {"samples",
       {{"found", result.samples_found}, {"fitted", result.samples_fitted}, {"held_out", result.samples_held_out}}},
      {"preprocessing", result.preprocessing},
      {"data", verdict_json<Json>(result.verdict)},
      {"verified", !result.outputs.empty()},
      {"warnings", result.warnings},
      {"budget",
       {{"limits", result.budget},
        {"met", result.misses.empty()},
        {"binds", result.budget_binds},
        {"misses", result.misses}}},
      {"float_metric", result.float_metric},
      {"metric", result.metric},
      {"int8_share", result.int8_share},
      {"fp16_share", result.fp16_share}};
  for (const char* key : {"outputs", "repairs", "trade_off", "findings", "layers"}) json[key] = Json::array();
  for (const Fidelity& output : result.outputs) json["outputs"].push_back(fidelity_json<Json>(output));
  for (const Repair& repair : result.repairs)
    json["repairs"].push_back({{"name", repair.name}, {"gain_db", repair.gain_db}, {"kept", repair.kept}});
  for (const TradeOff& point : result.trade_off)
    json["trade_off"].push_back(
        {{"int8_share", point.int8_share}, {"sqnr_db", point.sqnr_db}, {"measured", point.measured}});
  for (const Finding& finding : result.findings)
    json["findings"].push_back(
        {{"code", finding.code}, {"node", finding.node}, {"reason", finding.reason}, {"remedy", finding.remedy}});
  for (const LayerChoice& layer : result.layers) {
    json["layers"].push_back({{"name", layer.name},
                              {"op", layer.op},
                              {"precision", layer.precision},
                              {"reason", layer.reason},
                              {"multiply_adds", layer.multiply_adds},
                              {"error_share", layer.error_share}});
  }
  json["fp32_nodes"] = result.fp32_nodes;
  json["trtexec"] = result.trtexec;
  json["python"] = result.python;
  return dump(json);
}

}  // namespace tare
