// The softmax over one row's labels, with weights and counts in single precision.
//
// With many labels nearly all the time goes into moving rows of weights to and from memory, which
// floats halve. The softmax itself, and the sums for the intercepts, stay in double precision.
#pragma once

#include "kernels/logistic.hpp"
#include "kernels/softmax.hpp"
#include "problems/choice_problem.hpp"

namespace loglin {

// Each example is one row with one gold label or one set of them, and there are no fixed scores.
class SingleChoiceWorkspace final : public Workspace<float> {
 public:
  SingleChoiceWorkspace(const ChoiceProblem& problem, const FeatureBlocks<float>& blocks,
                        Worker& worker)
      : Workspace(problem, blocks, worker),
        choices_(problem),
        n_labels_(problem.examples.n_labels()),
        stride_(blocks[0].stride),
        n_intercepts_(problem.has_intercepts() ? stride_ : 0),
        probabilities_(padded(stride_), 0.0),
        observed_(padded(stride_), 0.0) {}

  double accumulate(Index first, Index last, const float* packed,
                    FeatureSums<float>* sums) override {
    std::vector<double> totals(sums ? stride_ : 0);
    const Index batch = problem_.examples.blocks[0].corpus.n_dense ? 64 : 1;
    double loss = 0;
    for (Index i = first; i < last; i += batch) {
      const Index n = std::min(batch, last - i);
      float* cells = cells_.reserve(n * stride_);
      score_rows(i, n, {packed}, cells);
      for (Index r = 0; r < n; ++r) {
        float* row = cells + r * stride_;
        const Index gold = problem_.examples.gold.codes[i + r];
        const double weight = problem_.weight(i + r);
        double* p = widened(row);
        if (choices_.multilabel) {
          loss += weight * infer_labels(i + r, p);
        } else {
          loss +=
              weight * ((sums ? softmax(p, n_labels_, p) : log_sum_exp(p, n_labels_)) - row[gold]);
        }
        if (!sums) continue;
        for (Index j = 0; j < n_labels_; ++j) p[j] *= weight * sums->terms.expected;
        if (choices_.multilabel) {
          add_scaled(weight * sums->terms.observed, observed_.data(), n_labels_, p);
        } else {
          p[gold] += weight * sums->terms.observed;
        }
        add_scaled(1, p, n_labels_, totals.data()), narrow_into(row);
      }
      if (!sums) continue;
      blocks_[0].add(i, n, cells, 1, sums->target, scratch_);
      sums->note_rows(n);
    }
    for (Index j = 0; sums && j < n_intercepts_; ++j)
      sums->target.packed[blocks_.n_penalized + j] += static_cast<float>(totals[j]);
    return loss;
  }

  void score(Index i, Weights<float> w, bool, float* scores) override {
    score_rows(i, 1, w, scores);
  }

  void expectations(Index i, const float* scores, float* observed, float* expected) override {
    if (choices_.multilabel) {
      infer_labels(i, widened(scores));
      std::copy_n(observed_.data(), stride_, observed);
    } else {
      softmax(widened(scores), n_labels_, probabilities_.data());
      std::fill_n(observed, stride_, 0.0f);
      observed[problem_.examples.gold.codes[i]] = 1;
    }
    narrow_into(expected);
  }

  double divergence(Index i, const float* p, const float* difference) const override {
    return choices_.multilabel ? bernoulli_divergence(p, difference, stride_)
                               : Workspace::divergence(i, p, difference);
  }

  void add(Index i, const float* counts, Step step, float* packed) override {
    Target<float> target = Target<float>::weights(packed);
    if (rates) target.rates = rates->of_block(0);
    blocks_[0].add(i, 1, counts, static_cast<float>(step.weights), target, scratch_);
    add_row(static_cast<float>(step.intercepts), counts, packed + blocks_.n_penalized);
  }

  void diagonal(Index i, Step step, float* out) override {
    const double value = step.weights * squared_norm(i, 0) + (n_intercepts_ > 0) * step.intercepts;
    std::fill_n(out, stride_, static_cast<float>(value));
  }

 private:
  // Turns the scores of a row with several labels into probabilities, and returns its loss.
  double infer_labels(Index i, double* scores) {
    return independent_labels(scores, choices_.labels_of(i), n_labels_, observed_.data(), scores);
  }

  void score_rows(Index first, Index n, Weights<float> w, float* scores) {
    blocks_[0].score(first, n, w, scores, scratch_);
    for (Index r = 0; r < n; ++r) add_row(1, w.packed + blocks_.n_penalized, scores + r * stride_);
    worker_.tick(problem_.work[first + n] - problem_.work[first]);
  }

  // to += scale * from, if there are intercepts.
  void add_row(float scale, const float* from, float* to) const {
    for (Index j = 0; j < n_intercepts_; j += kWide<float>) add_to(to + j, scale * load(from + j));
  }

  double* widened(const float* scores) {
    std::copy_n(scores, n_labels_, probabilities_.data());
    return probabilities_.data();
  }

  // Subnormal floats would slow down every product that they enter.
  void narrow_into(float* out) const {
    const double* p = probabilities_.data();
    for (Index j = 0; j < stride_; ++j) out[j] = static_cast<float>(p[j]);
    for (Index j = 0; j < stride_; j += kWide<float>)
      store(out + j, abs(load(out + j)) > 1e-25f ? load(out + j) : Singles{});
  }

  const ChoiceProblem& choices_;
  const Index n_labels_, stride_, n_intercepts_;  // the last counts their padding too
  Buffer<double> probabilities_, observed_;       // their padding stays 0
  Buffer<float> cells_;                           // a batch's rows
};

}  // namespace loglin
