// The logistic function and its loss, on vectors of either precision.
#pragma once

#include "support/vector_math.hpp"

namespace loglin {

// Returns exp(-|x|), from which the functions below follow.
template <class V>
LOGLIN_INLINE V decay_of(V x) {
  V one[] = {-abs(x)};
  exp_each(one);
  return one[0];
}

// Returns 1 / (1 + exp(-x)).
template <class V>
LOGLIN_INLINE V logistic(V x, V decay) {
  return (x > 0 ? V{} + 1 : decay) / (1 + decay);
}

// Returns log(1 + exp(x)), with a small relative error even where that is tiny.
//
// log(1 + e) = 2 atanh(u) for u = e / (2 + e), which is at most 1 / 3.
template <class V>
LOGLIN_INLINE V softplus(V x, V decay) {
  using Real = std::decay_t<decltype(x[0])>;
  constexpr int kLast = sizeof(Real) == 4 ? 13 : 31;
  const V u = decay / (2 + decay), square = u * u;
  V series = V{} + Real(2) / kLast;
  LOGLIN_UNROLL
  for (int n = kLast - 2; n >= 1; n -= 2) series = series * square + Real(2) / n;
  return max(x, V{}) + u * series;
}

// Returns the summed loss of n independent labels, of which a row has those that are 0 in `set`.
// Writes a 0 or 1 for each label, and its probability. Both get padding of 0, and `expected` may be
// `scores` itself.
inline double independent_labels(const double* scores, const double* set, Index n, double* observed,
                                 double* expected) {
  Vec loss{};
  for (Index j = 0; j < n; j += kLanes) {
    const Mask has = load_first(set + j, std::min<Index>(kLanes, n - j), 1) == 0;
    const Vec score = first_lanes(n - j) ? load(scores + j) : splat(-kInfinity);
    const Vec decay = decay_of(score);
    loss += softplus(has ? -score : score, decay);
    store(observed + j, has ? splat(1) : Vec{});
    store(expected + j, logistic(score, decay));
  }
  return sum_lanes(loss);
}

// Estimates the symmetric KL divergence between independent labels with the probabilities p and
// p + d: the sum of d^2 / (m (1 - m)), where m = p + d / 2. n is a whole number of vectors.
template <class Real>
double bernoulli_divergence(const Real* p, const Real* d, Index n) {
  Wide<Real> sum{};
  for (Index j = 0; j < n; j += kWide<Real>) {
    const Wide<Real> change = load(d + j), middle = load(p + j) + change / 2;
    // Next to 1, rounding may leave less room than the change takes.
    sum += change * change / (max(middle * (1 - middle), abs(change) / 4) + Real(1e-30));
  }
  return sum_lanes(sum);
}

}  // namespace loglin
