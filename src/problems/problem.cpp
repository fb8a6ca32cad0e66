#include "problems/problem.hpp"

#include <cmath>

namespace loglin {

double Problem::row_mass(Index row) const {
  const Corpus& x = examples.corpus;
  double total = 0;
  for (Index k = x.offsets[row]; k < x.offsets[row + 1]; ++k)
    total += x.values ? std::fabs(x.values[k]) : 1;
  for (Index j = 0; j < x.n_dense; ++j) total += std::fabs(x.dense[row * x.n_dense + j]);
  return total;
}

void Problem::measure_norms() const {
  const Corpus& x = examples.corpus;
  std::vector<double> norms(x.n_rows), sums(examples.pairs.n_attributes);
  for (Index r = 0; r < x.n_rows; ++r) {
    double norm = x.n_dense ? dot(x.dense + r * x.n_dense, x.dense + r * x.n_dense, x.n_dense) : 0;
    // An attribute may repeat within a row. In a sequence the norm is only a guide, so that is
    // ignored.
    for (Index k = x.offsets[r]; k < x.offsets[r + 1]; ++k) {
      const double value = x.values ? x.values[k] : 1;
      norm += value * value;
      if (!diagonal_is_exact) continue;
      norm += 2 * value * sums[x.ids[k]];
      sums[x.ids[k]] += value;
    }
    for (Index k = x.offsets[r]; diagonal_is_exact && k < x.offsets[r + 1]; ++k) sums[x.ids[k]] = 0;
    norms[r] = std::max(norm, 0.0);
  }
  squared_norms_ = std::move(norms);
}

}  // namespace loglin
