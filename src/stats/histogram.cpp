#include "stats/histogram.h"

#include <algorithm>
#include <bit>

#include "base/stride.h"
#include "stats/kernels.h"

namespace tare {
namespace {

constexpr size_t body_size = 1024, page_size = 128;

uint16_t key_of(float value) { return std::bit_cast<uint32_t>(value) >> 16; }

}  // namespace

Sketch sketch_of(std::span<const float> values, float low, float high) {
  const size_t stride = coprime_stride(std::max<size_t>(1, values.size() / body_size), values.size());
  Sketch sketch{.stride = stride, .low = low, .high = high};
  float least = high, most = low;
  sketch.body.reserve(values.size() / sketch.stride + 1);
  for (size_t i = sketch.stride / 2; i < values.size(); i += sketch.stride) {
    sketch.body.push_back(key_of(values[i]));
    least = std::min(least, values[i]);
    most = std::max(most, values[i]);
  }
  if (least == low && most == high) return sketch;
  // The tails are all that lies beyond the subset: about one value in 500.
  std::array<float, 4096> outside;
  for (size_t i = 0; i < values.size(); i += outside.size()) {
    const auto part = values.subspan(i, std::min(outside.size(), values.size() - i));
    for (const float value : std::span(outside).first(copy_outside(part, least, most, outside.data())))
      sketch.tails.push_back(key_of(value));
  }
  return sketch;
}

void Histogram::add(uint16_t key, uint64_t count) {
  std::vector<uint64_t>& page = pages[key / page_size];
  if (page.empty()) page.resize(page_size);
  page[key % page_size] += count;
}

void Histogram::add(const Sketch& sketch) {
  for (const uint16_t key : sketch.body) add(key, sketch.stride);
  for (const uint16_t key : sketch.tails) add(key, 1);
  low = std::min(low, sketch.low);
  high = std::max(high, sketch.high);
}

std::vector<Bin> Histogram::bins() const {
  std::vector<Bin> result;
  for (uint32_t page = 0; page < pages.size(); ++page) {
    for (uint32_t i = 0; i < pages[page].size(); ++i) {
      if (pages[page][i] == 0) continue;
      const uint32_t bits = (page * page_size + i) << 16;
      const float middle = bits << 1 == 0 ? 0 : std::bit_cast<float>(bits | 0x8000);
      result.push_back({std::clamp(middle, low, high), pages[page][i]});
    }
  }
  std::ranges::sort(result, {}, &Bin::value);
  return result;
}

}  // namespace tare
