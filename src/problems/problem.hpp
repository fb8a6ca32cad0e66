// A problem is a list of feature blocks joined to a kernel. It is all that a solver knows of a
// model.
//
// An outcome of example i is described by how often each of its "parts" occurs: a label at a
// position, a transition, a rule. With F_i the blocks' design matrix for the example, the parts'
// scores are F_i w, and the features of an outcome with the counts c are F_i' c. Unless a problem
// says otherwise, a vector over the parts holds each block's padded rows in turn.
#pragma once

#include <stdexcept>
#include <tuple>

#include "grammar_records.hpp"
#include "problems/sparse_counts.hpp"
#include "problems/step_rates.hpp"

namespace loglin {

// The step sizes for the penalised weights, and for the intercepts.
struct Step {
  double weights, intercepts;
};

template <class Real>
class Workspace;

class Problem {
 public:
  // `stride` is that of the first block's rows in double precision.
  Problem(const Examples& examples, Index stride);
  virtual ~Problem() = default;

  const Examples examples;
  bool fully_observed = true;
  bool diagonal_is_exact = false;  // whether F_i F_i' has nothing off its diagonal
  // Whether the second block is left out of the parts, and a workspace returns its counts as
  // sparse.
  bool has_sparse_counts = false;
  LargeVector<Index> work;  // size() + 1: the running total of a pass's multiply-adds
  Index most_parts = 0;     // of any example, in double precision

  // Returns the blocks, which are arranged on first use. That must not happen on two threads.
  template <class Real>
  const FeatureBlocks<Real>& blocks(Access access) const;

  // Returns a workspace for one thread. Single precision needs `supports_single`.
  virtual std::unique_ptr<Workspace<double>> open(const FeatureBlocks<double>& blocks,
                                                  Worker& worker) const = 0;
  virtual std::unique_ptr<Workspace<float>> open(const FeatureBlocks<float>&, Worker&) const {
    throw std::invalid_argument("this problem needs double precision");
  }

  // Returns the same problem in a form that SDCA solves faster, or null if this is the best. Its
  // workspaces may serve nothing else, and its weights are packed as this problem's.
  virtual std::unique_ptr<Problem> for_sdca(Precision) const { return nullptr; }

  // SDCA calls this between rounds, while no workspace is open, with its latest duality gap.
  virtual void end_round(double /*gap*/) const {}

  // Whether the kernel has a single-precision form, and the data leaves floats enough range.
  bool supports_single() const;

  // The length of a vector over an example's parts, with its padding.
  virtual Index n_parts(Index i, Precision precision = Precision::kDouble) const;

  // A bound on the summed magnitudes of the features of any outcome.
  virtual double mass(Index i) const = 0;

  // Returns the counts of example i's labels as rows, `stride` apart, given those of its parts.
  virtual const float* label_rows(Index /*i*/, const float* counts, Index /*stride*/,
                                  Buffer<float>& /*room*/) const {
    return counts;
  }

  Index size() const { return examples.size; }
  double weight(Index i) const { return examples.weights[i]; }
  Index first_row(Index i) const { return examples.starts ? examples.starts[i] : i; }
  Index n_rows(Index i) const { return first_row(i + 1) - first_row(i); }
  bool has_intercepts() const { return !examples.blocks.back().is_penalized; }
  Index n_weights(bool only_penalized) const;
  double mean_weight() const;
  bool any_negative() const;  // among the attributes' values

  // The most columns that any label has in the first block.
  Index most_columns() const { return most_columns_; }

  // The sum of the magnitudes of a row's values, in all blocks and all columns of a label.
  double row_mass(Index row) const;

  // The sum of their squares, in one block or in all. `mean_squared_norm` must be called first.
  double squared_norm(Index row, Index block) const { return squared_norms_[block][row]; }
  double squared_norm(Index row) const;

  // Measures all rows, and returns the mean under the examples' weights.
  double mean_squared_norm() const;

  // Prefetches what the problem itself stores about some rows.
  void prefetch_rows(Index first, Index n) const {
    for (Index r = first; r < first + n; r += 8) {
      if (!squared_norms_.empty()) prefetch(&squared_norms_[0][r]);
      prefetch(examples.gold.codes + r);
    }
  }

 protected:
  // Takes the same blocks as another problem, divided into other examples.
  Problem(const Problem& other, const Examples& examples);

  // Fills `work` and `most_parts`. A subclass's constructor calls it with its kernel's cost.
  void measure(Index kernel_work_per_row);

  bool has_single_kernel = false;

 private:
  template <class Real>
  struct Arranged {
    std::vector<WeightLayout> layouts;
    std::optional<FeatureBlocks<Real>> by_example, for_passes;
  };

  Index most_columns_ = 1;

  bool find_groups() const;
  LargeVector<double> squared_norms_of(const BlockData& block) const;

