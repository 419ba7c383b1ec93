// Tables to and from bytes. `file` only names the source in messages.
#pragma once

#include <string_view>

#include "base/files.h"
#include "tare/table.h"
#include "target/platform.h"

namespace tare {

// A TensorRT cache or ONNX Runtime's text: one tensor a line.
Table parse_lines(std::string_view text, const fs::path& file);
Table parse_json_table(std::string_view text, const fs::path& file);
Table parse_flatbuffers(std::string_view bytes, const fs::path& file);

// The header always says EntropyCalibration2, whatever chose the ranges: trtexec refuses any other.
std::string tensorrt_cache(const Table& table, const Version& version);
std::string text_table(const Table& table);
std::string json_table(const Table& table);
std::string flatbuffers_table(const Table& table);

// ONNX Runtime's decimal form of a range, in its text and FlatBuffers tables. Reading throws Error.
std::string range_text(const Bounds& bounds);
Bounds parse_range(std::string_view text, Table& table);

// Throws Error unless the name is not empty and the bounds are finite floats in order. The last duplicate wins, as in
// ONNX Runtime.
void add_range(Table& table, std::string_view name, Bounds bounds);

}  // namespace tare
