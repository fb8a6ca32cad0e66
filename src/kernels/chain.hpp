// Forward-backward on a linear chain of T positions and L labels, in 3 T L^2 multiply-adds.
//
// With e = exp(label scores) and M = exp(transition scores), each shifted to a largest entry of 1:
//
//   m[t] = (a[t-1] / c[t-1]) M      a[t] = m[t] * e[t]      c[t] = sum a[t]      log Z = sum log c
//   w[t] = e[t] * b[t] / c[t]       b[t-1] = M w[t]         p[t] = a[t] * b[t] / c[t]
//
// An underflow in a[t-1] moves m[t] by less than 1e-307 L / c[t-1]. That is negligible as long as
// every incoming mass m[t][j] stays above kLeastMass, so only m is watched. A smaller one is
// accepted if the label is ruled out there; otherwise the sequence is done again in log space.
//
// Where each position has its own M, that costs L^2 exponentials a position, and the marginal of
// the edge into t is a[t-1][i] / c[t-1] M[i][j] w[t][j].
#pragma once

#include <vector>

#include "kernels/chain_log.hpp"

namespace loglin {

// Expected transition counts, summed over sequences.
class TransitionCounts {
 public:
  explicit TransitionCounts(const Transitions& transitions) : m_(transitions) { clear(); }

  void clear() {
    block.assign(m_.block_size, 0.0);
    unscaled.assign(m_.n_labels * m_.stride, 0.0);
  }

  // Adds what Lockstep::backward returns.
  template <class Real>
  void add(const Real* counts) {
    const Index n = m_.n_labels;
    for (Index i = 0; i < n + 2; ++i, counts += padded_for<Real>(n)) {
      double* to = &(i < n ? unscaled : block)[i * m_.stride];
      for (Index j = 0; j < n; ++j) to[j] += counts[j];
    }
  }

  // The whole transition block. Call once, after the last sequence.
  const double* finish() {
    for (Index k = 0; k < m_.n_labels * m_.stride; k += kLanes)
      add_to(&block[k], load(&unscaled[k]) * load(m_.factors() + k));
    return block.data();
  }

  Buffer<double> block;
  Buffer<double> unscaled;  // sums of a[t-1][i] w[t][j], still to be multiplied by M[i][j]

 private:
  const Transitions& m_;
};

// One thread's workspace. Rows of scores and marginals are `stride` apart; lengths are at least 1.
class Lattice {
 public:
  Lattice(const Transitions& transitions, Worker& worker)
      : transitions(transitions),
        worker(worker),
        n_labels(transitions.n_labels),
        stride(transitions.stride),
        log_(transitions, worker),
        row_(stride, 0.0),
        dead_(2 * n_labels) {}

  const Transitions& transitions;
  Worker& worker;
  const Index n_labels, stride;

  Index length() const { return length_; }

  // Returns log Z. Unless that is -inf, the calls below then describe this sequence.
  double forward(const double* scores, Index length, const double* matrices = nullptr);

  // Writes weight times the marginals, and adds weight times the expected transitions to `counts`
  // unless that is null. At most once after each `forward`. If that had `matrices`, it can write
  // weight times the edges' marginals too, in their shape.
  void backward(double weight, double* marginals, TransitionCounts* counts,
                double* edges = nullptr);

  // The distribution of the last label.
  void last(double* out) const;

  // An L x stride matrix of p(label i at t - 1 | label j at t), valid until the next call. Columns
  // of labels that are impossible at t are finite.
  const double* predecessors(Index t);

  // Column j of the same, up to a factor.
  void predecessors_of(Index t, Index j, double* out) const;

 private:
  static constexpr double kLeastMass = 1e-130;

  // Fills e, and returns the sum of the rows' shifts.
  double exponentiate(const Index stride, const double* scores);

  // Fills each position's M, and returns the sum of their shifts.
  double exponentiate_matrices();

  const double* factors(Index t) const {
    return matrices_ ? &factors_[t * transitions.matrix_size] : transitions.factors();
  }

  template <class Width>
  __attribute__((noinline)) bool scaled_forward(Width width, const double* scores, double& log_z);

  // Whether each label with too little incoming mass at t is ruled out, by its own score or because
  // no path leads to it. Their e becomes 0, which bounds b.
  bool only_impossible_are_small(const double* scores, Index t);

  // Leaves a / c in a, and w in e.
  template <class Width>
  __attribute__((noinline)) void scaled_backward(Width width, double weight, double* marginals);

  void count_transitions(TransitionCounts& counts);

  // The backward pass where each position has its own M. It needs no transpose of them.
  void edge_backward(double weight, double* marginals, TransitionCounts* counts, double* edges);

  void log_backward(double weight, double* marginals, TransitionCounts* counts, double* edges);

  LogForward log_;
  Index length_ = 0;
  const double* matrices_ = nullptr;
  Buffer<double> factors_;  // length x L x stride: each position's M, if it has its own
  bool scaled_ = true;
  Buffer<double> emission_, alpha_;  // length x stride: e and a
  Buffer<double> inverses_;          // length: 1 / c
  double final_ = 1;                 // the mass that passes the end scores
  Buffer<double> row_, matrix_;      // stride; L x stride
  std::vector<char> dead_;           // 2 x L: labels that no path reaches, at even and odd t
  Index checked_ = -2;               // the last t that `dead_` describes
};

}  // namespace loglin
