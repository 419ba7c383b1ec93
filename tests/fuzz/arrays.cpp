// libFuzzer's target for the .npy and .npz readers: any bytes give arrays or an Error. Run it with `make fuzz`.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "data/stored_array.h"
#include "tare/error.h"

namespace tare {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

bool same(std::span<const char> first, std::span<const char> second) { return std::ranges::equal(first, second); }

// Each way to read an array gives the same bytes.
void read_every_way(const StoredArray& array) {
  const Tensor whole = read_array(array);
  const StoredArray fast = with_fast_rows(array);
  require(same(read_array(fast).values<char>(), whole.values<char>()));
  if (array.shape.empty() || whole.size() == 0) return;
  const int64_t rows = array.shape[0];
  for (const StoredArray& source : {array, fast}) {
    require(same(read_rows(source, rows - 1, 1).values<char>(), whole.values<char>().last(whole.bytes() / rows)));
  }
}

void read_file_of(std::string_view bytes) {
  static const int file = memfd_create("array", 0);
  const fs::path path = "/proc/self/fd/" + std::to_string(file);
  require(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  try {
    if (!bytes.starts_with("PK")) return read_every_way(open_npy(path));
    for (const auto& member : open_npz(path, [](const std::string&) { return true; })) read_every_way(member.second);
  } catch (const Error&) {
    return;
  }
}

}  // namespace
}  // namespace tare

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  tare::read_file_of({bytes, size});
  return 0;
}
