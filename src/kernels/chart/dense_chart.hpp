// Log Z and expected counts for a DenseGrammar, all in matrix products whose lanes hold symbols.
//
// The sums are those of Chart, by pairs and hooks. Products that depend on single words are batched
// over several sentences, since their rules are too many to stay in the cache.
#pragma once

#include "kernels/chart/dense_grammar.hpp"
#include "kernels/chart/sentence.hpp"
#include "kernels/dense.hpp"

namespace loglin {

class DenseChart {
 public:
  DenseChart(const DenseGrammar& dense, Worker& worker) : g_(dense), worker_(worker) {}

  // Writes log Z for sentences [first, last), and adds to `counts` unless it is null. Returns the
  // sentences that need the general Chart, because their length or weight is extreme or their
  // scaled Z is too small to be accurate.
  std::vector<Index> run(const Sentences& all, const NodeScores& given, Index first, Index last,
                         const ChartOutputs& out, double* counts);

 private:
  // A set of spans whose pairs of children are summed over the split points.
  struct SpanGroup {
    const RuleTensor& rules;
    Index n, step;  // from one span's children to the next one's
    double *left, *right;
    Index n_splits, left_step, right_step;
    Index gradient_offset;  // from a child's value to its derivative
  };

  struct BatchItem {
    Index number, first_word;
    Sentence sentence;
    std::vector<double> leaves;  // scaled
    double log_scale;
  };

  void begin_batch();
  void end_batch(double* counts);
  double run_inside(const BatchItem& item, const Crossings& crosses);
  void run_outside(const BatchItem& item, const Crossings& crosses, double derivative,
                   double* counts);
  void zero_crossing(const Crossings& crosses, Index n, Index width, double* spans) const;
  template <class Use>
  void for_pairs(const SpanGroup& spans, Use&& use);
  void forward(const SpanGroup& spans, double* parents);
  void backward(const SpanGroup& spans, const double* outside);
  SpanGroup phrase_spans(Index n, Index width);
  SpanGroup tag_spans();

  double* inside(Index start, Index width) { return &chart_[(width * rows_ + start) * g_.stride]; }
  double* outside(Index start, Index width) { return inside(start, width) + chart_size_; }
  // The hook of a word that is first or last in a span: a matrix of the other child by the parent.
  double* hook(Index word, bool last) {
    return &hooks_[word * hook_step() + last * g_.n_phrases * g_.stride];
  }
  // The extra vector avoids cache conflicts between the words.
  Index hook_step() const { return 2 * g_.n_phrases * g_.stride + kLanes; }
  Index tags_size() const { return n_words_ * padded(g_.n_tags); }

  const DenseGrammar& g_;
  Worker& worker_;
  std::vector<BatchItem> batch_;
  Index n_words_ = 0, rows_ = 0, chart_size_ = 0;
  // In the first two buffers, derivatives are stored after the values. In the others they overwrite
  // them.
  Buffer<double> chart_, tags_;
  Buffer<double> hooks_, tag_pairs_, pairs_;  // `tag_pairs_` holds the spans of two tags
  Buffer<double> derivatives_;                // of log Z in the rules' weights
};

}  // namespace loglin
