// The packed form of a feature block's weights, which the sparse kernels read and write.
//
// An attribute with several labels gets a row that is padded to whole vectors, so that using it
// costs a few vector additions. Any other attribute gets a list of just its weights. Rows and lists
// are ordered by frequency, which keeps the frequent ones on few pages, and then by first use, so
// that a pass over the corpus streams through the rare ones.
//
//   [ lists | rows of the dense columns | the other rows | a spare row ]
//
// "Flat" weights, by contrast, are in the order of the FeatureIndex, with no padding.
#pragma once

#include "records.hpp"
#include "support/simd.hpp"

namespace loglin {

class WeightLayout {
 public:
  // Rows are `stride` apart. The training corpus tells how often each attribute is used.
  WeightLayout(const FeatureIndex& index, Index stride, const Corpus& corpus);

  // The same rule for corpora that are not known yet. The attributes keep their order, and
  // `for_weights` is not available.
  static WeightLayout for_prediction(const FeatureIndex& index, Index stride);

  static bool has_row_in_prediction(Index count, Index n_labels, Index stride) {
    constexpr Index kAssumedUses = 4;  // of each attribute, where no corpus tells
    // Any attribute that has every label may turn out to be a dense column.
    return count == n_labels || prefers_row(count, kAssumedUses, stride);
  }

  // A row for every attribute, in order, and no spare row: the weights are a padded matrix.
  static WeightLayout of_matrix(const FeatureIndex& index, Index stride);

  // The same rows and lists, with the rows padded for another precision.
  WeightLayout with_stride(Index new_stride) const;

  FeatureIndex index;
  Index stride, n_rows = 0;
  Index rows_start = 0;
  double work_per_entry = 0;  // the mean multiply-adds of scoring one entry of the corpus

  Index size() const { return rows_start + n_rows * stride; }
  Index spare_row() const { return n_rows - 1; }  // it holds no weight

  // Whether some cells of the rows, besides their padding, hold no weight.
  bool has_gaps() const { return index.offsets; }

  // The attribute's row number, or the complement (~) of the position of its list. Numbers past the
  // last attribute stand for rows that follow the packed weights.
  Index place(Index attribute) const {
    const Index excess = attribute - index.n_attributes;
    return excess < 0 ? places_[attribute] : n_rows + excess;
  }

  // The number of weights in an attribute's list; 0 if it has a row.
  Index list_size(Index attribute) const {
    const Index known = std::min(attribute, index.n_attributes - 1);
    return index.count(known) * ((attribute == known) & (places_[known] < 0));
  }

  void prefetch(Index attribute) const {
    loglin::prefetch(places_.data() + attribute);
    if (index.offsets) loglin::prefetch(index.offsets + attribute);
  }

  // Calls f(flat position, packed position) for the weights of this worker's share of attributes.
  template <class F>
  LOGLIN_INLINE void for_weights(const Worker& worker, F&& f) const {
    if (index.offsets) {
      const auto [first, last] = worker.share(index.offsets, index.n_attributes);
      for (Index k = index.offsets[first], end = index.offsets[last]; k < end; ++k)
        f(k, positions_[k]);
      return;
    }
    const auto [first, last] = worker.share(index.n_attributes);
    if (stride == 1) {  // an inner loop would cost several times its one step
      for (Index a = first; a < last; ++a) f(a, places_[a]);
      return;
    }
    for (Index a = first, n = index.n_labels; a < last; ++a)
      for (Index j = 0, row = places_[a] * stride; j < n; ++j) f(a * n + j, row + j);
  }

 private:
  WeightLayout(const FeatureIndex& index, Index stride)
      : index(index), stride(stride), places_(index.n_attributes) {}

  // Below 4 labels a list is faster, and a rare attribute's list is far smaller than its row.
  static bool prefers_row(Index count, Index n_uses, Index stride) {
    return count >= 4 && 2 * count * n_uses >= stride;
  }

  // Assigns the next row or the next list to an attribute.
  void append(Index attribute, Index n_uses, bool needs_row);
  void close();
  void find_positions();

  std::vector<std::int32_t> places_;  // by attribute
  std::vector<Index> positions_;      // by flat position; empty when every pair has a weight
};

}  // namespace loglin
