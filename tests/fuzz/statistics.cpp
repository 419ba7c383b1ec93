// Statistics that can be read give finite ranges by every method, and survive being written again.
#include "table/statistics.h"

#include <fmt/format.h>

#include "fuzz.h"
#include "table/hash.h"

namespace tare {

// The checksum is added here, since no mutation would get past it.
void fuzz(std::string_view bytes) {
  Hash hash;
  hash.add(bytes);
  const Statistics statistics = parse_statistics(fmt::format("{}{:016x}", bytes, hash.value), "statistics.tare");
  const std::string written = statistics_bytes(statistics);
  require(statistics_bytes(parse_statistics(written, "statistics.tare")) == written);
  constexpr std::array methods{Method::automatic, Method::minmax, Method::percentile, Method::entropy, Method::mse};
  const Table table = table_from(statistics, methods[hash.value % methods.size()], hash.value % 2 == 0);
  for (const auto& [name, bounds] : table.ranges) require(bounds.low <= bounds.high && std::isfinite(bounds.scale()));
}

}  // namespace tare
