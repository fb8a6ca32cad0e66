// The scores of a grammar's rules, in the forms that the chart reads.
#pragma once

#include "kernels/chart/closure_sums.hpp"
#include "kernels/chart/grammar.hpp"
#include "kernels/chart/rule_products.hpp"

namespace loglin {

// Weights in one semiring, by rule and in the order of each matrix.
struct RuleWeights {
  std::vector<double> by_rule, pairs_up, pairs_down, hooks_up, hooks_down;
};

struct GrammarScores {
  // A larger score has an exponential too near the end of the range to be multiplied.
  static constexpr double kMaxScore = 600;

  void set(const Grammar& grammar, const double* scores);

  RuleWeights logs, exps;
  bool in_range;  // whether `exps` can be used
};

// Writes the exponentials of n scores, a whole number of vectors. Returns false if any score is out
// of range.
inline bool exponentiate(const double* scores, Index n, double* out) {
  Mask extreme{};
  const auto get = [&](Index k) LOGLIN_LAMBDA {
    const Vec score = load(scores + k);
    extreme |= (abs(score) > GrammarScores::kMaxScore) & (score > -kInfinity);
    return score;
  };
  for_exps(n, get, [&](Index k, Vec v) LOGLIN_LAMBDA { store(out + k, v); });
  return !any(extreme);
}

inline void GrammarScores::set(const Grammar& grammar, const double* scores) {
  const Index n = grammar.given.n_rules;
  logs.by_rule.assign(scores, scores + n);
  logs.by_rule.resize(padded(n));
  exps.by_rule.resize(padded(n));
  in_range = exponentiate(logs.by_rule.data(), padded(n), exps.by_rule.data());
  for (RuleWeights* weights : {&logs, &exps}) {
    grammar.pairs_up.arrange(weights->by_rule.data(), weights->pairs_up);
    grammar.pairs_down.arrange(weights->by_rule.data(), weights->pairs_down);
    grammar.hooks_up.arrange(weights->by_rule.data(), weights->hooks_up);
    grammar.hooks_down.arrange(weights->by_rule.data(), weights->hooks_down);
  }
}

}  // namespace loglin
