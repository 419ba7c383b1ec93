#include "stats/rows.h"

#include <cmath>

#include "stats/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stats/rows.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> wide;

HWY_INLINE float greatest_of(const float* row, size_t width) {
  const auto none = hn::Set(wide, -INFINITY);
  auto top = none;
  for (size_t i = 0; i < width; i += hn::Lanes(wide)) top = hn::Max(top, hn::LoadNOr(none, wide, row + i, width - i));
  return hn::ReduceMax(wide, top);
}

void softmax_rows(float* rows, size_t size, size_t width) {
  for (float* row = rows; row < rows + size; row += width) {
    const float top = greatest_of(row, width);
#pragma omp simd
    for (size_t i = 0; i < width; ++i) row[i] = HWY_MAX(row[i] - top, -60.F);  // subnormal results are slow
  }
  for (size_t i = 0; i < size; i += hn::Lanes(wide))
    hn::StoreN(hn::Exp(wide, hn::LoadN(wide, rows + i, size - i)), wide, rows + i, size - i);
  for (float* row = rows; row < rows + size; row += width) {
    auto sum = hn::Zero(wide);
    for (size_t i = 0; i < width; i += hn::Lanes(wide)) sum = hn::Add(sum, hn::LoadN(wide, row + i, width - i));
    const float scale = 1 / hn::ReduceSum(wide, sum);
#pragma omp simd
    for (size_t i = 0; i < width; ++i) row[i] *= scale;
  }
}

ClassAgreement compare_classes(const float* want, const float* got, size_t size, size_t width) {
  ClassAgreement result;
  for (size_t at = 0; at < size; at += width) {
    const auto top = hn::Set(wide, greatest_of(want + at, width));
    for (size_t i = at; i < at + width; i += hn::Lanes(wide)) {
      const intptr_t lane = hn::FindFirstTrue(wide, hn::Eq(hn::LoadN(wide, want + i, at + width - i), top));
      if (lane < 0) continue;
      result.agreeing += got[i + lane] == greatest_of(got + at, width) ? 1 : 0;
      break;
    }
  }
  auto kl = hn::Zero(wide);
  for (size_t i = 0; i < size; i += hn::Lanes(wide)) {
    const auto a = hn::LoadN(wide, want + i, size - i), b = hn::LoadN(wide, got + i, size - i);
    const auto counts = hn::Gt(a, hn::Set(wide, 1e-3F));
    if (hn::AllFalse(wide, counts)) continue;
    const auto ratio = hn::IfThenElse(counts, hn::Div(a, hn::Max(b, hn::Set(wide, 1e-6F))), hn::Set(wide, 1));
    kl = hn::MulAdd(hn::Mul(a, a), hn::Log(wide, ratio), kl);
  }
  result.kl = 2 * hn::ReduceSum(wide, kl);
  return result;
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(softmax_rows);
HWY_EXPORT(compare_classes);

void softmax_rows(std::span<float> rows, size_t width) {
  HWY_DYNAMIC_DISPATCH(softmax_rows)(rows.data(), rows.size(), width);
}

ClassAgreement compare_classes(std::span<const float> want, std::span<const float> got, size_t width) {
  return HWY_DYNAMIC_DISPATCH(compare_classes)(want.data(), got.data(), want.size(), width);
}

}  // namespace tare
#endif
