#pragma once
#include <cstdlib>
#include <string>
// Reads a constant from the environment while it is being chosen.
#define tune(name, otherwise)                                       \
  ([] {                                                             \
    static const char* text = std::getenv("T_" name);               \
    static const double value = text ? std::atof(text) : otherwise; \
    return value;                                                   \
  }())
