// The forward pass of a chain in log space: safe for any scores, at L * L exponentials a position.
//
//   a[0][j] = start[j] + s[0][j]        a[t][j] = s[t][j] + log sum_i exp(a[t-1][i] + M[i][j])
//
// Each row is shifted so that its largest entry is 0, which keeps long chains exact.
#pragma once

#include "kernels/dense.hpp"
#include "kernels/transitions.hpp"
#include "support/threads.hpp"

namespace loglin {

class LogForward {
 public:
  LogForward(const Transitions& transitions, Worker& worker)
      : m_(transitions), worker_(worker), stride_(transitions.stride) {}

  // Returns log Z.
  double run(const double* scores, Index length, const double* matrices) {
    length_ = length, matrices_ = matrices;
    alpha_.reserve(length * stride_);
    top_.reserve(stride_);
    sum_.reserve(stride_);
    double log_z = 0;
    for (Index t = 0; t < length; ++t) {
      double* row = &alpha_[t * stride_];
      if (t) incoming(t, nullptr);
      const double* labels = scores + t * stride_;
      const double label_top = largest(labels, m_.n_labels);
      if (label_top == -kInfinity) return label_top;
      for (Index j = 0; j < m_.n_labels; ++j)
        row[j] = (labels[j] - label_top) + (t ? top_[j] + std::log(sum_[j]) : m_.start_scores()[j]);
      const double top = largest(row, m_.n_labels);
      if (top == -kInfinity) return top;
      for (Index j = 0; j < m_.n_labels; ++j) row[j] -= top;
      log_z += label_top + top;
    }
    return log_z + last(sum_.data());
  }

  // Writes the distribution of the last label; returns the last term of log Z.
  double last(double* out) const {
    std::fill_n(out, stride_, 0.0);
    for (Index j = 0; j < m_.n_labels; ++j)
      out[j] = alpha_[(length_ - 1) * stride_ + j] + m_.end_scores()[j];
    return softmax(out, m_.n_labels, out);
  }

  // out[i][j] = p(label i at t - 1 | label j at t); a column of zeros where j cannot be reached.
  void predecessors(Index t, double* out) {
    incoming(t, out);
    for (Index j = 0; j < stride_; j += kLanes) {
      const Vec sum = load(&sum_[j]), inverse = sum > 0 ? 1 / sum : Vec{};
      for (Index i = 0; i < m_.n_labels; ++i)
        store(out + i * stride_ + j, load(out + i * stride_ + j) * inverse);
    }
  }

  // Column j of the same, up to a factor.
  void predecessors_of(Index t, Index j, double* out) const {
    for (Index i = 0; i < m_.n_labels; ++i)
      out[i] = alpha_[(t - 1) * stride_ + i] + m_.matrix(matrices_, t)[i * stride_ + j];
    softmax(out, m_.n_labels, out);
  }

 private:
  // top[j] = max_i (a[t-1][i] + M[i][j]), or 0 for none; sum[j] = sum_i exp(that - top[j]).
  void incoming(Index t, double* terms) {
    const double *before = &alpha_[(t - 1) * stride_], *matrix = m_.matrix(matrices_, t);
    write_vector_times_matrix<MaxSum>(before, m_.n_labels, matrix, stride_, top_.data());
    for (Index j = 0; j < stride_; j += kLanes) {
      const Vec top = load(&top_[j]);
      store(&top_[j], top == -kInfinity ? Vec{} : top);
      store(&sum_[j], Vec{});
    }
    for (Index i = 0; i < m_.n_labels; ++i) {
      for (Index j = 0; j < stride_; j += kLanes) {
        const Vec term = exp((before[i] + load(matrix + i * stride_ + j)) - load(&top_[j]));
        add_to(&sum_[j], term);
        if (terms) store(terms + i * stride_ + j, term);
      }
    }
    worker_.tick(20 * m_.block_size);
  }

  const Transitions& m_;
  Worker& worker_;
  const Index stride_;
  Index length_ = 0;
  const double* matrices_ = nullptr;
  Buffer<double> alpha_, top_, sum_;  // length x stride; stride; stride
};

}  // namespace loglin
