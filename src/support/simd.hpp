// Vectors of doubles, as wide as the CPU variant being compiled allows.
//
// GCC and Clang vector extensions give one source for every variant. Intrinsics appear only where
// the compilers do not find the single instruction themselves.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "support/basics.hpp"

#define LOGLIN_INLINE inline __attribute__((always_inline))
#define LOGLIN_LAMBDA __attribute__((always_inline))
#if defined(__clang__)
#define LOGLIN_UNROLL _Pragma("unroll 16")
#else
#define LOGLIN_UNROLL _Pragma("GCC unroll 16")
#endif

namespace loglin {

#if defined(__AVX512F__)
constexpr int kLanes = 8;
#elif defined(__AVX2__)
constexpr int kLanes = 4;
#else
constexpr int kLanes = 2;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

using Vec = double __attribute__((vector_size(8 * kLanes)));
using Mask = decltype(Vec{} < Vec{});
using Bits = std::uint64_t __attribute__((vector_size(8 * kLanes)));
using HalfWidthFloats = float __attribute__((vector_size(4 * kLanes)));

// Rows of floats go by at most eight. Their passes are bound by memory, and at sixteen the padding
// costs more than the lanes gain.
using Singles = float __attribute__((vector_size(kLanes == 2 ? 16 : 32)));

// The vector for rows of doubles or of floats, and its number of lanes.
template <class Real>
using Wide = std::conditional_t<sizeof(Real) == 8, Vec, Singles>;
template <class Real>
using WideMask = decltype(Wide<Real>{} < Wide<Real>{});
template <class Real>
constexpr int kWide = sizeof(Wide<Real>) / sizeof(Real);

// Admits a vector of floats, of any width.
template <class V>
using OfFloats = std::enable_if_t<sizeof(V{}[0]) == sizeof(float)>;

// The length of a row of n values once it is filled up to whole vectors.
template <class Real>
constexpr Index padded_for(Index n) {
  return (n + kWide<Real> - 1) / kWide<Real> * kWide<Real>;
}
constexpr Index padded(Index n) { return padded_for<double>(n); }

LOGLIN_INLINE Vec splat(double x) { return x - Vec{}; }

LOGLIN_INLINE Vec load(const double* from) {
  Vec v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

// Through a type that aliases doubles only, so that a store does not invalidate every pointer.
LOGLIN_INLINE void store(double* to, Vec v) {
  typedef double Unaligned __attribute__((vector_size(8 * kLanes), aligned(8)));
  *reinterpret_cast<Unaligned*>(to) = v;
}

LOGLIN_INLINE void add_to(double* to, Vec v) { store(to, load(to) + v); }

LOGLIN_INLINE Singles load(const float* from) {
  Singles v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

LOGLIN_INLINE void store(float* to, Singles v) {
  typedef float Unaligned __attribute__((vector_size(sizeof(Singles)), aligned(4)));
  *reinterpret_cast<Unaligned*>(to) = v;
}

LOGLIN_INLINE void add_to(float* to, Singles v) { store(to, load(to) + v); }

LOGLIN_INLINE Vec lane_numbers() {
  static constexpr double kNumbers[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  return load(kNumbers);
}

// Which of the lanes hold the first n values.
LOGLIN_INLINE Mask first_lanes(Index n) { return lane_numbers() < splat(static_cast<double>(n)); }

// The first n values, 0 <= n <= kLanes; the other lanes hold `fill`. Nothing past them is read.
LOGLIN_INLINE Vec load_first(const double* from, Index n, double fill) {
#if defined(__AVX512F__)
  return _mm512_mask_loadu_pd(splat(fill), static_cast<__mmask8>((1u << n) - 1), from);
#elif defined(__AVX2__)
  const Mask keep = first_lanes(n);
  return keep ? _mm256_maskload_pd(from, (__m256i)keep) : splat(fill);
#else
  return Vec{n > 0 ? from[0] : fill, n > 1 ? from[1] : fill};
#endif
}

LOGLIN_INLINE void store_first(double* to, Index n, Vec v) {
  LOGLIN_UNROLL
  for (int lane = 0; lane < kLanes; ++lane)
    if (lane < n) to[lane] = v[lane];
}

LOGLIN_INLINE Vec widen(HalfWidthFloats v) {
#if defined(__AVX512F__)
  return _mm512_cvtps_pd(v);
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(v);
#else
  return __builtin_convertvector(v, Vec);
#endif
}

LOGLIN_INLINE HalfWidthFloats narrow(Vec v) { return __builtin_convertvector(v, HalfWidthFloats); }

// One vector of doubles from an array of either precision, and back.
LOGLIN_INLINE Vec load_widened(const double* from) { return load(from); }
LOGLIN_INLINE Vec load_widened(const float* from) {
  HalfWidthFloats v;
  std::memcpy(&v, from, sizeof v);
  return widen(v);
}
LOGLIN_INLINE void store_narrowed(double* to, Vec v) { store(to, v); }
LOGLIN_INLINE void store_narrowed(float* to, Vec v) {
  typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4)));
  *reinterpret_cast<Unaligned*>(to) = narrow(v);
}

// Both return b where a is NaN. Where b is NaN, x86 returns b and ARM returns a.
LOGLIN_INLINE Vec max(Vec a, Vec b) {
#if defined(__AVX512F__)
  return _mm512_max_pd(a, b);
#elif defined(__AVX2__)
  return _mm256_max_pd(a, b);
#elif defined(__x86_64__)
  return _mm_max_pd(a, b);
#elif defined(__aarch64__)
  return vmaxnmq_f64(a, b);
#else
  return a > b ? a : b;
#endif
}

LOGLIN_INLINE Vec min(Vec a, Vec b) {
#if defined(__AVX512F__)
  return _mm512_min_pd(a, b);
#elif defined(__AVX2__)
  return _mm256_min_pd(a, b);
#elif defined(__x86_64__)
  return _mm_min_pd(a, b);
#elif defined(__aarch64__)
  return vminnmq_f64(a, b);
#else
  return a < b ? a : b;
#endif
}

template <class V, class = OfFloats<V>>
LOGLIN_INLINE V max(V a, V b) {
#if defined(__aarch64__)
  if constexpr (sizeof a == 16) return vmaxnmq_f32(a, b);
#endif
  return a > b ? a : b;
}
template <class V, class = OfFloats<V>>
LOGLIN_INLINE V min(V a, V b) {
#if defined(__aarch64__)
  if constexpr (sizeof a == 16) return vminnmq_f32(a, b);
#endif
  return a < b ? a : b;
}

LOGLIN_INLINE Singles abs(Singles v) { return max(v, -v); }
LOGLIN_INLINE Vec abs(Vec v) { return (Vec)((Bits)v & ~(std::uint64_t{1} << 63)); }

// Moves each value towards zero by `threshold`, and no further than zero.
template <class V, class = decltype(V{}[0])>
LOGLIN_INLINE V shrink(V v, V threshold) {
  return v - max(min(v, threshold), -threshold);
}

// Adds to the lanes that do not hold -0. No other lane ever comes to hold it by adding.
template <class Real>
LOGLIN_INLINE void add_unless_marked(Real* to, Wide<Real> v) {
  using Signed = WideMask<Real>;
  const Wide<Real> old = load(to), minus_zero = -Wide<Real>{};
  store(to, old - (Wide<Real>)((Signed)(Real{} - v) & ~((Signed)old == (Signed)minus_zero)));
}

// Combines all lanes with `op`; every lane of the result holds the answer.
template <class Op>
LOGLIN_INLINE Vec across_lanes(Vec v, Op op) {
#if defined(__AVX512F__)
  v = op(v, _mm512_shuffle_f64x2(v, v, 0x4E));
  v = op(v, _mm512_permutex_pd(v, 0x4E));
  return op(v, _mm512_permute_pd(v, 0x55));
#elif defined(__AVX2__)
  v = op(v, _mm256_permute2f128_pd(v, v, 1));
  return op(v, _mm256_permute_pd(v, 5));
#else
  return op(v, Vec{v[1], v[0]});
#endif
}

LOGLIN_INLINE double sum_lanes(Vec v) {
  return across_lanes(v, [](Vec a, Vec b) { return a + b; })[0];
}

LOGLIN_INLINE double max_lanes(Vec v) {
  return across_lanes(v, [](Vec a, Vec b) { return max(a, b); })[0];
}

template <class V, class Op, class = OfFloats<V>>
LOGLIN_INLINE float across_lanes(V v, Op op) {
  if constexpr (sizeof v == 16) {
    v = op(v, V{v[2], v[3], v[0], v[1]});
    return op(v, V{v[1], v[0], v[3], v[2]})[0];
  } else {
    typedef float Half __attribute__((vector_size(sizeof(V) / 2)));
    const union {
      V whole;
      Half halves[2];
    } parts{v};
    return across_lanes(op(parts.halves[0], parts.halves[1]), op);
  }
}

template <class V, class = OfFloats<V>>
LOGLIN_INLINE float sum_lanes(V v) {
  return across_lanes(v, [](auto a, auto b) { return a + b; });
}

template <class V, class = OfFloats<V>>
LOGLIN_INLINE float max_lanes(V v) {
  return across_lanes(v, [](auto a, auto b) { return max(a, b); });
}

LOGLIN_INLINE bool any(Mask m) {
#if defined(__AVX512F__)
  return _mm512_test_epi64_mask((__m512i)m, (__m512i)m) != 0;
#elif defined(__AVX2__)
  return _mm256_movemask_pd((__m256d)m) != 0;
#elif defined(__aarch64__)
  return vmaxvq_u32((uint32x4_t)m) != 0;
#else
  return (m[0] | m[1]) != 0;
#endif
}

// The same for a comparison of Singles.
LOGLIN_INLINE bool any(WideMask<float> m) {
#if defined(__AVX2__)
  return _mm256_movemask_ps((__m256)m) != 0;
#else
  return any((Mask)m);
#endif
}

// A bit for each lane in which a comparison of Singles holds.
LOGLIN_INLINE unsigned lane_bits(WideMask<float> m) {
#if defined(__AVX2__)
  return _mm256_movemask_ps((__m256)m);
#else
  return (m[0] & 1) | (m[1] & 2) | (m[2] & 4) | (m[3] & 8);
#endif
}

// A bit for each lane in which they are equal.
LOGLIN_INLINE std::uint64_t equal_lanes(Vec a, Vec b) {
#if defined(__AVX512F__)
  return _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_pd((__m256d)(a == b));
#else
  return (a[0] == b[0]) | (a[1] == b[1]) << 1;
#endif
}

using FourFloats = float __attribute__((vector_size(16)));

// Transposes a matrix of four rows.
LOGLIN_INLINE void transpose(FourFloats (&v)[4]) {
#if defined(__x86_64__)
  _MM_TRANSPOSE4_PS(v[0], v[1], v[2], v[3]);
#elif defined(__aarch64__)
  const float32x4x2_t even = vzipq_f32(v[0], v[2]), odd = vzipq_f32(v[1], v[3]);
  for (int k = 0; k < 2; ++k) {
    v[2 * k] = vzip1q_f32(even.val[k], odd.val[k]);
    v[2 * k + 1] = vzip2q_f32(even.val[k], odd.val[k]);
  }
#else
  const FourFloats rows[] = {v[0], v[1], v[2], v[3]};
  for (int k = 0; k < 4; ++k) v[k] = FourFloats{rows[0][k], rows[1][k], rows[2][k], rows[3][k]};
#endif
}

template <int N>
using Constant = std::integral_constant<int, N>;

// Calls f(Constant<n>), for 1 <= n <= Most, so that f can keep n vectors in registers.
template <int Most, class F>
LOGLIN_INLINE void with_constant(Index n, F&& f) {
  if constexpr (Most > 1) {
    if (n < Most) return with_constant<Most - 1>(n, f);
  }
  f(Constant<Most>{});
}

// Calls f(stride), with a compile-time constant for the rows that fit in registers, so that the
// loops over a row unroll and nothing is decided again for each row.
template <class F>
LOGLIN_INLINE void with_stride(Index stride, F&& f) {
  constexpr int kMost = 12;
  if (stride > kMost * kLanes) return f(stride);
  with_constant<kMost>(stride / kLanes, [&](auto n) LOGLIN_LAMBDA { f(Constant<n * kLanes>{}); });
}

// Cuts a padded row into tiles of nearly equal size and at most Most vectors, and calls
// f(Constant<vectors>, first column) for each.
template <int Most, class Real = double, class F>
LOGLIN_INLINE void for_tiles(Index stride, F&& f) {
  for (Index column = 0; column < stride;) {
    const Index left = (stride - column) / kWide<Real>;
    const Index n = left <= Most ? left : left < 2 * Most ? (left + 1) / 2 : Most;
    with_constant<Most>(n, [&](auto count) LOGLIN_LAMBDA { f(count, column); });
    column += n * kWide<Real>;
  }
}

// The same for a constant stride of one or two tiles, so that no other size is compiled.
template <int Most, class Real = double, int Stride, class F>
LOGLIN_INLINE void for_tiles(Constant<Stride>, F&& f) {
  constexpr int kVectors = Stride / kWide<Real>;
  constexpr int n = kVectors <= Most ? kVectors : kVectors < 2 * Most ? (kVectors + 1) / 2 : Most;
  static_assert(kVectors <= 2 * Most);
  f(Constant<n>{}, Index{0});
  if constexpr (n < kVectors) f(Constant<kVectors - n>{}, Index{n * kWide<Real>});
}

}  // namespace loglin
