// The verdict on the data, for both reports that have it. Its warnings stand among theirs.
#pragma once

#include <fmt/ranges.h>

#include "tare/verdict.h"

namespace tare {

inline std::vector<std::string> verdict_lines(const DataVerdict& verdict) {
  std::vector<std::string> lines;
  for (const InputSummary& input : verdict.inputs) {
    lines.push_back(fmt::format("{} runs from {:.4g} to {:.4g}, {} {:.3g}", input.name, input.low, input.high,
                                input.means.size() > 1 ? "channel means" : "mean", fmt::join(input.means, ", ")));
  }
  const Settling& settling = verdict.settling;
  if (!settling.judged) return lines;
  const auto change = fmt::format("the later ones moved ranges by {:.0f}% and their error by {:.2f} dB",
                                  100 * settling.drift, settling.excess_db);
  if (settling.settled) {
    lines.push_back(fmt::format("enough samples: settled at {} ({})", settling.samples, change));
  } else if (settling.samples < least_to_settle) {
    lines.emplace_back("too few samples to tell whether the ranges have settled; give 100 or more");
  } else {
    lines.push_back(fmt::format("too few samples: {}; give or allow {} or more", change, 2 * settling.samples));
  }
  return lines;
}

// A template, so that only the files that print JSON need its header.
template <class Json>
Json verdict_json(const DataVerdict& verdict) {
  Json json{{"inputs", Json::object()},
            {"settled", verdict.settling.judged ? Json(verdict.settling.settled) : Json()},
            {"range_drift", verdict.settling.drift},
            {"excess_db", verdict.settling.excess_db},
            {"warnings", verdict.warnings}};
  for (const InputSummary& input : verdict.inputs)
    json["inputs"][input.name] = {{"low", input.low}, {"high", input.high}, {"means", input.means}};
  return json;
}

}  // namespace tare
