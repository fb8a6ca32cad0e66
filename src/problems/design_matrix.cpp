#include "problems/design_matrix.hpp"
#include "kernels/dense.hpp"

#include <cmath>
#include <numeric>

#include "support/interrupts.hpp"

namespace loglin {
namespace {

LOGLIN_INLINE double shrink(double value, double threshold) {
  return value - std::max(std::min(value, threshold), -threshold);
}

// The values themselves, or a copy that holds their magnitudes or squares.
template <class Real>
const Real* mapped(const Real* from, Index n, Terms::Values values, Buffer<Real>& scratch) {
  if (!from || values == Terms::kSigned) return from;
  Real* to = scratch.reserve(n);
  for (Index k = 0; k < n; ++k)
    to[k] = values == Terms::kAbsolute ? std::fabs(from[k]) : from[k] * from[k];
  return to;
}

// The values themselves, or in single precision a copy.
template <class Real>
const Real* narrowed(const double* values, Index n, Buffer<Real>& copy) {
  if constexpr (std::is_same_v<Real, double>) return values;
  if (values) std::copy_n(values, n, copy.reserve(n));
  return copy.data();
}

}  // namespace

template <class Real>
DesignMatrix<Real>::DesignMatrix(const Corpus& corpus, const WeightLayout& layout,
                                 std::shared_ptr<MatrixPattern> given)
    : pattern(given ? given : std::make_shared<MatrixPattern>()), corpus_(corpus), layout_(layout) {
  dense_ = narrowed(corpus.dense, corpus.n_rows * corpus.n_dense, copied_dense_);
  if (given) return;
  row_offsets_.resize(corpus.n_rows + 1), list_offsets_.resize(corpus.n_rows + 1);
  const FeatureIndex& index = layout.index;
  const Index n_rows = corpus.n_rows, n_all = corpus.offsets[n_rows];
  const Threads threads = Interruptible::threads().for_work(4.0 * n_all);
  if (index.offsets) {
    parallel(threads, [&](Worker& worker) {
      for (auto [r, last] = worker.share(corpus.offsets, n_rows); r < last; ++r) {
        Index n_ids = 0, n_listed = 0;
        for (Index k = corpus.offsets[r]; k < corpus.offsets[r + 1]; ++k) {
          n_ids += layout.place(corpus.ids[k]) >= 0;
          n_listed += layout.list_size(corpus.ids[k]);
        }
        row_offsets_[r + 1] = n_ids, list_offsets_[r + 1] = n_listed;
        worker.tick(10 * (n_ids + n_listed));
      }
    });
    for (LargeVector<Index>* offsets : {&row_offsets_, &list_offsets_})
      std::partial_sum(offsets->begin(), offsets->end(), offsets->begin());
  } else {
    std::copy_n(corpus.offsets, n_rows + 1, row_offsets_.begin());
  }
  row_ids_.reserve(row_offsets_[n_rows]);
  std::fill_n(entries_.reserve(list_offsets_[n_rows] + kAhead) + list_offsets_[n_rows], kAhead,
              Entry{});
  const bool split_values = corpus.values && index.offsets;
  if (split_values) {
    row_values_ = copied_row_values_.reserve(row_offsets_[n_rows]);
    entry_values_.reserve(list_offsets_[n_rows]);
  } else {
    row_values_ = narrowed(corpus.values, n_all, copied_row_values_);
  }

  parallel(threads, [&](Worker& worker) {
    Buffer<std::int32_t> places;
    Buffer<Index> with_rows, with_lists;
    for (auto [r, last] = worker.share(corpus.offsets, n_rows); r < last; ++r) {
      // Which kind an entry is cannot be predicted, so they are sorted without a branch.
      const Index first = corpus.offsets[r], size = corpus.offsets[r + 1] - first;
      places.reserve(size), with_rows.reserve(size), with_lists.reserve(size);
      Index n_ids = 0, n_lists = 0;
      for (Index k = first; k < first + size; ++k) {
        layout.prefetch(corpus.ids[std::min(k + 48, n_all - 1)]);
        const Index place = layout.place(corpus.ids[k]);
        places[n_ids] = static_cast<std::int32_t>(place);
        with_rows[n_ids] = with_lists[n_lists] = k;
        n_ids += place >= 0, n_lists += place < 0;
      }
      std::copy_n(places.data(), n_ids, &row_ids_[row_offsets_[r]]);
      for (Index k = 0; split_values && k < n_ids; ++k)
        copied_row_values_[row_offsets_[r] + k] = static_cast<Real>(corpus.values[with_rows[k]]);
      for (Index k = 0, at = list_offsets_[r]; k < n_lists; ++k) {
        const Index a = corpus.ids[with_lists[k]], start = ~layout.place(a);
        for (Index j = 0; j < index.count(a); ++j, ++at) {
          const Index cell = r * layout.stride + index.labels[index.offsets[a] + j];
          if (split_values) entry_values_[at] = static_cast<Real>(corpus.values[with_lists[k]]);
          entries_[at] = {static_cast<std::uint32_t>(start + j), static_cast<std::uint32_t>(cell)};
        }
      }
      worker.tick(10 * size);
    }
  });
}

template <class Real>
void DesignMatrix<Real>::interleave_lists(const Index* cuts, Index n) {
  if (entry_values_.data()) return;
  parallel(Interruptible::threads().for_work(8.0 * list_offsets_.back()), [&](Worker& worker) {
    std::vector<Entry> interleaved;
    std::vector<Index> open;  // the rows that have entries left
    for (auto [s, last] = worker.share(cuts, n); s < last; ++s) {
      interleaved.clear(), open.resize(cuts[s + 1] - cuts[s]);
      std::iota(open.begin(), open.end(), cuts[s]);
      for (Index depth = 0; !open.empty(); ++depth) {
        const auto spent = [&](Index r) {
          return list_offsets_[r] + depth >= list_offsets_[r + 1];
        };
        open.erase(std::remove_if(open.begin(), open.end(), spent), open.end());
        for (const Index r : open) interleaved.push_back(entries_[list_offsets_[r] + depth]);
      }
      std::copy(interleaved.begin(), interleaved.end(), entries_.data() + list_offsets_[cuts[s]]);
      worker.tick(20 * interleaved.size());
    }
  });
}

template <class Real>
void DesignMatrix<Real>::cut_into_chunks() {
  const Index n_rows = corpus_.n_rows, n_ids = row_offsets_[n_rows], stride = layout_.stride;
  const std::int32_t* ids = row_ids_.data();
  if (kDouble || row_values_ || n_ids < 3 * n_rows || !n_ids ||
      (*std::max_element(ids, ids + n_ids) + 1.0) * stride + layout_.size() > UINT32_MAX)
    return;
  Chunk* chunk = chunks_.assign(n_ids / Chunk::kRows + n_rows + Chunk::kAhead, {});
  for (Index r = 0, k = 0; r < n_rows; ++r) {
    const Index end = row_offsets_[r + 1];
    do {
      for (std::uint32_t& row : chunk->rows)
        row = static_cast<std::uint32_t>((k < end ? ids[k++] : layout_.spare_row()) * stride);
      chunk++->cell = static_cast<std::uint32_t>(r * stride);
    } while (k < end);
    row_offsets_[r + 1] = chunk - chunks_.data();
  }
  row_ids_ = {};
}

template <class Real>
template <int Width, bool Shrunk>
void DesignMatrix<Real>::gather_tile(Index first, Index n, Index column, Weights<Real> w,
                                     Real* out) const {
  const Index stride = layout_.stride;
  const Real* rows = w.packed + layout_.rows_start;
  for (Index r = first; r < first + n; ++r, out += stride) {
    gather<Width>(
        sparse_row(r), rows, stride, column,
        [&](const Real* from, Index, bool) LOGLIN_LAMBDA {
          if constexpr (Shrunk) return loglin::shrink(load(from), w.threshold - Wide<Real>{});
          return load(from);
        },
        [&](Index j, Wide<Real> sum) LOGLIN_LAMBDA { store(out + j, sum); });
  }
}

template <class Real>
template <int Width, bool SkipsGaps>
void DesignMatrix<Real>::scatter_tile(Index first, Index n, Index column, const Real* counts,
                                      Real scale, const Real* values, Real* rows) const {
  const Index stride = layout_.stride, first_id = row_offsets_[first];
  // Weights are updated just after they were scored, so they need no prefetching.
  for (Index r = first; r < first + n; ++r, counts += stride)
    scatter<Width, SkipsGaps>(row(r, values, first_id, SkipsGaps), counts + column, scale,
                              rows + column, stride);
}

template <class Real>
template <bool Shrunk>
void DesignMatrix<Real>::score_sparse(Index first, Index n, Weights<Real> w, Real* out) const {
  const Index stride = layout_.stride;
  if constexpr (kDouble) {
    const auto read = [&](Real weight)
                          LOGLIN_LAMBDA { return Shrunk ? shrink(weight, w.threshold) : weight; };
    const Real* rows = w.packed + layout_.rows_start;
    for (Index r = 0; stride == 1 && r < n; ++r)
      out[r] = sparse_dot(row(first + r, row_values_, 0), rows, read);
    if (stride == 1) return;
  }
  if (has_wide_chunks()) {
    gather_wide_chunks(&chunks_[row_offsets_[first]], &chunks_[row_offsets_[first + n]],
                       w.packed + layout_.rows_start, stride, first * stride, out);
  } else {
    for_tiles<kSparseTile, Real>(stride, [&](auto width, Index column) {
      if (kDouble || !chunks_.data()) return gather_tile<width, Shrunk>(first, n, column, w, out);
      gather_chunks<width>(&chunks_[row_offsets_[first]], &chunks_[row_offsets_[first + n]],
                           w.packed + layout_.rows_start + column, first * stride, out + column);
    });
  }
  score_lists<Shrunk>(first, n, w, out);
}

template <class Real>
template <bool Shrunk>
LOGLIN_INLINE void DesignMatrix<Real>::score_lists(Index first, Index n, Weights<Real> w,
                                                   Real* out) const {
  const Index at = list_offsets_[first];
  const Entry* entries = entries_.data() + at;
  const Real* values = entry_values_.data();
  const auto base = static_cast<std::uint32_t>(first * layout_.stride);
  add_each(
      list_offsets_[first + n] - at, [&](Index k) { return out + (entries[k].cell - base); },
      [&](Index k) {
        __builtin_prefetch(w.packed + entries[k + kAhead].weight);
        const Real cell = w.packed[entries[k].weight];
        const Real weight = Shrunk ? Real(shrink(cell, w.threshold)) : cell;
        return values ? values[at + k] * weight : weight;
      });
}

template <class Real>
void DesignMatrix<Real>::score(Index first, Index n, Weights<Real> w, Real* out,
                               Buffer<Real>& scratch) const {
  const Index stride = layout_.stride, n_dense = corpus_.n_dense;
  w.threshold ? score_sparse<true>(first, n, w, out) : score_sparse<false>(first, n, w, out);
  if (n_dense) {
    const Real *x = dense_ + first * n_dense, *rows = w.packed + layout_.rows_start;
    if (w.threshold) {
      Real* shrunk = scratch.reserve(n_dense * stride);
      for (Index k = 0; k < n_dense * stride; ++k) shrunk[k] = shrink(rows[k], w.threshold);
      rows = shrunk;
    }
    if (stride == 1) {
      if constexpr (kDouble)
        for (Index r = 0; r < n; ++r) out[r] += dot(x + r * n_dense, rows, n_dense);
    } else {
      multiply_add({x, n_dense, 1}, rows, n, n_dense, stride, out);
    }
  }
  if (w.scale != 1)
    for (Index k = 0; k < n * stride; ++k) out[k] *= w.scale;
}

template <class Real>
LOGLIN_INLINE void DesignMatrix<Real>::add_lists(Index first, Index n, const Real* counts,
                                                 Real scale, Target<Real> target,
                                                 Buffer<Real>& scratch) const {
  const Index at = list_offsets_[first], n_entries = list_offsets_[first + n] - at;
  const Entry* entries = entries_.data() + at;
  const auto base = static_cast<std::uint32_t>(first * layout_.stride);
  Real* const packed = target.packed;
  const Real* values = mapped<Real>(entry_values_.data() ? &entry_values_[at] : nullptr, n_entries,
                                    target.values, scratch);
  add_each(
      n_entries,
      [&](Index k) {
        __builtin_prefetch(packed + entries[k + kAhead].weight);
        return packed + entries[k].weight;
      },
      [&](Index k) {
        return (values ? values[k] * scale : scale) * counts[entries[k].cell - base];
      });
}

template <class Real>
void DesignMatrix<Real>::score_columns(Index r, const std::vector<std::int32_t>& columns,
                                       Weights<Real> w, Real* out, Buffer<Real>& scratch) const {
  if (prefers_rows(columns.size()) || w.threshold) return score(r, 1, w, out, scratch);
  const Index stride = layout_.stride;
  const Row x = sparse_row(r);
  std::fill_n(out, stride, 0);
  for (const Index column : columns) {
    const Real* cells = w.packed + layout_.rows_start + column;
    Real sum = 0;
    for (Index k = 0; k < x.size; ++k)
      sum += cells[x.ids[k] * stride] * (x.values ? x.values[k] : 1);
    out[column] = sum;
  }
  score_lists<false>(r, 1, w, out);
  for (const Index column : columns) out[column] *= w.scale;
}

template <class Real>
void DesignMatrix<Real>::add_columns(Index r, const std::vector<std::int32_t>& columns,
                                     const Real* counts, Real scale, Target<Real> target,
                                     Buffer<Real>& scratch) const {
  if (prefers_rows(columns.size()) || target.values != Terms::kSigned)
    return add(r, 1, counts, scale, target, scratch);
  const Row x = sparse_row(r);
  for (Index k = 0; k < x.size; ++k) {
    Real* cells = target.packed + layout_.rows_start + x.ids[k] * layout_.stride;
    const Real rate = target.rates ? target.rates[x.ids[k]] : 1;
    const Real factor = scale * rate * (x.values ? x.values[k] : 1);
    for (const Index column : columns)
      cells[column] = add_unless_marked(cells[column], factor * counts[column]);
  }
  add_lists(r, 1, counts, scale, target, scratch);
}

template <class Real>
void DesignMatrix<Real>::add(Index first, Index n, const Real* counts, Real scale,
                             Target<Real> target, Buffer<Real>& scratch) const {
  Real* const packed = target.packed;
  const Terms::Values kind = target.values;
  const bool skips_gaps = target.skips_gaps && layout_.has_gaps();
  const Index stride = layout_.stride, first_id = row_offsets_[first];
  Real* rows = packed + layout_.rows_start;
  const Real* values = mapped(row_values_ ? row_values_ + first_id : nullptr,
                              row_offsets_[first + n] - first_id, kind, scratch);
  if (const Real* rates = target.rates) {
    const Index size = row_offsets_[first + n] - first_id;
    const std::int32_t* ids = &row_ids_[first_id];
    Real* slowed = scratch.reserve(size);
    for (Index k = 0; k < size; ++k) slowed[k] = values ? rates[ids[k]] * values[k] : rates[ids[k]];
    values = slowed;
  }
  if (stride == 1) {
    for (Index r = 0; r < n; ++r) {
      const Row x = row(first + r, values, first_id);
      const Real term = scale * counts[r];
      add_each(
          x.size, [&](Index k) { return rows + x.ids[k]; },
          [&](Index k) { return values ? x.values[k] * term : term; });
    }
  } else if (has_wide_chunks()) {
    scatter_wide_chunks(&chunks_[first_id], &chunks_[row_offsets_[first + n]], counts, stride,
                        first * stride, rows);
  } else {
    for_tiles<kSparseTile, Real>(stride, [&](auto width, Index column) {
      if (!kDouble && chunks_.data())
        return scatter_chunks<width>(&chunks_[first_id], &chunks_[row_offsets_[first + n]],
                                     counts + column, first * stride, rows + column);
      skips_gaps ? scatter_tile<width, true>(first, n, column, counts, scale, values, rows)
                 : scatter_tile<width, false>(first, n, column, counts, scale, values, rows);
    });
  }

  add_lists(first, n, counts, scale, target, scratch);

  if (!corpus_.n_dense) return;
  Buffer<Real> copy;
  const Index n_dense = corpus_.n_dense;
  const Real* x = mapped(dense_ + first * n_dense, n * n_dense, kind, copy);
  if (target.rates) {
    Real* slowed = copy.reserve(n * n_dense);
    for (Index at = 0; at < n * n_dense; at += n_dense)
      for (Index j = 0; j < n_dense; ++j) slowed[at + j] = target.rates[j] * x[at + j];
    x = slowed;
  }
  add_dense(x, n, counts, scale, rows, skips_gaps, scratch);
}

template <class Real>
void DesignMatrix<Real>::add_dense(const Real* x, Index n, const Real* counts, Real scale,
                                   Real* rows, bool skips_gaps, Buffer<Real>& scratch) const {
  const Index stride = layout_.stride, n_dense = corpus_.n_dense;
  if (stride == 1) {
    if constexpr (kDouble)
      for (Index r = 0; r < n; ++r) add_scaled(scale * counts[r], x + r * n_dense, n_dense, rows);
    return;
  }
  Real* scaled = scratch.assign((n + (skips_gaps ? n_dense : 0)) * stride, 0);
  Real* sums = skips_gaps ? scaled + n * stride : rows;
  for (Index k = 0; k < n * stride; ++k) scaled[k] = scale * counts[k];
  multiply_add({x, 1, n_dense}, scaled, n_dense, n, stride, sums);
  for (Index k = 0; skips_gaps && k < n_dense * stride; k += kWide<Real>)
    add_unless_marked(rows + k, load(sums + k));
}

template class DesignMatrix<double>;
template class DesignMatrix<float>;

}  // namespace loglin
