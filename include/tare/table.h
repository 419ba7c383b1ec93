// A calibration table gives TensorRT 8 to 10 the range of each tensor of a float model. Files are told apart by their
// content, and each format keeps a table's names and scales exactly.
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tare/method.h"
#include "tare/runtime.h"

namespace tare {

enum class TableFormat {
  tensorrt,     // the cache for trtexec --calib
  flatbuffers,  // ONNX Runtime's calibration.flatbuffers, which its TensorRT provider reads
  text,         // ONNX Runtime's calibration.cache
  json,         // ONNX Runtime's calibration.json: the only one with both bounds, and with Tare's own fields
  statistics,   // statistics.tare, from which ranges are derived
  model,        // a Q/DQ model's scales
};

// Doubles, so that 127 times a float scale is exact.
struct Bounds {
  double low = 0, high = 0;

  double magnitude() const { return std::max(std::abs(low), std::abs(high)); }
  float scale() const { return static_cast<float>(magnitude() / 127); }
};

struct Table {
  TableFormat format = TableFormat::json;  // that it was read from
  std::map<std::string, Bounds> ranges;
  std::string tensorrt_version, algorithm;          // from a TensorRT cache's header
  std::string weights;                              // fingerprint of the model that it was made for, if known
  std::vector<std::string> fp16_nodes, fp32_nodes;  // that must not be INT8
  std::vector<std::string> notes;
};

struct TableOptions {
  std::optional<TableFormat> format;  // to write. Default: the first input's
  // For a TensorRT cache's header. Default: the installed trtexec's, else the input's own.
  std::string tensorrt_version;
  Method method = Method::automatic;  // that turns statistics into ranges
  std::filesystem::path float_model;  // where a Q/DQ model's float form goes. Default: beside the table
  Runtime runtime;
};

// A folder stands for the calibration.json in it.
Table read_table(const std::filesystem::path& path, const TableOptions& options = {});

struct TableFiles {
  std::vector<std::filesystem::path> files;
  size_t tensors = 0;
  std::vector<std::string> notes;
};

// Several statistics are added up exactly. Of several tables, each tensor gets the widest range.
TableFiles convert_tables(const std::vector<std::filesystem::path>& inputs, const std::filesystem::path& output,
                          const TableOptions& options);

struct TableDiff {
  struct Entry {
    std::string tensor;
    double first, second;  // magnitudes

    // At least 1.
    double factor() const { return std::max(first, second) / std::min(first, second); }
  };
  size_t equal = 0;
  std::vector<Entry> changed;  // the largest factor first
  std::vector<std::string> only_first, only_second;

  // Whether both have the same tensors, and no range differs by more than this share.
  bool within(double tolerance) const;
};

TableDiff diff_tables(const Table& first, const Table& second);

std::string to_text(const Table& table);
std::string to_json(const Table& table);
std::string to_text(const TableFiles& written);
// Without `every_tensor`, only the largest changes are spelled out.
std::string to_text(const TableDiff& diff, bool every_tensor = false);
std::string to_json(const TableDiff& diff);

}  // namespace tare
