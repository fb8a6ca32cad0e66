// The one way into the chain kernels, for training and for prediction. It picks the recursion:
//
//   several chains that share their transitions      Lockstep, four at a time
//   one chain in single precision                    Lockstep with one track
//   the same, with a matrix for each position        EdgeChain
//   any other chain, or one whose mass underflowed   Lattice, in double precision
//
// and a Lattice falls back to logarithms by itself where scaling is not safe.
#pragma once

#include <optional>
#include <utility>

#include "kernels/chain_local.hpp"
#include "kernels/edge_chain.hpp"
#include "kernels/lockstep.hpp"
#include "kernels/viterbi.hpp"

namespace loglin {

// The scores or the counts of consecutive positions. Rows are padded for T's precision.
template <class T>
struct ChainRows {
  T* labels = nullptr;  // a row of L for each position
  // Null, or a row of L * L for each position, where cell i * L + j is for label j after label i.
  // Such scores add to the shared transitions. The row of a chain's first position is unused.
  T* edges = nullptr;

  operator ChainRows<const T>() const { return {labels, edges}; }
};

// One thread's workspace.
template <class Real>
class ChainDriver {
 public:
  // The transitions are given later, and may change.
  ChainDriver(Index n_labels, Worker& worker);

  // The transitions are prepared already, and other threads may share them.
  ChainDriver(const Transitions& transitions, Worker& worker);

  const Index n_labels, stride, edge_stride;

  // The rows from `position` on.
  template <class T>
  ChainRows<T> skip(ChainRows<T> rows, Index position) const {
    return {rows.labels ? rows.labels + position * stride : nullptr,
            rows.edges ? rows.edges + position * edge_stride : nullptr};
  }

  // Takes a transition block for the calls that follow, and clears the transition counts. With
  // `for_decoding` only `best` may follow.
  void set_transitions(const Real* block, bool for_decoding = false);

  // Forward-backward on n chains that begin at `starts`, whose rows count from starts[0]. It writes
  // each chain's log Z. Unless `marginals.labels` is null, it writes the chain's weight times its
  // marginals, which needs room for two more rows. With `counting` it also adds as much of its
  // expected transitions to the counts. An impossible chain has marginals of 0.
  void run(const Index* starts, Index n, ChainRows<const Real> scores, const double* weights,
           double* log_z, ChainRows<Real> marginals, bool counting);

  // The same, for chains that share their transitions, by the one recursion that can read a table.
  // Returns false, having counted nothing, if they do not suit it.
  bool run_in_lockstep(const Index* starts, Index n, Emissions<Real> emissions,
                       const double* weights, double* log_z, Real* marginals, bool counting);

  // The expected counts of one chain under a transition block of its own. It does all that
  // `set_transitions`, `run` and `write_transition_counts` would, and in single precision faster.
  void expect(ChainRows<const Real> scores, const Real* block, Index length,
              ChainRows<Real> marginals, Real* block_counts);

  // The sums of transitions since they were set, which may be added to.
  TransitionCounts& transition_counts() { return counts_ ? *counts_ : counts_.emplace(m_); }

  // Writes those sums as a block, and clears them.
  void write_transition_counts(Real* block);

  // What follows concerns one chain of at least one position.

  double path_score(ChainRows<const Real> scores, const std::int32_t* path, Index length) const;

  // Writes the best path and returns its score.
  double best(ChainRows<const double> scores, Index length, std::int32_t* path);

  // Appends up to k paths, best first.
  void top(ChainRows<const double> scores, Index length, Index k, std::vector<std::int32_t>& paths);

  // Returns log Z. Unless that is -inf, `lattice` then describes the chain.
  double forward(ChainRows<const Real> scores, Index length);
  Lattice& lattice() { return lattice_; }

  // Turns the scores into those of the locally normalised model, whose Z is 1.
  void normalize_locally(ChainRows<double> scores, Index length);

  // Returns the whole transition matrix of each position, in the kernels' form; null without edges.
  const double* matrices(const Real* edges, Index length);
  const Transitions& transitions() const { return m_; }

 private:
  double run_alone(ChainRows<const Real> scores, Index length, double weight,
                   ChainRows<Real> marginals, bool counting);
  bool expect_on_one_track(const Real* scores, const Real* block, Index length, Real* marginals,
                           Real* block_counts);

  std::optional<Transitions> settable_;
  const Transitions& m_;
  Worker& worker_;
  Lattice lattice_;
  Viterbi viterbi_;
  std::optional<TransitionCounts> counts_;
  std::optional<Lockstep<Real>> lockstep_;
  bool lockstep_is_set_ = false;
  std::optional<Lockstep<float, 1>> one_track_;
  std::optional<EdgeChain> edge_chain_;
  Buffer<Real> scratch_;  // the factors for `one_track_`, or marginals that nobody reads
  Buffer<double> wide_scores_, wide_counts_;  // length x stride: copies in double precision
  Buffer<double> matrices_, edge_counts_;     // length x L x stride
};

// Decoding and local normalisation are offered in double precision only.
template <>
double ChainDriver<double>::best(ChainRows<const double>, Index, std::int32_t*);
template <>
void ChainDriver<double>::top(ChainRows<const double>, Index, Index, std::vector<std::int32_t>&);
template <>
void ChainDriver<double>::normalize_locally(ChainRows<double>, Index);

extern template class ChainDriver<double>;
extern template class ChainDriver<float>;

}  // namespace loglin
