// What ties a table to a model and to a TensorRT.
#pragma once

#include "model/graph.h"
#include "tare/table.h"
#include "target/platform.h"

namespace tare {

inline Bounds widest(const Bounds& a, const Bounds& b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

// A folder from tare calibrate stands for its calibration.json or, if it is a shard's, for its statistics.
std::filesystem::path table_file(const std::filesystem::path& path);

// The float inputs and results that depend on an input, in running order: all that a table can name.
Names float_tensors(const Model& model);

// Of the constants and of how the nodes are joined. Metadata and the way the file is stored do not count.
std::string weights_fingerprint(const Model& model);

// Throws Error if the table was made for other weights, or names none of the model's tensors.
void check_table_fits(const Table& table, const std::filesystem::path& path, const Model& model);

// The version for a cache's header: the given one, else the installed trtexec's, else `otherwise`. Throws Error if the
// given one reads no tables or lacks its last part.
std::optional<Version> header_version(const std::string& given, const Runtime& runtime,
                                      const std::string& otherwise = "");
constexpr const char* why_no_header =
    "trtexec may refuse a cache whose header names another version, and then calibrates on random data. Give "
    "--tensorrt-version, such as 8.5.3 or 10.3.0";

}  // namespace tare
