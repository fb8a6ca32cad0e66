// Prunes the labels of each position to a few candidates, by the scores of a simpler model.
//
// A candidate is nearly as probable as the position's best label, and among the best few. Once
// the transitions are trained, a label is one too if it does so well after the likely label before
// it. Pruning never leaves a sequence without a path that the constraints allow, if it had one.
//
// In training, a label that is a candidate only where it is right would learn weights that make it
// win wherever it is one. Two things prevent that. A right label from outside the beam scores as if
// it were on its edge, as in a sampled softmax. And some positions have no beam.
#pragma once

#include "kernels/chain_driver.hpp"
#include "records.hpp"

namespace loglin {

// One thread's workspace.
class CandidateSelector {
 public:
  // The cells of -inf in `transitions`, a block without padding, are the constraints.
  CandidateSelector(const Pruner& pruner, const double* transitions, Index n_labels,
                    bool is_training, Worker& worker);

  // Appends the candidates of a sequence, which is `length` rows of the corpus from `first` on.
  // They are among the `allowed` labels, and hold a path that agrees with the `given` ones.
  void select(const Corpus& corpus, Index first, Index length, LabelSets allowed, LabelSets given,
              CandidateLists& out);

 private:
  static constexpr Index kOpenEvery = 24;  // in training, one position in so many has no beam

  void keep_best(const double* row, double beam, std::vector<std::int32_t>& labels);

  // Adds the best labels to follow each label of a greedy path under the transitions.
  void add_successors(const double* scores, Index length);

  // Makes sure of a path whose labels have finite scores.
  void ensure_path(const double* scores, Index length);
  bool has_path(const double* scores, Index length);
  void insert(Index t, Index label);

  const Pruner pruner_;
  const double* const transitions_;
  const Index n_, stride_;
  const bool is_training_;
  Worker& worker_;
  std::optional<ChainDriver<double>> driver_;                  // only if there are constraints
  Buffer<double> intercepts_, scores_, agreeing_, following_;  // padded rows
  std::vector<std::vector<std::int32_t>> kept_;                // by position, rising
  std::vector<std::int32_t> reached_, next_, path_;
};

// Selects the candidates for training.
void select_candidates(const LinearChains& chains, const Pruner& pruner, const double* transitions,
                       LabelSets given, CandidateLists& out, Threads threads);

}  // namespace loglin
