// Parallel work whose result does not depend on the number of threads: items run in any order, but what they
// contribute to shared state is merged in the order of their numbers.
#pragma once

#include <functional>
#include <string_view>

#include "tare/runtime.h"

namespace tare {

// The part of an item that touches shared state. Merges never overlap. May be empty.
using Merge = std::function<void()>;

// Runs work(0) ... work(count - 1) and their merges. Only a few items wait to be merged at any time, which bounds
// memory. The exception of the lowest failing item is rethrown. Progress is reported under `stage`.
void parallel_ordered(const Runtime& runtime, std::string_view stage, size_t count,
                      const std::function<Merge(size_t)>& work);

// For items that share nothing.
void parallel_for(const Runtime& runtime, std::string_view stage, size_t count,
                  const std::function<void(size_t)>& work);

}  // namespace tare
