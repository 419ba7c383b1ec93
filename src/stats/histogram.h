// A value's bin is the top 16 bits of its float: sign, exponent and 7 bits of mantissa. No range is needed in
// advance, bins are under 1% wide, and counts are integers, so histograms merge exactly and in any order.
//
// Scattering into bins is the costly part. Of a large tensor only a fixed subset of positions is binned, each standing
// for those that it skips, but so is every value in the tails, which decide a range.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace tare {

// One tensor in one run. Small, so that it can wait to be merged.
struct Sketch {
  std::vector<uint16_t> body, tails;
  uint64_t stride = 1;  // how many values each in the body stands for
  float low = 0, high = 0;
};

// `low` and `high` are the least and the greatest of the values, which must be finite.
Sketch sketch_of(std::span<const float> values, float low, float high);

struct Bin {
  float value;  // its middle
  uint64_t count;
};

struct Histogram {
  std::vector<std::vector<uint64_t>> pages{512};  // by sign and exponent: empty, or 128 counts
  float low = std::numeric_limits<float>::infinity(), high = -std::numeric_limits<float>::infinity();

  void add(const Sketch& sketch);
  void add(uint16_t key, uint64_t count);
  // Those that are not empty, in rising order.
  std::vector<Bin> bins() const;
};

}  // namespace tare
