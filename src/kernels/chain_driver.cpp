#include "kernels/chain_driver.hpp"

namespace loglin {
namespace {

// Copies n rows of `width` numbers, and fills the rest of each new row with zeros.
template <class From, class To>
To* copy_rows(const From* from, Index step, Index n, Index width, To* to, Index stride) {
  for (Index r = 0; r < n; ++r)
    std::fill(std::copy_n(from + r * step, width, to + r * stride), to + (r + 1) * stride, To{});
  return to;
}

}  // namespace

template <class Real>
ChainDriver<Real>::ChainDriver(Index n_labels, Worker& worker)
    : n_labels(n_labels),
      stride(padded_for<Real>(n_labels)),
      edge_stride(padded_for<Real>(n_labels * n_labels)),
      settable_(n_labels),
      m_(*settable_),
      worker_(worker),
      lattice_(m_, worker),
      viterbi_(m_, worker) {}

template <class Real>
ChainDriver<Real>::ChainDriver(const Transitions& transitions, Worker& worker)
    : n_labels(transitions.n_labels),
      stride(padded_for<Real>(n_labels)),
      edge_stride(padded_for<Real>(n_labels * n_labels)),
      m_(transitions),
      worker_(worker),
      lattice_(m_, worker),
      viterbi_(m_, worker) {}

template <class Real>
void ChainDriver<Real>::set_transitions(const Real* block, bool for_decoding) {
  Transitions& m = settable_.value();
  if constexpr (std::is_same_v<Real, double>) {
    m.set(block, stride);
  } else {
    // Gold paths must be scored by the factors as floats round them. Otherwise every position
    // would add the same error to the loss.
    double* wide = copy_rows(block, stride, n_labels + 2, n_labels,
                             wide_scores_.reserve(m.block_size), m.stride);
    m.set(wide, m.stride);
    m.prepare_sums();
    for (Index k = 0; k < m.block_size; ++k)
      if (const double factor = m.factors()[k]; factor > 1e-30)
        wide[k] += static_cast<Real>(factor) / factor - 1;
    m.set(wide, m.stride);
  }
  if (for_decoding) return m.prepare_search();
  m.prepare_sums();
  lockstep_is_set_ = false;
  if (counts_) counts_->clear();
}

template <class Real>
void ChainDriver<Real>::run(const Index* starts, Index n, ChainRows<const Real> scores,
                            const double* weights, double* log_z, ChainRows<Real> marginals,
                            bool counting) {
  if (!scores.edges &&
      run_in_lockstep(starts, n, {scores.labels}, weights, log_z, marginals.labels, counting))
    return;
  for (Index i = 0; i < n; ++i) {
    const Index at = starts[i] - starts[0], length = starts[i + 1] - starts[i];
    log_z[i] = length ? run_alone(skip(scores, at), length, marginals.labels ? weights[i] : 0,
                                  skip(marginals, at), counting)
                      : 0;
  }
}

template <class Real>
bool ChainDriver<Real>::run_in_lockstep(const Index* starts, Index n, Emissions<Real> emissions,
                                        const double* weights, double* log_z, Real* marginals,
                                        bool counting) {
  if (n < 3 || starts[0] == starts[1]) return false;
  if (!lockstep_) lockstep_.emplace(n_labels, worker_);
  if (!lockstep_->plan(starts, n)) return false;
  if (!std::exchange(lockstep_is_set_, true)) lockstep_->set(m_.scores(), m_.factors(), m_.stride);
  if (!lockstep_->forward(emissions, log_z)) return false;
  for (Index i = 0; i < n; ++i) log_z[i] += m_.shifts(starts[i + 1] - starts[i]);
  if (!marginals) {
    if (!lockstep_->is_provisional()) return true;
    const std::vector<double> ones(n, 1.0);
    return lockstep_->backward(ones.data(), scratch_.reserve((starts[n] - starts[0] + 2) * stride),
                               false);
  }
  const Real* counts = lockstep_->backward(weights, marginals, counting);
  if (counts && counting) transition_counts().add(counts);
  return counts;
}

template <class Real>
double ChainDriver<Real>::run_alone(ChainRows<const Real> scores, Index length, double weight,
                                    ChainRows<Real> marginals, bool counting) {
  TransitionCounts* counts = counting && marginals.labels ? &transition_counts() : nullptr;
  if constexpr (std::is_same_v<Real, float>) {
    if (scores.edges && marginals.edges) {
      const FlushSubnormals flushing;
      EdgeChain& chain = edge_chain_ ? *edge_chain_ : edge_chain_.emplace(m_, worker_);
      if (double log_z; chain.forward(scores.labels, scores.edges, length, log_z))
        return chain.backward(weight, marginals.labels, marginals.edges, counts), log_z;
    }
  }
  const double log_z = forward(scores, length);
  if (!marginals.labels) return log_z;
  if (log_z == -kInfinity || weight == 0) {
    std::fill_n(marginals.labels, length * stride, 0);
    if (marginals.edges) std::fill_n(marginals.edges, length * edge_stride, 0);
    return log_z;
  }
  double* edges = marginals.edges ? edge_counts_.reserve(length * m_.matrix_size) : nullptr;
  if constexpr (std::is_same_v<Real, double>) {
    lattice_.backward(weight, marginals.labels, counts, edges);
  } else {
    lattice_.backward(weight, wide_counts_.reserve(length * m_.stride), counts, edges);
    copy_rows(wide_counts_.data(), m_.stride, length, n_labels, marginals.labels, stride);
  }
  if (edges) m_.write_edges(edges, length, marginals.edges);
  return log_z;
}

template <class Real>
void ChainDriver<Real>::expect(ChainRows<const Real> scores, const Real* block, Index length,
                               ChainRows<Real> marginals, Real* block_counts) {
  if (!scores.edges &&
      expect_on_one_track(scores.labels, block, length, marginals.labels, block_counts))
    return;
  set_transitions(block);
  run_alone(scores, length, 1, marginals, true);
  write_transition_counts(block_counts);
}

// The padding of `block` holds -inf. Returns false if floats have too little range.
template <class Real>
bool ChainDriver<Real>::expect_on_one_track(const Real* scores, const Real* block, Index length,
                                            Real* marginals, Real* block_counts) {
  if constexpr (std::is_same_v<Real, float>) {
    const FlushSubnormals flushing;
    const Index size = (n_labels + 2) * stride, starts[] = {0, length};
    float* factors = scratch_.reserve(size);
    Singles top = load(block);
    for (Index k = 0; k < size; k += kWide<float>) top = max(top, load(block + k));
    const float shift = max_lanes(top);
    for_exps(
        size, [&](Index k) { return load(block + k) - shift; },
        [&](Index k, Singles factor) { store(factors + k, factor); });
    Lockstep<float, 1>& chain = one_track_ ? *one_track_ : one_track_.emplace(n_labels, worker_);
    chain.set(block, factors, stride);
    const double weight = 1;
    double log_z;
    if (!chain.plan(starts, 1) || !chain.forward({scores}, &log_z)) return false;
    const float* counts = chain.backward(&weight, marginals, true);
    if (!counts) return false;
    for (Index k = 0; k < size; k += kWide<float>)
      store(block_counts + k,
            k < n_labels * stride ? load(counts + k) * load(factors + k) : load(counts + k));
    return true;
  }
  return false;
}

template <class Real>
void ChainDriver<Real>::write_transition_counts(Real* block) {
  const double* counts = transition_counts().finish();
  if constexpr (std::is_same_v<Real, double>) {
    std::copy_n(counts, m_.block_size, block);
  } else {
    copy_rows(counts, m_.stride, n_labels + 2, n_labels, block, stride);
  }
  counts_->clear();
}

template <class Real>
double ChainDriver<Real>::path_score(ChainRows<const Real> scores, const std::int32_t* path,
                                     Index length) const {
  double total = m_.path_score(scores.labels, path, length);
  for (Index t = 1; scores.edges && t < length; ++t)
    total += scores.edges[t * edge_stride + path[t - 1] * n_labels + path[t]];
  return total;
}

template <class Real>
const double* ChainDriver<Real>::matrices(const Real* edges, Index length) {
  if (!edges) return nullptr;
  m_.add_to_edges(edges, length, matrices_.reserve(length * m_.matrix_size));
  return matrices_.data();
}

template <class Real>
double ChainDriver<Real>::forward(ChainRows<const Real> scores, Index length) {
  const double* at_positions = matrices(scores.edges, length);
  if constexpr (std::is_same_v<Real, double>) {
    return lattice_.forward(scores.labels, length, at_positions);
  } else {
    double* wide = wide_scores_.reserve(length * m_.stride);
    copy_rows(scores.labels, stride, length, n_labels, wide, m_.stride);
    return lattice_.forward(wide, length, at_positions);
  }
}

template <>
double ChainDriver<double>::best(ChainRows<const double> scores, Index length, std::int32_t* path) {
  return viterbi_.best(scores.labels, length, path, matrices(scores.edges, length));
}

template <>
void ChainDriver<double>::top(ChainRows<const double> scores, Index length, Index k,
                              std::vector<std::int32_t>& paths) {
  viterbi_.top(scores.labels, length, k, paths, matrices(scores.edges, length));
}

template <>
void ChainDriver<double>::normalize_locally(ChainRows<double> scores, Index length) {
  LocalChain(m_, scores.labels, length, matrices(scores.edges, length))
      .normalize(scores.labels, wide_scores_, worker_);
}

template class ChainDriver<double>;
template class ChainDriver<float>;

}  // namespace loglin