  mutable std::tuple<Arranged<double>, Arranged<float>> arranged_;
  mutable std::vector<std::unique_ptr<AttributeGroups>> groups_;  // by block, once sought
  mutable std::vector<LargeVector<double>> squared_norms_;        // by block, then by row
};

// One thread's access to a Problem. Only `accumulate` and `add_hessian` apply example weights.
template <class Real>
class Workspace {
 public:
  Workspace(const Problem& problem, const FeatureBlocks<Real>& blocks, Worker& worker)
      : problem_(problem), blocks_(blocks), worker_(worker) {}
  virtual ~Workspace() = default;

  // Returns the loss of examples [first, last), and adds their terms to `sums` unless it is null.
  virtual double accumulate(Index first, Index last, const Real* packed,
                            FeatureSums<Real>* sums) = 0;

  // Writes the parts' expected counts, given the example's labels and under the model.
  virtual void expectations(Index i, const Real* scores, Real* observed, Real* expected) = 0;

  // Writes F_i w, plus the problem's fixed scores if `with_fixed`.
  virtual void score(Index i, Weights<Real> w, bool with_fixed, Real* scores);

  // packed += step * F_i' counts
  virtual void add(Index i, const Real* counts, Step step, Real* packed);

  // Writes the diagonal of F_i step F_i': how far `add` moves a part's score for one count of it.
  virtual void diagonal(Index i, Step step, Real* out);

  // Estimates the symmetric KL divergence between the distribution with the expected counts p and
  // that with p + difference.
  virtual double divergence(Index i, const Real* p, const Real* difference) const;

  // Zeroes the rows of `direction` that are far smaller than the largest. Most rows of a sequence
  // have all but converged, and leaving them until the others are as close spares many additions.
  virtual void drop_small_rows(Index i, Real* direction) const;

  // Unless this is null, `add` and `diagonal` apply these rates.
  const StepRates<Real>* rates = nullptr;

  // At visit k of a solver's order, prefetches the data of the examples that follow.
  void prefetch(const std::vector<Index>& order, std::size_t k) const;

  // The next three serve problems that have sparse counts.

  // The observed minus the expected counts that the last call of `expectations` found.
  virtual const SparseCounts& sparse_residual() const { refuse(); }

  // As `add`.
  virtual void add_sparse(const SparseCounts&, Step, Real* /*packed*/) { refuse(); }

  // Returns the loss of examples [first, last), and writes the weighted sum of the expected counts
  // that their sparse counts leave out.
  virtual double sum_remainder(Index /*first*/, Index /*last*/, const Real* /*packed*/,
                               Buffer<Real>&) {
    refuse();
  }

  // What follows is offered in double precision only.

  // Writes the Hessian of the loss in the scores, times `direction`.
  virtual void hessian_vector(Index, const double* /*scores*/, const double* /*direction*/,
                              double* /*out*/) {
    refuse();
  }

  // Adds the Hessian in the packed weights to a square matrix. It needs `diagonal_is_exact`.
  virtual void add_hessian(Index /*first*/, Index /*last*/, const double* /*packed*/, double*) {
    refuse();
  }

  // Writes the counts of the gold outcome. This and `decode` need fully observed labels.
  virtual void gold_counts(Index, double* /*counts*/) { refuse(); }

  // Loss-augmented decoding: writes the counts of the outcome with the highest score + cost *
  // mistakes, and returns its number of mistakes.
  virtual Index decode(Index, const double* /*scores*/, double /*cost*/, double* /*counts*/) {
    refuse();
  }

 protected:
  static constexpr Real kSmallRow = 0.005;  // at 0.04, SDCA needs half as many epochs again

  // sum d^2 / (p + d / 2) over n counts: to second order, the symmetric KL divergence.
  static double chi_square(const Real* p, const Real* d, Index n) {
    Wide<Real> sum{};
    for (Index k = 0; k < n; k += kWide<Real>)
      sum +=
          load(d + k) * load(d + k) / (load(p + k) + abs(load(p + k) + load(d + k)) + Real(1e-30));
    return 2 * sum_lanes(sum);
  }

  double squared_norm(Index row, Index block) const {
    return rates ? rates->norms[block][row] : problem_.squared_norm(row, block);
  }

  // Adds the fixed scores of n rows to the first block's.
  void add_fixed_scores(Index first, Index n, Real* scores) const;

  const Problem& problem_;
  const FeatureBlocks<Real>& blocks_;
  Worker& worker_;
  Buffer<Real> scratch_;

  [[noreturn]] static void refuse() {
    throw std::invalid_argument("this solver cannot train this kind of model");
  }

 private:
  // Calls f(number, block) for the blocks that the parts cover.
  template <class F>
  void for_blocks(F&& f) const {
    Index b = 0;
    for (const FeatureBlock<Real>& block : blocks_) {
      if (b != 1 || !problem_.has_sparse_counts) f(b, block);
      ++b;
    }
  }
};

extern template class Workspace<double>;
extern template class Workspace<float>;

std::unique_ptr<Problem> make_problem(const ChainData& data);
std::unique_ptr<Problem> make_problem(const SecondOrderData& data);
std::unique_ptr<Problem> make_problem(const ChoiceData& data);
std::unique_ptr<Problem> make_problem(const TreeData& data);

}  // namespace loglin
