// Each way to read an .npy or .npz file gives the same bytes.
#include <algorithm>

#include "data/stored_array.h"
#include "fuzz.h"

namespace tare {
namespace {

bool same(std::span<const char> first, std::span<const char> second) { return std::ranges::equal(first, second); }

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

}  // namespace

void fuzz(std::string_view bytes) {
  const fs::path path = file_of(bytes);
  if (!bytes.starts_with("PK")) return read_every_way(open_npy(path));
  for (const auto& member : open_npz(path, [](const std::string&) { return true; })) read_every_way(member.second);
}

}  // namespace tare
