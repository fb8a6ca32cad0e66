// A chain that is normalised at every position, as in an MEMM, written as an ordinary chain whose Z
// is 1.
//
//   p(j at t | i at t - 1) = exp(s[t][j] + M[i][j] - z[t][i])
//
// The normaliser z[t][i] depends only on the previous label, so it moves into that label's score.
#pragma once

#include "kernels/dense.hpp"
#include "kernels/transitions.hpp"
#include "support/threads.hpp"

namespace loglin {

class LocalChain {
 public:
  // `matrices` is null, or holds each position's transitions.
  LocalChain(const Transitions& transitions, const double* scores, Index length,
             const double* matrices)
      : m_(transitions), scores_(scores), length_(length), matrices_(matrices) {}

  // Writes the unnormalised scores of the label at t. At t = 0, `previous` is L.
  void decision(Index t, Index previous, double* out) const {
    const double* from = t ? m_.matrix(matrices_, t) + previous * m_.stride : m_.start_scores();
    for (Index j = 0; j < m_.stride; j += kLanes) {
      const Vec sum = load(scores_ + t * m_.stride + j) + load(from + j);
      store(out + j, t + 1 == length_ ? sum + load(m_.end_scores() + j) : sum);
    }
  }

  // Subtracts the normalisers from `scores`, which are the chain's or a copy of them. A label that
  // nothing can follow becomes impossible.
  void normalize(double* scores, Buffer<double>& scratch, Worker& worker) const {
    const Index n = m_.n_labels, stride = m_.stride;
    double *e = scratch.assign(3 * stride, 0.0), *sums = e + stride, *logs = sums + stride;
    const auto exact = [&](Index t, Index previous) {
      decision(t, previous, e);
      const double z = log_sum_exp(e, n);
      return z == -kInfinity ? kInfinity : z;
    };
    const double first = exact(0, n);
    for (Index t = 1; t < length_; ++t, worker.tick(m_.block_size)) {
      // With shared transitions, one product gives all the normalisers that do not underflow.
      if (!matrices_) {
        for (Index j = 0; j < n; ++j)
          e[j] = scores[t * stride + j] + (t + 1 == length_ ? m_.end_scores()[j] : 0);
        const double shift = softmax(e, n, e) + m_.shift();
        write_vector_times_matrix<SumProduct>(e, n, m_.factors_into(), stride, sums);
        for (Index i = 0; i < stride; i += kLanes)
          store(logs + i, log(max(load(sums + i), splat(1e-300))) + shift);
      }
      for (Index i = 0; i < n; ++i)
        scores[(t - 1) * stride + i] -= sums[i] > 1e-280 ? logs[i] : exact(t, i);
    }
    for (Index j = 0; j < n; ++j) scores[j] -= first;
  }

 private:
  const Transitions& m_;
  const double* const scores_;
  const Index length_;
  const double* const matrices_;
};

}  // namespace loglin
