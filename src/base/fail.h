// The one way to report bad input: fail("{}: cause. Remedy.", file).
#pragma once

#include <fmt/format.h>

#include "tare/error.h"

namespace tare {

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw Error(fmt::format(message, std::forward<Arguments>(arguments)...));
}

}  // namespace tare
