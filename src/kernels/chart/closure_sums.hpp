// Solves the equations of a Closure for a vector of spans at a time, in any semiring.
#pragma once

#include "kernels/chart/closure.hpp"
#include "kernels/semirings.hpp"

namespace loglin {

struct Divergent : std::invalid_argument {
  Divergent()
      : std::invalid_argument(
            "a cycle of unary rules has a weight of 1 or more, so the sum over trees is infinite") {
  }
};

// A score for each span of one width, for the symbols that have a column.
struct SpanFactors {
  const std::int32_t* columns;  // null when no symbol has
  const double* rows;

  template <class Ring>
  Vec at(Index symbol, Index stride, Index i) const {
    return columns && columns[symbol] >= 0 ? load(rows + columns[symbol] * stride + i)
                                           : splat(Ring::kOne);
  }
};

struct Closure::Work {
  Buffer<Vec> matrices, values;
  bool ready = false;
};

template <class Ring, class Vector>
void Closure::eliminate(Component part, const double* weights, SpanFactors d, Index stride,
                        Index at, Vector* matrix) const {
  const Index m = part.size;
  std::fill_n(matrix, m * m, splat(Ring::kZero));
  for (Index k = 0; k < m; ++k) {
    const Index symbol = order_[part.first + k];
    for (Index s = starts_[symbol]; s < starts_[symbol + 1]; ++s) {
      const Index j = places_[steps_[s].column] - part.first;
      if (j < 0) continue;
      matrix[k * m + j] = plus_times<Ring>(matrix[k * m + j], splat(weights[steps_[s].rule]),
                                           d.at<Ring>(symbol, stride, at));
    }
  }
  for (Index k = 0; k < m; ++k) {
    if (any(matrix[k * m + k] >= Ring::kMostLoop)) throw Divergent();
    const Vec star = matrix[k * m + k] = Ring::star(matrix[k * m + k]);
    for (Index i = k + 1; i < m; ++i) {
      if (!any(matrix[i * m + k] != Ring::kZero)) continue;
      const Vec factor = matrix[i * m + k] = Ring::times(matrix[i * m + k], star);
      for (Index j = k + 1; j < m; ++j)
        matrix[i * m + j] = plus_times<Ring>(matrix[i * m + j], factor, matrix[k * m + j]);
    }
  }
}

template <class Ring, class Vector>
void Closure::substitute(const Vector* matrix, Index m, Vector* x) {
  for (Index k = 0; k < m; ++k)
    for (Index i = k + 1; i < m; ++i) x[i] = plus_times<Ring>(x[i], matrix[i * m + k], x[k]);
  for (Index k = m - 1; k >= 0; --k) {
    x[k] = Ring::times(matrix[k * m + k], x[k]);
    for (Index i = 0; i < k; ++i) x[i] = plus_times<Ring>(x[i], matrix[i * m + k], x[k]);
  }
}

template <class Ring>
void Closure::solve(const double* weights, double* x, Index stride, SpanFactors d, double floor,
                    Work& work) const {
  const auto finish = [&](Index symbol) LOGLIN_LAMBDA {
    double* row = x + symbol * stride;
    if (floor != Ring::kZero) {
      for (Index i = 0; i < stride; i += kLanes) {
        const Vec sum = Ring::plus(load(row + i), splat(floor));
        store(row + i, plus_times<Ring>(splat(floor), d.at<Ring>(symbol, stride, i), sum));
      }
    } else if (d.columns && d.columns[symbol] >= 0) {
      const double* factors = d.rows + d.columns[symbol] * stride;
      for (Index i = 0; i < stride; i += kLanes)
        store(row + i, Ring::times(load(row + i), load(factors + i)));
    }
  };
  if (d.columns || floor != Ring::kZero)
    for (const Index symbol : leaves_) finish(symbol);
  Vec *matrix = work.matrices.reserve(n_cells_), *values = work.values.reserve(kMaxCycle);
  const bool ready = std::exchange(work.ready, false) && !d.columns;
  for (const Component& part : components_) {
    const Index m = part.size, *members = &order_[part.first];
    for (Index k = 0; k < m; ++k) {
      const RuleCell *first = &steps_[starts_[members[k]]], *last = first + n_exits_[members[k]];
      double* row = x + members[k] * stride;
      for_ring_tiles<Ring, 4>(stride, [&](auto width, Index at) LOGLIN_LAMBDA {
        constexpr int kWidth = width;
        Vec sum[kWidth];
        LOGLIN_UNROLL
        for (int j = 0; j < kWidth; ++j) sum[j] = load(row + at + j * kLanes);
        for (const RuleCell* step = first; step < last; ++step) {
          const double* child = x + step->column * stride + at;
          LOGLIN_UNROLL
          for (int j = 0; j < kWidth; ++j)
            sum[j] = plus_times<Ring>(sum[j], splat(weights[step->rule]), load(child + j * kLanes));
        }
        LOGLIN_UNROLL
        for (int j = 0; j < kWidth; ++j) store(row + at + j * kLanes, sum[j]);
      });
      finish(members[k]);
    }
    if (!part.cyclic) continue;
    for (Index i = 0; i < stride; i += kLanes) {
      if (d.columns || (!ready && i == 0)) eliminate<Ring>(part, weights, d, stride, i, matrix);
      for (Index k = 0; k < m; ++k) values[k] = load(x + members[k] * stride + i);
      substitute<Ring>(matrix, m, values);
      for (Index k = 0; k < m; ++k) store(x + members[k] * stride + i, values[k]);
    }
    matrix += m * m;
  }
  work.ready = !d.columns;
}

}  // namespace loglin
