// Small dense products. The right-hand matrix and the result have rows padded to whole vectors.
#pragma once

#include "kernels/semirings.hpp"

namespace loglin {

// Accumulators that fit in the registers, beside the operands. ARM cores have up to four
// multipliers of four cycles each, and so need sixteen. Twelve keep the two of AVX-512 busy.
constexpr int kAccumulators = kRegisters == 32 && kLanes == 2 ? 16 : 12;

// The vectors across a tile of four rows.
constexpr int kTileWidth = kRegisters == 32 ? 4 : 3;

// Calls take(column, v) for each vector v of x[0..n) times the n x stride matrix.
// The stride is an Index, or a Constant from `with_stride`.
template <class Ring, class Stride, class Take>
LOGLIN_INLINE void vector_times_matrix(const double* x, Index n, const double* matrix,
                                       Stride stride, Take&& take) {
  for_tiles<kAccumulators>(stride, [&](auto count, Index column) LOGLIN_LAMBDA {
    // A narrow tile sums two interleaved halves of the rows, or it would wait on its own additions.
    constexpr int kWidth = count, kWays = 2 * kWidth <= kAccumulators ? 2 : 1;
    Vec sum[kWays][kWidth];
    LOGLIN_UNROLL
    for (int k = 0; k < kWays * kWidth; ++k) sum[k / kWidth][k % kWidth] = splat(Ring::kZero);
    const double* row = matrix + column;
    const auto add_row = [&](Vec* to, Index i) LOGLIN_LAMBDA {
      const Vec factor = splat(x[i]);
      LOGLIN_UNROLL
      for (int k = 0; k < kWidth; ++k)
        to[k] = Ring::plus(to[k], Ring::times(factor, load(row + k * kLanes)));
      row += stride;
    };
    Index i = 0;
    for (; i + kWays <= n; i += kWays) {
      add_row(sum[0], i);
      if constexpr (kWays == 2) add_row(sum[1], i + 1);
    }
    if (kWays == 2 && i < n) add_row(sum[0], i);
    LOGLIN_UNROLL
    for (int k = 0; k < kWidth; ++k)
      take(column + k * kLanes, kWays == 2 ? Ring::plus(sum[0][k], sum[kWays - 1][k]) : sum[0][k]);
  });
}

// The same product, written to `out`. It is compiled once, for SumProduct and MaxSum.
template <class Ring>
void write_vector_times_matrix(const double* x, Index n, const double* matrix, Index stride,
                               double* out);

// A matrix with any steps, so that a transpose is only a view.
template <class Real>
struct Strided {
  const Real* data;
  Index row_step, column_step;
};

// A matrix whose rows hold whole vectors, and lie `step` apart.
template <class Real>
struct Spaced {
  Real* data;
  Index step;
};

// Each step prefetches `Ahead` more numbers from `ahead` on, unless that is 0.
template <int Rows, int Width, int Ahead, bool Adds = true, class Real>
LOGLIN_INLINE void multiply_tile(Strided<Real> a, Spaced<const Real> b, Index depth, Spaced<Real> c,
                                 const Real* ahead) {
  Wide<Real> sum[Rows][Width] = {};
  for (Index k = 0; k < depth; ++k, b.data += b.step, a.data += a.column_step) {
    if (Ahead) __builtin_prefetch(ahead + k * Ahead);
    Wide<Real> right[Width];
    LOGLIN_UNROLL
    for (int j = 0; j < Width; ++j) right[j] = load(b.data + j * kWide<Real>);
    LOGLIN_UNROLL
    for (int i = 0; i < Rows; ++i) {
      LOGLIN_UNROLL
      for (int j = 0; j < Width; ++j) sum[i][j] += a.data[i * a.row_step] * right[j];
    }
  }
  LOGLIN_UNROLL
  for (int i = 0; i < Rows; ++i, c.data += c.step) {
    LOGLIN_UNROLL
    for (int j = 0; j < Width; ++j) {
      Real* to = c.data + j * kWide<Real>;
      store(to, Adds ? load(to) + sum[i][j] : sum[i][j]);
    }
  }
}

// c (rows x width) = or += a (rows x depth) times b (depth x width), where b fits in the
// first-level cache. Its tiles fill the registers. Meanwhile it prefetches from `ahead` on.
template <bool Adds>
void multiply_small(Strided<double> a, Spaced<const double> b, Spaced<double> c, Index rows,
                    Index depth, Index width, const double* ahead = nullptr) {
  if (!ahead) ahead = b.data;
  for_tiles<kRegisters == 32 ? 4 : 2>(width, [&](auto count, Index column) LOGLIN_LAMBDA {
    for (Index i = 0, n; i < rows; i += n) {
      n = rows - i < 9 && rows - i > 6 ? 4 : std::min<Index>(rows - i, 6);
      with_constant<6>(n, [&](auto height) LOGLIN_LAMBDA {
        multiply_tile<height, decltype(count)::value, 8, Adds, double>(
            {a.data + i * a.row_step, a.row_step, a.column_step}, {b.data + column, b.step}, depth,
            {c.data + i * c.step + column, c.step}, ahead);
      });
      ahead += 8 * depth;
    }
  });
}

// c (rows x stride) += a (rows x depth) times b (depth x stride), in doubles or floats.
template <class Real = double>
void multiply_add(Strided<std::common_type_t<Real>> a, const Real* b, Index rows, Index depth,
                  Index stride, Real* c);

// Copies rows x columns numbers, or their transpose. Rows are `step` and `stride` apart.
template <bool Transposed, class From, class To>
LOGLIN_INLINE void copy_block(const From* from, Index step, Index rows, Index columns, To* to,
                              Index stride) {
  Index i = 0;
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, float>) {
    for (; i + 4 <= rows && columns >= 4; i += 4) {
      for (Index next = 0; next < columns; next += 4) {
        const Index j = std::min(next, columns - 4);
        FourFloats v[4];
        for (int k = 0; k < 4; ++k) std::memcpy(&v[k], from + (i + k) * step + j, sizeof v[k]);
        if (Transposed) transpose(v);
        for (int k = 0; k < 4; ++k)
          std::memcpy(to + (Transposed ? (j + k) * stride + i : (i + k) * stride + j), &v[k],
                      sizeof v[k]);
      }
      if (rows - i > 4 && rows - i < 8) i = rows - 8;  // the last four overlap these
    }
  }
  for (; i < rows; ++i)
    for (Index j = 0; j < columns; ++j)
      to[Transposed ? j * stride + i : i * stride + j] = static_cast<To>(from[i * step + j]);
}

}  // namespace loglin
