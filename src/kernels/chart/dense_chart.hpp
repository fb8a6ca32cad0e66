// Log Z and expected counts for a DenseGrammar, all in matrix products whose lanes hold symbols.
//
// It sums what Chart does, by pairs and hooks. What depends on single words is done for several
// sentences at once, since those rules are too many to stay in the cache.
#pragma once

#include "kernels/chart/dense_grammar.hpp"
#include "kernels/chart/sentence.hpp"
#include "kernels/dense.hpp"

namespace loglin {

class DenseChart {
 public:
  DenseChart(const DenseGrammar& dense, Worker& worker) : g_(dense), worker_(worker) {}

  // Writes log Z for sentences [first, last), and adds to `counts` unless it is null. Returns those
  // that it left out, because their weight is extreme or their Z too small to be trusted.
  std::vector<Index> run(const Sentences& all, const NodeScores& given, Index first, Index last,
                         const ChartOutputs& out, double* counts);

 private:
  // Spans whose children are summed over their splits, pair by pair.
  struct Joins {
    const RuleTensor& rules;
    Index n, step;  // from one span's children to the next one's
    double *left, *right;
    Index n_splits, left_step, right_step;
    Index mirror;  // from a child's value to its derivative
  };

  struct Member {
    Index number, first_word;
    Sentence sentence;
    std::vector<double> leaves;  // scaled
    double log_scale;
  };

  void begin_batch();
  void end_batch(double* counts);
  double run_inside(const Member& member, const Crossings& crosses);
  void run_outside(const Member& member, const Crossings& crosses, double derivative,
                   double* counts);
  void clear(const Crossings& crosses, Index n, Index width, double* spans) const;
  template <class Use>
  void for_pairs(const Joins& joins, Use&& use);
  void join(const Joins& joins, double* parents);
  void part(const Joins& joins, const double* above);
  Joins phrase_joins(Index n, Index width);
  Joins tag_joins();

  double* inside(Index start, Index width) { return &chart_[(width * rows_ + start) * g_.stride]; }
  double* above(Index start, Index width) { return inside(start, width) + chart_size_; }
  // For a word as the first or the last of a span: the other child x the parent.
  double* hook(Index word, bool last) {
    return &hooks_[word * hook_step() + last * g_.n_phrases * g_.stride];
  }
  // The spare vector spreads the words over the sets of the cache.
  Index hook_step() const { return 2 * g_.n_phrases * g_.stride + kLanes; }
  Index tags_size() const { return n_words_ * padded(g_.n_tags); }

  const DenseGrammar& g_;
  Worker& worker_;
  std::vector<Member> batch_;
  Index n_words_ = 0, rows_ = 0, chart_size_ = 0;
  // Derivatives follow the values in the first two, and replace them in the others.
  Buffer<double> chart_, tags_;
  Buffer<double> hooks_, twos_, pairs_;  // `twos_` holds the spans of two tags
  Buffer<double> derivatives_;           // in the rules' weights
};

}  // namespace loglin
