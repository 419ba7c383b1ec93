#include "table/statistics.h"

#include <bit>
#include <cmath>
#include <ranges>

#include "base/fail.h"
#include "report/words.h"
#include "stats/ranges.h"
#include "table/hash.h"

namespace tare {
namespace {

constexpr std::string_view magic = "tare-statistics ", first_line = "tare-statistics 1\n";
constexpr size_t checksum_size = 16;

std::string checksum(std::string_view bytes) {
  Hash hash;
  hash.add(bytes);
  return fmt::format("{:016x}", hash.value);
}

struct Packer {
  std::string bytes{first_line};

  void number(uint64_t value) {
    for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
    bytes += static_cast<char>(value);
  }
  void text(const std::string& value) {
    number(value.size());
    bytes += value;
  }
  // Adding 0 turns -0 into 0, which would otherwise depend on the order of merging.
  void real(float value) { number(std::bit_cast<uint32_t>(value + 0.F)); }

  // Each filled bin as its distance from the last one and its count. A distance of 0 ends the list.
  void histogram(const Histogram& value) {
    real(value.low);
    real(value.high);
    size_t key = 0, next = 0;
    for (const auto& [page, counts] : std::views::enumerate(value.pages)) {
      key = page * counts.size();
      for (const uint64_t count : counts) {
        if (++key; count == 0) continue;
        number(key - std::exchange(next, key));
        number(count);
      }
    }
    number(0);
  }
};

struct Unpacker {
  std::string_view rest;
  const fs::path& file;

  void expect(bool condition) const {
    if (!condition) fail("{}: is cut short or damaged. Copy it again, or calibrate again.", file.string());
  }
  uint64_t number() {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      expect(!rest.empty() && shift < 64);
      const auto byte = static_cast<uint8_t>(rest[0]);
      rest.remove_prefix(1);
      value |= uint64_t{byte & 127U} << shift;
      if (byte < 128) return value;
    }
  }
  std::string text() {
    const uint64_t size = number();
    expect(size <= rest.size());
    return std::string(std::exchange(rest, rest.substr(size)).substr(0, size));
  }
  float real() { return std::bit_cast<float>(static_cast<uint32_t>(number())); }

  Histogram histogram() {
    Histogram value{.low = real(), .high = real()};
    expect(std::isfinite(value.low) && std::isfinite(value.high) && value.low <= value.high);
    for (uint64_t next = 0, step = number(); step != 0; step = number()) {
      expect(step <= 65536 - next && std::isfinite(std::bit_cast<float>(static_cast<uint32_t>(next + step - 1) << 16)));
      next += step;
      value.add(next - 1, number());
    }
    return value;
  }
};

void add(Histogram& into, const Histogram& more) {
  for (const auto& [page, counts] : std::views::enumerate(more.pages)) {
    for (const auto& [place, count] : std::views::enumerate(counts)) into.add(page * counts.size() + place, count);
  }
  into.low = std::min(into.low, more.low);
  into.high = std::max(into.high, more.high);
}

}  // namespace

std::string image_preprocessing(const Dataset& data) {
  Names lines;
  for (const std::string& line : data.preprocessing) {
    if (line.contains(" images, ")) lines.push_back(line.substr(0, line.find("; files of other kinds")));
  }
  return fmt::format("{}", fmt::join(lines, "; "));
}

bool is_statistics(std::string_view bytes) { return bytes.starts_with(magic); }

std::string statistics_bytes(const Statistics& statistics) {
  Packer out;
  out.text(statistics.weights);
  out.text(statistics.preprocessing);
  for (const uint64_t value : {statistics.listing, statistics.samples, statistics.shard_count}) out.number(value);
  out.number(statistics.shards.size());
  for (const uint64_t shard : statistics.shards) out.number(shard);
  out.number(statistics.tensors.size());
  for (const auto& [name, histogram] : statistics.tensors) {
    out.text(name);
    out.histogram(histogram);
  }
  return out.bytes + checksum(out.bytes);
}

Statistics parse_statistics(std::string_view bytes, const fs::path& file) {
  if (!is_statistics(bytes))
    fail("{}: holds no statistics. Give a statistics.tare from tare calibrate.", file.string());
  if (!bytes.starts_with(first_line))
    fail("{}: has a format version other than 1. Read it with the Tare that wrote it, or calibrate again.",
         file.string());
  Unpacker in{bytes.substr(first_line.size()), file};
  in.expect(in.rest.size() > checksum_size && bytes.ends_with(checksum(bytes.substr(0, bytes.size() - checksum_size))));
  Statistics statistics{in.text(), in.text(), in.number(), in.number(), in.number(), {}};
  in.expect(statistics.shard_count <= most_shards);
  for (uint64_t left = in.number(); left > 0; --left) statistics.shards.insert(in.number());
  for (uint64_t left = in.number(); left > 0; --left) {
    const std::string name = in.text();
    statistics.tensors[name] = in.histogram();
  }
  return statistics;
}

fs::path statistics_file(const fs::path& path) { return fs::is_directory(path) ? path / "statistics.tare" : path; }

Statistics read_statistics(const fs::path& path) {
  const fs::path file = statistics_file(path);
  return parse_statistics(read_file(file), file);
}

void merge(Statistics& into, const Statistics& more, const fs::path& file) {
  if (into.weights != more.weights)
    fail("{}: was made for other weights than the files before it. Merge only those of one model.", file.string());
  if (into.preprocessing != more.preprocessing) {
    fail("{}: was made with other preprocessing ({}) than the files before it ({}). Calibrate all alike.",
         file.string(), more.preprocessing, into.preprocessing);
  }
  const bool both_whole = into.shard_count == 1 && more.shard_count == 1;
  if (both_whole && into.listing != more.listing) {
    into.listing += more.listing;  // of different data
  } else if (into.listing != more.listing || into.shard_count != more.shard_count) {
    fail(
        "{}: is not a shard of the same calibration as the files before it. Give all the same --data and number of "
        "shards.",
        file.string());
  } else {
    for (const uint64_t shard : more.shards) {
      if (!into.shards.insert(shard).second)
        fail("{}: repeats the samples of a file before it. Give each shard once.", file.string());
    }
  }
  if (into.shards.size() == into.shard_count)
    std::tie(into.shard_count, into.shards) = std::pair(1, std::set<uint64_t>{0});
  into.samples += more.samples;
  for (const auto& [name, histogram] : more.tensors) add(into.tensors[name], histogram);
}

Table table_from(const Statistics& statistics, Method method, bool symmetric) {
  Table table{.format = TableFormat::statistics, .weights = statistics.weights};
  for (const auto& [name, histogram] : statistics.tensors) {
    const Range range = choose_range(histogram, method, symmetric);
    // TensorRT and ONNX Runtime need a positive range even for a tensor of zeros.
    constexpr double least = 1e-6;
    table.ranges[name] =
        std::max(-range.low, range.high) < least ? Bounds{0, least} : Bounds{range.low + 0., range.high + 0.};
  }
  std::vector<std::string> missing;
  for (uint64_t shard = 0; shard < statistics.shard_count; ++shard) {
    if (statistics.shards.contains(shard)) continue;
    // Whoever counts from 1 calls shard 0 the last.
    missing.push_back(shard == 0 ? fmt::format("0 (or {})", statistics.shard_count) : std::to_string(shard));
  }
  if (!missing.empty()) {
    table.notes.push_back(fmt::format("these statistics lack {} of the {} shards: {}. tare table merge joins them.",
                                      missing.size(), statistics.shard_count, some_of(missing, 8)));
  }
  return table;
}

}  // namespace tare
