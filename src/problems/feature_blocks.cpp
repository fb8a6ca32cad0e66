#include "problems/feature_blocks.hpp"

#include "support/interrupts.hpp"

namespace loglin {

template <class Real>
FeatureBlock<Real>::FeatureBlock(const Examples& examples, const BlockData& data,
                                 const WeightLayout& layout, Index start, Access access,
                                 const AttributeGroups* groups,
                                 std::shared_ptr<MatrixPattern> pattern)
    : layout(layout),
      start(start),
      label_columns(data.label_columns),
      label_sums(label_columns),
      stride(label_columns.offsets ? padded_for<Real>(data.n_labels()) : layout.stride),
      n_groups_(groups ? groups->members.offsets.size() - 1 : 0) {
  if (data.is_shared()) return;
  Corpus corpus = data.corpus;
  if (groups) {
    const auto& [offsets, ids] = groups->members;
    members_.emplace(Corpus{n_groups_, offsets.data(), ids.data(), {}, 0, {}, {}}, layout);
    std::vector<Index> cuts{0};
    while (cuts.back() < n_groups_)
      cuts.push_back(std::min(cuts.back() + kGroupsAtOnce, n_groups_));
    members_->interleave_lists(cuts.data(), cuts.size() - 1);
    members_->cut_into_chunks();
    corpus.offsets = groups->rows.offsets.data(), corpus.ids = groups->rows.ids.data();
  }
  matrix_.emplace(corpus, layout, pattern);
  if (pattern || data.is_read_by_row) return;
  // The plain matrix in double precision often serves a single pass, which would not repay this.
  if (examples.starts && (groups || std::is_same_v<Real, float>))
    matrix_->interleave_lists(examples.starts, examples.size);
  if (access == Access::kWholePass) matrix_->cut_into_chunks();
}

template <class Real>
void FeatureBlock<Real>::score(Index first, Index n, Weights<Real> w, Real* out,
                               Buffer<Real>& scratch) const {
  w.packed += start;
  if (label_columns.offsets) {
    Buffer<Real> more;
    Real *rows = scratch.reserve(n * layout.stride + label_sums.n_sums()),
         *sums = rows + n * layout.stride;
    matrix_->score(first, n, w, rows, more);
    for (Index r = 0; r < n; ++r)
      label_sums.sum(rows + r * layout.stride, sums, stride, out + r * stride);
    return;
  }
  if (matrix_) return matrix_->score(first, n, w, out, scratch);
  for (Index k = 0, size = layout.size(); k < size; k += kWide<Real>)
    store(out + k, w.scale * shrink(load(w.packed + k), w.threshold - Wide<Real>{}));
}

template <class Real>
void FeatureBlock<Real>::add(Index first, Index n, const Real* counts, Real scale,
                             Target<Real> target, Buffer<Real>& scratch) const {
  target.packed += start;
  if (label_columns.offsets) {
    Buffer<Real> more;
    Real *rows = scratch.reserve(n * layout.stride + label_sums.n_sums()),
         *sums = rows + n * layout.stride;
    for (Index r = 0; r < n; ++r)
      label_sums.spread(counts + r * stride, sums, layout.stride, rows + r * layout.stride);
    return matrix_->add(first, n, rows, scale, target, more);
  }
  if (matrix_) return matrix_->add(first, n, counts, scale, target, scratch);
  for (Index k = 0, size = layout.size(); k < size; k += kWide<Real>)
    add_unless_marked(target.packed + k, scale * load(counts + k));
}

template <class Real>
void FeatureBlock<Real>::list_columns(const std::int32_t* labels, Index n, bool drops_shared,
                                      LabelScratch<Real>& scratch) const {
  auto& [columns, dropped, uses, row, rest] = scratch;
  dropped.clear();
  if (!label_columns.offsets) return columns.assign(labels, labels + n);
  columns.clear(), uses.resize(layout.stride);
  for (Index j = 0; j < n; ++j)
    for (Index k = label_columns.offsets[labels[j]]; k < label_columns.offsets[labels[j] + 1]; ++k)
      if (!uses[label_columns.labels[k]]++) columns.push_back(label_columns.labels[k]);
  std::size_t n_kept = 0;
  for (const std::int32_t column : columns) {
    if (std::exchange(uses[column], 0) == n && drops_shared) {
      dropped.push_back(column);
    } else {
      columns[n_kept++] = column;
    }
  }
  columns.resize(n_kept);
}

template <class Real>
void FeatureBlock<Real>::score_labels(Index r, const std::int32_t* labels, Index n, Weights<Real> w,
                                      Real* out, LabelScratch<Real>& scratch) const {
  list_columns(labels, n, true, scratch);
  Real* row = scratch.row.reserve(layout.stride);
  w.packed += start;
  matrix_->score_columns(r, scratch.columns, w, row, scratch.rest);
  for (const Index column : scratch.dropped) row[column] = 0;
  for (Index j = 0; j < n; ++j)
    out[j] = label_columns.offsets ? sum_columns(label_columns, labels[j], row) : row[labels[j]];
}

template <class Real>
void FeatureBlock<Real>::add_labels(Index r, const std::int32_t* labels, Index n,
                                    const Real* counts, bool is_difference, Real scale,
                                    Target<Real> target, LabelScratch<Real>& scratch) const {
  if (n == 1 && is_difference) return;
  list_columns(labels, n, is_difference, scratch);
  Real* row = scratch.row.assign(layout.stride, 0);
  for (Index j = 0; j < n; ++j) {
    if (label_columns.offsets) {
      add_to_columns(label_columns, labels[j], counts[j], row);
    } else {
      row[labels[j]] = counts[j];
    }
  }
  for (const Index column : scratch.dropped) row[column] = 0;
  target.packed += start;
  matrix_->add_columns(r, scratch.columns, row, scale, target, scratch.rest);
}

template <class Real>
void FeatureBlock<Real>::sum_groups(Real* packed, Threads threads) const {
  if (!members_) return;
  parallel(threads.for_work(8.0 * n_groups_ * layout.stride), [&](Worker& worker) {
    Buffer<Real> scratch;
    const auto [from, to] = worker.share((n_groups_ + kGroupsAtOnce - 1) / kGroupsAtOnce);
    for (Index first = from * kGroupsAtOnce; first < to * kGroupsAtOnce; first += kGroupsAtOnce)
      members_->score(first, std::min(kGroupsAtOnce, n_groups_ - first), {packed + start},
                      packed + start + layout.size() + first * layout.stride, scratch);
  });
}

template <class Real>
void FeatureBlock<Real>::distribute_groups(Real* sums) const {
  Buffer<Real> scratch;
  for (Index first = 0; first < n_groups_; first += kGroupsAtOnce)
    members_->add(first, std::min(kGroupsAtOnce, n_groups_ - first),
                  sums + start + layout.size() + first * layout.stride, 1,
                  Target<Real>::sums(sums + start, Terms::kSigned), scratch);
}

template <class Real>
FeatureBlocks<Real>::FeatureBlocks(const Examples& examples,
                                   const std::vector<WeightLayout>& layouts, Access access,
                                   const std::vector<std::unique_ptr<AttributeGroups>>& groups,
                                   std::shared_ptr<MatrixPattern> pattern) {
  for (std::size_t b = 0; b < layouts.size(); ++b) {
    const AttributeGroups* group = groups.empty() ? nullptr : groups[b].get();
    size += blocks_
                .emplace_back(examples, examples.blocks[b], layouts[b], size, access, group,
                              b ? nullptr : pattern)
                .size();
    if (examples.blocks[b].is_penalized) n_penalized = size;
  }
  if (std::is_same_v<Real, float> && access == Access::kWholePass) find_frequent(examples);
}

template <class Real>
void FeatureBlocks<Real>::find_frequent(const Examples& examples) {
  const Index most = std::clamp<Index>(examples.n_rows() / 256, 256, UINT16_MAX - 1);
  for (std::size_t b = 0; b < blocks_.size(); ++b) {
    const FeatureBlock<Real>& block = blocks_[b];
    if (block.is_shared()) continue;
    const Index dense_start = block.layout.rows_start;
    const Index dense_size = examples.blocks[b].corpus.n_dense * block.layout.stride;
    frequent.emplace_back(block.start + dense_start, dense_size);
    std::vector<std::uint16_t> uses(block.size());
    block.matrix().for_entries([&](Index at, Index length) {
      // A dense column may have sparse entries too.
      if (uses[at] == most && (at < dense_start || at >= dense_start + dense_size))
        frequent.emplace_back(block.start + at, length);
      uses[at] += uses[at] <= most;
    });
  }
}

template <class Real>
Buffer<Real> FeatureBlocks<Real>::zeros(Threads threads) const {
  Buffer<Real> packed;
  fill_in_parallel(packed, size, -Real{}, threads);
  parallel(threads.for_work(4.0 * size),
           [&](Worker& worker) { for_weights(worker, [&](Index, Index at) { packed[at] = 0; }); });
  return packed;
}

template <class Real>
void FeatureBlocks<Real>::pack(const double* flat, Real* packed, Threads threads) const {
  parallel(threads.for_work(4.0 * size), [&](Worker& worker) {
    // Adding 0 turns a weight of -0, which would mark a gap, into 0.
    for_weights(worker, [&](Index k, Index at) { packed[at] = static_cast<Real>(flat[k]) + 0; });
  });
  for (const FeatureBlock<Real>& block : blocks_) block.sum_groups(packed, threads);
}

template <class Real>
void FeatureBlocks<Real>::unpack(const Real* packed, double* flat, Threads threads) const {
  parallel(threads.for_work(4.0 * size), [&](Worker& worker) {
    for_weights(worker, [&](Index k, Index at) { flat[k] = packed[at]; });
  });
}

template <class Real>
FeatureSums<Real>::FeatureSums(const FeatureBlocks<Real>& blocks, Terms terms, Real* packed)
    : terms(terms), target(Target<Real>::sums(packed, terms.values)), blocks_(blocks) {
  Index n = 0;
  for (const auto& range : blocks.frequent) n += range.second;
  totals_.resize(n);
}

template <class Real>
template <class F>
void FeatureSums<Real>::for_frequent(F&& f) {
  double* total = totals_.data();
  for (const auto& [at, size] : blocks_.frequent)
    for (Index k = 0; k < size; ++k) f(*total++, target.packed[at + k]);
}

template <class Real>
void FeatureSums<Real>::note_rows(Index n) {
  if ((n_rows_ += n) < 4096) return;
  n_rows_ = 0;
  for_frequent([](double& total, Real& sum) { total += std::exchange(sum, Real{}); });
}

template <class Real>
void FeatureSums<Real>::finish() {
  for_frequent([](double total, Real& sum) { sum = static_cast<Real>(total + sum); });
  for (const FeatureBlock<Real>& block : blocks_) block.distribute_groups(target.packed);
}

template class FeatureBlock<double>;
template class FeatureBlock<float>;
template class FeatureBlocks<double>;
template class FeatureBlocks<float>;
template class FeatureSums<double>;
template class FeatureSums<float>;

}  // namespace loglin
