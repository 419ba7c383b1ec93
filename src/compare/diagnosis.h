// From the figures to plain words, a command, and pass or fail.
#pragma once

#include "tare/compare.h"

namespace tare {

void diagnose(Comparison& comparison, const std::filesystem::path& model, const CompareOptions& options);

}  // namespace tare
