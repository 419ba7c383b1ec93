// statistics.tare: a histogram of every float tensor, from which any method's ranges follow without the data.
//
// Histograms merge exactly, so the shards of a calibration add up to the very bytes of the whole. The file is the
// line "tare-statistics 1", then the fields below as LEB128 numbers and counted strings, then an XXH3 of all that.
#pragma once

#include <set>

#include "base/files.h"
#include "data/dataset.h"
#include "stats/histogram.h"
#include "tare/method.h"
#include "tare/table.h"

namespace tare {

struct Statistics {
  std::string weights;        // fingerprint of the model
  std::string preprocessing;  // as printed; empty for arrays
  uint64_t listing = 0;       // fingerprint of the samples' number and names
  uint64_t samples = 0;
  uint64_t shard_count = 1;
  std::set<uint64_t> shards{0};              // that are in here
  std::map<std::string, Histogram> tensors;  // of their finite values
};

constexpr uint64_t most_shards = 1 << 20;

// Arrays bring their own preprocessing, which cannot be told.
std::string image_preprocessing(const Dataset& data);

bool is_statistics(std::string_view bytes);
std::string statistics_bytes(const Statistics& statistics);
// `file` names the source in messages.
Statistics parse_statistics(std::string_view bytes, const fs::path& file);
// A folder stands for the statistics.tare in it.
fs::path statistics_file(const fs::path& path);
Statistics read_statistics(const fs::path& path);

// Throws Error, naming `file`, if `more` has other weights or preprocessing, or repeats a shard.
void merge(Statistics& into, const Statistics& more, const fs::path& file);

// A range for every tensor that had values. Its notes say which shards are missing.
Table table_from(const Statistics& statistics, Method method, bool symmetric = true);

}  // namespace tare
