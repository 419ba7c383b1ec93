#include "stats/kernels.h"

#include "stats/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stats/kernels.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Wide = hn::ScalableTag<float>;
using Single = hn::CappedTag<float, 1>;

template <bool Across, class D>
HWY_INLINE hn::Vec<D> for_channel(D d, const float* own) {
  return Across ? hn::LoadU(d, own) : hn::Set(d, *own);
}

struct Moments {
  static constexpr size_t count = 4, extremes = 2;
  const float* values;

  template <bool, class D>
  HWY_INLINE void add(D d, size_t at, size_t, hn::Vec<D>* sums) const {
    const auto x = hn::LoadU(d, values + at);
    sums[0] = hn::Min(sums[0], x);
    sums[1] = hn::Max(sums[1], x);
    sums[2] = hn::Add(sums[2], x);
    sums[3] = hn::MulAdd(x, x, sums[3]);
  }
};

struct GradientMoments {
  static constexpr size_t count = 6, extremes = 0;
  const float *values, *gradient;
  TailScales scales;

  template <bool Across, class D>
  HWY_INLINE void add(D d, size_t at, size_t channel, hn::Vec<D>* sums) const {
    const auto x = hn::LoadU(d, values + at), g = hn::LoadU(d, gradient + at), squared = hn::Mul(g, g);
    const auto away = hn::Sub(x, for_channel<Across>(d, scales.centre + channel));
    sums[0] = hn::Add(sums[0], squared);
    sums[1] = hn::Add(sums[1], hn::IfThenZeroElse(hn::Eq(x, hn::Zero(d)), squared));
    for (size_t side = 0; side < 2; ++side) {
      const float* scale = (side == 0 ? scales.up : scales.down) + channel;
      auto u = hn::Mul(hn::ZeroIfNegative(side == 0 ? away : hn::Neg(away)), for_channel<Across>(d, scale));
      u = hn::Mul(u, u);
      u = hn::Mul(u, u);
      sums[2 + 2 * side] = hn::MulAdd(u, squared, sums[2 + 2 * side]);
      sums[3 + 2 * side] = hn::Add(sums[3 + 2 * side], u);
    }
  }
};

struct TrialErrors {
  static constexpr size_t count = 4, extremes = 0;
  const float *values, *gradient;
  std::array<const float*, 2> steps;
  const float *high, *low;
  float shrink;

  template <bool Across, class D>
  HWY_INLINE void add(D d, size_t at, size_t channel, hn::Vec<D>* sums) const {
    const auto x = hn::LoadU(d, values + at), g = hn::LoadU(d, gradient + at);
    for (size_t k = 0; k < 2; ++k) {
      const auto levels = hn::Mul(x, hn::Div(hn::Set(d, shrink), for_channel<Across>(d, steps[k] + channel)));
      sums[k] = hn::MulAdd(hn::Sub(hn::Round(levels), levels), g, sums[k]);
    }
    sums[2] = hn::MulAdd(hn::Sub(hn::Min(x, for_channel<Across>(d, high + channel)), x), g, sums[2]);
    sums[3] = hn::MulAdd(hn::Sub(hn::Max(x, for_channel<Across>(d, low + channel)), x), g, sums[3]);
  }
};

struct Differences {
  static constexpr size_t count = 8, extremes = 2;
  const float *first, *second;

  template <bool, class D>
  HWY_INLINE void add(D d, size_t at, size_t, hn::Vec<D>* sums) const {
    const auto x = hn::LoadU(d, first + at), y = hn::LoadU(d, second + at), apart = hn::Sub(y, x);
    sums[0] = hn::Min(sums[0], apart);
    sums[1] = hn::Max(sums[1], apart);
    sums[2] = hn::Add(sums[2], apart);
    sums[3] = hn::MulAdd(apart, apart, sums[3]);
    sums[4] = hn::Add(sums[4], x);
    sums[5] = hn::MulAdd(x, x, sums[5]);
    sums[6] = hn::Add(sums[6], y);
    sums[7] = hn::MulAdd(y, y, sums[7]);
  }
};

