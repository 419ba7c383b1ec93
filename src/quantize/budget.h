// The limits that a result must keep, and how far it is from them. Distances are in dB of error, the unit in which the
// search can predict what leaving a layer out of INT8 will gain.
#pragma once

#include "run/score.h"
#include "tare/quantize.h"

namespace tare {

struct Limit {
  size_t output;
  enum class Of { sqnr, psnr, colour_cast, agreement } of;
  double value;
};

bool is_default(const Budget& budget);

// Throws Error for a limit that fits no output.
std::vector<Limit> limits_of(const Budget& budget, const std::vector<OutputView>& views);

// Positive if the limit is missed.
double shortfall(const Limit& limit, const Score& score);

std::string describe(const std::vector<Limit>& limits, const std::vector<OutputView>& views);
std::string describe_miss(const Limit& limit, const Score& score);

}  // namespace tare
