// Vectors of floats and of 32-bit integers, for samplers, whose noise dwarfs their rounding.
#pragma once

#include "support/random.hpp"
#include "support/simd.hpp"

namespace loglin {

constexpr int kFloatLanes = 2 * kLanes;
using Reals = float __attribute__((vector_size(8 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(8 * kLanes)));
using Words = std::uint32_t __attribute__((vector_size(8 * kLanes)));

constexpr float kNever = -std::numeric_limits<float>::infinity();

LOGLIN_INLINE Reals reals(float x) { return x - Reals{}; }
LOGLIN_INLINE Reals masked(Reals a, Ints mask) { return (Reals)((Ints)a & mask); }
LOGLIN_INLINE bool all(Ints mask) { return !any((Mask)~mask != 0); }

LOGLIN_INLINE Reals gather(const float* table, Ints places) {
#if defined(__AVX512F__)
  return _mm512_i32gather_ps((__m512i)places, table, 4);
#elif defined(__AVX2__)
  return _mm256_i32gather_ps(table, (__m256i)places, 4);
#else
  return Reals{table[places[0]], table[places[1]], table[places[2]], table[places[3]]};
#endif
}

// For x between -87 and 87, within 4e-6: 2^k times Taylor's series for the rest.
LOGLIN_INLINE Reals exp_within(Reals x) {
  constexpr float kRound = 0x1.8p23f + 127;
  const Reals rounded = x * 1.44269504f + kRound, r = x - (rounded - kRound) * 0.693147181f;
  const Reals series = 1 + r * (1 + r * (0.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120)))));
  return series * (Reals)((Words)rounded << 23);
}

// For x <= 0 or NaN. Below -87, and for NaN, it is exactly 0.
LOGLIN_INLINE Reals exp(Reals x) { return masked(exp_within(x), x > -87); }

// For positive normal x; see the one for doubles.
LOGLIN_INLINE Reals log(Reals x) {
  const Ints k = ((Ints)x - 0x3f3504f3) >> 23;
  const Reals m = (Reals)((Words)x - ((Words)k << 23)), z = (m - 1) / (m + 1), s = z * z;
  return __builtin_convertvector(k, Reals) * 0.693147181f +
         z * (2 + s * (2.f / 3 + s * (2.f / 5 + s * (2.f / 7))));
}

// A stream of xoshiro128+ (Blackman and Vigna, 2021) in each lane.
class LaneRandom {
 public:
  explicit LaneRandom(Random& seeds) {
    for (Words& words : s_)
      for (int lane = 0; lane < kFloatLanes; ++lane) words[lane] = seeds.below(0xffffffff) + 1;
  }

  // In (0, 1).
  LOGLIN_INLINE Reals uniform() {
    const Words result = s_[0] + s_[3], shifted = s_[1] << 9;
    s_[2] ^= s_[0], s_[3] ^= s_[1], s_[1] ^= s_[2], s_[0] ^= s_[3];
    s_[2] ^= shifted, s_[3] = s_[3] << 11 | s_[3] >> 21;
    return __builtin_convertvector((Ints)(result >> 9), Reals) * 0x1p-23f + 0x1p-24f;
  }

 private:
  Words s_[4];
};

}  // namespace loglin