struct Sides {
  static constexpr size_t count = 3, extremes = 0;
  const float *values, *weights, *knees;
  Block block;

  template <bool Across, class D>
  HWY_INLINE void add(D d, size_t at, size_t channel, hn::Vec<D>* sums) const {
    const size_t within = at - block.offset;
    const auto weight = Across ? hn::Set(d, weights[within / block.length])
                               : hn::LoadU(d, weights + (within - (channel - block.first_channel) * block.length));
    const auto x = hn::Sub(hn::LoadU(d, values + at), for_channel<Across>(d, knees + channel));
    sums[0] = hn::MulAdd(hn::ZeroIfNegative(x), weight, sums[0]);
    sums[1] = hn::MulAdd(hn::ZeroIfNegative(hn::Neg(x)), weight, sums[1]);
    sums[2] = hn::Add(sums[2], hn::IfThenElseZero(hn::Gt(x, hn::Zero(d)), weight));
  }
};

struct StorageErrors {
  static constexpr size_t count = 7, extremes = 2;
  const float *values, *stored, *gradient;
  Storage storage;

  template <bool, class D>
  HWY_INLINE void add(D d, size_t at, size_t, hn::Vec<D>* sums) const {
    const auto x = hn::LoadU(d, values + at), floor = hn::Set(d, storage.floor), ceiling = hn::Set(d, storage.ceiling);
    const auto meant = hn::Min(hn::IfThenElse(hn::Gt(x, floor), x, floor), ceiling);
    const auto value = hn::IfThenElseZero(hn::IsFinite(meant), meant);
    const auto error = hn::IfThenElseZero(hn::IsFinite(meant), hn::Sub(hn::LoadU(d, stored + at), meant));
    const auto finite = hn::IfThenElseZero(hn::IsFinite(error), error);
    const auto beyond =
        hn::Gt(hn::IfThenElse(hn::Gt(x, ceiling), hn::Neg(error), hn::Abs(error)), hn::Set(d, storage.limit));
    const auto harm = hn::Mul(hn::LoadU(d, gradient + at), finite);
    sums[0] = hn::Min(sums[0], value);
    sums[1] = hn::Max(sums[1], value);
    sums[2] = hn::MulAdd(value, value, sums[2]);
    sums[3] = hn::MulAdd(finite, finite, sums[3]);
    sums[4] = hn::Add(sums[4], hn::IfThenElseZero(beyond, hn::Set(d, 1)));
    sums[5] = hn::Add(sums[5], hn::IfThenZeroElse(beyond, harm));
    sums[6] = hn::Add(sums[6], hn::IfThenElseZero(beyond, harm));
  }
};

struct Effects {
  static constexpr size_t count = 2, extremes = 0;
  const float *errors, *gradient;

  template <bool, class D>
  HWY_INLINE void add(D d, size_t at, size_t, hn::Vec<D>* sums) const {
    const auto error = hn::LoadU(d, errors + at);
    const auto effect = hn::IfThenElseZero(hn::IsFinite(error), hn::Mul(error, hn::LoadU(d, gradient + at)));
    sums[0] = hn::Add(sums[0], effect);
    sums[1] = hn::MulAdd(effect, effect, sums[1]);
  }
};

// Adds `steps` vectors, `stride` apart, to the results of one channel or, if across, of one channel for each lane.
template <bool Across, class D, class Op>
HWY_INLINE void reduce(D d, const Op& op, size_t at, size_t steps, size_t stride, size_t channel, float* const* into) {
  hn::Vec<D> sums[Op::count];
  HWY_UNROLL(8) for (size_t k = 0; k < Op::count; ++k) {
    sums[k] = Across ? hn::LoadU(d, into[k] + channel) : hn::Set(d, k < Op::extremes ? into[k][channel] : 0.F);
  }
  for (size_t i = 0; i < steps; ++i) op.template add<Across>(d, at + i * stride, channel, sums);
  HWY_UNROLL(8) for (size_t k = 0; k < Op::count; ++k) {
    if (Across) {
      hn::StoreU(sums[k], d, into[k] + channel);
    } else if (k < Op::extremes) {
      into[k][channel] = k == 0 ? hn::ReduceMin(d, sums[k]) : hn::ReduceMax(d, sums[k]);
    } else {
      into[k][channel] += hn::ReduceSum(d, sums[k]);
    }
  }
}

