// A sparse matrix whose cells are rules, applied to rows that hold a value for each of many spans.
//
// Four rows with the same columns share their loads, so a dense grammar runs as a matrix product.
#pragma once

#include <tuple>
#include <vector>

#include "kernels/semirings.hpp"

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
  void multiply(const double* weights, const double* in, Index stride, double* out) const {
    for_ring_tiles<Ring, 3>(stride, [&](auto width, Index at) {
      multiply_tile<Ring, kTall, width>(tall_, weights, in + at, stride, out + at);
    });
    for_ring_tiles<Ring, 6>(stride, [&](auto width, Index at) {
      multiply_tile<Ring, 1, width>(single_, weights, in + at, stride, out + at);
    });
  }

  // counts[rule] += weight * (above[row] . below[column]) for each cell.
  template <class Ring>
  void count(const double* weights, const double* above, const double* below, Index stride,
             double* counts) const {
    for (const Group& group : tall_) count_tall<Ring>(group, weights, above, below, stride, counts);
    for (const Group& group : single_) {
      const double* row = above + group.rows[0] * stride;
      for (Index k = 0, cell = group.first_cell; k < group.size; ++k, ++cell) {
        const double sum = inner<Ring>(row, below + columns_[group.first + k] * stride, stride);
        counts[rules_[cell]] += Ring::number(Ring::times(weights[cell], sum));
      }
    }
  }

 private:
  static constexpr int kTall = 4;
  struct Group {
    std::int32_t rows[kTall];
    Index size, first, first_cell;  // its number of columns, and where they and its cells begin
  };

  template <class Ring, int Height, int Width>
  __attribute__((noinline)) void multiply_tile(const std::vector<Group>& groups,
                                               const double* weights, const double* in,
                                               Index stride, double* out) const {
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
  LOGLIN_INLINE void count_tall(const Group& group, const double* weights, const double* above,
                                const double* below, Index stride, double* counts) const {
    const double* rows[kTall];
    for (int i = 0; i < kTall; ++i) rows[i] = above + group.rows[i] * stride;
    for (Index k = 0, cell = group.first_cell; k < group.size; ++k, cell += kTall) {
      const double* from = below + columns_[group.first + k] * stride;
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

  std::vector<Group> tall_, single_;
  std::vector<std::int32_t> columns_, rules_;
};

}  // namespace loglin
