// Text and JSON for check, build, bench and extract.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>

#include "report/words.h"
#include "tare/engine.h"

namespace tare {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t most_listed = 3;

const char* name(Severity severity) { return std::array{"error", "warning", "note"}[static_cast<size_t>(severity)]; }

const char* name(Certainty certainty) {
  return std::array{
      "specified", "observed", "source", "documented", "reported", "inferred"}[static_cast<size_t>(certainty)];
}

std::string amount(double count) {
  return count >= 1e9   ? fmt::format("{:.2f} G", count / 1e9)
         : count >= 1e6 ? fmt::format("{:.1f} M", count / 1e6)
                        : fmt::format("{:.1f} k", count / 1e3);
}

std::string summary_text(const ModelSummary& summary) {
  std::string text;
  for (const auto& [role, ports] : {std::pair{"input", &summary.inputs}, {"output", &summary.outputs}}) {
    for (const Port& port : *ports) {
      text += fmt::format("  {:<10} {}  {}{}\n", role, port.name, type_name(port.type),
                          port.shape ? shape_text(*port.shape) : "");
    }
  }
  std::vector<std::pair<std::string, size_t>> counts(summary.operators.begin(), summary.operators.end());
  std::ranges::stable_sort(counts, std::greater{}, [](const auto& entry) { return entry.second; });
  const auto entry_text = [](const auto& entry) { return fmt::format("{} {}", entry.first, entry.second); };
  text += fmt::format("  {:<10} {}\n", "operators", fmt::join(counts | std::views::transform(entry_text), ", "));
  text += fmt::format("  {:<10} {}, with {}B of constants\n", "opset", summary.opset, amount(summary.weight_bytes));
  for (const auto& [precision, work] : summary.work) {
    const std::string count =
        work.multiply_adds > 0 ? fmt::format(", {} multiply-adds", amount(work.multiply_adds)) : "";
    text += fmt::format("  {:<10} {}{}\n", precision, plural(work.layers, "layer"), count);
  }
  if (summary.uncounted_layers > 0) {
    text += fmt::format("  {:<10} {} of unknown size not counted (--data gives dynamic sizes)\n", "",
                        plural(summary.uncounted_layers, "layer"));
  }
  return text;
}

std::string place_text(const Finding& finding) {
  return finding.node.empty() ? finding.reason : finding.node + ": " + finding.reason;
}

// Findings of one rule are adjacent, and share a heading and a remedy.
std::string findings_text(const std::vector<Finding>& findings, size_t most) {
  std::string text;
  const auto same_rule = [](const Finding& a, const Finding& b) {
    return a.code == b.code && a.remedy == b.remedy && a.certainty == b.certainty;
  };
  for (const auto group : findings | std::views::chunk_by(same_rule)) {
    const Finding& first = group.front();
    text += fmt::format("\n{} {} (certainty: {})\n", name(first.severity), first.code, name(first.certainty));
    for (const Finding& finding : group | std::views::take(std::min(most, group.size())))
      text += "  " + place_text(finding) + "\n";
    if (group.size() > most) text += fmt::format("  and {} more\n", group.size() - most);
    text += fmt::format("  Remedy: {}{}\n", first.remedy,
                        first.fixable && !first.remedy.contains("--fix") ? " Try --fix." : "");
  }
  return text;
}

std::string change_text(const Change& change) {
  if (change.largest == 0) return "identical results";
  if (change.same) return fmt::format("the same results, to within {:.2g}", change.largest);
  if (std::isinf(change.largest)) return "CHANGES results: shapes, or values that are not finite, differ";
  return fmt::format("CHANGES results by up to {:.3g} (SQNR {:.1f} dB)", change.largest, change.sqnr_db);
}

std::string fixes_text(const CheckResult& result) {
  if (result.fixes.empty()) return "Nothing was mended.\n\n";
  std::string text = fmt::format("Fixes, each run before and after on {}:\n", result.verified_on);
  for (const Fix& fix : result.fixes) {
    const std::string outcome =
        !fix.applied ? "LEFT OUT: " + fix.problem
        : fix.change ? change_text(*fix.change) + (fix.against_reference ? ", against the reference" : "")
                     : "UNVERIFIED: " + fix.problem;
    const std::string nodes = some_of(fix.nodes, most_listed);
    text += fmt::format("  {}{}\n    {}\n", fix.code, nodes.empty() ? "" : " at " + nodes, outcome);
  }
  if (result.total_change && result.fixes.size() > 1)
    text += fmt::format("  all together\n    {}\n", change_text(*result.total_change));
  return text + "\n";
}

std::string failures_text(const std::vector<LogFailure>& failures) {
  std::string text = failures.empty() ? "\nThe log shows no error.\n" : "";
  for (const LogFailure& failure : failures) {
    text += fmt::format("\nThe log says: {}\n", failure.message);
    if (!failure.nodes.empty()) text += fmt::format("  Nodes: {}\n", some_of(failure.nodes, 12));
    for (size_t i = 0; i < failure.remedies.size(); ++i) text += fmt::format("  {}. {}\n", i + 1, failure.remedies[i]);
  }
  return text;
}

Json change_json(const std::optional<Change>& change) {
  return change ? Json{{"same", change->same}, {"largest", change->largest}, {"sqnr_db", change->sqnr_db}} : Json();
}

Json summary_json(const ModelSummary& summary) {
  Json json{{"opset", summary.opset},
            {"weight_bytes", summary.weight_bytes},
            {"operators", summary.operators},
            {"work", Json::object()},
            {"uncounted_layers", summary.uncounted_layers}};
  for (const auto& [precision, work] : summary.work)
    json["work"][precision] = {{"layers", work.layers}, {"multiply_adds", work.multiply_adds}};
  for (const auto& [role, ports] : {std::pair{"inputs", &summary.inputs}, {"outputs", &summary.outputs}}) {
    json[role] = Json::array();
    for (const Port& port : *ports)
      json[role].push_back(
          {{"name", port.name}, {"type", type_name(port.type)}, {"shape", port.shape ? Json(*port.shape) : Json()}});
  }
  return json;
}

}  // namespace

