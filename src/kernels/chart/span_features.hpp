// A TreeCRF's scores for the nodes of a sentence, and the transpose, which turns marginals into
// expected feature counts.
//
//   score(A, i, j) = first[i][A] + last[j - 1][A] + sum over the span's types t of weight[t][A]
//
// So words are looked up once each, not once a span. A span has one type from each of three groups,
// in the order of SPAN_TYPES in loglin_core/features/spans.py: its length, the shapes of its first
// and last word, and what lies within it.
#pragma once

#include <array>

#include "kernels/chart/sums.hpp"
#include "support/vector_math.hpp"

namespace loglin {

class SpanFeatures {
 public:
  explicit SpanFeatures(const NodeColumns& columns)
      : columns_(columns), n_phrases_(columns.n_phrases) {}

  // `rows` are the words' scores, `stride` apart.
  void score(const std::int32_t* kinds, const double* rows, Index stride, const double* type_scores,
             Sentence& sentence) {
    for (Leaf& leaf : sentence.leaves)
      if (const Index tag = columns_.tags[leaf.symbol]; tag >= 0)
        leaf.score += rows[leaf.position * stride + tag];
    if (!n_phrases_) return;
    const Index n = sentence.n;
    begin(kinds, n);
    sentence.columns = columns_.phrases;
    sentence.spans.shape(n, n_phrases_);
    double* sum = sum_.reserve(n_phrases_);
    for (Index width = 1; width <= n; ++width) {
      const Index step = sentence.spans.stride(width);
      double* block = sentence.spans.block(width);
      for (Index i = 0; i + width <= n; ++i) {
        const auto [first, last, length, edges, within] =
            terms(rows, stride, type_scores, i, width);
        for (Index c = 0; c < n_phrases_; ++c)
          sum[c] = first[c] + last[c] + length[c] + edges[c] + within[c];
        for (Index c = 0; c < n_phrases_; ++c) block[c * step + i] = sum[c];
      }
      for (Index i = n - width + 1; i < step; ++i)
        for (Index c = 0; c < n_phrases_; ++c) block[c * step + i] = -kInfinity;
    }
  }

  // Adds the expected parts of the sentence that was scored last.
  template <class Ring>
  void add_expected(const Chart<Ring>& chart, double scale, double* rows, Index stride,
                    double* types) {
    const Sentence& sentence = *chart.sentence;
    for (std::size_t k = 0; k < sentence.leaves.size(); ++k)
      if (const Index tag = columns_.tags[sentence.leaves[k].symbol]; tag >= 0)
        rows[sentence.leaves[k].position * stride + tag] += scale * chart.leaf_marginal(k);
    if (!n_phrases_) return;
    sum_marginals(chart, columns_.phrases, n_phrases_, marginals_);
    double* share = sum_.reserve(n_phrases_);
    for (Index width = 1; width <= sentence.n; ++width) {
      const Index step = marginals_.stride(width);
      const double* block = marginals_.block(width);
      for (Index i = 0; i + width <= sentence.n; ++i) {
        for (Index c = 0; c < n_phrases_; ++c) share[c] = block[c * step + i];
        for (double* to : terms(rows, stride, types, i, width))
          add_scaled(scale, share, n_phrases_, to);
      }
    }
  }

  // Calls f(cell) for each cell of the rows and types that scores one node. Call `begin` first.
  template <class Number, class F>
  void for_cells(Index symbol, bool is_leaf, Index start, Index end, Number* rows, Index stride,
                 Number* types, F&& f) const {
    if (is_leaf && columns_.tags[symbol] >= 0) f(rows[start * stride + columns_.tags[symbol]]);
    if (columns_.phrases[symbol] < 0) return;
    for (Number* row : terms(rows, stride, types, start, end - start))
      f(row[columns_.phrases[symbol]]);
  }

  void begin(const std::int32_t* kinds, Index n) {
    kinds_ = kinds;
    before_.assign(n + 1, {});
    for (Index t = 0; t < n; ++t) before_[t + 1] = before_[t], ++before_[t + 1][kinds[t]];
  }

 private:
  template <class Number>
  std::array<Number*, 5> terms(Number* rows, Index stride, Number* types, Index i,
                               Index width) const {
    const Index j = i + width;
    const Index length =
        width <= 5 ? width - 1 : 5 + (width > 7) + (width > 10) + (width > 15) + (width > 22);
    const auto edge = [&](Index t) { return std::min<Index>(kinds_[t], kMark); };
    const auto count = [&](WordKind kind) { return before_[j][kind] - before_[i][kind]; };
    const bool unpaired = count(kOpening) != count(kClosing) || count(kQuote) % 2;
    const Index within = 4 * std::min(count(kComma), 2) + 2 * unpaired + !count(kLower);
    rows += columns_.n_tags;
    return {rows + i * stride, rows + (j - 1) * stride + n_phrases_, types + length * n_phrases_,
            types + (kLengthTypes + 5 * edge(i) + edge(j - 1)) * n_phrases_,
            types + (kLengthTypes + kEdgeTypes + within) * n_phrases_};
  }

  const NodeColumns columns_;
  const Index n_phrases_;
  const std::int32_t* kinds_ = nullptr;
  std::vector<std::array<std::int32_t, kWordKinds>>
      before_;  // how many of each kind precede a word
  SpanTable marginals_;
  Buffer<double> sum_;
};

}  // namespace loglin
