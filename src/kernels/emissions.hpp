// The scores that Gaussian and Poisson states give to rows of numbers, and the moments that EM
// needs. States lie across the vector lanes, as the chain kernels read them.
//
// Moments are taken about each component's present mean, so that no digits are lost to a large one.
//
// A full Gaussian with precision P treats the missing columns m of a row as follows. With the
// deviation d = x - mean, and d[m] = 0 at first:
//
//   Cov(x[m] | the rest) = C = inverse of P[m, m]            E(d[m] | the rest) = -C (P d)[m]
//   log p(the rest) = log p(the row with that expectation filled in) + log det(2 pi C) / 2
#pragma once

#include "series_records.hpp"
#include "support/vector_math.hpp"

namespace loglin {

// One thread's copy of the tables, with its sums of moments.
class EmissionKernel {
 public:
  EmissionKernel(const EmissionTables& tables, bool has_missing, Worker& worker);

  // The multiply-adds that scoring a row takes, roughly.
  static Index row_work(const EmissionTables& tables);

  const Index stride;        // of a row of scores or marginals
  const Index share_stride;  // of a row of shares; 0 without mixtures

  // Writes n rows of the states' scores, and each component's share of its state.
  void score(const double* x, Index n, double* scores, double* shares);

  // Adds n rows to the moments, weighted by their states' marginals. It overwrites the shares.
  void add_moments(const double* x, Index n, const double* marginals, double* shares);

  // Adds the moments to a table that is laid out as in SeriesCounts.
  void write_moments(double* table) const;

 private:
  // A block is one vector of components. These work on a few dozen rows, which stay in the cache.
  template <bool kPoisson, bool kMissing>
  void score_columns(const double* x, Index n, double* out) const;
  void score_full(const double* x, Index n, Index block, double* out);
  void subtract_log_factorials(const double* x, Index n, double* scores) const;
  void mix(Index n, double* shares, double* scores) const;
  template <bool kMissing>
  void add_columns(const double* x, Index n, const double* weights, Index block);
  void add_full(const double* x, Index n, const double* weights, Index block);

  // Writes a row's deviations, a chunk apart, and lists its missing columns. Returns what these add
  // to the score.
  Vec deviations(const double* row, Index block, Vec* d);
  void condition(Index block);

  const EmissionFamily family_;
  const Index n_states_, n_mixtures_, width_, n_blocks_, n_factors_, n_moments_;
  const bool has_missing_;
  Worker& worker_;
  Buffer<Vec> log_weights_, constants_;       // by block; the second includes all the offsets
  Buffer<Vec> offsets_, means_, factors_;     // blocks x D; blocks x D; blocks x n_factors
  Buffer<Vec> moments_;                       // blocks x n_moments
  Buffer<Vec> deviations_, weighted_;         // columns x the rows of a chunk
  Buffer<Vec> precisions_;                    // blocks x D x D, made when a value is first missing
  Buffer<Vec> conditional_, pulls_;           // C; (P d)[m]
  Vec conditional_score_{};                   // log det(2 pi C) / 2
  std::vector<Index> missing_, conditioned_;  // the present row's columns, and those that C is for
  Index conditioned_block_ = -1;
};

}  // namespace loglin
