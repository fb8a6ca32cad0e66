// Rules that fill a rectangle of a RuleMatrix, so that their counts are one matrix product:
//
//   sum(row, column) += sum over spans s of  above(row, s) below(column, s)
//
// The lanes hold the rectangle's shorter side, so none is spent on padding spans, and no lanes need
// adding up. That side is transposed first, which a small rectangle would not repay.
#pragma once

#include <utility>
#include <vector>

#include "kernels/dense.hpp"

namespace loglin {

struct RuleCell {
  std::int32_t row, column, rule;
};

// Rows of values above and below the rules. Each holds n spans, and is `stride` long.
struct RuleSpans {
  const double *above, *below;
  Index stride, n;
};

class RuleBlock {
 public:
  static constexpr Index kLeast = 12;  // of rows, and of columns

  // cell(i, j) gives a RuleCell.
  template <class Cell>
  RuleBlock(Index n_rows, Index n_columns, Cell&& cell) : tall_(n_rows > n_columns) {
    for (Index i = 0; i < n_rows; ++i) (tall_ ? many_ : few_).push_back(cell(i, 0).row);
    for (Index j = 0; j < n_columns; ++j) (tall_ ? few_ : many_).push_back(cell(0, j).column);
    for (std::size_t i = 0; i < many_.size(); ++i)
      for (std::size_t j = 0; j < few_.size(); ++j)
        rules_.push_back((tall_ ? cell(i, j) : cell(j, i)).rule);
  }

  const std::vector<std::int32_t>& rules() const { return rules_; }
  Index n_sums() const { return many_.size() * padded(few_.size()); }

  void add(RuleSpans spans, double* sums, Buffer<double>& scratch) const {
    const Index n_few = few_.size(), n_many = many_.size(), width = padded(n_few);
    const double *few = tall_ ? spans.below : spans.above,
                 *many = tall_ ? spans.above : spans.below;
    double* turned = scratch.assign(spans.n * width, 0.0);
    for (Index j = 0; j < n_few; ++j)
      for (Index s = 0; s < spans.n; ++s) turned[s * width + j] = few[few_[j] * spans.stride + s];
    // Neighbouring rows are read where they lie, as many at a time as stay in the cache.
    for (Index i = 0, end; i < n_many; i = end) {
      for (end = i + 1; end < std::min(n_many, i + 32) && many_[end] == many_[end - 1] + 1;) ++end;
      multiply_add({many + many_[i] * spans.stride, spans.stride, 1}, turned, end - i, spans.n,
                   width, sums + i * width);
    }
  }

  // totals[rule] += scale * weight * sum, and clears the sums.
  void move(double* sums, const double* by_rule, double scale, double* totals) const {
    const std::int32_t* rule = rules_.data();
    for (std::size_t i = 0; i < many_.size(); ++i, sums += padded(few_.size()))
      for (std::size_t j = 0; j < few_.size(); ++j, ++rule)
        totals[*rule] += scale * (by_rule[*rule] * std::exchange(sums[j], 0.0));
  }

 private:
  bool tall_;
  std::vector<std::int32_t> few_, many_;  // the rows or the columns
  std::vector<std::int32_t> rules_;       // many x few
};

}  // namespace loglin
