// The loss and the sums of many chains under fixed weights, batch by batch in lockstep.
//
// It serves a CRF whose labels are all known, and a joint model whose labels are all hidden.
#pragma once

#include "kernels/lockstep.hpp"
#include "problems/problem.hpp"

namespace loglin {

// Adds the task's fixed scores to n padded rows.
template <class Real>
void add_offsets(const Examples& examples, Index first, Index n, Real* scores) {
  const Index n_labels = examples.pairs.n_labels;
  for (Index r = first; examples.offsets && r < first + n;
       ++r, scores += padded_for<Real>(n_labels))
    for (Index j = 0; j < n_labels; ++j)
      scores[j] += static_cast<Real>(examples.offsets[r * n_labels + j]);
}

// One chain by the safe way: gives log Z, and unless `rows` is null does as Lattice::backward.
template <class Real>
double run_alone(Lattice& lattice, const Real* scores, Index length, double weight, Real* rows,
                 TransitionCounts& counts, Buffer<double>& scratch) {
  const Index n = lattice.n_labels, step = padded_for<Real>(n), stride = lattice.stride;
  double *own = scratch.assign(2 * length * stride, 0.0), *marginals = own + length * stride;
  for (Index t = 0; t < length; ++t) std::copy_n(scores + t * step, n, own + t * stride);
  const double log_z = lattice.forward(own, length);
  if (!rows) return log_z;
  if (log_z > -kInfinity && weight != 0) lattice.backward(weight, marginals, &counts);
  std::fill_n(rows, length * step, 0);
  for (Index t = 0; t < length; ++t) std::copy_n(marginals + t * stride, n, rows + t * step);
  return log_z;
}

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
        lockstep_(m_.n_labels, worker),
        lattice_(m_, worker),
        stride_(lockstep_.stride) {
    lockstep_.set(m_.scores(), m_.factors(), m_.stride);
  }

  // As Cursor::accumulate, but for the transitions, which `transition_sums` gives.
  double run(Index first, Index last, const Real* packed, Terms terms, Real* sums) {
    const Index* starts = p_.examples.starts;
    double loss = 0;
    for (Index i = first, end; i < last; i = end) {
      end = end_of_batch(starts, i, last);
      const Index n_rows = starts[end] - starts[i];
      Real* scores = scores_.reserve(n_rows * stride_);
      design_.score(starts[i], n_rows, {packed}, scores, scratch_);
      add_offsets(p_.examples, starts[i], n_rows, scores);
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

 private:
  // Fills `log_z_`, and unless `rows` is null writes `share` times the weighted marginals there.
  void infer(Index first, Index last, double share, const Real* scores, Real* rows) {
    log_z_.resize(last - first), weights_.resize(last - first);
    for (Index i = first; i < last; ++i) weights_[i - first] = share * p_.weight(i);
    if (lockstep_.plan(p_.examples.starts + first, last - first) &&
        lockstep_.forward(scores, log_z_.data())) {
      for (Index i = first; i < last; ++i) log_z_[i - first] += m_.shifts(p_.n_rows(i));
      if (rows) counts_.add(lockstep_.backward(weights_.data(), rows, true));
      return;
    }
    for (Index i = first; i < last; ++i) {
      const Index at = (p_.first_row(i) - p_.first_row(first)) * stride_;
      log_z_[i - first] = run_alone(lattice_, scores + at, p_.n_rows(i), weights_[i - first],
                                    rows ? rows + at : nullptr, counts_, wide_);
    }
  }

  // Returns the score of the labels, and counts them unless `rows` is null.
  double gold(Index i, const Real* scores, double share, Real* rows) {
    const std::int32_t* path = p_.examples.gold.codes + p_.first_row(i);
    if (rows)
      count_path(path, p_.n_rows(i), m_.n_labels, share * p_.weight(i), rows, counts_.block.data());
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
