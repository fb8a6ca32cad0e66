#include "problems/design.hpp"

#include <cmath>

namespace loglin {
namespace {

LOGLIN_INLINE double shrink(double value, double threshold) {
  return value - std::max(std::min(value, threshold), -threshold);
}

// The values themselves, or a copy that holds their magnitudes or squares.
const double* mapped(const double* from, Index n, Terms::Values values, Buffer<double>& scratch) {
  if (!from || values == Terms::kSigned) return from;
  double* to = scratch.reserve(n);
  for (Index k = 0; k < n; ++k)
    to[k] = values == Terms::kAbsolute ? std::fabs(from[k]) : from[k] * from[k];
  return to;
}

}  // namespace

Design::Design(const Corpus& corpus, const Layout& layout)
    : corpus_(corpus),
      layout_(layout),
      row_offsets_(corpus.n_rows + 1),
      list_offsets_(corpus.n_rows + 1),
      row_values_(corpus.values) {
  const Pairs& pairs = layout.pairs;
  Index n_ids = corpus.offsets[corpus.n_rows], n_entries = 0;
  for (Index k = 0; pairs.offsets && k < corpus.offsets[corpus.n_rows]; ++k) {
    if (layout.place(corpus.ids[k]) >= 0) continue;
    --n_ids;
    n_entries += pairs.count(corpus.ids[k]);
  }
  row_ids_.reserve(n_ids);
  entries_.reserve(n_entries);
  const bool split_values = corpus.values && pairs.offsets;
  if (split_values) {
    row_values_ = own_row_values_.reserve(n_ids);
    entry_values_.reserve(n_entries);
  }

  n_ids = n_entries = 0;
  for (Index r = 0; r < corpus.n_rows; ++r) {
    for (Index k = corpus.offsets[r]; k < corpus.offsets[r + 1]; ++k) {
      const Index a = corpus.ids[k], place = layout.place(a);
      const double value = corpus.values ? corpus.values[k] : 1;
      if (place >= 0) {
        if (split_values) own_row_values_[n_ids] = value;
        row_ids_[n_ids++] = static_cast<std::int32_t>(place);
        continue;
      }
      for (Index j = 0; j < pairs.count(a); ++j) {
        const Index cell = r * layout.stride + pairs.labels[pairs.offsets[a] + j];
        if (split_values) entry_values_[n_entries] = value;
        entries_[n_entries++] = {static_cast<std::uint32_t>(~place + j),
                                 static_cast<std::uint32_t>(cell)};
      }
    }
    row_offsets_[r + 1] = n_ids;
    list_offsets_[r + 1] = n_entries;
  }
}

template <int Width, bool Shrunk>
void Design::gather_tile(Index first, Index n, Index column, Weights w, double* out) const {
  const Index stride = layout_.stride;
  const double* rows = w.packed + layout_.rows_start;
  const Vec threshold = splat(w.threshold);
  for (Index r = first; r < first + n; ++r, out += stride) {
    if (!w.fetched) prefetch_listed(r, w.packed);
    gather<Width>(
        row(r, row_values_, 0, w.fetched), rows, stride, column,
        [&](const double* from, Index, bool)
            LOGLIN_LAMBDA { return Shrunk ? loglin::shrink(load(from), threshold) : load(from); },
        [&](Index j, Vec sum) LOGLIN_LAMBDA { store(out + j, sum); });
  }
}

template <int Width, bool Masked>
void Design::scatter_tile(Index first, Index n, Index column, const double* parts, double scale,
                          const double* values, Target to) const {
  const Index stride = layout_.stride, first_id = row_offsets_[first];
  double* rows = to.packed + layout_.rows_start + column;
  const std::uint8_t* lanes = Masked ? layout_.lanes() + column / kLanes : nullptr;
  for (Index r = first; r < first + n; ++r, parts += stride) {
    if (!Masked && !to.fetched)
      prefetch_listed(r, to.packed);  // weights have just been read, but sums have not
    scatter<Width, Masked>(row(r, values, first_id, Masked || to.fetched), parts + column, scale,
                           rows, stride, lanes);
  }
}

template <bool Shrunk>
void Design::score_sparse(Index first, Index n, Weights w, double* out) const {
  const Index stride = layout_.stride;
  const auto read = [&](double weight)
                        LOGLIN_LAMBDA { return Shrunk ? shrink(weight, w.threshold) : weight; };
  if (stride == 1) {
    const double* rows = w.packed + layout_.rows_start;
    for (Index r = 0; r < n; ++r) out[r] = sparse_dot(row(first + r, row_values_, 0), rows, read);
    return;
  }
  for_tiles<kSparseTile>(stride, [&](auto width, Index column) {
    gather_tile<width, Shrunk>(first, n, column, w, out);
  });
  const Index at = list_offsets_[first];
  const Entry* entries = entries_.data() + at;
  const double* values = entry_values_.data();
  const auto base = static_cast<std::uint32_t>(first * stride);
  add_each(
      list_offsets_[first + n] - at, [&](Index k) { return out + (entries[k].cell - base); },
      [&](Index k) {
        const double weight = read(w.packed[entries[k].weight]);
        return values ? values[at + k] * weight : weight;
      });
}

void Design::score(Index first, Index n, Weights w, double* out, Buffer<double>& scratch) const {
  const Index stride = layout_.stride, n_dense = corpus_.n_dense;
  w.threshold ? score_sparse<true>(first, n, w, out) : score_sparse<false>(first, n, w, out);
  if (n_dense) {
    const double *x = corpus_.dense + first * n_dense, *rows = w.packed + layout_.rows_start;
    if (w.threshold) {
      double* shrunk = scratch.reserve(n_dense * stride);
      for (Index k = 0; k < n_dense * stride; ++k) shrunk[k] = shrink(rows[k], w.threshold);
      rows = shrunk;
    }
    if (stride == 1) {
      for (Index r = 0; r < n; ++r) out[r] += dot(x + r * n_dense, rows, n_dense);
    } else {
      multiply_add({x, n_dense, 1}, rows, n, n_dense, stride, out);
    }
  }
  if (w.scale != 1)
    for (Index k = 0; k < n * stride; ++k) out[k] *= w.scale;
}

void Design::add(Index first, Index n, const double* parts, double scale, Target to,
                 Buffer<double>& scratch) const {
  const auto [packed, kind, masked, fetched] = to;
  const std::uint8_t* lanes = masked ? layout_.lanes() : nullptr;
  const Index stride = layout_.stride, first_id = row_offsets_[first];
  double* rows = packed + layout_.rows_start;
  const double* values = mapped(row_values_ ? row_values_ + first_id : nullptr,
                                row_offsets_[first + n] - first_id, kind, scratch);
  if (stride == 1) {
    for (Index r = 0; r < n; ++r) {
      const SparseRow x = row(first + r, values, first_id);
      const double term = scale * parts[r];
      add_each(
          x.size, [&](Index k) { return rows + x.ids[k]; },
          [&](Index k) { return values ? x.values[k] * term : term; });
    }
  } else {
    for_tiles<kSparseTile>(stride, [&](auto width, Index column) {
      lanes ? scatter_tile<width, true>(first, n, column, parts, scale, values, to)
            : scatter_tile<width, false>(first, n, column, parts, scale, values, to);
    });
  }

  const Index first_entry = list_offsets_[first],
              n_entries = list_offsets_[first + n] - first_entry;
  const Entry* entries = entries_.data() + first_entry;
  const auto base = static_cast<std::uint32_t>(first * stride);
  values = mapped(entry_values_.data() ? &entry_values_[first_entry] : nullptr, n_entries, kind,
                  scratch);
  add_each(
      n_entries, [&](Index k) { return to.packed + entries[k].weight; },
      [&](Index k) {
        return (values ? values[k] * scale : scale) * parts[entries[k].cell - base];
      });

  if (!corpus_.n_dense) return;
  Buffer<double> copy;
  add_dense(mapped(corpus_.dense + first * corpus_.n_dense, n * corpus_.n_dense, kind, copy), n,
            parts, scale, rows, lanes, scratch);
}

void Design::add_dense(const double* x, Index n, const double* parts, double scale, double* rows,
                       const std::uint8_t* lanes, Buffer<double>& scratch) const {
  const Index stride = layout_.stride, n_dense = corpus_.n_dense;
  if (stride == 1) {
    for (Index r = 0; r < n; ++r) add_scaled(scale * parts[r], x + r * n_dense, n_dense, rows);
    return;
  }
  double* scaled = scratch.assign((n + (lanes ? n_dense : 0)) * stride, 0.0);
  double* sums = lanes ? scaled + n * stride : rows;
  add_scaled(scale, parts, n * stride, scaled);
  multiply_add({x, 1, n_dense}, scaled, n_dense, n, stride, sums);
  for (Index k = 0; lanes && k < n_dense * stride; k += kLanes)
    add_to(rows + k, keep_lanes(load(sums + k), lanes[k / kLanes]));
}

}  // namespace loglin