template <class Op>
void sweep(const Op& op, const Block& block, float* const* into) {
  const size_t lanes = hn::Lanes(Wide()), whole = block.length / lanes * lanes;
  constexpr size_t tile = 32;  // rows that stay in the cache while their columns are walked
  for (size_t row = 0; row < block.rows; row += block.across ? tile : 1) {
    const size_t at = block.offset + row * block.length, first = block.first_channel;
    if (block.across) {
      const size_t rows = HWY_MIN(tile, block.rows - row);
      for (size_t c = 0; c < whole; c += lanes) reduce<true>(Wide(), op, at + c, rows, block.length, first + c, into);
      for (size_t c = whole; c < block.length; ++c)
        reduce<true>(Single(), op, at + c, rows, block.length, first + c, into);
    } else {
      reduce<false>(Wide(), op, at, whole / lanes, lanes, first + row, into);
      reduce<false>(Single(), op, at + whole, block.length - whole, 1, first + row, into);
    }
  }
}

void add_moments(const float* values, const Block& block, float* const* into) { sweep(Moments{values}, block, into); }

void add_gradient_moments(const float* values, const float* gradient, const TailScales& scales, const Block& block,
                          float* const* into) {
  sweep(GradientMoments{values, gradient, scales}, block, into);
}

void add_trial_errors(const float* values, const float* gradient, const TrialGrids& grids, float stretch,
                      const Block& block, float* const* into) {
  sweep(
      TrialErrors{
          values, gradient, {grids.fine.data(), grids.coarse.data()}, grids.high.data(), grids.low.data(), 1 / stretch},
      block, into);
}

void add_pair_moments(const float* x, const float* y, const Block& block, float* const* into) {
  sweep(Differences{x, y}, block, into);
}

void add_sides(const float* values, const float* weights, const float* knees, const Block& block, float* const* into) {
  sweep(Sides{values, weights, knees, block}, block, into);
}

void add_storage_errors(const float* values, const float* stored, const float* gradient, size_t size,
                        const Storage& storage, float* const* into) {
  sweep(StorageErrors{values, stored, gradient, storage}, {.rows = 1, .length = size}, into);
}

void add_effects(const float* errors, const float* gradient, size_t size, float* const* into) {
  sweep(Effects{errors, gradient}, {.rows = 1, .length = size}, into);
}

size_t copy_outside(const float* values, size_t size, float low, float high, float* into) {
  const Wide d;
  size_t i = 0, copied = 0;
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) {
    const auto x = hn::LoadU(d, values + i);
    const auto outside = hn::Or(hn::Lt(x, hn::Set(d, low)), hn::Gt(x, hn::Set(d, high)));
    if (!hn::AllFalse(d, outside)) copied += hn::CompressStore(x, outside, d, into + copied);
  }
  for (; i < size; ++i) {
    if (values[i] < low || values[i] > high) into[copied++] = values[i];
  }
  return copied;
}

// A NaN becomes the least, as in ONNX Runtime. Adding zero clears the sign of a zero, which no integer would keep.
template <class D>
HWY_INLINE hn::Vec<D> snapped(D d, hn::Vec<D> x, float step, float least, float greatest) {
  const auto steps = hn::Div(x, hn::Set(d, step)), low = hn::Set(d, least);
  const auto within = hn::Min(hn::IfThenElse(hn::Gt(steps, low), steps, low), hn::Set(d, greatest));
  return hn::MulAdd(hn::Round(within), hn::Set(d, step), hn::Zero(d));
}

