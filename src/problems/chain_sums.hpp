// The loss and the sums of many chains under fixed weights, batch by batch in lockstep.
//
// It serves a CRF whose labels are all known, and a joint model whose labels are all hidden.
#pragma once

#include "kernels/lockstep.hpp"
#include "problems/problem.hpp"

namespace loglin {

template <class Real>
class ChainSums {
 public:
  // `block` is the transition block, with rows padded for doubles.
  ChainSums(const Problem& problem, const BasicDesign<Real>& design, const double* block,
            Worker& worker)
      : p_(problem),
        design_(design),
        m_(prepared(problem.examples.pairs.n_labels, block)),
        counts_(m_),
        lockstep_(m_, worker),
        lattice_(m_, worker),
        stride_(lockstep_.stride) {}

  // As Cursor::accumulate, but for the transitions, which `transition_sums` gives.
  double run(Index first, Index last, const Real* packed, Terms terms, Real* sums) {
    const Index* starts = p_.examples.starts;
    double loss = 0;
    for (Index i = first, end; i < last; i = end) {
      end = end_of_batch(starts, i, last);
      const Index n_rows = starts[end] - starts[i];
      Real* scores = scores_.reserve(n_rows * stride_);
      design_.score(starts[i], n_rows, {packed}, scores, scratch_);
      add_offsets(starts[i], n_rows, scores);
      Real* rows = sums ? rows_.reserve((n_rows + 2) * stride_) : nullptr;
      infer(i, end, p_.fully_observed ? terms.expected : terms.observed, scores, rows);
      for (Index k = i; k < end; ++k) {
        if (p_.weight(k) == 0) continue;
        const Index at = (starts[k] - starts[i]) * stride_;
        const double log_z = log_z_[k - i];
        if (log_z == -kInfinity) loss = kInfinity;
        if (log_z == -kInfinity) continue;
        loss += p_.weight(k) * (p_.fully_observed ? log_z - gold(k, scores + at, terms.observed,
                                                                 rows ? rows + at : nullptr)
                                                  : -log_z);
      }
      if (sums) design_.add(starts[i], n_rows, rows, 1, {sums, terms.values, false}, scratch_);
      lattice_.worker.tick(p_.work[end] - p_.work[i]);
    }
    return loss;
  }

  // Call once, at the end.
  const double* transition_sums() { return counts_.finish(); }

 private:
  // Gold paths must be scored by the factors as they are rounded, or every step would add the same
  // error to the loss.
  static Transitions prepared(Index n_labels, const double* block) {
    Transitions m(n_labels);
    m.set(block, m.stride);
    m.prepare_sums();
    if (std::is_same_v<Real, double>) return m;
    std::vector<double> rounded(block, block + m.block_size);
    for (Index k = 0; k < m.block_size; ++k)
      if (const double factor = m.factors()[k]; factor > 1e-30)
        rounded[k] += static_cast<Real>(factor) / factor - 1;
    m.set(rounded.data(), m.stride);
    m.prepare_sums();
    return m;
  }

  void add_offsets(Index first, Index n_rows, Real* scores) const {
    const Index n = m_.n_labels;
    for (Index r = 0; p_.examples.offsets && r < n_rows; ++r)
      for (Index j = 0; j < n; ++j) scores[r * stride_ + j] += p_.examples.offsets[(first + r) * n + j];
  }

  // Fills `log_z_`, and unless `rows` is null writes `share` times the weighted marginals there.
  void infer(Index first, Index last, double share, const Real* scores, Real* rows) {
    log_z_.resize(last - first), weights_.resize(last - first);
    for (Index i = first; i < last; ++i) weights_[i - first] = share * p_.weight(i);
    if (lockstep_.plan(p_.examples.starts + first, last - first) && lockstep_.forward(scores, log_z_.data())) {
      if (rows) lockstep_.backward(weights_.data(), rows, &counts_);
      return;
    }
    for (Index i = first; i < last; ++i) {
      const Index length = p_.n_rows(i), at = (p_.first_row(i) - p_.first_row(first)) * stride_;
      double* own = wide_.assign(2 * length * m_.stride, 0.0);
      double* marginals = own + length * m_.stride;
      for (Index t = 0; t < length; ++t)
        std::copy_n(scores + at + t * stride_, m_.n_labels, own + t * m_.stride);
      log_z_[i - first] = lattice_.forward(own, length);
      if (!rows) continue;
      if (log_z_[i - first] > -kInfinity && weights_[i - first] != 0)
        lattice_.backward(weights_[i - first], marginals, &counts_);
      std::fill_n(rows + at, length * stride_, 0);
      for (Index t = 0; t < length; ++t)
        std::copy_n(marginals + t * m_.stride, m_.n_labels, rows + at + t * stride_);
    }
  }

  // Gives the score of the labels, and counts them unless `rows` is null.
  double gold(Index i, const Real* scores, double share, Real* rows) {
    const std::int32_t* path = p_.examples.gold.codes + p_.first_row(i);
    if (rows) m_.count_path(path, p_.n_rows(i), share * p_.weight(i), rows, counts_.block.data());
    return m_.path_score(scores, path, p_.n_rows(i));
  }

  const Problem& p_;
  const BasicDesign<Real>& design_;
  const Transitions m_;
  TransitionCounts counts_;
  Lockstep<Real> lockstep_;
  Lattice lattice_;
  const Index stride_;
  Buffer<Real> scores_, rows_, scratch_;
  Buffer<double> wide_;
  std::vector<double> log_z_, weights_;
};

}  // namespace loglin
