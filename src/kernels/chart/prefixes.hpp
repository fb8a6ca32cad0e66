// Prefix probabilities: the weight of all sentences that begin with the first j words (after
// Stolcke, 1995).
//
// predicted(A, j) is the weight of all that can surround a node A that starts at word j, given the
// words before it, with anything at all to its right:
//
//   predicted(C, j) += predicted(A, i) w inside(B, i, j)    for A -> B C and i < j
//   predicted(B, j) += predicted(A, j) w mass(C)            for A -> B C, and likewise for A -> B
//
// The second line is a closure over left corners. It costs n^2 / 2 for each rule.
#pragma once

#include "kernels/chart/chart.hpp"

namespace loglin {

class Prefixes {
 public:
  Prefixes(const Grammar& grammar, const double* log_masses)
      : grammar_(grammar), log_masses_(log_masses) {
    std::vector<RuleCell> steps;
    for (const auto& rules : grammar.rules_of)
      for (const std::int32_t r : rules)
        steps.push_back({grammar.rule(r).left, grammar.rule(r).parent, r});
    corners_ = Closure(grammar.n_symbols, std::move(steps));
  }

  template <class Ring>
  void run(const Chart<Ring>& chart, double* out) {
    const Sentence& sentence = *chart.sentence;
    const Index n_symbols = grammar_.n_symbols, stride = padded(sentence.n);
    Closure::Work& work = work_[chart.kScaled];
    const double* weights = corner_weights(chart);
    double* predicted = predicted_.assign(n_symbols * stride, Ring::kZero);
    double* ending = ending_.assign(n_symbols * stride, Ring::kZero);
    double log_scale = 0;
    for (Index j = 0; j < sentence.n; ++j) {
      double* here = here_.assign(n_symbols * kLanes, Ring::kZero);
      if (j == 0) here[0] = Ring::kOne;
      for (Index symbol = 0; symbol < n_symbols; ++symbol)
        for (Index i = 0; i < j; ++i) ending[symbol * stride + i] = chart.inside(symbol, i, j - i);
      for (const auto [left, parent, r] : corners_.steps()) {
        const Index right = grammar_.rule(r).right;
        if (right < 0 || j == 0) continue;
        const double sum =
            inner<Ring>(predicted + parent * stride, ending + left * stride, padded(j));
        double* to = here + right * kLanes;
        store(to, plus_times<Ring>(load(to), splat(chart.weights->by_rule[r]), splat(sum)));
      }
      corners_.solve<Ring>(weights, here, kLanes, {}, Ring::kZero, work);
      for (Index symbol = 0; symbol < n_symbols; ++symbol)
        predicted[symbol * stride + j] = here[symbol * kLanes];
      Vec total = splat(Ring::kZero);
      for (Index k = sentence.leaf_starts[j]; k < sentence.leaf_starts[j + 1]; ++k) {
        total = plus_times<Ring>(total, splat(chart.leaf_values[k]),
                                 load(here + sentence.leaves[k].symbol * kLanes));
      }
      out[j] = Ring::log(total[0]) + (log_scale += chart.log_scales[j]);
      chart.worker.tick(grammar_.given.n_rules * (j + 8));
    }
  }

 private:
  template <class Ring>
  const double* corner_weights(const Chart<Ring>& chart) {
    std::vector<double>& weights = weights_[chart.kScaled];
    for (Index r = weights.size(); r < grammar_.given.n_rules; ++r) {
      const Index right = grammar_.rule(r).right;
      const double mass = right < 0 ? 0 : log_masses_[right];
      weights.push_back(
          Ring::times(chart.weights->by_rule[r], chart.kScaled ? std::exp(mass) : mass));
    }
    return weights.data();
  }

  const Grammar& grammar_;
  const double* log_masses_;
  Closure corners_;
  Closure::Work work_[2];  // in logarithms, and scaled
  std::vector<double> weights_[2];
  Buffer<double> predicted_, ending_, here_;
};

}  // namespace loglin
