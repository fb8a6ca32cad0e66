// A chain normalised at every position, as in an MEMM, written as an ordinary chain with Z = 1.
//
//   p(j at t | i at t - 1) = exp(s[t][j] + M[i][j] - z[t][i])
//
// The normaliser z[t][i] depends only on the label before, so it moves into that label's score.
#pragma once

#include "kernels/dense.hpp"
#include "kernels/transitions.hpp"
#include "support/threads.hpp"

namespace loglin {

class LocalChain {
 public:
  LocalChain(const Transitions& transitions, Worker& worker)
      : m_(transitions), worker_(worker), n_(m_.n_labels), rows_(3 * m_.stride, 0.0) {}

  // The unnormalised scores of the label at t after `before`; label L stands before the first.
  void decision(const double* scores, Index length, Index t, Index before, double* out) const {
    for (Index j = 0; j < m_.stride; j += kLanes) {
      const Vec sum = load(scores + t * m_.stride + j) + load(m_.scores(before) + j);
      store(out + j, t + 1 == length ? sum + load(m_.end_scores() + j) : sum);
    }
  }

  // Subtracts the normalisers from the scores. A label with no way on becomes impossible.
  void normalize(double* scores, Index length) {
    const Index stride = m_.stride;
    double *e = rows_.data(), *sums = e + stride, *logs = sums + stride;
    const auto exact = [&](Index t, Index before) {
      decision(scores, length, t, before, e);
      const double z = log_sum_exp(e, n_);
      return z == -kInfinity ? kInfinity : z;
    };
    const double first = exact(0, n_);
    for (Index t = 1; t < length; ++t) {
      for (Index j = 0; j < n_; ++j)
        e[j] = scores[t * stride + j] + (t + 1 == length ? m_.end_scores()[j] : 0);
      const double shift = softmax(e, n_, e) + m_.shift();
      write_vector_times_matrix<SumProduct>(e, n_, m_.factors_into(), stride, sums);
      for (Index i = 0; i < stride; i += kLanes)
        store(logs + i, log(max(load(sums + i), splat(1e-300))) + shift);
      for (Index i = 0; i < n_; ++i)
        scores[(t - 1) * stride + i] -= sums[i] > 1e-280 ? logs[i] : exact(t, i);
      worker_.tick(m_.block_size);
    }
    for (Index j = 0; j < n_; ++j) scores[j] -= first;
  }

 private:
  const Transitions& m_;
  Worker& worker_;
  const Index n_;
  Buffer<double> rows_;
};

}  // namespace loglin
