// Joins a sentence's words, features, span scores and brackets into a chart's input.
#pragma once

#include <unordered_map>

#include "kernels/chart/span_features.hpp"

namespace loglin {

// Calls f(start, width) for each span of n words.
template <class F>
void for_spans(Index n, F&& f) {
  for (Index width = 1; width <= n; ++width)
    for (Index start = 0; start + width <= n; ++start) f(start, width);
}

// Where a span's values begin in a table of start x end x `depth`.
inline Index span_cell(Index n, Index start, Index width, Index depth) {
  return (start * (n + 1) + start + width) * depth;
}

// Makes each Sentence from the lexicon and the NodeScores.
class SentenceReader {
 public:
  SentenceReader(const Rules& rules, const Sentences& all, const NodeScores& scores)
      : rules_(rules), all_(all), scores_(scores), features_(rules.columns) {}

  const Sentence& read(Index i) {
    sentence_.read(rules_, all_, i);
    if (scores_.scorer) {
      const Index stride = padded(rules_.columns.n_tags + 2 * rules_.columns.n_phrases);
      double* rows = rows_.reserve(sentence_.n * stride);
      scores_.scorer->score(scores_.corpus, all_.starts[i], sentence_.n, rows);
      features_.score(all_.kinds + all_.starts[i], rows, stride, rules_.columns.type_scores,
                      sentence_);
    }
    if (scores_.spans) add_span_scores();
    if (Crossings::any(scores_, i)) forbid_crossing(i);
    return sentence_;
  }

 private:
  // Adds score(symbol, span) to the sentence's span scores. Symbols with the same `key` share a
  // row, and a negative key adds nothing.
  template <class Key, class Score>
  void add_scores(Key&& key, Score&& score) {
    std::vector<std::int32_t> columns(rules_.n_symbols, -1), examples;
    std::unordered_map<Index, std::int32_t> numbers;
    for (Index symbol = 0; symbol < rules_.n_symbols; ++symbol) {
      const Index earlier = sentence_.columns ? sentence_.columns[symbol] : -1;
      if (earlier < 0 && key(symbol) < 0) continue;
      const auto [at, fresh] =
          numbers.emplace((earlier + 1) << 32 | (key(symbol) + 1), numbers.size());
      if (fresh) examples.push_back(symbol);
      columns[symbol] = at->second;
    }
    table_.shape(sentence_.n, examples.size());
    std::fill_n(table_.block(1), table_.size(), -kInfinity);
    for_spans(sentence_.n, [&](Index start, Index width) {
      for (const Index symbol : examples) {
        table_.row(width, columns[symbol])[start] =
            sentence_.span_score(symbol, start, width) +
            (key(symbol) < 0 ? 0 : score(symbol, start, width));
      }
    });
    std::swap(table_, sentence_.spans), columns_.swap(columns);
    sentence_.columns = columns_.data();
  }

  void add_span_scores() {
    const auto label = [&](Index symbol) { return rules_.labels[symbol]; };
    add_scores(label, [&](Index symbol, Index start, Index width) {
      return scores_.spans[span_cell(sentence_.n, start, width, rules_.n_labels) + label(symbol)];
    });
  }

  // Intermediate nodes may cross a bracket, since they only stand for part of a long rule.
  void forbid_crossing(Index i) {
    const Crossings crosses(scores_, i, sentence_.n);
    add_scores(
        [&](Index symbol) { return std::min(rules_.labels[symbol], 0); },
        [&](Index, Index start, Index width) { return crosses(start, width) ? -kInfinity : 0; });
  }

  const Rules& rules_;
  const Sentences& all_;
  const NodeScores& scores_;
  Sentence sentence_;
  SpanFeatures features_;
  Buffer<double> rows_;
  std::vector<std::int32_t> columns_;
  SpanTable table_;
};

}  // namespace loglin
