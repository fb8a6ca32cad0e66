// A corpus rewritten against a WeightLayout. It is the linear map F from packed weights to rows of
// scores, and its transpose, which adds rows of counts to a packed vector.
//
// A stride of 1 stands for one score in each row. That needs double precision, and a weight for
// every attribute.
#pragma once

#include "kernels/sparse.hpp"
#include "problems/weight_layout.hpp"
#include "support/vector_math.hpp"

namespace loglin {

// Weights as online solvers keep them: scale * shrink(packed, threshold).
template <class Real>
struct Weights {
  const Real* packed;
  Real scale = 1, threshold = 0;
};

// In packed weights that are updated in place, -0 marks a pair that has no weight.
inline bool holds_no_weight(double cell) { return cell == 0 && std::signbit(cell); }

// Returns such a cell as it is, and any other plus a term. Which it is cannot be predicted, so this
// has no branch.
template <class Real>
LOGLIN_INLINE Real add_unless_marked(Real cell, Real term) {
  using Word = std::conditional_t<sizeof(Real) == 4, std::uint32_t, std::uint64_t>;
  constexpr Word kMark = Word{1} << (8 * sizeof(Real) - 1);
  Word before, after;
  std::memcpy(&before, &cell, sizeof cell), cell += term, std::memcpy(&after, &cell, sizeof cell);
  after ^= (after ^ kMark) & -Word{before == kMark};
  std::memcpy(&cell, &after, sizeof cell);
  return cell;
}

// A packed vector that counts are added to.
template <class Real>
struct Target {
  // Cells that stand for no weight must stay zero. They hold -0, and the additions skip them.
  static Target weights(Real* packed) { return {packed, Terms::kSigned, true}; }
  // Sums are only ever unpacked, so it is faster to let those cells fill.
  static Target sums(Real* packed, Terms::Values values) { return {packed, values, false}; }

  Real* packed;
  Terms::Values values;
  bool skips_gaps;
  const Real* rates = nullptr;  // a factor for each row of weights; null when all are 1
};

// Where the entries of a corpus lie in packed vectors. It depends on the precision only through the
// stride, so two matrices may share it.
struct MatrixPattern {
  // A listed weight, and the score that it adds to. Cells count modulo 2^32 from the first row.
  struct Entry {
    std::uint32_t weight, cell;
  };

  LargeVector<Index> row_offsets, list_offsets;  // n_rows + 1, into the ids and the entries
  Buffer<std::int32_t> row_ids;
  Buffer<Entry> entries;
};

template <class Real>
class DesignMatrix {
 public:
  using Row = SparseRowOf<Real>;

  // Keeps the corpus's values and dense columns, but not its offsets and ids.
  // It takes over a `pattern` that is not null, which needs a corpus with no sparse values.
  DesignMatrix(const Corpus& corpus, const WeightLayout& layout,
               std::shared_ptr<MatrixPattern> pattern = nullptr);

  const std::shared_ptr<MatrixPattern> pattern;

  // The listed weights of a row mostly add to one label, so each addition would wait for the one
  // before. This interleaves the rows between each two of the n + 1 cuts. Afterwards, calls must
  // start and end at cuts.
  void interleave_lists(const Index* cuts, Index n);

  // Regroups the entries in chunks of a fixed size, for loops without branches. Afterwards, weights
  // must have no threshold, and only sums may be added to, with a scale of 1. In double precision
  // the padding would cost more than the branches, so there this does nothing.
  void cut_into_chunks();

  // Writes the scores of n rows, with 0 in their padding.
  void score(Index first, Index n, Weights<Real> w, Real* out, Buffer<Real>& scratch) const;

  // target += scale * F' counts, for n rows of counts whose padding is 0.
  void add(Index first, Index n, const Real* counts, Real scale, Target<Real> target,
           Buffer<Real>& scratch) const;

  // The same two for one row, where only a few columns matter. The others' scores mean nothing, and
  // their counts must be 0. The matrix must be neither interleaved nor cut into chunks.
  void score_columns(Index r, const std::vector<std::int32_t>& columns, Weights<Real> w, Real* out,
                     Buffer<Real>& scratch) const;
  void add_columns(Index r, const std::vector<std::int32_t>& columns, const Real* counts,
                   Real scale, Target<Real> target, Buffer<Real>& scratch) const;

