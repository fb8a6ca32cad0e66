// A corpus rewritten against a Layout: the linear map F from packed weights to rows of label
// scores, and its transpose. A stride of 1 stands for a single score a row, and needs every pair to
// exist.
#pragma once

#include "kernels/dense.hpp"
#include "kernels/lookahead.hpp"
#include "kernels/sparse.hpp"
#include "problems/layout.hpp"

namespace loglin {

// Weights as online solvers keep them: scale * shrink(packed, threshold). Intercepts are exempt.
struct Weights {
  const double* packed;
  double scale = 1, threshold = 0;
  bool fetched = false;  // whether a Lookahead has asked for them
};

// Where F' parts goes. Cells that stand for no weight must stay 0 in weights; in sums, which are
// only unpacked, it is faster to let them fill.
struct Target {
  static Target weights(double* packed) { return {packed, Terms::kSigned, true}; }
  static Target sums(double* packed, Terms::Values values) { return {packed, values, false}; }

  double* packed;
  Terms::Values values;
  bool masked;
  bool fetched = false;
};

class Design {
 public:
  // Keeps the corpus's values and dense block, but not its offsets and ids.
  Design(const Corpus& corpus, const Layout& layout);

  // Writes the scores of n rows, with 0 in their padding.
  void score(Index first, Index n, Weights w, double* out, Buffer<double>& scratch) const;

  // packed += scale * F' parts, for n rows whose padding is 0.
  void add(Index first, Index n, const double* parts, double scale, Target to,
           Buffer<double>& scratch) const;

  // About the multiply-adds of scoring all rows before `row`.
  Index work_before(Index row) const {
    return (row_offsets_[row] + row * (corpus_.n_dense + 2)) * (layout_.stride + 3) +
           4 * list_offsets_[row];
  }

  // What n rows will touch in a packed vector, spread over so many turns.
  Lookahead lookahead(Index first, Index n, const double* packed, Index turns) const {
    const auto* entries = reinterpret_cast<const std::int32_t*>(entries_.data());
    const Index n_ids = row_offsets_[first + n] - row_offsets_[first];
    const Index n_entries = list_offsets_[first + n] - list_offsets_[first];
    return {{&row_ids_[row_offsets_[first]], &row_ids_[row_offsets_[first + n]],
             packed + layout_.rows_start, n_ids / turns + 1},
            layout_.stride,
            {entries + 2 * list_offsets_[first], entries + 2 * list_offsets_[first + n], packed,
             2 * (n_entries / turns + 1)}};
  }

  // A corpus row's entries that have a row in the layout.
  SparseRow sparse_row(Index r) const { return row(r, row_values_, 0); }

 private:
  // One listed weight's part in one score. Cells count modulo 2^32 from the start of the corpus.
  struct Entry {
    std::uint32_t weight, cell;
  };

  SparseRow row(Index r, const double* values, Index first_value, bool fetched = false) const {
    const Index at = row_offsets_[r];
    return {&row_ids_[at], values ? values + (at - first_value) : nullptr, row_offsets_[r + 1] - at,
            fetched ? 0 : row_offsets_[corpus_.n_rows] - at};
  }

  // A fixed number of them, because a loop over the row's own would be mispredicted.
  void prefetch_listed(Index r, const double* packed) const {
    const Index at = list_offsets_[r], last = list_offsets_[corpus_.n_rows] - 1;
    if (at + 128 > last) return;
    __builtin_prefetch(&entries_[at + 120]);
    __builtin_prefetch(&entries_[at + 128]);
    LOGLIN_UNROLL
    for (Index k = 0; k < 16; k += 2) __builtin_prefetch(packed + entries_[at + k].weight);
  }

  template <bool Shrunk>
  void score_sparse(Index first, Index n, Weights w, double* out) const;
  template <int Width, bool Shrunk>
  __attribute__((noinline)) void gather_tile(Index first, Index n, Index column, Weights w,
                                             double* out) const;
  template <int Width, bool Masked>
  __attribute__((noinline)) void scatter_tile(Index first, Index n, Index column,
                                              const double* parts, double scale,
                                              const double* values, Target to) const;
  void add_dense(const double* x, Index n, const double* parts, double scale, double* rows,
                 const std::uint8_t* lanes, Buffer<double>& scratch) const;

  const Corpus corpus_;
  const Layout& layout_;
  std::vector<Index> row_offsets_, list_offsets_;  // n_rows + 1, into the ids and the entries
  Buffer<std::int32_t> row_ids_;
  Buffer<Entry> entries_;
  Buffer<double> own_row_values_, entry_values_;
  const double* row_values_;  // null when all are 1, as entry_values_ then is
};

}  // namespace loglin
