// A chart's input for one sentence, and the layout of tables over its spans.
#pragma once

#include "grammar_records.hpp"
#include "support/simd.hpp"

namespace loglin {

// Width by width; within a width, row by row; within a row, by start, padded to whole vectors.
class SpanTable {
 public:
  // Allocates the table, with one extra vector at the end. Earlier contents are lost.
  void shape(Index n_words, Index rows) {
    n_ = n_words, n_rows = rows;
    starts_.assign(n_ + 2, 0);
    for (Index width = 1; width <= n_; ++width) starts_[width + 1] = starts_[width] + size(width);
    values_.reserve(size() + kLanes);
  }

  Index stride(Index width) const { return padded(n_ - width + 1); }
  Index size(Index width) const { return n_rows * stride(width); }
  Index size() const { return starts_.back(); }
  double* block(Index width) { return values_.data() + starts_[width]; }
  const double* block(Index width) const { return values_.data() + starts_[width]; }
  double* row(Index width, Index r) { return block(width) + r * stride(width); }
  const double* row(Index width, Index r) const { return block(width) + r * stride(width); }

  Index n_rows = 0;

 private:
  Index n_ = 0;
  std::vector<Index> starts_;
  Buffer<double> values_;
};

// The spans of sentence i that cross one of its given brackets.
class Crossings {
 public:
  static bool any(const NodeScores& given, Index i) {
    return given.brackets && given.bracket_starts[i] < given.bracket_starts[i + 1];
  }

  Crossings(const NodeScores& given, Index i, Index n) : step_(n + 1) {
    if (!any(given, i)) return;
    crosses_.resize(step_ * step_);
    for (Index b = given.bracket_starts[i]; b < given.bracket_starts[i + 1]; ++b) {
      const Index open = given.brackets[2 * b],
                  close = std::min<Index>(given.brackets[2 * b + 1], n);
      for (Index within = open + 1; within < close; ++within) {
        for (Index start = 0; start < open; ++start) crosses_[start * step_ + within] = true;
        for (Index end = close + 1; end <= n; ++end) crosses_[within * step_ + end] = true;
      }
    }
  }

  bool operator()(Index start, Index width) const {
    return !crosses_.empty() && crosses_[start * step_ + start + width];
  }

 private:
  Index step_;
  std::vector<bool> crosses_;
};

// A lexical rule that applies at one position.
struct Leaf {
  std::int32_t position, symbol;
  Index pair;  // in the lexicon
  double score;
};

struct Sentence {
  // Takes the leaves from the lexicon, and has no span scores.
  void read(const Rules& rules, const Sentences& all, Index i) {
    n = all.starts[i + 1] - all.starts[i], columns = nullptr;
    leaves.clear(), leaf_starts.assign(1, 0);
    for (std::int32_t t = 0; t < n; ++t) {
      const Index word = all.words[all.starts[i] + t];
      for (Index k = 0; word >= 0 && k < rules.lexicon.count(word); ++k) {
        const Index pair = rules.lexicon.first(word) + k;
        const auto symbol = static_cast<std::int32_t>(rules.lexicon.label(pair));
        if (rules.word_scores[pair] > -kInfinity)
          leaves.push_back({t, symbol, pair, rules.word_scores[pair]});
      }
      leaf_starts.push_back(leaves.size());
    }
  }

  double leaf_score(Index symbol, Index position) const {
    for (Index k = leaf_starts[position]; k < leaf_starts[position + 1]; ++k)
      if (leaves[k].symbol == symbol) return leaves[k].score;
    return -kInfinity;
  }

  // The score of a node in addition to that of its rule.
  double span_score(Index symbol, Index start, Index width) const {
    return columns && columns[symbol] >= 0 ? spans.row(width, columns[symbol])[start] : 0;
  }

  Index n;
  std::vector<Leaf> leaves;        // by position
  std::vector<Index> leaf_starts;  // n + 1
  const std::int32_t* columns;     // each symbol's row of `spans` or -1; null if there are none
  SpanTable spans;                 // its padding holds -inf
};

}  // namespace loglin