  // Prefetches the indices of n rows, up to the size of a usual sequence.
  void prefetch(Index first, Index n) const {
    const auto prefetch_range = [](const void* from, const void* to) {
      const char* start = static_cast<const char*>(from);
      const Index size = std::min<Index>(static_cast<const char*>(to) - start, 4096);
      for (Index k = 0; k < size; k += 64) loglin::prefetch(start + k);
    };
    prefetch_range(&row_offsets_[first], &row_offsets_[first + n]);
    prefetch_range(&row_ids_[row_offsets_[first]], &row_ids_[row_offsets_[first + n]]);
    prefetch_range(&entries_[list_offsets_[first]], &entries_[list_offsets_[first + n]]);
  }

  // The same for one short row, in two steps.
  void prefetch_offsets(Index r) const {
    loglin::prefetch(&row_offsets_[r]), loglin::prefetch(&list_offsets_[r]);
  }
  void prefetch_entries(Index r) const {
    loglin::prefetch(&row_ids_[row_offsets_[r]]), loglin::prefetch(&entries_[list_offsets_[r]]);
    if (row_values_) loglin::prefetch(row_values_ + row_offsets_[r]);
  }

  // Calls f(position, size) for the range of a packed vector that each sparse entry touches.
  template <class F>
  void for_entries(F&& f) const {
    for (Index k = 0; k < row_offsets_.back(); ++k) {
      if (!chunks_.data()) f(layout_.rows_start + row_ids_[k] * layout_.stride, layout_.stride);
      for (int i = 0; chunks_.data() && i < Chunk::kRows; ++i)
        f(layout_.rows_start + chunks_[k].rows[i], layout_.stride);
    }
    for (Index k = 0; k < list_offsets_.back(); ++k) f(entries_[k].weight, 1);
  }

  // Calls f(position) for each use that rows [first, last) make of a listed weight. Where the lists
  // are interleaved, that is true of the ranges between cuts.
  template <class F>
  void for_listed(Index first, Index last, F&& f) const {
    for (Index k = list_offsets_[first]; k < list_offsets_[last]; ++k) f(entries_[k].weight);
  }

  // Those entries of a corpus row whose attributes have rows in the layout.
  Row sparse_row(Index r) const { return row(r, row_values_, 0); }

 private:
  static constexpr Index kAhead = 48;  // the prefetch distance for listed weights, in entries
  static constexpr bool kDouble = std::is_same_v<Real, double>;

  using Entry = MatrixPattern::Entry;

  bool has_wide_chunks() const {
    return !kDouble && chunks_.data() && layout_.stride >= kWideRow * kWide<Real>;
  }

  Row row(Index r, const Real* values, Index first_value, bool is_cached = false) const {
    const Index at = row_offsets_[r];
    return {&row_ids_[at], values ? values + (at - first_value) : nullptr, row_offsets_[r + 1] - at,
            is_cached ? 0 : row_offsets_[corpus_.n_rows] - at};
  }

  // Whether whole rows of weights, taken by vectors, cost less than so many of their cells.
  bool prefers_rows(Index n_columns) const {
    return corpus_.n_dense || 2 * n_columns * kWide<Real> >= layout_.stride;
  }

  template <bool Shrunk>
  void score_lists(Index first, Index n, Weights<Real> w, Real* out) const;
  void add_lists(Index first, Index n, const Real* counts, Real scale, Target<Real> target,
                 Buffer<Real>& scratch) const;
  template <bool Shrunk>
  void score_sparse(Index first, Index n, Weights<Real> w, Real* out) const;
  template <int Width, bool Shrunk>
  __attribute__((noinline)) void gather_tile(Index first, Index n, Index column, Weights<Real> w,
                                             Real* out) const;
  template <int Width, bool SkipsGaps>
  __attribute__((noinline)) void scatter_tile(Index first, Index n, Index column,
                                              const Real* counts, Real scale, const Real* values,
                                              Real* rows) const;
  void add_dense(const Real* x, Index n, const Real* counts, Real scale, Real* rows,
                 bool skips_gaps, Buffer<Real>& scratch) const;

  const Corpus corpus_;
  const WeightLayout& layout_;
  LargeVector<Index>&row_offsets_ = pattern->row_offsets, &list_offsets_ = pattern->list_offsets;
  Buffer<std::int32_t>& row_ids_ = pattern->row_ids;
  Buffer<Entry>& entries_ = pattern->entries;
  Buffer<Chunk> chunks_;  // may replace the ids, and `row_offsets_` then counts these
  Buffer<Real> copied_row_values_, entry_values_, copied_dense_;
  const Real* dense_;
  const Real* row_values_ = nullptr;  // null when all are 1, as entry_values_ then is
};

extern template class DesignMatrix<double>;
extern template class DesignMatrix<float>;

}  // namespace loglin
