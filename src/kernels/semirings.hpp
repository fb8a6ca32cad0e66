// The ways to combine weights. `times` joins the parts of an outcome, and `plus` joins outcomes.
//
// `star(a)` is 1 + a + a^2 + ..., which exists while a < kMostLoop. `log` and `number` turn a value
// into its logarithm and into a plain weight.
#pragma once

#include "support/vector_math.hpp"

namespace loglin {

struct SumProduct {
  static constexpr double kZero = 0, kOne = 1, kMostLoop = 1 - 1e-12;
  static LOGLIN_INLINE Vec plus(Vec a, Vec b) { return a + b; }
  template <class T>
  static LOGLIN_INLINE T times(T a, T b) {
    return a * b;
  }
  static Vec over(Vec a, Vec b) { return a / b; }
  static Vec star(Vec a) { return 1 / (1 - a); }
  static double log(double a) { return std::log(a); }
  static double number(double a) { return a; }
  static Vec number(Vec a) { return a; }
};

struct MaxSum {
  static constexpr double kZero = -kInfinity, kOne = 0, kMostLoop = -1e-12;
  static LOGLIN_INLINE Vec plus(Vec a, Vec b) { return max(a, b); }
  template <class T>
  static LOGLIN_INLINE T times(T a, T b) {
    return a + b;
  }
  static Vec over(Vec a, Vec b) { return a - b; }
  static Vec star(Vec) { return Vec{}; }
  static double log(double a) { return a; }
  static double number(double a) { return std::exp(std::min(a, 700.0)); }
  static Vec number(Vec a) { return exp(min(a, splat(700))); }
};

// Sums of weights kept as logarithms: safe for any scores, and some thirty times slower.
struct LogSum : MaxSum {
  static __attribute__((noinline)) Vec plus(Vec a, Vec b) {
    const Vec high = max(a, b), low = min(a, b);
    const Mask both = low > kZero;
    return any(both) ? (both ? high + loglin::log(1 + exp(low - high)) : high) : high;
  }
  static Vec star(Vec a) {
    for (int lane = 0; lane < kLanes; ++lane) a[lane] = -std::log(-std::expm1(a[lane]));
    return a;
  }
};

template <class Ring>
LOGLIN_INLINE Vec plus_times(Vec sum, Vec a, Vec b) {
  return Ring::plus(sum, Ring::times(a, b));
}

template <class Ring>
LOGLIN_INLINE double plus_lanes(Vec v) {
  return across_lanes(v, [](Vec a, Vec b) LOGLIN_LAMBDA { return Ring::plus(a, b); })[0];
}

// `plus_lanes` of four vectors, whose shuffles can then be shared.
template <class Ring>
LOGLIN_INLINE void plus_lanes_of_four(const Vec (&v)[4], double (&totals)[4]) {
#if defined(__AVX512F__)
  const Vec low = Ring::plus(_mm512_unpacklo_pd(v[0], v[1]), _mm512_unpackhi_pd(v[0], v[1]));
  const Vec high = Ring::plus(_mm512_unpacklo_pd(v[2], v[3]), _mm512_unpackhi_pd(v[2], v[3]));
  const Vec both =
      Ring::plus(_mm512_shuffle_f64x2(low, high, 0x44), _mm512_shuffle_f64x2(low, high, 0xEE));
  const Vec all =
      Ring::plus(_mm512_shuffle_f64x2(both, both, 0x88), _mm512_shuffle_f64x2(both, both, 0xDD));
  _mm256_storeu_pd(totals, _mm512_castpd512_pd256(all));
#elif defined(__AVX2__)
  const Vec low = Ring::plus(_mm256_unpacklo_pd(v[0], v[1]), _mm256_unpackhi_pd(v[0], v[1]));
  const Vec high = Ring::plus(_mm256_unpacklo_pd(v[2], v[3]), _mm256_unpackhi_pd(v[2], v[3]));
  store(totals,
        Ring::plus(_mm256_blend_pd(low, high, 12), _mm256_permute2f128_pd(low, high, 0x21)));
#else
  for (int i = 0; i < 4; ++i) totals[i] = plus_lanes<Ring>(v[i]);
#endif
}

// The sum of a[i] times b[i], for a length of whole vectors.
template <class Ring>
LOGLIN_INLINE double inner(const double* a, const double* b, Index length) {
  Vec sum = Ring::times(load(a), load(b));
  for (Index i = kLanes; i < length; i += kLanes)
    sum = plus_times<Ring>(sum, load(a + i), load(b + i));
  return plus_lanes<Ring>(sum);
}

// As `for_tiles`, except that LogSum gains nothing from tiles.
template <class Ring, int Most, class F>
LOGLIN_INLINE void for_ring_tiles(Index length, F&& f) {
  for_tiles<std::is_same_v<Ring, LogSum> ? 1 : Most>(length, f);
}

}  // namespace loglin
