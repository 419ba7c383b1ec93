// Bad input is reported by throwing Error, whose message names the file or node, the cause and the remedy.
#pragma once

#include <stdexcept>

namespace tare {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace tare
