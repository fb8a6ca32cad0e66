// A corpus rewritten against a Layout: the linear map F from packed weights to rows of label
// scores, and its transpose. A stride of 1 stands for a single score a row, and needs every pair to
// exist.
#pragma once

#include "kernels/lookahead.hpp"
#include "kernels/sparse.hpp"
#include "problems/layout.hpp"
#include "support/vector_math.hpp"

namespace loglin {

// Weights as online solvers keep them: scale * shrink(packed, threshold). Intercepts are exempt.
template <class Real>
struct BasicWeights {
  const Real* packed;
  Real scale = 1, threshold = 0;
  bool fetched = false;  // whether a Lookahead has asked for them
};
using Weights = BasicWeights<double>;

// Where F' parts goes. Cells that stand for no weight must stay 0 in weights; in sums, which are
// only unpacked, it is faster to let them fill.
template <class Real>
struct BasicTarget {
  static BasicTarget weights(Real* packed) { return {packed, Terms::kSigned, true}; }
  static BasicTarget sums(Real* packed, Terms::Values values) { return {packed, values, false}; }

  Real* packed;
  Terms::Values values;
  bool masked;
  bool fetched = false;
};
using Target = BasicTarget<double>;

// In single precision the stride is never 1, and weights are masked as `scatter` says.
template <class Real>
class BasicDesign {
 public:
  using Weights = BasicWeights<Real>;
  using Target = BasicTarget<Real>;
  using Row = BasicSparseRow<Real>;

  // Keeps the corpus's values and dense block, but not its offsets and ids.
  BasicDesign(const Corpus& corpus, const Layout& layout);

  const Layout& layout() const { return layout_; }

  // A row's listed weights mostly add to one label. Taking rows in turns spares each addition the
  // wait for the one before. From here on, calls must cover whole stretches between the n + 1 cuts.
  void deal_lists(const Index* cuts, Index n);

  // From here on, weights have no threshold, and only sums are added to, with no scale. In double
  // precision the chunks' filling costs more than the branches that they save, so this does
  // nothing.
  void cut_into_chunks();

  // Writes the scores of n rows, with 0 in their padding.
  void score(Index first, Index n, Weights w, Real* out, Buffer<Real>& scratch) const;

  // packed += scale * F' parts, for n rows whose padding is 0.
  void add(Index first, Index n, const Real* parts, Real scale, Target to,
           Buffer<Real>& scratch) const;

  // About the multiply-adds of scoring all rows before `row`.
  Index work_before(Index row) const {
    return (row_offsets_[row] + row * (corpus_.n_dense + 2)) * (layout_.stride + 3) +
           4 * list_offsets_[row];
  }

  // What n rows will touch in a packed vector, spread over so many turns.
  Lookahead lookahead(Index first, Index n, const Real* packed, Index turns) const {
    const auto* entries = reinterpret_cast<const std::int32_t*>(entries_.data());
    const Index n_ids = row_offsets_[first + n] - row_offsets_[first];
    const Index n_entries = list_offsets_[first + n] - list_offsets_[first];
    return {{&row_ids_[row_offsets_[first]], &row_ids_[row_offsets_[first + n]],
             packed + layout_.rows_start, layout_.stride * Index{sizeof(Real)}, n_ids / turns + 1},
            {entries + 2 * list_offsets_[first], entries + 2 * list_offsets_[first + n], packed,
             sizeof(Real), 2 * (n_entries / turns + 1)}};
  }

  // Asks for the indices of n rows, as far as a usual sequence goes.
  void prefetch(Index first, Index n) const {
    const auto ask = [](const void* from, const void* to) {
      const char* start = static_cast<const char*>(from);
      for (Index k = 0, size = std::min<Index>(static_cast<const char*>(to) - start, 4096);
           k < size; k += 64)
        loglin::prefetch(start + k);
    };
    ask(&row_offsets_[first], &row_offsets_[first + n]);
    ask(&row_ids_[row_offsets_[first]], &row_ids_[row_offsets_[first + n]]);
    ask(&entries_[list_offsets_[first]], &entries_[list_offsets_[first + n]]);
  }

  // The same for a short row, in two steps.
  void prefetch_bounds(Index r) const {
    loglin::prefetch(&row_offsets_[r]), loglin::prefetch(&list_offsets_[r]);
  }
  void prefetch_row(Index r) const {
    loglin::prefetch(&row_ids_[row_offsets_[r]]), loglin::prefetch(&entries_[list_offsets_[r]]);
    if (row_values_) loglin::prefetch(row_values_ + row_offsets_[r]);
  }

  // Calls f(position, size) for the stretch of a packed vector that each entry touches.
  template <class F>
  void for_entries(F&& f) const {
    for (Index k = 0; k < row_offsets_.back(); ++k) {
      if (!chunks_.data()) f(layout_.rows_start + row_ids_[k] * layout_.stride, layout_.stride);
      for (int i = 0; chunks_.data() && i < Chunk::kRows; ++i)
        f(layout_.rows_start + chunks_[k].rows[i], layout_.stride);
    }
    for (Index k = 0; k < list_offsets_.back(); ++k) f(entries_[k].weight, 1);
  }

  // A corpus row's entries that have a row in the layout.
  Row sparse_row(Index r) const { return row(r, row_values_, 0); }

 private:
  static constexpr Index kAhead = 48;  // entries whose weights are asked for early
  static constexpr bool kDouble = std::is_same_v<Real, double>;

  // One listed weight's part in one score. Cells count modulo 2^32 from the start of the corpus.
  struct Entry {
    std::uint32_t weight, cell;
  };

  Row row(Index r, const Real* values, Index first_value, bool fetched = false) const {
    const Index at = row_offsets_[r];
    return {&row_ids_[at], values ? values + (at - first_value) : nullptr, row_offsets_[r + 1] - at,
            fetched ? 0 : row_offsets_[corpus_.n_rows] - at};
  }

  template <bool Shrunk>
  void score_sparse(Index first, Index n, Weights w, Real* out) const;
  template <int Width, bool Shrunk>
  __attribute__((noinline)) void gather_tile(Index first, Index n, Index column, Weights w,
                                             Real* out) const;
  template <int Width, bool Masked>
  __attribute__((noinline)) void scatter_tile(Index first, Index n, Index column, const Real* parts,
                                              Real scale, const Real* values, Target to) const;
  void add_dense(const Real* x, Index n, const Real* parts, Real scale, Real* rows,
                 const std::uint8_t* lanes, Buffer<Real>& scratch) const;

  const Corpus corpus_;
  const Layout& layout_;
  std::vector<Index> row_offsets_, list_offsets_;  // n_rows + 1, into the ids and the entries
  Buffer<std::int32_t> row_ids_;
  Buffer<Entry> entries_;
  Buffer<Chunk> chunks_;  // may replace the ids, and `row_offsets_` then counts these
  Buffer<Real> own_row_values_, entry_values_, own_dense_;
  const Real* dense_;
  const Real* row_values_;  // null when all are 1, as entry_values_ then is
};
using Design = BasicDesign<double>;

extern template class BasicDesign<double>;
extern template class BasicDesign<float>;

}  // namespace loglin
