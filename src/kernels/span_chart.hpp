// Distributions over all binary trees of a sentence, in which each node has a score for each label.
#pragma once

#include "support/threads.hpp"

namespace loglin {

// A padded batch. Its arrays of spans are sentence x (n_words + 1) x (n_words + 1), by start and
// end. A span is real if its first and last words are; the real words are joined in order.
struct SpanScores {
  Index n_sentences, n_words, n_labels;
  const std::uint8_t* mask;  // sentence x n_words: which words are real
  const void* scores;        // span x label
  bool is_single;            // whether those are floats; directions and gradients are as they are
};

// It keeps a copy of the real spans' scores, and their inside weights. Only `log_partition` may be
// called if one of those is NaN. `entropy` and `trees` need them all to be finite.
class SpanCharts {
 public:
  virtual ~SpanCharts() = default;

  // NaN for a sentence with a score that is NaN or too large.
  virtual void log_partition(double* out) const = 0;

  virtual void entropy(double* out, Threads threads) const = 0;

  // Writes the gradient of the sum over the sentences of
  //   weight * log Z + entropy weight * entropy + direction . marginals.
  // The last two may be null. A direction is ignored where the marginal is 0, and a sentence
  // without a tree gets zeros.
  virtual void gradient(const double* weights, const double* entropy_weights, const void* direction,
                        void* out, Threads threads) const = 0;

  // Writes the labels of the nodes of n trees, the best or else samples, to n x span.
  virtual void trees(Index n, bool best, std::uint64_t seed, Index* labels,
                     Threads threads) const = 0;

  // Takes n x span labels, negative where there is no node. Writes n x sentence log probabilities,
  // NaN where the nodes are no binary tree, and to n x sentence x (2 n_words) where the nodes'
  // scores lie.
  virtual void log_probability(Index n, const Index* labels, double* out, Index* cells,
                               Threads threads) const = 0;
};

SpanCharts* new_span_charts(const SpanScores& scores, Threads threads);

}  // namespace loglin
