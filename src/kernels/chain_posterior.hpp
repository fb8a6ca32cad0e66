// What follows from a chain's forward pass besides its marginals.
//
// Read from right to left, the labels are a Markov chain: the last label, then each label given the
// one after it. Everything here walks that chain, so it holds for scaled and log-space passes
// alike.
#pragma once

#include <numeric>

#include "kernels/chain.hpp"
#include "support/random.hpp"

namespace loglin {

class Posterior {
 public:
  explicit Posterior(Lattice& lattice)
      : lattice_(lattice),
        n_(lattice.n_labels),
        stride_(lattice.stride),
        p_(stride_, 0.0),
        before_(stride_, 0.0) {}

  void sample(Random& random, std::int32_t* path) {
    lattice_.last(p_.data());
    for (Index t = lattice_.length() - 1; t >= 0; --t) {
      path[t] = static_cast<std::int32_t>(random.choose(p_.data(), n_));
      if (t) lattice_.predecessors_of(t, path[t], p_.data());
      lattice_.worker.tick(8 * n_ + 50);
    }
  }

  // H = H(last) + sum_t sum_j p[t][j] H(label at t - 1 | j). No term is negative, so nothing
  // cancels however large the scores are.
  double entropy() {
    const auto plogp = [](Vec p) { return p * log(max(p, splat(1e-300))); };
    lattice_.last(p_.data());
    Vec sum{};
    for (Index j = 0; j < stride_; j += kLanes) sum -= plogp(load(&p_[j]));
    for (Index t = lattice_.length() - 1; t > 0; --t) {
      const double* given = lattice_.predecessors(t);
      for (Index i = 0; i < n_; ++i, given += stride_) {
        for (Index j = 0; j < stride_; j += kLanes) sum -= plogp(load(given + j)) * load(&p_[j]);
        before_[i] = dot(given, p_.data(), stride_);
      }
      std::swap(p_, before_);
    }
    return std::max(0.0, sum_lanes(sum));
  }

  // Writes, at the first position of each span of `path`, the probability that a span of its type
  // starts and ends just there. `inside` is the mass of the paths that agree with it so far.
  void spans(const std::int32_t* path, const std::int32_t* types, const double* continues,
             double* out) {
    double *inside = changes_.assign(2 * stride_, 0.0), *next = inside + stride_;
    lattice_.last(p_.data());
    Index t = lattice_.length() - 1;
    for (Index j = 0; j < n_; ++j) inside[j] = types[j] == types[path[t]] ? p_[j] : 0;
    for (; t > 0; --t, std::swap(inside, next), std::swap(p_, before_)) {
      const double* given = lattice_.predecessors(t);
      const bool goes_on = continues[path[t - 1] * n_ + path[t]] != 0;
      out[t] = 0;
      for (Index i = 0; i < n_; ++i, given += stride_) {
        double joined = 0, cut = 0, free = 0;
        for (Index j = 0; j < n_; ++j) {
          const double joins = continues[i * n_ + j];
          joined += given[j] * inside[j] * joins;
          cut += given[j] * inside[j] * (1 - joins);
          free += given[j] * p_[j] * (1 - joins);
        }
        out[t] += cut;
        next[i] = goes_on ? joined : types[i] == types[path[t - 1]] ? free : 0;
        before_[i] = dot(given, p_.data(), stride_);
      }
    }
    out[0] = std::accumulate(inside, inside + n_, 0.0);
  }

  // Adds `scale` times the rate at which marginals and transition counts change when the scores
  // move along `direction`. Both hold label rows and then a transition block. Unless they are
  // null, `edges` and `out_edges` hold the same for each position's padded row of L * L.
  //
  // With u the direction's label rows and U its transitions, let A[t][j] be the expected sum of u
  // and U over all that comes before label j at t:
  //   A[t][j] = sum_i p(i | j) (A[t-1][i] + u[t-1][i] + U[i][j])
  //   d p(i | j) = p(i | j) (A[t-1][i] + u[t-1][i] + U[i][j] - A[t][j])
  void add_change(const double* direction, const double* edges, double scale, double* out,
                  double* out_edges) {
    const Index length = lattice_.length(), size = length * stride_;
    const double *u = direction, *block = direction + size;
    double* out_block = out + size;
    const Index edge_stride = padded(n_ * n_);
    const auto transitions_at = [&](Index t) {
      if (!edges) return block;
      double* sum = matrix_.reserve(n_ * stride_);
      std::copy_n(block, n_ * stride_, sum);
      for (Index i = 0; i < n_; ++i)
        add_scaled(1, edges + t * edge_stride + i * n_, n_, sum + i * stride_);
      return static_cast<const double*>(sum);
    };
    double* past = past_.assign(size, 0.0);
    std::copy_n(block + n_ * stride_, stride_, past);
    for (Index at = stride_; at < size; at += stride_) {
      const Index t = at / stride_;
      const double *given = lattice_.predecessors(t), *along = transitions_at(t);
      for (Index i = 0; i < n_; ++i) {
        const double reach = past[at - stride_ + i] + u[at - stride_ + i];
        for (Index j = 0, k = i * stride_; j < stride_; j += kLanes, k += kLanes)
          add_to(past + at + j, load(given + k) * (reach + load(along + k)));
      }
    }
    double *change = changes_.assign(2 * stride_, 0.0), *change_before = change + stride_;
    Index at = size - stride_;
    lattice_.last(p_.data());
    for (Index j = 0; j < n_; ++j)
      change[j] = past[at + j] + u[at + j] + block[(n_ + 1) * stride_ + j];
    const double mean = dot(change, p_.data(), n_);
    for (Index j = 0; j < n_; ++j) {
      p_[j] *= scale;
      change[j] = p_[j] * (change[j] - mean);
    }
    add_scaled(1, change, stride_, out_block + (n_ + 1) * stride_);
    for (; at > 0; at -= stride_) {
      add_scaled(1, change, stride_, out + at);
      const Index t = at / stride_;
      const double *given = lattice_.predecessors(t), *along = transitions_at(t);
      for (Index i = 0; i < n_; ++i) {
        const double reach = past[at - stride_ + i] + u[at - stride_ + i];
        Vec sum{};
        for (Index j = 0, k = i * stride_; j < stride_; j += kLanes, k += kLanes) {
          const Vec excess = reach + load(along + k) - load(past + at + j);
          const Vec pair = load(given + k) * (excess * load(&p_[j]) + load(change + j));
          add_to(out_block + k, pair);
          for (Index lane = 0; edges && lane < std::min<Index>(kLanes, n_ - j); ++lane)
            out_edges[t * edge_stride + i * n_ + j + lane] += pair[lane];
          sum += pair;
        }
        change_before[i] = sum_lanes(sum);
        before_[i] = dot(given + i * stride_, p_.data(), stride_);
      }
      std::swap(p_, before_);
      std::swap(change, change_before);
    }
    add_scaled(1, change, stride_, out);
    add_scaled(1, change, stride_, out_block + n_ * stride_);
  }

 private:
  Lattice& lattice_;
  const Index n_, stride_;
  Buffer<double> p_, before_;  // stride: the marginals at t and at t - 1
  Buffer<double> past_;        // length x stride: A
  Buffer<double> matrix_;      // L x stride: U at one position
  Buffer<double> changes_;     // 2 x stride: what a walk carries beside the marginals
};

}  // namespace loglin