std::string to_text(const Finding& finding) {
  return printable(
      fmt::format("{} {}: {}. {}", name(finding.severity), finding.code, place_text(finding), finding.remedy));
}

std::string to_text(const CheckResult& result, bool every_node) {
  std::string text = result.verified_on.empty() ? "" : fixes_text(result);
  text += result.model.string() + "\n" + summary_text(result.summary);
  text += findings_text(result.findings, every_node ? result.findings.size() : most_listed);
  if (result.log) text += failures_text(*result.log);
  const auto count = [&](Severity severity) {
    return plural(std::ranges::count(result.findings, severity, &Finding::severity), name(severity));
  };
  return printable(text + fmt::format("\n{}, {} and {} for {}.\n", count(Severity::error), count(Severity::warning),
                                      count(Severity::note), result.platform));
}

std::string to_json(const CheckResult& result) {
  Json json{{"model", result.model.string()},
            {"platform", result.platform},
            {"passed", result.passed()},
            {"summary", summary_json(result.summary)},
            {"findings", Json::array()},
            {"fixes", Json::array()},
            {"verified_on", result.verified_on},
            {"total_change", change_json(result.total_change)},
            {"log", Json::array()}};
  for (const Finding& finding : result.findings) {
    json["findings"].push_back({{"code", finding.code},
                                {"severity", name(finding.severity)},
                                {"certainty", name(finding.certainty)},
                                {"node", finding.node},
                                {"reason", finding.reason},
                                {"remedy", finding.remedy},
                                {"fixable", finding.fixable}});
  }
  for (const Fix& fix : result.fixes) {
    json["fixes"].push_back({{"code", fix.code},
                             {"nodes", fix.nodes},
                             {"applied", fix.applied},
                             {"change", change_json(fix.change)},
                             {"against_reference", fix.against_reference},
                             {"problem", fix.problem}});
  }
  for (const LogFailure& failure : result.log.value_or(std::vector<LogFailure>{})) {
    json["log"].push_back({{"message", failure.message}, {"nodes", failure.nodes}, {"remedies", failure.remedies}});
  }
  return dump(json);
}

std::string to_text(const BuildResult& result) {
  using enum BuildResult::Outcome;
  std::string text =
      fmt::format("# {}\n{}\n", result.platform, result.command) + findings_text(result.errors, most_listed);
  for (const std::string& warning : result.warnings) text += fmt::format("# Warning: {}\n", warning);
  if (!result.cache.empty() && result.outcome == planned)
    text += "# A real run first writes that cache from the table, as tare table convert --to tensorrt does.\n";
  if (result.outcome == refused)
    text += "\nNot built. Mend the model with tare check --fix, or try anyway with --no-check.\n";
  if (result.outcome == failed)
    text += failures_text(result.failures) + fmt::format("\nThe build failed. Its log is {}.\n", result.log.string());
  if (result.outcome == built) text += fmt::format("Wrote {} and {}.\n", result.engine.string(), result.log.string());
  return printable(text);
}

std::string to_text(const BenchResult& result) {
  std::string text = fmt::format("{}, {} in alternation\n{:>10}  {:>21}  {:>7}  model\n", result.platform,
                                 plural(result.rounds, "round"), "median ms", "quartiles", "speedup");
  for (const Timing& timing : result.timings) {
    text += fmt::format("{:>10.3f}  {:>21}  {:>6.2f}x  {}\n", timing.median_ms,
                        fmt::format("{:.3f} to {:.3f}", timing.low_ms, timing.high_ms), timing.speedup,
                        timing.model.string());
  }
  for (const Timing& timing : result.timings) {
    const Timing& first = result.timings[0];
    if (&timing != &first && timing.quantized_layers > 0 && !timing.faster) {
      text += fmt::format("\n{} is quantized but NOT {}faster than {}.\n", timing.model.string(),
                          timing.speedup > 1 ? "reliably " : "", first.model.string());
    }
    if (timing.float_layers.empty()) continue;
    text += fmt::format("\n{}: {} of {} ran in float: {}.\n", timing.model.string(), timing.float_layers.size(),
                        plural(timing.quantized_layers, "quantized layer"), some_of(timing.float_layers, 8));
    text += "tare check with the same target gives the likely reasons.\n";
  }
  return printable(text);
}

std::string to_json(const BenchResult& result) {
  Json json{{"platform", result.platform}, {"rounds", result.rounds}};
  for (const Timing& timing : result.timings) {
    json["timings"].push_back({{"model", timing.model.string()},
                               {"median_ms", timing.median_ms},
                               {"low_ms", timing.low_ms},
                               {"high_ms", timing.high_ms},
                               {"speedup", timing.speedup},
                               {"faster", timing.faster},
                               {"quantized_layers", timing.quantized_layers},
                               {"float_layers", timing.float_layers}});
  }
  return dump(json);
}

std::string to_text(const ExtractResult& result) {
  std::string text = result.files[0].string() + "\n" + summary_text(result.summary);
  for (const auto& file : result.files | std::views::drop(1))
    text += fmt::format("{}: values from {}\n", file.string(), result.values_from);
  return printable(result.problem.empty() ? text : text + result.problem + "\n");
}

}  // namespace tare
