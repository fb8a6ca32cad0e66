// A CRF with many labels, as SDCA visits it: no position costs L^2, in time or in memory.
//
// An example's parts are its positions' labels alone. Its counts of transitions are sparse: those
// between likely labels. The expected counts of all the others are small and change slowly, so the
// solver keeps only their sum over the examples.
#include "kernels/chain_pruned.hpp"
#include "problems/chain_problem.hpp"

namespace loglin {
namespace {

class PrunedChainWorkspace final : public Workspace<float> {
 public:
  PrunedChainWorkspace(const ChainProblem& problem, const FeatureBlocks<float>& blocks,
                       float tolerance, Worker& worker)
      : Workspace(problem, blocks, worker),
        p_(problem),
        transitions_(blocks[p_.kTransitions]),
        lattice_(p_.n_labels, tolerance, worker),
        stride_(lattice_.stride) {}

  // The weights may change only through this workspace while it is open.
  void score(Index i, Weights<float> w, bool with_fixed, float* scores) override {
    if (!weights_.packed) set_transitions(weights_ = w);
    Workspace::score(i, w, with_fixed, scores);
  }

  void expectations(Index i, const float* scores, float* observed, float* expected) override {
    const FlushSubnormals flushing;
    const Index length = p_.n_rows(i);
    std::fill_n(observed, length * stride_, 0);
    for (Index t = 0; t < length; ++t) observed[t * stride_ + p_.gold(i)[t]] = 1;
    residual_.entries.clear();
    if (std::isnan(lattice_.run(scores, length, expected))) {
      std::fill_n(expected, length * stride_, NAN);
      return;
    }
    const auto add = [&](Index cell, float count) {
      residual_.entries.push_back({static_cast<std::int32_t>(cell), count});
    };
    for_gold_cells(i, [&](Index cell) { add(cell, 1); });
    lattice_.for_likely_cells(expected, [&](Index cell, float count) { add(cell, -count); });
    residual_.consolidate();
  }

  const SparseCounts& sparse_residual() const override { return residual_; }

  void add_sparse(const SparseCounts& counts, Step step, float* packed) override {
    const auto scale = static_cast<float>(step.weights * rates->of_shared);
    for (const auto [cell, count] : counts.entries) {
      float& weight = packed[transitions_.start + cell];
      if (holds_no_weight(weight)) continue;
      weight += scale * count;
      if (packed == weights_.packed) lattice_.set_score(cell, score_of(cell));
    }
  }

  double sum_remainder(Index first, Index last, const float* packed,
                       Buffer<float>& remainder) override {
    const double loss = run(first, last, packed, true);
    lattice_.write_unlikely_cells(remainder.reserve(transitions_.size()));
    const float* weights = packed + transitions_.start;
    for (Index k = 0; k < transitions_.size(); ++k)
      if (weights[k] == 0 && !has_weight(k)) remainder[k] = 0;
    return loss;
  }

  double accumulate(Index first, Index last, const float* packed,
                    FeatureSums<float>* sums) override {
    if (sums) refuse();
    return run(first, last, packed, false);
  }

 private:
  double run(Index first, Index last, const float* packed, bool sums_remainder) {
    const FlushSubnormals flushing;
    set_transitions(weights_ = {packed});
    double loss = 0;
    for (Index i = first; i < last; ++i) {
      if (p_.weight(i) == 0) continue;
      const Index length = p_.n_rows(i);
      float *scores = rows_.reserve(2 * length * stride_), *marginals = scores + length * stride_;
      score(i, weights_, true, scores);
      double value = lattice_.run(scores, length, marginals);
      if (std::isnan(value)) return kInfinity;
      if (sums_remainder) lattice_.add_unlikely_cells(marginals, static_cast<float>(p_.weight(i)));
      for (Index t = 0; t < length; ++t) value -= scores[t * stride_ + p_.gold(i)[t]];
      for_gold_cells(i, [&](Index cell) { value -= score_of(cell); });
      loss += p_.weight(i) * value;
    }
    return loss;
  }

  template <class F>
  void for_gold_cells(Index i, F&& f) const {
    Index previous = p_.n_labels;
    for (const std::int32_t* label = p_.gold(i); label < p_.gold(i + 1); previous = *label++)
      f(previous * stride_ + *label);
    f((p_.n_labels + 1) * stride_ + previous);
  }

  bool has_weight(Index cell) const {
    const FeatureIndex& index = transitions_.layout.index;
    const Index i = cell / stride_, j = cell % stride_;
    if (!index.offsets) return j < p_.n_labels;
    return std::binary_search(index.labels + index.first(i), index.labels + index.first(i + 1), j);
  }

  float score_of(Index cell) const {
    const float weight = weights_.packed[transitions_.start + cell], most = weights_.threshold;
    const double fixed = p_.constraints[cell / stride_ * p_.n_labels + cell % stride_];
    return weight - std::clamp(weight, -most, most) + static_cast<float>(fixed);
  }

  void set_transitions(Weights<float> w) {
    float* block = rows_.reserve(transitions_.size());
    transitions_.score(0, 0, w, block, scratch_);
    for (Index i = 0, n = p_.n_labels; i < n + 2; ++i) {
      float* row = block + i * stride_;
      for (Index j = 0; j < n; ++j) row[j] += static_cast<float>(p_.constraints[i * n + j]);
      std::fill(row + n, row + stride_, -INFINITY);
    }
    lattice_.set(block);
  }

  const ChainProblem& p_;
  const FeatureBlock<float>& transitions_;
  PrunedLattice lattice_;
  const Index stride_;
  Weights<float> weights_{nullptr};  // those that the lattice's transitions come from
  SparseCounts residual_;
  Buffer<float> rows_;
};

class PrunedChainProblem final : public ChainProblem {
 public:
  explicit PrunedChainProblem(const ChainProblem& whole) : ChainProblem(whole, whole.examples) {
    has_sparse_counts = true;
    measure(100 * padded(n_labels));
  }

  using ChainProblem::open;
  std::unique_ptr<Workspace<float>> open(const FeatureBlocks<float>& blocks,
                                         Worker& worker) const override {
    return std::make_unique<PrunedChainWorkspace>(*this, blocks, tolerance_, worker);
  }

  // A tolerance x costs the objective up to about 20 x^2 a position, which must be small beside
  // the gap.
  void end_round(double gap) const override {
    const double per_position = gap / (mean_weight() * examples.n_rows());
    tolerance_ = std::min(tolerance_, static_cast<float>(std::sqrt(per_position / 400)));
  }

 private:
  mutable float tolerance_ = 3e-3;
};

}  // namespace

std::unique_ptr<Problem> prune_chains(const ChainProblem& whole) {
  return std::make_unique<PrunedChainProblem>(whole);
}

}  // namespace loglin
