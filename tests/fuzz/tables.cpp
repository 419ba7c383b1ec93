// A table that can be read can be shown, and each format that takes it gives back the same names and scales.
#include "fuzz.h"
#include "table/formats.h"

namespace tare {
namespace {

void expect_round_trip(const Table& table, const std::function<std::string(const Table&)>& write) {
  std::string bytes;
  try {
    bytes = write(table);
  } catch (const Error&) {
    return;
  }
  try {
    const TableDiff diff = diff_tables(table, read_table(file_of(bytes)));
    require(diff.only_first.empty() && diff.only_second.empty());
    // Nine digits may not hold the last bit of a double, and a subnormal scale is written as 0.
    for (const auto& entry : diff.changed) require(entry.factor() < 1 + 1e-6 || entry.first < 1e-35);
  } catch (const Error&) {
    require(false);
  }
}

}  // namespace

void fuzz(std::string_view bytes) {
  if (bytes.starts_with('\x08')) return;  // an ONNX model, which protobuf parses
  Table table = read_table(file_of(bytes));
  require(!to_text(table).empty() && !to_json(table).empty());
  // Text has no header, so a first name such as "TRT-1" would pass for another format's.
  table.ranges.try_emplace("first", Bounds{-1, 1});
  expect_round_trip(table, [](const Table& read) { return "first 1\n" + text_table(read); });
  expect_round_trip(table, json_table);
  expect_round_trip(table, flatbuffers_table);
  expect_round_trip(table, [](const Table& read) { return tensorrt_cache(read, {10, 3, 0}); });
}

}  // namespace tare
