// The CRC-32 of zlib, by carry-less multiplication (Gopal et al., 2009) and on threads. That runs
// at the speed of memory, where zlib's tables would take most of the time of opening a mapped
// model.
//
// A CRC is a remainder of polynomials over GF(2). They are held bit-reversed: the top bit is x^0.
#pragma once

#include <cstring>

#include "support/threads.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#include <emmintrin.h>
#include <wmmintrin.h>
#endif

namespace loglin {

#if defined(__x86_64__)

inline std::uint32_t times_x(std::uint32_t a) { return a >> 1 ^ (a & 1) * 0xedb88320; }

inline std::uint32_t product_of(std::uint32_t a, std::uint32_t b) {
  std::uint32_t product = 0;
  for (; a; a <<= 1, b = times_x(b)) product ^= (a >> 31) * b;
  return product;
}

// Returns what a remainder becomes when n blocks of 64 bytes follow: its product with x^(512 n).
inline std::uint32_t shifted(std::uint32_t remainder, Index n_blocks) {
  std::uint32_t power = 1u << 31;
  for (int k = 0; k < 512; ++k) power = times_x(power);
  for (; n_blocks; n_blocks >>= 1, power = product_of(power, power))
    if (n_blocks & 1) remainder = product_of(remainder, power);
  return remainder;
}

// Folds the blocks into one that has the same remainder, and returns that remainder.
__attribute__((target("pclmul"))) inline std::uint32_t remainder_of(const char* data,
                                                                    Index n_blocks) {
  // The remainders of x^480 and x^544: they move each half on by one block.
  const __m128i shifts = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
  const auto* blocks = reinterpret_cast<const __m128i*>(data);
  __m128i sums[4] = {};
  for (Index i = 0; i < n_blocks; ++i) {
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k)
      sums[k] = _mm_clmulepi64_si128(sums[k], shifts, 0x00) ^
                _mm_clmulepi64_si128(sums[k], shifts, 0x11) ^ _mm_loadu_si128(blocks + 4 * i + k);
  }
  std::uint32_t words[16], remainder = 0;
  std::memcpy(words, sums, sizeof words);
  for (const std::uint32_t word : words) {
    remainder ^= word;
    for (int k = 0; k < 32; ++k) remainder = times_x(remainder);
  }
  return remainder;
}

// Updates a CRC by whole blocks of 64 bytes. Returns false if the processor cannot do this.
inline bool fold_crc(const char* data, Index n_blocks, std::uint32_t& crc, Threads threads) {
  static const bool is_supported = [] {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c & bit_PCLMUL;
  }();
  if (!is_supported) return false;
  std::atomic<std::uint32_t> total{shifted(~crc, n_blocks)};
  parallel(threads.for_work(8.0 * n_blocks), [&](Worker& worker) {
    const auto [first, last] = worker.share(n_blocks);
    total ^= shifted(remainder_of(data + 64 * first, last - first), n_blocks - last);
  });
  return crc = ~total, true;
}

#else

inline bool fold_crc(const char*, Index, std::uint32_t&, Threads) { return false; }

#endif

}  // namespace loglin
