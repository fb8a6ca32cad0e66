// The forward recursion of a chain, a position at a time and with no memory of the earlier ones:
//
//   belief[t][j] = s[t][j] + log sum_i exp(belief[t-1][i] + M[i][j])
//
// Beliefs are logarithms, shifted to a largest of 0, so that no label is ever lost to underflow.
// The sum is a plain product, and is redone in logarithms only for labels that get almost no mass.
#pragma once

#include "kernels/dense.hpp"
#include "kernels/transitions.hpp"

namespace loglin {

class ChainFilter {
 public:
  // The transitions are prepared for sums. A `reversed` filter runs from the end of a chain.
  ChainFilter(const Transitions& transitions, bool reversed)
      : m_(transitions),
        reversed_(reversed),
        belief_(m_.stride, -kInfinity),
        next_(m_.stride, 0.0),
        weights_(m_.stride, 0.0) {}

  // A padded row, with -inf in its padding.
  const double* belief() const { return belief_.data(); }

  // Begins from L log weights, or from equal ones.
  void reset(const double* belief = nullptr) {
    for (Index j = 0; j < m_.n_labels; ++j) belief_[j] = belief ? belief[j] : 0;
  }

  // Adds a position's L scores. Returns the shift, which is -inf if no label is left.
  double observe(const double* scores) {
    const double first = largest(scores, m_.n_labels);
    double top = -kInfinity;
    for (Index j = 0; first > -kInfinity && j < m_.n_labels; ++j)
      top = std::max(top, belief_[j] += scores[j] - first);
    for (Index j = 0; j < m_.n_labels; ++j) belief_[j] = top > -kInfinity ? belief_[j] - top : top;
    return first + top;
  }

  // Moves on to the next position. Returns the shift.
  double advance() {
    const Index n = m_.n_labels, stride = m_.stride;
    for (Index j = 0; j < stride; j += kLanes) store(&weights_[j], exp(load(&belief_[j])));
    write_vector_times_matrix<SumProduct>(
        weights_.data(), n, reversed_ ? m_.factors_into() : m_.factors(), stride, next_.data());
    for (Index j = 0; j < stride; j += kLanes)
      store(&weights_[j], log(max(load(&next_[j]), splat(kLeastMass))));
    for (Index j = 0; j < n; ++j)
      if (next_[j] < kLeastMass) weights_[j] = log_incoming(j) - m_.shift();
    std::copy_n(weights_.data(), n, belief_.data());
    return m_.shift();
  }

 private:
  static constexpr double kLeastMass = 1e-280;

  double log_incoming(Index j) const {
    const auto term = [&](Index i) {
      return belief_[i] + (reversed_ ? m_.scores(j)[i] : m_.scores(i)[j]);
    };
    double top = -kInfinity, sum = 0;
    for (Index i = 0; i < m_.n_labels; ++i) top = std::max(top, term(i));
    if (top == -kInfinity) return top;
    for (Index i = 0; i < m_.n_labels; ++i)
      if (term(i) > top - 40) sum += std::exp(term(i) - top);
    return top + std::log(sum);
  }

  const Transitions& m_;
  const bool reversed_;
  Buffer<double> belief_, next_, weights_;
};

}  // namespace loglin
