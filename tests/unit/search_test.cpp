#include "quantize/search.h"

#include <gtest/gtest.h>

#include <cmath>

namespace tare {
namespace {

// The ladder promises 2 dB for each rung, and the runs gain 0.5. The budget is met from rung 12 on.
Found search_misleading_ladder(const std::function<bool()>& has_cause) {
  std::vector<Rung> ladder(30);
  for (const auto [i, rung] : std::views::enumerate(ladder)) {
    rung.share = 1 - i / 30.0;
    rung.harm = std::pow(10, -0.2 * i);
  }
  const auto run = [](size_t rung) {
    Candidate candidate;
    candidate.score.loss = std::pow(10, -0.05 * rung);
    candidate.shortfall = 6 - 0.5 * rung;
    return candidate;
  };
  return search(ladder, run(0), run, has_cause);
}

TEST(Search, EndsWhenItIsMisledForAKnownCause) {
  const Found found = search_misleading_ladder([] { return true; });
  EXPECT_TRUE(found.misled);
  EXPECT_EQ(found.losses.size(), 2);
}

TEST(Search, OtherwiseGoesOnToTheBudgetAndAsksOnlyOnce) {
  int asked = 0;
  const Found found = search_misleading_ladder([&] { return ++asked < 0; });
  EXPECT_EQ(asked, 1);
  EXPECT_FALSE(found.misled);
  EXPECT_GE(found.rung, 12);
  EXPECT_LE(found.rung, 14);
}

}  // namespace
}  // namespace tare
