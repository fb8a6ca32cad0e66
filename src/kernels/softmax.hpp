// One choice among n: log Z = m + log sum exp(s - m) with m = max s, and p = exp(s - log Z).
//
// One exponential a score. Rows need no padding.
#pragma once

#include "support/vector_math.hpp"

namespace loglin {

LOGLIN_INLINE double largest(const double* scores, Index n) {
  Vec top = splat(-kInfinity);
  Index j = 0;
  for (; j + kLanes <= n; j += kLanes) top = max(top, load(scores + j));
  if (j < n) top = max(top, load_first(scores + j, n - j, -kInfinity));
  return max_lanes(top);
}

// The sum of exp(score - shift). The terms go to `terms`, unless that is null.
LOGLIN_INLINE double sum_exp(const double* scores, Index n, double shift, double* terms) {
  Vec sum{};
  const Index j = n / kLanes * kLanes;
  for_exps(
      j, [&](Index k) LOGLIN_LAMBDA { return load(scores + k) - shift; },
      [&](Index k, Vec term) LOGLIN_LAMBDA {
        if (terms) store(terms + k, term);
        sum += term;
      });
  if (j < n) {
    const Vec term = exp(load_first(scores + j, n - j, -kInfinity) - shift);
    if (terms) store_first(terms + j, n - j, term);
    sum += term;
  }
  return sum_lanes(sum);
}

inline double log_sum_exp(const double* scores, Index n) {
  const double top = largest(scores, n);
  return top == -kInfinity ? top : top + std::log(sum_exp(scores, n, top, nullptr));
}

// Writes the probabilities, which may replace the scores, and returns log Z. With no possible
// choice they are all 0.
inline double softmax(const double* scores, Index n, double* probabilities) {
  const double top = largest(scores, n);
  if (top == -kInfinity) {
    std::fill_n(probabilities, n, 0.0);
    return top;
  }
  const double total = sum_exp(scores, n, top, probabilities), inverse = 1 / total;
  for (Index j = 0; j < n; ++j) probabilities[j] *= inverse;
  return top + std::log(total);
}

// The first of the largest.
inline Index first_largest(const double* scores, Index n) {
  const double top = largest(scores, n);
  Index j = 0;
  while (j + 1 < n && scores[j] != top) ++j;
  return j;
}

}  // namespace loglin