void snap(const float* values, size_t size, float step, float least, float greatest, float* into) {
  const Wide d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d))
    hn::StoreU(snapped(d, hn::LoadU(d, values + i), step, least, greatest), d, into + i);
  hn::StoreN(snapped(d, hn::LoadN(d, values + i, size - i), step, least, greatest), d, into + i, size - i);
}

// Adding and subtracting 2^13 times the value's power of two drops the bits that FP16 lacks.
void snap_to_half(const float* values, size_t size, float* into) {
  const Wide d;
  for (size_t i = 0; i < size; i += hn::Lanes(d)) {
    const auto x = hn::LoadN(d, values + i, size - i), magnitude = hn::Abs(x), infinity = hn::Inf(d);
    const auto shift = hn::Mul(hn::Max(hn::And(x, infinity), hn::Set(d, 0x1p-14F)), hn::Set(d, 0x1p13F));
    const auto rounded = hn::Sub(hn::Add(magnitude, shift), shift);
    const auto fits = hn::Lt(magnitude, hn::Set(d, 65520));
    hn::StoreN(hn::CopySignToAbs(hn::IfThenElse(fits, rounded, infinity), x), d, into + i, size - i);
  }
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(add_moments);
HWY_EXPORT(add_gradient_moments);
HWY_EXPORT(add_trial_errors);
HWY_EXPORT(add_pair_moments);
HWY_EXPORT(add_sides);
HWY_EXPORT(add_storage_errors);
HWY_EXPORT(copy_outside);
HWY_EXPORT(snap);
HWY_EXPORT(snap_to_half);
HWY_EXPORT(add_effects);

void add_moments(const float* values, const Block& block, const std::array<float*, 4>& into) {
  HWY_DYNAMIC_DISPATCH(add_moments)(values, block, into.data());
}

void add_gradient_moments(const float* values, const float* gradient, const TailScales& scales, const Block& block,
                          const std::array<float*, 6>& into) {
  HWY_DYNAMIC_DISPATCH(add_gradient_moments)(values, gradient, scales, block, into.data());
}

void add_trial_errors(const float* values, const float* gradient, const TrialGrids& grids, float stretch,
                      const Block& block, const std::array<float*, 4>& into) {
  HWY_DYNAMIC_DISPATCH(add_trial_errors)(values, gradient, grids, stretch, block, into.data());
}

void add_pair_moments(const float* x, const float* y, const Block& block, const std::array<float*, 8>& into) {
  HWY_DYNAMIC_DISPATCH(add_pair_moments)(x, y, block, into.data());
}

void add_sides(const float* values, const float* weights, const float* knees, const Block& block,
               const std::array<float*, 3>& into) {
  HWY_DYNAMIC_DISPATCH(add_sides)(values, weights, knees, block, into.data());
}

void add_storage_errors(const float* values, const float* stored, const float* gradient, size_t size,
                        const Storage& storage, const std::array<float*, 7>& into) {
  HWY_DYNAMIC_DISPATCH(add_storage_errors)(values, stored, gradient, size, storage, into.data());
}

size_t copy_outside(std::span<const float> values, float low, float high, float* into) {
  return HWY_DYNAMIC_DISPATCH(copy_outside)(values.data(), values.size(), low, high, into);
}

void snap(std::span<const float> values, float step, float least, float greatest, float* into) {
  HWY_DYNAMIC_DISPATCH(snap)(values.data(), values.size(), step, least, greatest, into);
}

void snap_to_half(std::span<const float> values, float* into) {
  HWY_DYNAMIC_DISPATCH(snap_to_half)(values.data(), values.size(), into);
}

void add_effects(std::span<const float> errors, const float* gradient, const std::array<float*, 2>& into) {
  HWY_DYNAMIC_DISPATCH(add_effects)(errors.data(), gradient, errors.size(), into.data());
}

}  // namespace tare
#endif
