// ONNX Runtime's JSON: its TensorsData class written out or, from older versions, a map from name to [low, high].
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "table/formats.h"

namespace tare {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

// A number, perhaps in a list of one, perhaps in a NumPy array's wrapping.
double bound(const Json& json) {
  const Json* value = json.is_object() ? &json.at("data") : &json;
  while (value->is_array() && value->size() == 1) value = &value->front();
  if (!value->is_number()) fail("a bound is not one number");
  return value->get<double>();
}

Bounds bounds_of(const Json& entry) {
  if (entry.is_object()) return {bound(entry.at("lowest")), bound(entry.at("highest"))};
  return {bound(entry.at(0)), bound(entry.at(1))};
}

Json numpy_array(double value) { return {{"CLS", "numpy.array"}, {"data", {value}}, {"dtype", "float32"}}; }

}  // namespace

Table parse_json_table(std::string_view text, const fs::path& file) {
  Table table{.format = TableFormat::json};
  std::string place;
  try {
    const Json json = Json::parse(text);
    const bool current = json.contains("CLS") && json["CLS"] == "TensorsData";
    if (current && json.contains("tare")) {
      table.weights = json["tare"].value("weights", "");
      table.fp16_nodes = json["tare"].value("fp16_nodes", Names{});
      table.fp32_nodes = json["tare"].value("fp32_nodes", Names{});
    }
    for (const auto& [name, entry] : (current ? json.at("data") : json).items()) {
      place = fmt::format("tensor {:?}: ", name);
      add_range(table, name, bounds_of(entry));
    }
  } catch (const std::exception& problem) {
    fail("{}: {}{}. Correct it, or calibrate again.", file.string(), place, problem.what());
  }
  return table;
}

std::string json_table(const Table& table) {
  Json json{{"CLS", "TensorsData"},
            {"calibration_method", {{"CLS", "CalibrationMethod"}, {"value", "CalibrationMethod.MinMax"}}},
            {"data", Json::object()}};
  for (const auto& [name, bounds] : table.ranges) {
    json["data"][name] = {
        {"CLS", "TensorData"}, {"lowest", numpy_array(bounds.low)}, {"highest", numpy_array(bounds.high)}};
  }
  if (!table.weights.empty())
    json["tare"] = {{"weights", table.weights}, {"fp16_nodes", table.fp16_nodes}, {"fp32_nodes", table.fp32_nodes}};
  try {
    return json.dump() + "\n";
  } catch (const Json::type_error&) {
    fail("a tensor's name is not UTF-8, which JSON cannot hold. Rename it, or use another format.");
  }
}

}  // namespace tare
