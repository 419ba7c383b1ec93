// Steps that share no factor with a size visit all its columns and channels alike and, wrapping around, every place.
#pragma once

#include <cstddef>
#include <numeric>

namespace tare {

// The first such step from `least` on.
inline size_t coprime_stride(size_t least, size_t size) {
  while (size > 0 && std::gcd(least, size) != 1) ++least;
  return least;
}

}  // namespace tare
