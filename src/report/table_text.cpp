// Text and JSON for `tare table`.
#include <array>
#include <nlohmann/json.hpp>

#include "report/words.h"
#include "tare/table.h"

namespace tare {
namespace {

using Json = nlohmann::ordered_json;

const char* name(TableFormat format) {
  return std::array{"tensorrt", "flatbuffers", "text", "json", "statistics", "model"}[static_cast<size_t>(format)];
}

std::string notes_text(const std::vector<std::string>& notes) {
  std::string text;
  for (const std::string& note : notes) text += "Note: " + note + "\n";
  return text;
}

}  // namespace

std::string to_text(const Table& table) {
  std::string text = fmt::format("{} in the {} format", plural(table.ranges.size(), "tensor"), name(table.format));
  if (!table.algorithm.empty()) text += ", " + table.algorithm;
  if (!table.tensorrt_version.empty()) text += ", for TensorRT " + table.tensorrt_version;
  text += fmt::format("\n{:>12} {:>12} {:>12}  tensor\n", "lowest", "highest", "scale");
  for (const auto& [tensor, bounds] : table.ranges)
    text += fmt::format("{:12.6g} {:12.6g} {:12.6g}  {}\n", bounds.low, bounds.high, bounds.scale(), tensor);
  if (!table.fp16_nodes.empty()) text += fmt::format("In FP16: {}\n", fmt::join(table.fp16_nodes, ", "));
  if (!table.fp32_nodes.empty()) text += fmt::format("In FP32: {}\n", fmt::join(table.fp32_nodes, ", "));
  return printable(text + notes_text(table.notes));
}

std::string to_json(const Table& table) {
  nlohmann::json tensors;  // sorted already, and ordered_json searches its keys one by one
  for (const auto& [tensor, bounds] : table.ranges)
    tensors[tensor] = {{"lowest", bounds.low}, {"highest", bounds.high}, {"scale", bounds.scale()}};
  return dump(nlohmann::json{{"format", name(table.format)},
                             {"tensorrt_version", table.tensorrt_version},
                             {"algorithm", table.algorithm},
                             {"weights", table.weights},
                             {"fp16_nodes", table.fp16_nodes},
                             {"fp32_nodes", table.fp32_nodes},
                             {"notes", table.notes},
                             {"tensors", tensors}});
}

std::string to_text(const TableFiles& written) {
  std::string text = fmt::format("Wrote {}: {}.\n", written.files[0].string(), plural(written.tensors, "tensor"));
  if (written.files.size() > 1) text += fmt::format("Wrote {}: the float model for it.\n", written.files[1].string());
  return printable(text + notes_text(written.notes));
}

std::string to_text(const TableDiff& diff, bool every_tensor) {
  const size_t most = every_tensor ? SIZE_MAX / 2 : 10;
  std::string text = fmt::format("{} equal, {} changed, {} only in the first, {} only in the second.\n", diff.equal,
                                 diff.changed.size(), diff.only_first.size(), diff.only_second.size());
  if (!diff.changed.empty()) text += fmt::format("{:>12} {:>12} {:>9}  tensor\n", "first", "second", "ratio");
  for (const auto& [tensor, first, second] : diff.changed | std::views::take(most))
    text += fmt::format("{:12.6g} {:12.6g} {:9.4g}  {}\n", first, second, second / first, tensor);
  if (diff.changed.size() > most) text += fmt::format("and {} more (--all)\n", diff.changed.size() - most);
  if (!diff.only_first.empty()) text += fmt::format("Only in the first: {}\n", some_of(diff.only_first, most));
  if (!diff.only_second.empty()) text += fmt::format("Only in the second: {}\n", some_of(diff.only_second, most));
  return printable(text);
}

std::string to_json(const TableDiff& diff) {
  Json changed = Json::array();
  for (const auto& [tensor, first, second] : diff.changed)
    changed.push_back({{"tensor", tensor}, {"first", first}, {"second", second}});
  return dump(Json{
      {"equal", diff.equal}, {"changed", changed}, {"only_first", diff.only_first}, {"only_second", diff.only_second}});
}

}  // namespace tare
