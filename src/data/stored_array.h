// An array that is still on disk: its header has been read and checked against the file's size, its values have not.
// Each read opens the file anew, so threads share nothing and no file stays open.
#pragma once

#include <functional>

#include "data/arrays.h"

namespace tare {

constexpr uint64_t max_header_bytes = 1 << 16;
constexpr uint64_t max_array_bytes = uint64_t{4} << 30;  // of what is read at once; a stack may be larger
// A zip member may grow to this size, and beyond it to this many times its packed size.
constexpr uint64_t free_expansion_bytes = uint64_t{256} << 20, max_expansion = 200;

// Fills `into` from the bytes at `offset`, or throws. Offsets must not go backwards.
using ReadBytes = std::function<void(uint64_t offset, std::span<char> into)>;

struct StoredArray {
  std::string label;
  std::function<ReadBytes()> open;
  bool compressed = false;
  // From the header.
  DType type = DType::unknown;
  Shape shape;
  bool big_endian = false, fortran = false;
  uint64_t offset = 0;
};

// Completes `array` from the header of its `size` bytes.
StoredArray with_header(StoredArray array, uint64_t size);
StoredArray open_npy(const fs::path& path);
// Only the members that `wanted` accepts, so that pickled labels beside the inputs do no harm.
std::map<std::string, StoredArray> open_npz(const fs::path& path,
                                            const std::function<bool(const std::string&)>& wanted);

Tensor read_array(const StoredArray& array);
Tensor read_rows(const StoredArray& array, int64_t first, int64_t count);
// One row of a compressed or Fortran-order array costs a pass over all of it. Such an array is rewritten once, into a
// temporary file that has no name.
StoredArray with_fast_rows(const StoredArray& array);

}  // namespace tare
