// A sparse row times a dense matrix, and its transpose.
//
// Both are bound by fetching the matrix's rows, so they ask for each row several entries ahead.
#pragma once

#include <utility>

#include "support/simd.hpp"

namespace loglin {

struct SparseRow {
  const std::int32_t* ids;
  const double* values;  // null when all are 1
  Index size;
  Index known;  // how many ids may be read, counting later rows'; 0 turns prefetching off
};

constexpr int kSparseTile = 8;

// Calls f(row, value) for each entry, with the start of its row of the matrix.
template <int Width, class Number, class F>
LOGLIN_INLINE void for_rows(SparseRow x, Number* matrix, Index step, F&& f) {
  constexpr Index kAhead = 16;
  const std::int32_t* ahead = x.known ? x.ids + std::min(kAhead, x.known - x.size) : nullptr;
  if (x.size == 0) return;
  // Each address is found before the stores to the row before it; see `add_each`.
  Number* next = matrix + x.ids[0] * step;
  const auto row = [&](Index i) LOGLIN_LAMBDA {
    if (ahead) {
      LOGLIN_UNROLL
      for (int j = 0; j < Width * kLanes; j += 8) __builtin_prefetch(matrix + ahead[i] * step + j);
    }
    if constexpr (std::is_const_v<Number>) return matrix + x.ids[i] * step;
    return std::exchange(next, matrix + x.ids[i + (i + 1 < x.size)] * step);
  };
  if (x.values) {
    for (Index i = 0; i < x.size; ++i) f(row(i), x.values[i]);
  } else {
    for (Index i = 0; i < x.size; ++i) f(row(i), 1.0);
  }
}

// Calls take(column, v) for Width vectors v of the sum of value * row, from `column` on. The
// matrix's rows are `step` apart; read(address, column, is the last vector) loads from them.
template <int Width, class Read, class Take>
LOGLIN_INLINE void gather(SparseRow x, const double* matrix, Index step, Index column, Read&& read,
                          Take&& take) {
  Vec sum[Width] = {};
  for_rows<Width>(x, matrix + column, step, [&](const double* row, double value) LOGLIN_LAMBDA {
    LOGLIN_UNROLL
    for (int k = 0; k < Width; ++k)
      sum[k] += value * read(row + k * kLanes, column + k * kLanes, k == Width - 1);
  });
  LOGLIN_UNROLL
  for (int k = 0; k < Width; ++k) take(column + k * kLanes, sum[k]);
}

// Adds scale * value * addend to Width vectors of each of x's rows. With `masks`, which hold one
// byte of lane bits for each vector of the matrix, only those lanes change.
template <int Width, bool Masked>
LOGLIN_INLINE void scatter(SparseRow x, const double* addend, double scale, double* matrix,
                           Index stride, const std::uint8_t* masks) {
  Vec scaled[Width];
  Mask nonzero{};
  LOGLIN_UNROLL
  for (int k = 0; k < Width; ++k) nonzero |= (scaled[k] = scale * load(addend + k * kLanes)) != 0;
  if (!any(nonzero)) return;
  for_rows<Width>(x, matrix, stride, [&](double* row, double value) LOGLIN_LAMBDA {
    const std::size_t vector = static_cast<std::size_t>(row - matrix) / kLanes;
    LOGLIN_UNROLL
    for (int k = 0; k < Width; ++k)
      add_to(row + k * kLanes,
             value * (Masked ? keep_lanes(scaled[k], masks[vector + k]) : scaled[k]));
  });
}

// *address(k) += term(k) for k below n. Where the CPU may not let a load pass a store whose address
// is unknown, as under many hypervisors, finding several addresses before any store is twice as
// fast.
template <class Address, class Term>
LOGLIN_INLINE void add_each(Index n, Address&& address, Term&& term) {
  constexpr int kAtOnce = 6;
  Index k = 0;
  for (; k + kAtOnce <= n; k += kAtOnce) {
    double *to[kAtOnce], terms[kAtOnce];
    LOGLIN_UNROLL
    for (int j = 0; j < kAtOnce; ++j) to[j] = address(k + j), terms[j] = term(k + j);
    LOGLIN_UNROLL
    for (int j = 0; j < kAtOnce; ++j) *to[j] += terms[j];
  }
  for (; k < n; ++k) *address(k) += term(k);
}

// The product with a single column; read(number) transforms each of its entries.
template <class Read>
LOGLIN_INLINE double sparse_dot(SparseRow x, const double* column, Read&& read) {
  const auto term = [&](Index i) LOGLIN_LAMBDA {
    return x.values ? x.values[i] * read(column[x.ids[i]]) : read(column[x.ids[i]]);
  };
  double even = 0, odd = 0;
  Index i = 0;
  for (; i + 2 <= x.size; i += 2) {
    even += term(i);
    odd += term(i + 1);
  }
  return (i < x.size ? even + term(i) : even) + odd;
}

}  // namespace loglin
