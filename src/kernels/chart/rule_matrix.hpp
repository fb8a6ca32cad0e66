// A sparse matrix whose cells are rules, applied to rows that hold a value for each of many spans.
//
// Four rows with the same columns share their loads, so a dense grammar runs as a matrix product.
// The products are defined in rule_products.hpp.
#pragma once

#include <tuple>
#include <vector>

#include "support/basics.hpp"

namespace loglin {

struct RuleCell {
  std::int32_t row, column, rule;
};

inline std::vector<RuleCell> transposed(std::vector<RuleCell> cells) {
  for (RuleCell& cell : cells) std::swap(cell.row, cell.column);
  return cells;
}

class RuleMatrix {
 public:
  RuleMatrix() = default;

  explicit RuleMatrix(std::vector<RuleCell> cells) {
    std::sort(cells.begin(), cells.end(), [](const RuleCell& a, const RuleCell& b) {
      return std::tie(a.row, a.column, a.rule) < std::tie(b.row, b.column, b.rule);
    });
    struct Row {
      const RuleCell *first, *last;
      Index size() const { return last - first; }
    };
    std::vector<Row> rows;
    for (const RuleCell& cell : cells) {
      if (rows.empty() || rows.back().first->row != cell.row) rows.push_back({&cell, &cell});
      ++rows.back().last;
    }
    // By length, so that the branch that ends a row is predicted.
    std::stable_sort(rows.begin(), rows.end(), [](Row a, Row b) { return a.size() < b.size(); });
    const auto alike = [](Row a, Row b) {
      return std::equal(a.first, a.last, b.first, b.last,
                        [](const RuleCell& x, const RuleCell& y) { return x.column == y.column; });
    };
    for (std::size_t r = 0; r < rows.size();) {
      int height = 1;
      while (height < kTall && r + height < rows.size() && alike(rows[r], rows[r + height]))
        ++height;
      if (height < kTall) height = 1;
      Group group{{}, rows[r].size(), static_cast<Index>(columns_.size()), size()};
      for (int i = 0; i < height; ++i) group.rows[i] = rows[r + i].first->row;
      for (Index k = 0; k < group.size; ++k) {
        columns_.push_back(rows[r].first[k].column);
        for (int i = 0; i < height; ++i) rules_.push_back(rows[r + i].first[k].rule);
      }
      (height == 1 ? single_ : tall_).push_back(group);
      r += height;
    }
  }

  Index size() const { return static_cast<Index>(rules_.size()); }

  // The rules' weights, in the order in which `multiply` reads them.
  void arrange(const double* by_rule, std::vector<double>& weights) const {
    weights.resize(size());
    for (Index k = 0; k < size(); ++k) weights[k] = by_rule[rules_[k]];
  }

  // out[row] += weight * in[column] for each cell. Rows hold `stride` values.
  template <class Ring>
  void multiply(const double* weights, const double* in, Index stride, double* out) const;

  // counts[rule] += weight * (outside[row] . below[column]) for each cell.
  template <class Ring>
  void count(const double* weights, const double* outside, const double* inside, Index stride,
             double* counts) const;

 private:
  static constexpr int kTall = 4;
  struct Group {
    std::int32_t rows[kTall];
    Index size, first, first_cell;  // its number of columns, and where they and its cells begin
  };

  template <class Ring, int Height, int Width>
  __attribute__((noinline)) void multiply_tile(const std::vector<Group>& groups,
                                               const double* weights, const double* in,
                                               Index stride, double* out) const;

  template <class Ring>
  void count_tall(const Group& group, const double* weights, const double* outside,
                  const double* inside, Index stride, double* counts) const;

  std::vector<Group> tall_, single_;
  std::vector<std::int32_t> columns_, rules_;
};

}  // namespace loglin
