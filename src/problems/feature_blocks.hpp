// Feature blocks: all that turns weights into scores, and expected counts into a gradient.
//
// A block has attributes, a number of columns, and a weight for some pairs of the two. Either it
// has a corpus, and so a row of scores for each row of the examples (a token, an edge between two
// tokens, a candidate), or all examples share it, and its matrix of weights is its scores (the
// transitions, the intercepts, the rules of a grammar). Each column is a label's, unless labels
// share columns (label_parts.hpp).
//
// The blocks' weights lie end to end, in the flat vector and in the packed one.
#pragma once

#include <deque>
#include <optional>
#include <utility>

#include "problems/attribute_groups.hpp"
#include "problems/design_matrix.hpp"
#include "problems/label_parts.hpp"

namespace loglin {

// What a solver does with the weights, which decides how the corpus is best arranged.
enum class Access {
  kByExample,  // it updates them after each example
  kWholePass,  // it keeps them fixed for a pass over all examples, and sums counts
};

// One thread's room for `score_labels` and `add_labels`.
template <class Real>
struct LabelScratch {
  std::vector<std::int32_t> columns, dropped;
  std::vector<std::int32_t> uses;  // by column; all 0 between calls
  Buffer<Real> row, rest;
};

template <class Real>
class FeatureBlock {
 public:
  // `start` is the block's position in packed vectors. `groups` and `pattern` may be null.
  FeatureBlock(const Examples& examples, const BlockData& data, const WeightLayout& layout,
               Index start, Access access, const AttributeGroups* groups,
               std::shared_ptr<MatrixPattern> pattern);

  const WeightLayout& layout;
  const Index start;
  const FeatureIndex label_columns;
  const LabelSums label_sums;
  const Index stride;  // of the rows of scores

  bool is_shared() const { return !matrix_; }
  const DesignMatrix<Real>& matrix() const { return *matrix_; }

  // In packed vectors, where a row for each group of attributes follows the layout's.
  Index size() const { return layout.size() + n_groups_ * layout.stride; }

  // The number of scores for n rows of an example, with their padding.
  Index n_scores(Index n) const { return (is_shared() ? layout.n_rows : n) * stride; }

  // Writes the scores of n rows from `first` on.
  void score(Index first, Index n, Weights<Real> w, Real* out, Buffer<Real>& scratch) const;

  // target += scale * F' counts, where the counts are shaped like those scores.
  void add(Index first, Index n, const Real* counts, Real scale, Target<Real> target,
           Buffer<Real>& scratch) const;

  // The same two for n labels of one row, in a block that `is_read_by_row`. The scores leave out
  // the columns that all n share. So do the counts, if they sum to 0 as `is_difference` says.
  void score_labels(Index row, const std::int32_t* labels, Index n, Weights<Real> w, Real* out,
                    LabelScratch<Real>& scratch) const;
  void add_labels(Index row, const std::int32_t* labels, Index n, const Real* counts,
                  bool is_difference, Real scale, Target<Real> target,
                  LabelScratch<Real>& scratch) const;

  // Fills each group's row with the sum of its members' weights.
  void sum_groups(Real* packed, Threads threads) const;

  // Adds each group's row of sums to those of its members.
  void distribute_groups(Real* sums) const;

 private:
  static constexpr Index kGroupsAtOnce = 128;  // their rows stay in the first-level cache

  // Lists the columns of n labels, and with `drops_shared` only those that not all of them have.
  void list_columns(const std::int32_t* labels, Index n, bool drops_shared,
                    LabelScratch<Real>& scratch) const;

  const Index n_groups_;
  std::optional<DesignMatrix<Real>> matrix_, members_;
};

// The blocks of one problem, in one precision.
template <class Real>
class FeatureBlocks {
 public:
  // `groups` is empty, or has an entry for each block. `pattern` is null, or the first block's.
  FeatureBlocks(const Examples& examples, const std::vector<WeightLayout>& layouts, Access access,
                const std::vector<std::unique_ptr<AttributeGroups>>& groups,
                std::shared_ptr<MatrixPattern> pattern = nullptr);

  const FeatureBlock<Real>& operator[](Index b) const { return blocks_[b]; }
  auto begin() const { return blocks_.begin(); }
  auto end() const { return blocks_.end(); }

  // The length of packed vectors, and that of their part before the intercepts.
  Index size = 0, n_penalized = 0;

  // Calls f(flat position, packed position) for this worker's share of the weights.
  template <class F>
  LOGLIN_INLINE void for_weights(const Worker& worker, F&& f) const {
    Index flat = 0;
    for (const FeatureBlock<Real>& block : blocks_) {
      const Index start = block.start;
      block.layout.for_weights(worker,
                               [&](Index k, Index at) LOGLIN_LAMBDA { f(flat + k, start + at); });
      flat += block.layout.index.size();
    }
  }

  // Returns packed weights of zero, whose gaps are marked as Target::weights needs them.
  Buffer<Real> zeros(Threads threads) const;

  // Cells of `packed` that hold no weight are left alone.
  void pack(const double* flat, Real* packed, Threads threads) const;
  void unpack(const Real* packed, double* flat, Threads threads) const;

  // The (position, size) of each range of a packed vector that a pass adds to very often. Only
  // whole passes in single precision have any: see FeatureSums.
  std::vector<std::pair<Index, Index>> frequent;

 private:
  void find_frequent(const Examples& examples);

  std::deque<FeatureBlock<Real>> blocks_;
};

// One thread's sums of feature counts over a whole pass.
//
// A float that takes a great many terms loses their last digits. So in single precision the sums of
// frequent attributes are moved to doubles every few thousand rows, which keeps a gradient within
// about 1e-6 of its counts.
template <class Real>
class FeatureSums {
 public:
  // `packed` holds zeros.
  FeatureSums(const FeatureBlocks<Real>& blocks, Terms terms, Real* packed);

  const Terms terms;
  const Target<Real> target;

  // To be called after adding so many rows.
  void note_rows(Index n);

  // To be called once, at the end. The sums are then ready to be unpacked.
  void finish();

 private:
  template <class F>
  void for_frequent(F&& f);

  const FeatureBlocks<Real>& blocks_;
  std::vector<double> totals_;  // of the frequent attributes
  Index n_rows_ = 0;            // since they were last moved
};

extern template class FeatureBlock<double>;
extern template class FeatureBlock<float>;
extern template class FeatureBlocks<double>;
extern template class FeatureBlocks<float>;
extern template class FeatureSums<double>;
extern template class FeatureSums<float>;

}  // namespace loglin
