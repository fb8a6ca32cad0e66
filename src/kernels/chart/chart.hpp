// The inside-outside algorithm for one sentence, in any semiring. With d the span factor of a node,
//
//   inside(A, i, j) = d(A, i, j) * (sum over A -> B C and k of  w inside(B, i, k) inside(C, k, j)
//                                   + sum over A -> B of  w inside(B, i, j) + the word's weight)
//
// The lanes of a vector hold spans of one width that start at neighbouring words, so sparse and
// dense grammars take the same path, with no branch on a cell's content. It costs n^3 / 6 for each
// pair of children and n^2 / 2 for each rule or hook; see grammar.hpp. It loses to a parser that
// lists each cell's symbols when nearly all cells are empty.
//
// With SumProduct, values are scaled by a factor for each word. A span's scale is the product of
// its words', so children's scales multiply to their parent's and the inner loops never see them.
#pragma once

#include "kernels/chart/grammar_scores.hpp"
#include "kernels/chart/sentence.hpp"

namespace loglin {

template <class Ring>
class Chart {
 public:
  static constexpr bool kScaled = std::is_same_v<Ring, SumProduct>;

  // Which outside values will be needed: none, those of nodes with a nonzero inside value, or all.
  enum Next { kNothing, kOutside, kEveryOutside };

  Chart(const Grammar& grammar, Worker& worker) : grammar(grammar), worker(worker) {}

  void use(const GrammarScores& scores) {
    weights = kScaled ? &scores.exps : &scores.logs;
    up_.ready = down_.ready = false;
  }

  // Converts a sentence's scores to the semiring. Returns false if they are out of its range.
  bool prepare(const Sentence& given);

  // Returns log Z, or NaN if scaling cannot keep the values in range. `floor` is added to every
  // sum, which makes the result an upper bound despite underflow.
  double run_inside(Next next, double floor = Ring::kZero);

  // Adds the rules' expected counts to `counts`, unless that is null. Z may be 0 only after
  // kEveryOutside.
  void run_outside(double* counts);

  double inside(Index symbol, Index start, Index width) const {
    return inside_.row(width, symbol)[start];
  }

  // The outside value divided by Z: the derivative of log Z in the sum that d multiplies.
  double outside(Index symbol, Index start, Index width) const {
    return outside_.row(width, symbol)[start];
  }

  // The expected number of nodes, for a vector of spans.
  Vec marginals(Index symbol, Index start, Index width) const {
    const Vec d = factors(width).template at<Ring>(symbol, inside_.stride(width), start);
    const Vec below = Ring::over(load(inside_.row(width, symbol) + start),
                                 d != Ring::kZero ? d : splat(Ring::kOne));
    return Ring::number(Ring::times(below, load(outside_.row(width, symbol) + start)));
  }

  double leaf_marginal(Index k) const {
    const Leaf& leaf = sentence->leaves[k];
    return Ring::number(Ring::times(leaf_values[k], outside(leaf.symbol, leaf.position, 1)));
  }

  // The widths of the left child at which both children are possible somewhere.
  std::pair<Index, Index> splits(Index left, Index right, Index width) const {
    return {std::max<Index>(widths_[left].least, width - widths_[right].most),
            std::min<Index>(widths_[left].most, width - widths_[right].least)};
  }

  const Grammar& grammar;
  Worker& worker;
  const RuleWeights* weights = nullptr;
  const Sentence* sentence = nullptr;
  std::vector<double> leaf_values;
  std::vector<double> log_scales;  // for each word, the log of what its values were divided by

 private:
  struct Widths {
    std::int32_t least, most;
  };
  struct LiveHook {
    std::int32_t hook, parent, child, tag_first;
  };

  SpanFactors factors(Index width) const {
    if (!sentence->columns) return {};
    return {sentence->columns, (kScaled ? factors_ : sentence->spans).block(width)};
  }
  double* pair_block(Index width) { return pairs_.block(next_ == kNothing ? 1 : width); }
  Index n_live(Index width) const { return width == 2 ? live_.size() : n_phrase_hooks_; }

  bool possible(Index symbol, Index least, Index most) const {
    return widths_[symbol].least <= most && widths_[symbol].most >= least;
  }

  void make_hooks(double floor);
  template <int Splits>
  const Vec* pack_lefts(Index width, Index k);
  template <int Splits>
  __attribute__((noinline)) void inside_pairs(Index width, Index k);
  template <int Width>
  __attribute__((noinline)) void inside_hooks(Index width, Index at);
  template <int Splits>
  __attribute__((noinline)) void outside_pairs(Index width, Index k);
  template <int Width>
  __attribute__((noinline)) void outside_hooks(Index width, Index at);
  double finish(Index width, double floor);
  void rescale(Index width, double top, double floor);

  Next next_ = kNothing;
  SpanTable inside_, outside_, pairs_, factors_;
  Buffer<double> hooks_, hook_gradients_, pair_gradients_;
  Buffer<Vec> lefts_, left_gradients_;  // for a few splits: vector of spans x left child x split
  std::vector<Widths> widths_;          // at which each symbol has been possible
  std::vector<LiveHook> live_;  // nonzero for some word; those whose child is a tag come last
  Index n_phrase_hooks_ = 0;
  std::vector<double> maxima_;  // the largest value of each width
  Closure::Work up_, down_;
};

extern template class Chart<SumProduct>;
extern template class Chart<MaxSum>;
extern template class Chart<LogSum>;

}  // namespace loglin
