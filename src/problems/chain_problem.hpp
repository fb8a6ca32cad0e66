// Sequences joined to the chain kernel.
//
//   loss = log Z - log (the summed weight of the paths that agree with the labels)
//
// The first feature block scores each position's labels. The second is the shared transitions. A
// third, if there is one, scores each position's pairs of labels from its attributes.
//
// Global normalisation is the CRF. Local normalisation (the MEMM) moves its normalisers into the
// scores, and has Z = 1. So has a joint model whose scores are log probabilities already (the HMM).
// Its "observed" counts are those of an EM step, and nothing is "expected".
#pragma once

#include "kernels/chain_driver.hpp"
#include "kernels/chain_posterior.hpp"
#include "problems/problem.hpp"

namespace loglin {

class ChainProblem : public Problem {
 public:
  enum Block { kLabels, kTransitions, kEdges };

  // From so many positions SDCA cuts a sequence into pieces, and from so many labels it prunes.
  static constexpr Index kLongSequence = 128, kManyLabels = 64;
  static constexpr Index kPieceLength = 32;

  explicit ChainProblem(const ChainData& data);

  std::unique_ptr<Workspace<double>> open(const FeatureBlocks<double>&, Worker&) const override;
  std::unique_ptr<Workspace<float>> open(const FeatureBlocks<float>&, Worker&) const override;
  std::unique_ptr<Problem> for_sdca(Precision precision) const override;
  double mass(Index i) const override;

  const std::int32_t* gold(Index i) const { return examples.gold.codes + first_row(i); }

  // Whether examples [first, last) have every label, or none at all.
  bool are_labelled(Index first, Index last) const;
  bool are_unlabelled(Index first, Index last) const;

  // Whether this is an HMM: nothing is normalised, and a row's scores are those of one symbol.
  bool emits_symbols = false;

  const Normalization normalization;
  const double* const constraints;  // a transition block of fixed scores, without padding
  const Index n_labels;
  const bool has_edges;

 protected:
  ChainProblem(const ChainProblem& whole, const Examples& examples);

  Index kernel_work() const {
    return ((has_edges ? 20 : 3) * (n_labels + 2) + 40) * padded(n_labels);
  }
};

std::unique_ptr<Problem> prune_chains(const ChainProblem& whole);
std::unique_ptr<Problem> split_chains(const ChainProblem& whole);

template <class Real>
class ChainWorkspace : public Workspace<Real> {
 public:
  ChainWorkspace(const ChainProblem& problem, const FeatureBlocks<Real>& blocks, Worker& worker);

  double accumulate(Index first, Index last, const Real* packed, FeatureSums<Real>* sums) override;
  void score(Index i, Weights<Real> w, bool with_fixed, Real* scores) override;
  void expectations(Index i, const Real* scores, Real* observed, Real* expected) override;
  double divergence(Index i, const Real* p, const Real* difference) const override;

 protected:
  // Returns the loss of examples [first, last), each times its weight. Unless `counts.labels` is
  // null, it writes their terms there, and adds those of the transitions to the driver's counts.
  virtual double infer(Index first, Index last, ChainRows<const Real> scores, const double* weights,
                       Terms terms, ChainRows<Real> counts);

  // Finds the blocks within a vector over the parts of example i.
  template <class T>
  ChainRows<T> rows_of(Index i, T* parts) const {
    return {parts, p_.has_edges ? transitions_of(i, parts) + block_size_ : nullptr};
  }
  template <class T>
  T* transitions_of(Index i, T* parts) const {
    return parts + p_.n_rows(i) * driver_.stride;
  }

  // Adds `weight` to the parts of a path.
  template <class Count>
  void add_path(const std::int32_t* path, Index length, double weight, ChainRows<Real> rows,
                Count* transitions) const {
    count_path(path, length, p_.n_labels, weight, rows.labels, transitions);
    for (Index t = 1; rows.edges && t < length; ++t)
      rows.edges[t * driver_.edge_stride + path[t - 1] * p_.n_labels + path[t]] += Real(weight);
  }

  // Writes the counts of one path, over all the parts of example i.
  void write_path(Index i, const std::int32_t* path, Real* counts) const;

  // Returns a copy of the label scores of examples [first, last).
  Real* copy_scores(Index first, Index last, const Real* scores);

  // Rules out, in such a copy, what the labels rule out.
  void clamp(Index first, Index last, Real* scores) const;

  void clear(ChainRows<Real> rows, Index n) const;

  const ChainProblem& p_;
  ChainDriver<Real> driver_;
  const Index block_size_;

 private:
  // Room for n positions.
  struct Rows {
    Buffer<Real> labels, edges;
  };
  ChainRows<Real> reserve(Rows& rows, Index n) const;

  // Does what `infer` would for an HMM, reading the emissions from a table. Returns false, and
  // leaves the loss alone, if the examples have labels or need another recursion.
  bool infer_from_table(Index first, Index last, const FactorTable<Real>& table, double share,
                        Real* counts, double& loss);

  void add_constraints(Real* block) const;
  void run_weighted(Index first, Index last, ChainRows<const Real> scores, const double* weights,
                    double share, std::vector<double>& log_z, ChainRows<Real> counts);

  Buffer<Real> constraints_, block_;  // transition blocks; the padding of the first holds -inf
  Rows scores_, counts_, posteriors_;
  Buffer<Real> copied_;
  Index table_credit_ = 8;  // it runs out where most batches fail, as under many zero transitions
  std::vector<double> log_z_, gold_log_z_, scaled_weights_;  // for each example of a batch
};

// Adds what only double precision offers: second derivatives and decoding.
class DoubleChainWorkspace : public ChainWorkspace<double> {
 public:
  using ChainWorkspace::ChainWorkspace;

  void hessian_vector(Index i, const double* scores, const double* direction, double* out) override;
  void gold_counts(Index i, double* counts) override { write_path(i, p_.gold(i), counts); }
  Index decode(Index i, const double* scores, double cost, double* counts) override;

 protected:
  // Adds `scale` times the rate at which the counts of the driver's lattice change, when the scores
  // move along `direction`.
  void add_change(Index i, const double* direction, double scale, double* out);

 private:
  Posterior posterior_{driver_.lattice()};
  Buffer<std::int32_t> path_;
};

std::unique_ptr<Workspace<double>> open_local_chains(const ChainProblem& problem,
                                                     const FeatureBlocks<double>& blocks,
                                                     Worker& worker);

extern template class ChainWorkspace<double>;
extern template class ChainWorkspace<float>;

}  // namespace loglin
