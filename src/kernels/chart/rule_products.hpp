// The products of a RuleMatrix with rows of span values, in any semiring.
#pragma once

#include "kernels/chart/rule_matrix.hpp"
#include "kernels/semirings.hpp"

namespace loglin {

template <class Ring, int Height, int Width>
void RuleMatrix::multiply_tile(const std::vector<Group>& groups, const double* weights,
                               const double* in, Index stride, double* out) const {
  for (const Group& group : groups) {
    Vec sum[Height][Width];
    LOGLIN_UNROLL
    for (int k = 0; k < Height * Width; ++k)
      sum[k / Width][k % Width] = load(out + group.rows[k / Width] * stride + k % Width * kLanes);
    const double* weight = weights + group.first_cell;
    const std::int32_t* column = columns_.data() + group.first;
    for (Index k = 0; k < group.size; ++k, weight += Height) {
      const double* from = in + column[k] * stride;
      LOGLIN_UNROLL
      for (int i = 0; i < Height; ++i) {
        LOGLIN_UNROLL
        for (int j = 0; j < Width; ++j)
          sum[i][j] = plus_times<Ring>(sum[i][j], splat(weight[i]), load(from + j * kLanes));
      }
    }
    LOGLIN_UNROLL
    for (int k = 0; k < Height * Width; ++k)
      store(out + group.rows[k / Width] * stride + k % Width * kLanes, sum[k / Width][k % Width]);
  }
}

template <class Ring>
void RuleMatrix::multiply(const double* weights, const double* in, Index stride,
                          double* out) const {
  for_ring_tiles<Ring, 3>(stride, [&](auto width, Index at) {
    multiply_tile<Ring, kTall, width>(tall_, weights, in + at, stride, out + at);
  });
  for_ring_tiles<Ring, 6>(stride, [&](auto width, Index at) {
    multiply_tile<Ring, 1, width>(single_, weights, in + at, stride, out + at);
  });
}

template <class Ring>
LOGLIN_INLINE void RuleMatrix::count_tall(const Group& group, const double* weights,
                                          const double* outside, const double* inside, Index stride,
                                          double* counts) const {
  const double* rows[kTall];
  for (int i = 0; i < kTall; ++i) rows[i] = outside + group.rows[i] * stride;
  for (Index k = 0, cell = group.first_cell; k < group.size; ++k, cell += kTall) {
    const double* from = inside + columns_[group.first + k] * stride;
    Vec sum[kTall];
    LOGLIN_UNROLL
    for (int i = 0; i < kTall; ++i) sum[i] = Ring::times(load(rows[i]), load(from));
    for (Index at = kLanes; at < stride; at += kLanes) {
      LOGLIN_UNROLL
      for (int i = 0; i < kTall; ++i)
        sum[i] = plus_times<Ring>(sum[i], load(rows[i] + at), load(from + at));
    }
    LOGLIN_UNROLL
    for (int i = 0; i < kTall; ++i)
      counts[rules_[cell + i]] +=
          Ring::number(Ring::times(weights[cell + i], plus_lanes<Ring>(sum[i])));
  }
}

template <class Ring>
void RuleMatrix::count(const double* weights, const double* outside, const double* inside,
                       Index stride, double* counts) const {
  for (const Group& group : tall_)
    count_tall<Ring>(group, weights, outside, inside, stride, counts);
  for (const Group& group : single_) {
    const double* row = outside + group.rows[0] * stride;
    for (Index k = 0, cell = group.first_cell; k < group.size; ++k, ++cell) {
      const double sum = inner<Ring>(row, inside + columns_[group.first + k] * stride, stride);
      counts[rules_[cell]] += Ring::number(Ring::times(weights[cell], sum));
    }
  }
}

}  // namespace loglin
