// A sparse row times a dense matrix, and its transpose.
//
// Both are bound by fetching the matrix's rows, so they prefetch each row several entries ahead.
#pragma once

#include <utility>

#include "support/simd.hpp"

namespace loglin {

template <class Real>
struct SparseRowOf {
  const std::int32_t* ids;
  const Real* values;  // null when all are 1
  Index size;
  Index known;  // how many ids may be read, counting later rows'; 0 turns prefetching off
};
using SparseRow = SparseRowOf<double>;

constexpr int kSparseTile = 8;

// Calls f(row, value) for each entry, with the start of its row of the matrix.
template <int Width, class Real, class Number, class F>
LOGLIN_INLINE void for_rows(SparseRowOf<Real> x, Number* matrix, Index step, F&& f) {
  constexpr Index kAhead = 16;
  const std::int32_t* ahead = x.known ? x.ids + std::min(kAhead, x.known - x.size) : nullptr;
  if (x.size == 0) return;
  // Each address is found before the stores to the row before it; see `add_each`.
  Number* next = matrix + x.ids[0] * step;
  const auto row = [&](Index i) LOGLIN_LAMBDA {
    if (ahead) {
      LOGLIN_UNROLL
      for (int j = 0; j < Width * kWide<Real>; j += 64 / sizeof(Real))
        __builtin_prefetch(matrix + ahead[i] * step + j);
    }
    if constexpr (std::is_const_v<Number>) return matrix + x.ids[i] * step;
    return std::exchange(next, matrix + x.ids[i + (i + 1 < x.size)] * step);
  };
  if (x.values) {
    for (Index i = 0; i < x.size; ++i) f(row(i), x.values[i]);
  } else {
    for (Index i = 0; i < x.size; ++i) f(row(i), Real{1});
  }
}

// Calls take(column, v) for Width vectors v of the sum of value * row, from `column` on. The
// matrix's rows are `step` apart; read(address, column, is the last vector) loads from them.
template <int Width, class Real, class Read, class Take>
LOGLIN_INLINE void gather(SparseRowOf<std::common_type_t<Real>> x, const Real* matrix, Index step,
                          Index column, Read&& read, Take&& take) {
  Wide<Real> sum[Width] = {};
  for_rows<Width>(x, matrix + column, step, [&](const Real* row, Real value) LOGLIN_LAMBDA {
    LOGLIN_UNROLL
    for (int k = 0; k < Width; ++k)
      sum[k] += value * read(row + k * kWide<Real>, column + k * kWide<Real>, k == Width - 1);
  });
  LOGLIN_UNROLL
  for (int k = 0; k < Width; ++k) take(column + k * kWide<Real>, sum[k]);
}

// Adds scale * value * addend to Width vectors of each of x's rows. With SkipsMarked, cells that
// hold -0 stay as they are.
template <int Width, bool SkipsMarked, class Real>
LOGLIN_INLINE void scatter(SparseRowOf<Real> x, const Real* addend, Real scale, Real* matrix,
                           Index stride) {
  Wide<Real> scaled[Width];
  WideMask<Real> nonzero{};
  LOGLIN_UNROLL
  for (int k = 0; k < Width; ++k)
    nonzero |= (WideMask<Real>)(scaled[k] = scale * load(addend + k * kWide<Real>));
  if (!any(nonzero != 0)) return;
  for_rows<Width>(x, matrix, stride, [&](Real* row, Real value) LOGLIN_LAMBDA {
    LOGLIN_UNROLL
    for (int k = 0; k < Width; ++k) {
      if constexpr (SkipsMarked) {
        add_unless_marked(row + k * kWide<Real>, value * scaled[k]);
      } else {
        add_to(row + k * kWide<Real>, value * scaled[k]);
      }
    }
  });
}

// Four rows of a matrix, by where they start, and the row of scores that they add to. A loop over
// such chunks has no branch that depends on how many entries a row has.
struct Chunk {
  static constexpr int kRows = 4, kAhead = 6;  // chunks may be read so far past the last
  std::uint32_t rows[kRows], cell;
};

template <int Width, class Real>
LOGLIN_INLINE void prefetch_chunk(const Chunk& chunk, const Real* matrix) {
  constexpr int kLine = 64 / sizeof(Real);
  LOGLIN_UNROLL
  for (int i = 0; i < Chunk::kRows; ++i) {
    LOGLIN_UNROLL
    for (int j = 0; j < Width * kWide<Real>; j += kLine)
      __builtin_prefetch(matrix + chunk.rows[i] + j);
  }
}

// Writes Width vectors of the sums of the chunks with each cell, which stand together.
template <int Width, class Real>
__attribute__((noinline)) void gather_chunks(const Chunk* chunk, const Chunk* end,
                                             const Real* matrix, std::uint32_t base, Real* out) {
  Wide<Real> sum[Width] = {};
  for (std::uint32_t cell = 0; chunk < end; ++chunk) {
    prefetch_chunk<Width>(chunk[Chunk::kAhead], matrix);
    const auto keep = WideMask<Real>{} - int{std::exchange(cell, chunk->cell) == chunk->cell};
    LOGLIN_UNROLL
    for (int k = 0; k < Width; ++k) {
      const auto row = [&](int i) { return load(matrix + chunk->rows[i] + k * kWide<Real>); };
      sum[k] =
          (Wide<Real>)((WideMask<Real>)sum[k] & keep) + ((row(0) + row(1)) + (row(2) + row(3)));
    }
    LOGLIN_UNROLL
    for (int k = 0; k < Width; ++k) store(out + (cell - base) + k * kWide<Real>, sum[k]);
  }
}

template <int Width, class Real>
__attribute__((noinline)) void scatter_chunks(const Chunk* chunk, const Chunk* end,
                                              const Real* counts, std::uint32_t base,
                                              Real* matrix) {
  for (; chunk < end; ++chunk) {
    prefetch_chunk<Width>(chunk[Chunk::kAhead], matrix);
    const Chunk copy = *chunk;
    Wide<Real> terms[Width];
    LOGLIN_UNROLL
    for (int k = 0; k < Width; ++k) terms[k] = load(counts + (copy.cell - base) + k * kWide<Real>);
    LOGLIN_UNROLL
    for (int k = 0; k < Chunk::kRows * Width; ++k)
      add_to(matrix + copy.rows[k / Width] + k % Width * kWide<Real>, terms[k % Width]);
  }
}

// From so many vectors a row, tiles lose: each would fetch its own short piece of every rare row.
constexpr Index kWideRow = 2 * kSparseTile + 1;

// Calls f(column) for each vector of a wide row, and meanwhile prefetches the next chunk's rows.
template <class Real, class F>
LOGLIN_INLINE void along_rows(const Chunk& next, const Real* matrix, Index stride, F&& f) {
  const Chunk copy = next;
  Index j = 0;
  for (; j + 2 * kWide<Real> <= stride; j += 2 * kWide<Real>) {
    for (const std::uint32_t row : copy.rows) prefetch(matrix + row + j);
    f(j), f(j + kWide<Real>);
  }
  if (j < stride) f(j);
}

// As `gather_chunks` and `scatter_chunks`, for whole wide rows.
template <class Real>
void gather_wide_chunks(const Chunk* chunk, const Chunk* end, const Real* matrix, Index stride,
                        std::uint32_t base, Real* out) {
  for (const Chunk* first = chunk; chunk < end; ++chunk) {
    const Chunk copy = *chunk;
    const auto keep = WideMask<Real>{} - int{chunk > first && chunk[-1].cell == copy.cell};
    Real* to = out + (copy.cell - base);
    along_rows(chunk[1], matrix, stride, [&](Index j) LOGLIN_LAMBDA {
      const auto row = [&](int i) { return load(matrix + copy.rows[i] + j); };
      store(to + j, (Wide<Real>)((WideMask<Real>)load(to + j) & keep) +
                        ((row(0) + row(1)) + (row(2) + row(3))));
    });
  }
}

template <class Real>
void scatter_wide_chunks(const Chunk* chunk, const Chunk* end, const Real* counts, Index stride,
                         std::uint32_t base, Real* matrix) {
  for (; chunk < end; ++chunk) {
    const Chunk copy = *chunk;
    const Real* from = counts + (copy.cell - base);
    along_rows(chunk[1], matrix, stride, [&](Index j) LOGLIN_LAMBDA {
      const Wide<Real> term = load(from + j);
      for (const std::uint32_t row : copy.rows) add_to(matrix + row + j, term);
    });
  }
}

// *address(k) += term(k) for k below n. Where the CPU may not let a load pass a store whose address
// is unknown, as under many hypervisors, finding several addresses before any store is twice as
// fast.
template <class Address, class Term>
LOGLIN_INLINE void add_each(Index n, Address&& address, Term&& term) {
  constexpr int kAtOnce = 6;
  Index k = 0;
  for (; k + kAtOnce <= n; k += kAtOnce) {
    decltype(address(0)) to[kAtOnce];
    decltype(term(0)) terms[kAtOnce];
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
