// Measures SDCA's dual variables along the columns that have large values.
//
// Such a column's rate is so small that rounding swallows many of its steps, so its weights' lag
// cannot be tracked, and is found anew after each epoch. And a label that avoids the large values
// has little curvature in that column, so its weight needs a longer step than the rate allows.
#pragma once

#include "solvers/sdca_visits.hpp"

namespace loglin {

// A padded row of each for every large column, in the order of the packed weights.
struct ColumnSums {
  Index n_columns;
  std::vector<double> residuals;   // sum c value (labels - mu)
  std::vector<double> curvatures;  // sum c value^2 |labels - mu|, about the Hessian's diagonal
};

// `places` has, for each row of weights, its position among the large columns, or -1.
template <class Real>
ColumnSums sum_large_columns(const Problem& problem, const FeatureBlock<Real>& block,
                             const DualVariables& dual, const std::vector<std::int32_t>& places,
                             Threads threads) {
  const Corpus& x = problem.examples.blocks[0].corpus;
  const Index stride = block.layout.stride;
  const Index n = *std::max_element(places.begin(), places.end()) + 1;
  const std::vector<double> zeros(n * stride);
  std::vector<ColumnSums> shares(threads.count, {n, zeros, zeros});
  parallel(threads, [&](Worker& worker) {
    ColumnSums& sums = shares[worker.index];
    Buffer<float> by_label, by_column;
    for (auto [i, last] = worker.share(problem.work.data(), problem.size()); i < last; ++i) {
      const float* residual =
          problem.label_rows(i, &dual.residuals[dual.starts[i]], block.stride, by_label);
      if (const Index n_rows = problem.n_rows(i); block.label_columns.offsets) {
        float* rows = by_column.reserve(n_rows * stride + block.label_sums.n_sums());
        for (Index r = 0; r < n_rows; ++r)
          block.label_sums.spread(residual + r * block.stride, rows + n_rows * stride, stride,
                                  rows + r * stride);
        residual = rows;
      }
      const double weight = problem.weight(i);
      const auto add = [&](Index row, double value) {
        for (Index j = 0, at = places[row] * stride; at >= 0 && j < stride; ++j) {
          sums.residuals[at + j] += weight * value * residual[j];
          sums.curvatures[at + j] += weight * value * value * std::fabs(residual[j]);
        }
      };
      for (Index r = problem.first_row(i); r < problem.first_row(i + 1); ++r, residual += stride) {
        const SparseRowOf<Real> row = block.matrix().sparse_row(r);
        for (Index k = 0; k < row.size; ++k) add(row.ids[k], row.values ? row.values[k] : 1);
        for (Index j = 0; j < x.n_dense; ++j) add(j, x.dense[r * x.n_dense + j]);
      }
      worker.tick(problem.work[i + 1] - problem.work[i]);
    }
  });
  for (int t = 1; t < threads.count; ++t) {
    add_scaled(1, shares[t].residuals.data(), zeros.size(), shares[0].residuals.data());
    add_scaled(1, shares[t].curvatures.data(), zeros.size(), shares[0].curvatures.data());
  }
  return std::move(shares[0]);
}

}  // namespace loglin
