// Rows of weights with their zeros squeezed out, which are summed in registers without a branch.
//
// A row is a header for each 32 labels, and then the weights that are not 0. Most rows of a tagger
// have one or two, so they take a tenth of the memory of padded ones. Unpacking costs a shuffle for
// each vector, so rows that will stay in the cache anyway can be kept whole instead.
#pragma once

#include <cstring>
#include <utility>

#include "support/simd.hpp"

namespace loglin {

// Deals the values at `from` to the lanes whose bit is set, and zeroes the others. It may read a
// whole vector.
LOGLIN_INLINE Vec expand(const double* from, unsigned bits) {
#if defined(__AVX512F__)
  return _mm512_maskz_expand_pd(static_cast<__mmask8>(bits), load(from));
#elif defined(__AVX2__)
  struct Table {
    alignas(64) std::int32_t halves[16][8];
    constexpr Table() : halves{} {
      for (int i = 0; i < 16; ++i)
        for (int k = 0; k < 8; ++k) halves[i][k] = 2 * __builtin_popcount(i % (1 << k / 2)) + k % 2;
    }
  };
  static constexpr Table kTable;
  const __m256i order = _mm256_load_si256(reinterpret_cast<const __m256i*>(kTable.halves[bits]));
  return keep_lanes((Vec)_mm256_permutevar8x32_ps((__m256)load(from), order), bits);
#else
  return keep_lanes(Vec{from[0], from[bits & 1]}, bits);
#endif
}

class PackedRows {
 public:
  // Row 0 is all zeros.
  PackedRows(Index n_labels, Index n_rows, Index n_weights)
      : stride_(padded(n_labels)),
        n_headers_((n_labels + kTile - 1) / kTile),
        size_(n_headers_),
        whole_(stride_ / kLanes) {
    cells_.assign((n_rows + 1) * n_headers_ + n_weights + 8, 0.0);
  }

  // Adds the row with weights[j] at label(j), for j in [first, last). Labels rise. Gives its place.
  template <class Label>
  std::uint32_t add(const double* weights, Index first, Index last, Label&& label) {
    const Index row = std::exchange(size_, size_ + n_headers_);
    for (Index k = 0; k < n_headers_; ++k) {
      Header header{0, static_cast<std::uint32_t>(size_)};
      for (; first < last && label(first) / kTile == k; ++first) {
        if (weights[first] == 0) continue;
        header.labels |= 1u << label(first) % kTile;
        cells_[size_++] = weights[first];
      }
      std::memcpy(&cells_[row + k], &header, sizeof header);
    }
    return static_cast<std::uint32_t>(row);
  }

  // Returns the place of a padded copy of a row. Place 0 is all zeros.
  std::uint32_t keep_whole(std::uint32_t row) {
    const Index place = whole_.size();
    whole_.resize(place + stride_ / kLanes);
    const std::uint32_t only[1][1] = {{row}};
    sum(only, 0, 1, 1, reinterpret_cast<double*>(&whole_[place]));
    return static_cast<std::uint32_t>(place);
  }

  void ask_for(std::uint32_t row) const { prefetch(&cells_[row]), prefetch(&cells_[row] + 8); }

  // Writes n padded sums. The t-th is that of rows[k][t] for each k below `n_terms`, of which the
  // first `n_whole` are whole.
  template <class Rows>
  void sum(const Rows* rows, Index n_whole, Index n_terms, Index n, double* out) const {
    for (Index column = 0; column < stride_; column += kTile) {
      with_constant<kTile / kLanes>((stride_ - column) / kLanes, [&](auto width) {
        for (Index t = 0; t < n; ++t)
          sum_tile<width>(rows, n_whole, n_terms, t, column, out + t * stride_);
      });
    }
  }

 private:
  static constexpr int kTile = 32;
  struct Header {
    std::uint32_t labels, first;  // a bit for each that has a weight; the cell of the first weight
  };

  template <int Width, class Rows>
  LOGLIN_INLINE void sum_tile(const Rows* rows, Index n_whole, Index n_terms, Index t, Index column,
                              double* out) const {
    const double *cells = cells_.data(), *headers = cells + column / kTile;
    Vec sums[Width] = {};
    for (Index k = 0; k < n_whole; ++k) {
      const Vec* row = whole_.data() + column / kLanes + rows[k][t];
      LOGLIN_UNROLL
      for (int j = 0; j < Width; ++j) sums[j] += row[j];
    }
    for (Index k = n_whole; k < n_terms; ++k) {
      Header header;
      std::memcpy(&header, headers + rows[k][t], sizeof header);
      const double* from = cells + header.first;
      LOGLIN_UNROLL
      for (int j = 0; j < Width; ++j) {
        const unsigned bits = header.labels >> j * kLanes & ((1 << kLanes) - 1);
        sums[j] += expand(from, bits);
        from += kLanes == 2 ? bits - bits / 2 : __builtin_popcount(bits);
      }
    }
    LOGLIN_UNROLL
    for (int j = 0; j < Width; ++j) store(out + column + j * kLanes, sums[j]);
  }

  const Index stride_, n_headers_;
  Index size_;
  Buffer<double> cells_;
  std::vector<Vec> whole_;
};

}  // namespace loglin
