// The prior of Dyer, Chahuneau and Smith (2013), before it is normalised:
//
//   exp(-tension |i / I - j / J|) = min(up(i, I) down(j, J), down(i, I) up(j, J))
//
// where up(i, I) = exp(tension i / I) and down is its inverse. So a cell needs no exponential.
#pragma once

#include <cmath>

#include "alignment_records.hpp"

namespace loglin {

class Diagonal {
 public:
  explicit Diagonal(double tension) : tension_(tension), rows_(kLongestSentence + 1) {}

  // Writes the weights of positions 1 to I for the j-th target word, from 0, and returns their sum.
  template <class Number>
  Number weights(Index I, Index j, Index J, Number* out) {
    const double *up = row(I), *down = up + I, rise = row(J)[j], fall = row(J)[J + j];
    for (Index i = 0; i < I; ++i) out[i] = std::min(up[i] * fall, down[i] * rise);
    const Index split = (j + 1) * I / J;  // the positions up to the diagonal
    return fall * up[2 * I + split] + rise * up[3 * I + 1 + split];
  }

 private:
  // up, down, the sums of up before each position, and those of down from it on.
  const double* row(Index n) {
    std::vector<double>& row = rows_[n];
    if (!row.empty()) return row.data();
    row.resize(4 * n + 2);
    for (Index i = 0; i < n; ++i) {
      row[i] = std::exp(tension_ * (i + 1) / n), row[n + i] = 1 / row[i];
      row[2 * n + i + 1] = row[2 * n + i] + row[i];
    }
    for (Index i = n - 1; i >= 0; --i) row[3 * n + 1 + i] = row[3 * n + 2 + i] + row[n + i];
    return row.data();
  }

  double tension_;
  std::vector<std::vector<double>> rows_;  // by length
};

}  // namespace loglin
