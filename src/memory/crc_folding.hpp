// Shortens a message to 64 bytes that have the same CRC-32, by carry-less multiplication (Gopal et
// al., 2009). That runs at the speed of memory, where zlib's tables would take most of the time of
// opening a mapped model.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#include <emmintrin.h>
#include <wmmintrin.h>
#endif

namespace loglin {

// Folds whole blocks of 64 bytes that follow data whose CRC is `crc`. The CRC of `out`, begun from
// 0xffffffff, is then that of all of it. Returns false if the processor cannot do this.
#if defined(__x86_64__)

__attribute__((target("pclmul"))) inline bool fold_crc(const char* data, std::size_t n_blocks,
                                                       std::uint32_t crc, char* out) {
  static const bool is_supported = [] {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c & bit_PCLMUL;
  }();
  if (!is_supported || !n_blocks) return false;
  // The remainders of x^480 and x^544, bit-reversed: they move each half on by one block.
  const __m128i shifts = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
  const auto* blocks = reinterpret_cast<const __m128i*>(data);
  __m128i sums[4];
  for (int k = 0; k < 4; ++k) sums[k] = _mm_loadu_si128(blocks + k);
  sums[0] ^= _mm_cvtsi32_si128(static_cast<int>(~crc));
  for (std::size_t i = 1; i < n_blocks; ++i) {
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k)
      sums[k] = _mm_clmulepi64_si128(sums[k], shifts, 0x00) ^
                _mm_clmulepi64_si128(sums[k], shifts, 0x11) ^ _mm_loadu_si128(blocks + 4 * i + k);
  }
  for (int k = 0; k < 4; ++k) _mm_storeu_si128(reinterpret_cast<__m128i*>(out) + k, sums[k]);
  return true;
}

#else

inline bool fold_crc(const char*, std::size_t, std::uint32_t, char*) { return false; }

#endif

}  // namespace loglin
