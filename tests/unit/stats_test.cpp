#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "net.h"
#include "repair/label.h"
#include "stats/channels.h"
#include "stats/error_measure.h"
#include "stats/ranges.h"
#include "stats/rows.h"
#include "stats/saliency.h"

namespace tare {
namespace {

void on_every_instruction_set(const std::function<void()>& test) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    SCOPED_TRACE(hwy::TargetName(target));
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

const std::vector<std::pair<Shape, Shape>> layouts{{{2, 5, 7, 9}, {1, 5, 1, 1}},   {{3, 41, 19}, {1, 1, 19}},
                                                   {{2, 3, 5, 17}, {1, 3, 1, 17}}, {{2, 3, 4, 33}, {1, 3, 4, 1}},
                                                   {{1, 6, 1, 1}, {1, 6, 1, 1}},   {{131}, {}}};

Histogram histogram_of(const Tensor& tensor) {
  const auto [low, high] = std::ranges::minmax(tensor.values());
  Histogram histogram;
  histogram.add(sketch_of(tensor.values(), low, high));
  return histogram;
}

// [1, boxes, 4 + 1 + 8]: pixels, objectness that is mostly low, and class scores that are not.
Tensor detections(Net& net) {
  return changed(net.noise({1, 200, 13}), [](size_t i, float x) {
    return i % 13 < 4 ? 300 + 100 * x : 1 / (1 + std::exp(i % 13 == 4 ? 4 - 2 * x : -x));
  });
}

OutputView view_of(const Tensor& tensor, const OutputOrigin& origin) {
  OutputView view = recognize_output("y", std::span(&tensor, 1), origin);
  measure_signals(view, std::span(&tensor, 1));
  return view;
}

}  // namespace

TEST(Kernels, MomentsMatchANaiveLoop) {
  on_every_instruction_set([] {
    for (const auto& [shape, channels] : layouts) {
      const Tensor x = Net().noise(shape);
      const Moments got = moments_of(x, channels);
      std::vector<std::vector<float>> own(element_count(channels));
      for (const auto [i, c] : std::views::enumerate(broadcast_indices(channels, shape)))
        own[c].push_back(x.values()[i]);
      for (size_t c = 0; c < own.size(); ++c) {
        EXPECT_EQ(got.low[c], std::ranges::min(own[c]));
        EXPECT_EQ(got.high[c], std::ranges::max(own[c]));
        EXPECT_NEAR(got.sum[c], std::accumulate(own[c].begin(), own[c].end(), 0.0), 1e-3);
        EXPECT_NEAR(got.squares[c], std::inner_product(own[c].begin(), own[c].end(), own[c].begin(), 0.0), 1e-3);
      }
    }
  });
}

TEST(Kernels, GradientMomentsMatchANaiveLoop) {
  on_every_instruction_set([] {
    for (const auto& [shape, channels] : layouts) {
      Net net;
      const Tensor x = changed(net.noise(shape), [](size_t i, float value) { return i % 3 == 0 ? 0 : value; });
      const Tensor g = net.noise(shape), centre = net.noise(channels), up = net.noise(channels),
                   down = net.noise(channels);
      std::array<std::vector<float>, 6> got, want;
      std::array<float*, 6> into{};
      want.fill(std::vector<float>(element_count(channels)));
      got = want;
      std::ranges::transform(got, into.begin(), [](auto& sums) { return sums.data(); });
      const TailScales scales{centre.values().data(), up.values().data(), down.values().data()};
      for_each_block(shape, channels, [&](const Block& block) {
        add_gradient_moments(x.values().data(), g.values().data(), scales, block, into);
      });
      for (const auto [i, c] : std::views::enumerate(broadcast_indices(channels, shape))) {
        const float away = x.values()[i] - scales.centre[c], squared = std::pow(g.values()[i], 2);
        const float u = std::pow(std::max(away, 0.F) * scales.up[c], 4),
                    d = std::pow(std::min(away, 0.F) * scales.down[c], 4);
        const std::array terms{squared, x.values()[i] == 0 ? 0 : squared, squared * u, u, squared * d, d};
        for (size_t k = 0; k < 6; ++k) want[k][c] += terms[k];
      }
      for (size_t k = 0; k < 6; ++k)
        EXPECT_LT(relative_error(make_tensor(channels, want[k]), make_tensor(channels, got[k])), 1e-5);
    }
  });
}

TEST(Kernels, TrialErrorsMatchANaiveLoop) {
  on_every_instruction_set([] {
    for (const auto& [shape, channels] : layouts) {
      Net net;
      const Tensor x = net.noise(shape), g = net.noise(shape);
      const auto powers = [&](float first) {
        return to_vector<float>(changed(net.noise(channels), [&](size_t c, float) { return first * (1 << c % 3); }));
      };
      const TrialGrids grids{powers(0x1p-6F), powers(0x1p-2F), powers(0.4F), powers(-0.3F)};
      std::array<std::vector<float>, 4> got, want;
      want.fill(std::vector<float>(element_count(channels)));
      got = want;
      for_each_block(shape, channels, [&](const Block& block) {
        add_trial_errors(x.values().data(), g.values().data(), grids, 2, block,
                         {got[0].data(), got[1].data(), got[2].data(), got[3].data()});
      });
      for (const auto [i, c] : std::views::enumerate(broadcast_indices(channels, shape))) {
        const float value = x.values()[i], fine = value / 2 / grids.fine[c], coarse = value / 2 / grids.coarse[c];
        const std::array errors{std::rint(fine) - fine, std::rint(coarse) - coarse,
                                std::min(grids.high[c] - value, 0.F), std::max(grids.low[c] - value, 0.F)};
        for (size_t k = 0; k < 4; ++k) want[k][c] += errors[k] * g.values()[i];
      }
      for (size_t k = 0; k < 4; ++k)
        EXPECT_LT(relative_error(make_tensor(channels, want[k]), make_tensor(channels, got[k])), 1e-5);
    }
  });
}

TEST(Kernels, ResponseMatchesANaiveLoop) {
  on_every_instruction_set([] {
    for (const auto& [shape, channels] :
         std::vector<std::pair<Shape, Shape>>{layouts[0], layouts[1], layouts[4], layouts[5]}) {
      Net net;
      const Tensor x = net.noise(shape), knees = net.noise(channels);
      Saliency saliency(x.size() / knees.size());
      for (uint8_t& weight : saliency) weight = net.random() % 255 + 1;
      const double total = std::accumulate(saliency.begin(), saliency.end(), 0.0);
      std::vector<float> mean(knees.size()), slope(knees.size());
      std::vector<size_t> positions(knees.size());
      for (const auto [i, c] : std::views::enumerate(broadcast_indices(channels, shape))) {
        const float away = x.values()[i] - knees.values()[c];
        const double weight = saliency[positions[c]++] / total * (away > 0 ? 1 : 0.25);
        mean[c] += weight * away;
        slope[c] += weight;
      }
      const Response got = response_of(x, channels, saliency, 0.25, knees.values());
      EXPECT_LT(relative_error(make_tensor(channels, mean), make_tensor(channels, got.mean)), 1e-5);
      EXPECT_LT(relative_error(make_tensor(channels, slope), make_tensor(channels, got.slope)), 1e-5);
    }
  });
}

TEST(Saliency, TheLeakIsTakenFromEveryColumnAtAnyWidth) {
  for (const int64_t width : {36, 37, 38}) {
    std::vector<float> values, gradient;
    for (int64_t i = 0; i < 400 * width; ++i) {
      values.push_back(i % width < width / 2 ? 1 : -1);
      gradient.push_back(values.back() > 0 ? 1 : 0.5);
    }
    EXPECT_FLOAT_EQ(leak_of(make_tensor({400, width}, values), make_tensor({400, width}, gradient)), 0.25) << width;
  }
}

TEST(Kernels, CopyOutsideMatchesANaiveLoop) {
  on_every_instruction_set([] {
    const Tensor x = Net().noise({1003});
    std::vector<float> got(1003), want;
    got.resize(copy_outside(x.values(), -1.5, 2, got.data()));
    std::ranges::copy_if(x.values(), std::back_inserter(want), [](float value) { return value < -1.5 || value > 2; });
    EXPECT_EQ(got, want);
  });
}

TEST(Kernels, PairMomentsAreThoseOfEachTensor) {
  on_every_instruction_set([] {
    for (const auto& [shape, channels] : layouts) {
      Net net;
      const Tensor x = net.noise(shape), y = net.noise(shape);
      const PairMoments got = pair_moments_of(x.values().data(), y.values().data(), shape, channels);
      const Moments apart = moments_of(changed(y, [&](size_t i, float v) { return v - x.values()[i]; }), channels);
      EXPECT_EQ(std::tie(got.difference.low, got.difference.high), std::tie(apart.low, apart.high));
      for (const auto& [own, want] : {std::pair(got.first, moments_of(x, channels)),
                                      std::pair(got.second, moments_of(y, channels)), std::pair(got.difference, apart)})
        EXPECT_EQ(std::tie(own.sum, own.squares, own.positions), std::tie(want.sum, want.squares, want.positions));
    }
  });
}

TEST(Kernels, StorageErrorsAndEffectsMatchANaiveLoop) {
  on_every_instruction_set([] {
    Net net;
    const Tensor x = changed(net.noise({1003}, 3), [](size_t i, float value) { return i == 7 ? NAN : value; });
    const Tensor g = net.noise({1003});
    std::vector<float> stored(1003), errors;
    snap(x.values(), 0.25, -8, 28, stored.data());
    std::array<float, 9> got{}, want{};
    for (size_t i = 0; i < stored.size(); ++i) {
      const float value = x.values()[i], meant = i == 7 ? 0 : std::min(value, 6.F), e = i == 7 ? 0 : stored[i] - meant;
      EXPECT_EQ(stored[i], i == 7 ? -2 : std::clamp(std::nearbyint(value * 4), -8.F, 28.F) / 4);
      errors.push_back(i == 7 ? INFINITY : e);
      const float beyond = value < -2.13F ? 1 : 0, harm = e * g.values()[i];
      const std::array terms{meant * meant, e * e, beyond, harm * (1 - beyond), harm * beyond, harm, harm * harm};
      std::ranges::transform(terms, want | std::views::drop(2), want.begin() + 2, std::plus{});
      want[0] = std::min(want[0], meant), want[1] = std::max(want[1], meant);
    }
    add_storage_errors(x.values().data(), stored.data(), g.values().data(), 1003, {-INFINITY, 6, 0.13F},
                       {&got[0], &got[1], &got[2], &got[3], &got[4], &got[5], &got[6]});
    add_effects(errors, g.values().data(), {&got[7], &got[8]});
    for (size_t k = 0; k < got.size(); ++k) EXPECT_NEAR(got[k], want[k], 1e-3 + 1e-5 * std::abs(want[k])) << k;
  });
}

TEST(Kernels, SnappingToHalfIsACastThereAndBack) {
  on_every_instruction_set([] {
    const Tensor x = changed(Net().noise({1003}), [](size_t i, float value) {
      return i < 3 ? std::array{65519.F, 65520.F, 2049.F}[i] : std::ldexp(value, static_cast<int>(i % 50) - 30);
    });
    std::vector<float> got(1003);
    snap_to_half(x.values(), got.data());
    EXPECT_EQ(got, to_vector<float>(cast(x, DType::f16)));
  });
}

TEST(Kernels, SoftmaxAndAgreementMatchNaiveLoops) {
  on_every_instruction_set([] {
    for (const int64_t width : {1, 3, 21, 130}) {
      Net net;
      const Tensor x = net.noise({37, width}, 4);
      std::vector<float> a = to_vector<float>(x), b = to_vector<float>(changed(x, [&](size_t, float value) {
                                                    return value + 2 * net.noise({}).values()[0];
                                                  }));
      softmax_rows(a, width);
      softmax_rows(b, width);
      ClassAgreement want;
      for (size_t at = 0; at < a.size(); at += width) {
        double sum = 0;
        for (size_t i = at; i < at + width; ++i) sum += std::exp(x.values()[i]);
        for (size_t i = at; i < at + width; ++i) {
          EXPECT_NEAR(a[i], std::exp(x.values()[i]) / sum, 1e-5);
          want.kl += a[i] > 1e-6 ? a[i] * std::log(a[i] / std::max(b[i], 1e-12F)) : 0;
        }
        const auto best = [&](const float* row) { return std::max_element(row, row + width) - row; };
        want.agreeing += best(&a[at]) == best(&b[at]) ? 1 : 0;
      }
      for (auto* rows : {&a, &b}) std::ranges::transform(*rows, rows->begin(), [](float p) { return std::sqrt(p); });
      const ClassAgreement got = compare_classes(a, b, width);
      EXPECT_EQ(got.agreeing, want.agreeing);
      EXPECT_NEAR(got.kl, want.kl, 1e-3);
    }
  });
}

TEST(Outputs, ALargeOneIsMeasuredAsAWholeInEitherLayout) {
  Net net;
  const Tensor first = net.noise({2, 5, 61, 67}), other = net.noise(first.shape);
  const Tensor second = changed(first, [&](size_t i, float x) { return x + other.values()[i] / 8; });
  const auto last = [](const Tensor& t) { return make_tensor({2, 61, 67, 5}, channels_last(t, 1)); };
  const Difference planes = difference_of({"y", OutputKind::other, 1}, first, second);
  const Difference rows = difference_of({"y", OutputKind::other, 3}, last(first), last(second));
  for (const Difference& each : {planes, rows}) {
    EXPECT_NEAR(each.groups[0].noise / each.raw.noise, 1, 1e-4);
    EXPECT_NEAR(each.groups[0].signal / each.raw.signal, 1, 1e-4);
  }
  EXPECT_EQ(last(first).values()[(61 * 67 + 70) * 5 + 3], first.values()[8 * 61 * 67 + 70]);
  EXPECT_EQ(to_vector<float>(channels_back(channels_last(first, 1), first.shape, 1)), to_vector<float>(first));
}

TEST(Ranges, EachMethodFindsWhatTheoryGivesForANormalDistribution) {
  const Tensor x = Net().noise({2'000'000});
  const Histogram histogram = histogram_of(x);
  const auto reach = [&](Method method) { return choose_range(histogram, method, true).high; };
  EXPECT_EQ(reach(Method::minmax), std::ranges::max(x.values()));
  EXPECT_NEAR(reach(Method::percentile), 4.42, 0.1);
  EXPECT_NEAR(reach(Method::mse), 3.92, 0.1);
  EXPECT_GT(reach(Method::automatic), reach(Method::mse));
}

TEST(Ranges, OnlyMinMaxFollowsALoneOutlier) {
  const Histogram histogram =
      histogram_of(changed(Net().noise({1'000'000}), [](size_t i, float x) { return i == 77 ? 30 : x; }));
  EXPECT_EQ(choose_range(histogram, Method::minmax, true).high, 30);
  for (const Method method : {Method::percentile, Method::entropy, Method::mse}) {
    EXPECT_LT(choose_range(histogram, method, true).high, 20);
    EXPECT_GT(choose_range(histogram, method, true).high, 2);
  }
}

TEST(Ranges, FewValuesGetHeadroomUnlessTheyAreBounded) {
  const Tensor x = Net().noise({500});
  EXPECT_GT(choose_range(histogram_of(x), Method::automatic, false).high, 1.1 * std::ranges::max(x.values()));
  const Range bounded = choose_range(histogram_of(changed(x, [](size_t, float v) { return std::clamp(v, 0.F, 1.F); })),
                                     Method::automatic, false);
  EXPECT_EQ(bounded.low, 0);
  EXPECT_EQ(bounded.high, 1);
}

// Attention masks hold such values.
TEST(Ranges, StayFiniteNearTheLargestFloat) {
  constexpr float largest = std::numeric_limits<float>::max();
  const Tensor x = Net().noise({40});
  for (const Tensor& values : {changed(x, [](size_t, float v) { return v < 0 ? -largest : 0; }),
                               changed(x, [](size_t i, float) { return largest / (1 + i); })}) {
    for (const Method method : {Method::automatic, Method::minmax, Method::percentile, Method::entropy, Method::mse}) {
      for (const bool symmetric : {false, true}) {
        const Range range = choose_range(histogram_of(values), method, symmetric);
        EXPECT_TRUE(std::isfinite(range.low) && std::isfinite(range.high) && range.low < range.high)
            << range.low << " to " << range.high << " by method " << static_cast<int>(method);
      }
    }
  }
}

TEST(Outputs, LostScoresAreNotHiddenByBoxes) {
  Net net;
  const Tensor want = detections(net), got = changed(want, [](size_t i, float x) { return i % 13 < 4 ? x : 0; });
  const OutputView view = view_of(want, {});
  const Fidelity fidelity = fidelity_of(view, difference_of(view, want, got));
  EXPECT_EQ(view.objectness, 4);
  EXPECT_GT(fidelity.raw_sqnr_db, 40);
  EXPECT_LT(fidelity.sqnr_db, 1);
  EXPECT_EQ(fidelity.agreement, 0);
}

TEST(Outputs, BoxesInPixelsCountMoreThanOffsets) {
  Net net;
  const Tensor pixels = detections(net),
               offsets = changed(pixels, [](size_t i, float x) { return i % 13 < 4 ? x / 100 : x; });
  const auto three_percent_off = [](const Tensor& want) {
    const Tensor got = changed(want, [](size_t i, float x) { return i % 13 < 4 ? 1.03F * x : x; });
    const OutputView view = view_of(want, {});
    return fidelity_of(view, difference_of(view, want, got)).sqnr_db;
  };
  EXPECT_LT(three_percent_off(pixels), 22);
  EXPECT_GT(three_percent_off(offsets), 30);
}

TEST(Outputs, AColourCastIsMeasuredInLevels) {
  const Tensor want = Net().noise({1, 3, 16, 16}, 0.05F, 0.5F);
  const OutputView view = view_of(want, {.input_shapes = {{1, 3, 8, 8}}});
  const Tensor got = changed(want, [](size_t i, float x) { return i / 256 == 1 ? x - 3 / 255.F : x; });
  const Fidelity fidelity = fidelity_of(view, difference_of(view, want, got));
  EXPECT_NEAR(fidelity.channel_shift.at(1), -3, 1e-3);
  EXPECT_NEAR(*fidelity.psnr_db, 10 * std::log10(255 * 255 / 3.0), 1e-2);
}

TEST(Outputs, ARandomGradientEstimatesTheLossOfEveryKind) {
  Net net;
  const std::vector<std::tuple<OutputKind, Tensor, OutputOrigin>> outputs{
      {OutputKind::image, net.noise({1, 3, 16, 16}, 60, 128), {.input_shapes = {{1, 3, 8, 8}}}},
      {OutputKind::classes, net.noise({8, 100}, 5), {.from_layer = true}},
      {OutputKind::detections, detections(net), {}},
      {OutputKind::other, net.noise({8, 100}, 5), {}}};
  for (const auto& [kind, want, origin] : outputs) {
    const OutputView view = view_of(want, origin);
    ASSERT_EQ(view.kind, kind);
    const Tensor error = net.noise(want.shape, 2e-3F);
    double estimate = 0;
    for (int seed = 0; seed < 400; ++seed) {
      const Tensor gradient = random_gradient(view, want, seed);
      estimate +=
          std::pow(std::inner_product(error.values().begin(), error.values().end(), gradient.values().begin(), 0.0),
                   2) /
          400;
    }
    const Tensor got = changed(want, [&](size_t i, float x) { return x + error.values()[i]; });
    EXPECT_NEAR(decibels(estimate), decibels(loss_of(view, difference_of(view, want, got))), 1) << kind_name(kind);
  }
}

}  // namespace tare
