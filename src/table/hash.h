// XXH3, whose values are the same on every machine and in every release.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <string_view>

#include "tare/tensor.h"

namespace tare {

struct Hash {
  uint64_t value = 0;

  void add(std::string_view bytes) { value = XXH3_64bits_withSeed(bytes.data(), bytes.size(), value); }
  void add(const Tensor& tensor) {
    add(shape_text(tensor.shape));
    add({static_cast<const char*>(tensor.data.get()), tensor.bytes()});
  }
};

}  // namespace tare
