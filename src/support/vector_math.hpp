// exp and log on vectors, within a few units in the last place, and sums over arrays.
#pragma once

#include <cmath>

#include "support/simd.hpp"

namespace loglin {

// exp(x) in place, for x <= 709. Results below the smallest normal number, exp(-inf) included, are
// exactly 0. Each step waits for the one before, so N vectors side by side take little longer than
// one.
//
// x = k ln 2 + r with |r| <= ln 2 / 2, and exp(r) = 1 + r + r^2 P(r), where P is the Chebyshev
// interpolant of degree 8. The relative error is below 2e-15.
template <int N>
LOGLIN_INLINE void exp_each(Vec (&x)[N]) {
  constexpr double kRound = 0x1.8p52 + 1023;  // adding it leaves k + 1023 in the low bits
  constexpr double kTerms[] = {2.761379555451986e-07,
                               2.7625102005388108e-06,
                               2.4801536409064087e-05,
                               0.0001984120875699232,
                               0.0013888888905871347,
                               0.008333333353717156,
                               0.041666666666651364,
                               0.16666666666648303,
                               0.5,
                               1,
                               1};
  Vec r[N], sum[N];
  LOGLIN_UNROLL
  for (int i = 0; i < N; ++i) {
    const Vec rounded = x[i] * 1.4426950408889634 + kRound, k = rounded - kRound;
    r[i] = (x[i] - k * 0x1.62e42fee00000p-1) - k * 0x1.a39ef35793c76p-33;
    sum[i] = splat(kTerms[0]);
  }
  LOGLIN_UNROLL
  for (int term = 1; term < 11; ++term) {
    LOGLIN_UNROLL
    for (int i = 0; i < N; ++i) sum[i] = sum[i] * r[i] + kTerms[term];
  }
  LOGLIN_UNROLL
  for (int i = 0; i < N; ++i) {
    const Vec scale = (Vec)((Bits)(x[i] * 1.4426950408889634 + kRound) << 52);
    x[i] = (Vec)((Bits)(sum[i] * scale) & ~(Bits)(x[i] < -708.0));
  }
}

// The same in single precision, for x <= 88: P has degree 4, and the relative error is below 2e-7.
template <int N>
LOGLIN_INLINE void exp_each(Singles (&x)[N]) {
  typedef std::uint32_t Words __attribute__((vector_size(sizeof(Singles))));
  constexpr float kRound = 0x1.8p23f + 127;
  constexpr float kTerms[] = {
      0.00139263749f, 0.00836317307f, 0.0416665517f, 0.16666577f, 0.5f, 1, 1};
  LOGLIN_UNROLL
  for (int i = 0; i < N; ++i) {
    const Singles rounded = x[i] * 1.44269504f + kRound, k = rounded - kRound;
    const Singles r = (x[i] - k * 0x1.62e4p-1f) - k * 0x1.7f7d1cp-20f;
    Singles sum = kTerms[0] * r + kTerms[1];
    LOGLIN_UNROLL
    for (int term = 2; term < 7; ++term) sum = sum * r + kTerms[term];
    x[i] = (Singles)((Words)(sum * (Singles)((Words)rounded << 23)) & ~(Words)(x[i] < -87.0f));
  }
}

LOGLIN_INLINE Vec exp(Vec x) {
  Vec one[] = {x};
  exp_each(one);
  return one[0];
}

// Calls take(k, exp(get(k))) for the first k of each vector below n, a whole number of them.
template <class Get, class Take>
LOGLIN_INLINE void for_exps(Index n, Get&& get, Take&& take) {
  using Lanes = decltype(get(0));
  constexpr Index kStep = sizeof(Lanes) / sizeof(get(0)[0]);
  Index k = 0;
  for (; k + 4 * kStep <= n; k += 4 * kStep) {
    Lanes x[] = {get(k), get(k + kStep), get(k + 2 * kStep), get(k + 3 * kStep)};
    exp_each(x);
    LOGLIN_UNROLL
    for (int i = 0; i < 4; ++i) take(k + i * kStep, x[i]);
  }
  for (; k < n; k += kStep) {
    Lanes x[] = {get(k)};
    exp_each(x);
    take(k, x[0]);
  }
}

// log(x) for positive normal x.
//
// x = 2^k m with m in [sqrt 1/2, sqrt 2), and log m = 2 atanh(z) for z = (m - 1) / (m + 1).
LOGLIN_INLINE Vec log(Vec x) {
  constexpr std::uint64_t kOne = 0x3ff0000000000000, kRootHalf = 0x3fe6a09e667f3bcd;
  const Bits exponent = ((Bits)x + (kOne - kRootHalf)) >> 52;
  const Vec m = (Vec)((Bits)x - (exponent << 52) + kOne);
  const Vec k = (Vec)(exponent | 0x4330000000000000) - (0x1p52 + 1023);
  const Vec z = (m - 1.0) / (m + 1.0), s = z * z;
  Vec series = splat(2. / 21);
  LOGLIN_UNROLL
  for (int n = 19; n >= 1; n -= 2) series = series * s + 2. / n;
  return k * 0.6931471805599453 + z * series;
}

// The inner product, and to += scale * from, for any length.
inline double dot(const double* a, const double* b, Index n) {
  Vec sum[4] = {};
  Index i = 0;
  for (; i + 4 * kLanes <= n; i += 4 * kLanes) {
    LOGLIN_UNROLL
    for (int k = 0; k < 4; ++k) sum[k] += load(a + i + k * kLanes) * load(b + i + k * kLanes);
  }
  for (; i + kLanes <= n; i += kLanes) sum[0] += load(a + i) * load(b + i);
  double total = sum_lanes((sum[0] + sum[1]) + (sum[2] + sum[3]));
  for (i = n - n % kLanes; i < n; ++i) total += a[i] * b[i];
  return total;
}

inline void add_scaled(double scale, const double* from, Index n, double* to) {
  Index i = 0;
  for (; i + kLanes <= n; i += kLanes) add_to(to + i, scale * load(from + i));
  for (i = n - n % kLanes; i < n; ++i) to[i] += scale * from[i];
}

// Sums the logarithms of factors between 1e-150 and 1e150, taking few logarithms.
class LogProduct {
 public:
  void times(double factor) {
    product_ *= factor;
    if (product_ < 1e-150 || product_ > 1e150) {
      sum_ += std::log(product_);
      product_ = 1;
    }
  }
  double value() const { return sum_ + std::log(product_); }

 private:
  double product_ = 1, sum_ = 0;
};

}  // namespace loglin
