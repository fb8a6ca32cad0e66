// A sparse matrix whose cells are rules, applied to rows that hold a value for each of many spans.
//
// Four or two rows with the same columns share their loads, so a dense grammar runs as a matrix
// product. Many such rows make a block, whose counts are a matrix product too.
#pragma once

#include <tuple>
#include <vector>

#include "kernels/chart/rule_block.hpp"

namespace loglin {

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
    bool in_block = false;
    for (Index r = 0, end = 0, n = rows.size(); r < n;) {
      if (r == end) {
        while (end < n && alike(rows[r], rows[end])) ++end;
        in_block = std::min(end - r, rows[r].size()) >= RuleBlock::kLeast;
        if (in_block)
          blocks_.emplace_back(end - r, rows[r].size(),
                               [&](Index i, Index j) { return rows[r + i].first[j]; });
      }
      const int height = end - r >= kTall ? kTall : end - r >= 2 && rows[r].size() >= 32 ? 2 : 1;
      Group group{{}, rows[r].size(), static_cast<Index>(columns_.size()), size(), in_block};
      for (int i = 0; i < height; ++i) group.rows[i] = rows[r + i].first->row;
      for (Index k = 0; k < group.size; ++k) {
        columns_.push_back(rows[r].first[k].column);
        for (int i = 0; i < height; ++i) rules_.push_back(rows[r + i].first[k].rule);
      }
      (height == 1 ? single_ : height == 2 ? double_ : tall_).push_back(group);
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
      multiply_tile<Ring, 2, width>(double_, weights, in + at, stride, out + at);
      multiply_tile<Ring, 1, width>(single_, weights, in + at, stride, out + at);
    });
  }

  const std::vector<RuleBlock>& blocks() const { return blocks_; }

  // counts[rule] += weight * (above[row] . below[column]), for the cells of rows that have company,
  // but only if asked for those in blocks. Taking all spans in one call keeps the sums in
  // registers.
  template <class Ring>
  void count_together(const double* weights, const std::vector<RuleSpans>& spans, bool blocks,
                      double* counts) const {
    for (const Group& group : tall_)
      if (blocks || !group.in_block) count_group<Ring, kTall>(group, weights, spans, counts);
    for (const Group& group : double_)
      if (blocks || !group.in_block) count_group<Ring, 2>(group, weights, spans, counts);
  }

  // The same for the other rows.
  template <class Ring>
  void count_apart(const double* weights, RuleSpans spans, bool blocks, double* counts) const {
    const auto [above, below, stride, n] = spans;
    for (const Group& group : single_) {
      if (group.in_block && !blocks) continue;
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
    bool in_block;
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

  template <class Ring, int Height>
  __attribute__((noinline)) void count_group(const Group group, const double* weights,
                                             const std::vector<RuleSpans>& spans,
                                             double* counts) const {
    constexpr int kColumns = std::is_same_v<Ring, SumProduct> ? 3 : 1;
    for (Index k = 0; k < group.size; k += kColumns) {
      // Past the last column, that one is taken again and not counted.
      Index columns[kColumns];
      LOGLIN_UNROLL
      for (int j = 0; j < kColumns; ++j)
        columns[j] = columns_[group.first + std::min(k + j, group.size - 1)];
      Vec sum[kColumns][kTall];
      LOGLIN_UNROLL
      for (int j = 0; j < kColumns * kTall; ++j) sum[j / kTall][j % kTall] = splat(Ring::kZero);
      for (const auto [above, below, stride, n] : spans) {
        for (Index at = 0; at < stride; at += kLanes) {
          Vec right[kColumns];
          LOGLIN_UNROLL
          for (int j = 0; j < kColumns; ++j) right[j] = load(below + columns[j] * stride + at);
          LOGLIN_UNROLL
          for (int i = 0; i < Height; ++i) {
            const Vec left = load(above + group.rows[i] * stride + at);
            LOGLIN_UNROLL
            for (int j = 0; j < kColumns; ++j)
              sum[j][i] = plus_times<Ring>(sum[j][i], left, right[j]);
          }
        }
      }
      LOGLIN_UNROLL
      for (int j = 0; j < kColumns; ++j) {
        if (k + j >= group.size) break;
        const Index cell = group.first_cell + (k + j) * Height;
        double totals[kTall];
        plus_lanes_of_four<Ring>(sum[j], totals);
        LOGLIN_UNROLL
        for (int i = 0; i < Height; ++i)
          counts[rules_[cell + i]] += Ring::number(Ring::times(weights[cell + i], totals[i]));
      }
    }
  }

  std::vector<Group> tall_, double_, single_;
  std::vector<RuleBlock> blocks_;
  std::vector<std::int32_t> columns_, rules_;
};

}  // namespace loglin
