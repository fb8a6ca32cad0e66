// The max-plus product r[j] = max_i (d[i] + M[i][j]) of a Viterbi step, over many labels.
//
// Few labels are likely at any position. After the row of the largest d[i] has been taken, another
// row can raise no entry of r if
//
//   d[i] + max_j M[i][j] <= min_j r[j]
//
// so it is skipped. Rounding is monotonic, which makes r the same as the full product, bit for bit.
//
// Constraints would leave -inf on the right. Columns with few finite scores, such as I-PER's, are
// therefore computed from lists, and take no part in the bound. While too many rows pass, the least
// entry of r is raised by taking the row that wins its column.
#pragma once

#include <vector>

#include "kernels/softmax.hpp"

namespace loglin {

// What the product needs to know of a matrix. Threads may share it.
class MaxPlusBounds {
 public:
  // With fewer labels a whole row fits in registers, and the full product is faster.
  static constexpr Index kLeastLabels = 49;

  // Takes an n x stride matrix whose padding is -inf, and its transpose. Both must stay alive.
  void set(const double* matrix, const double* transpose, Index n);

  // Writes r to `out`. The padding of d is -inf. `rows` is workspace for stride + 4 numbers.
  // Returns how many rows were taken.
  Index multiply(const double* d, double* out, std::int32_t* rows) const;

 private:
  struct Cell {
    std::int32_t row, column;
    double score;
  };

  // Lists the rows that might raise an entry above `least`, and returns their number.
  Index select(const double* d, double least, std::int32_t* rows) const;

  template <int Count>
  void take_rows(const double* d, const std::int32_t* rows, double* out) const;

  const double *matrix_ = nullptr, *transpose_ = nullptr;
  Index n_ = 0, stride_ = 0;
  std::vector<Cell> listed_;  // the finite scores of the columns that have few
  Buffer<double> ceilings_;   // by row: its largest score in the other columns
  Buffer<double> excluded_;   // by column: +inf if it is listed or is padding, and else -inf
};

}  // namespace loglin
