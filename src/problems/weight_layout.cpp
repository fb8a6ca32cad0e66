#include "problems/weight_layout.hpp"

#include <numeric>
#include <stdexcept>

#include "support/interrupts.hpp"

namespace loglin {
namespace {

// Counts each attribute's uses, and returns the attributes by falling frequency and first use.
std::vector<std::int32_t> order_by_use(const Corpus& corpus, std::vector<std::uint32_t>& uses) {
  const Index n = uses.size();
  std::vector<std::int32_t> by_first_use(n + 1), order(n);
  Index n_used = 0;
  for (Index k = 0; k < corpus.offsets[corpus.n_rows]; ++k) {
    Interruptible::step(k);
    std::uint32_t& count = uses[by_first_use[n_used] = corpus.ids[k]];
    n_used += count == 0;
    count += count < UINT32_MAX;
  }
  for (std::int32_t a = 0; a < n; ++a)
    if (!uses[a]) by_first_use[n_used++] = a;
  // A counting sort by the bit length of the count is as good for the cache as a full sort.
  const auto rank = [&](Index a) { return __builtin_clzll(2ull * uses[a] + 1); };
  Index starts[65] = {};
  for (Index a = 0; a < n; ++a) ++starts[rank(a) + 1];
  std::partial_sum(starts, starts + 65, starts);
  for (Index k = 0; k < n; ++k) order[starts[rank(by_first_use[k])]++] = by_first_use[k];
  return order;
}

}  // namespace

WeightLayout::WeightLayout(const FeatureIndex& index, Index stride, const Corpus& corpus)
    : WeightLayout(index, stride) {
  std::vector<std::uint32_t> uses(index.n_attributes);
  const std::vector<std::int32_t> order = order_by_use(corpus, uses);
  constexpr std::int32_t kUnplaced = INT32_MIN;
  std::fill(places_.begin(), places_.end(), kUnplaced);
  for (Index j = 0; j < corpus.n_dense; ++j) append(corpus.dense_ids[j], corpus.n_rows, true);
  double work = 0, n_entries = 0;
  for (const Index a : order) {
    if (places_[a] == kUnplaced) append(a, uses[a], false);
    work += static_cast<double>(uses[a]) * (places_[a] >= 0 ? stride + 3 : 4 * index.count(a));
    n_entries += uses[a];
  }
  close();
  work_per_entry = work / std::max(n_entries, 1.0);
  find_positions();
}

WeightLayout WeightLayout::for_prediction(const FeatureIndex& index, Index stride) {
  WeightLayout layout(index, stride);
  for (Index a = 0; a < index.n_attributes; ++a)
    layout.append(a, 0, has_row_in_prediction(index.count(a), index.n_labels, stride));
  layout.close();
  return layout;
}

WeightLayout WeightLayout::of_matrix(const FeatureIndex& index, Index stride) {
  WeightLayout layout(index, stride);
  std::iota(layout.places_.begin(), layout.places_.end(), 0);
  layout.n_rows = index.n_attributes;
  layout.find_positions();
  return layout;
}

WeightLayout WeightLayout::with_stride(Index new_stride) const {
  WeightLayout layout = *this;
  layout.stride = new_stride;
  if (new_stride != stride) layout.find_positions();
  return layout;
}

void WeightLayout::append(Index attribute, Index n_uses, bool needs_row) {
  const Index count = index.count(attribute);
  if (needs_row || !index.offsets || prefers_row(count, n_uses, stride)) {
    places_[attribute] = static_cast<std::int32_t>(n_rows++);
    return;
  }
  places_[attribute] = static_cast<std::int32_t>(~rows_start);
  if ((rows_start += count) > INT32_MAX - 16)
    throw std::invalid_argument("more than 2**31 weights of rare attributes");
}

// Adds the spare row, and makes the rows start on a cache line.
void WeightLayout::close() {
  ++n_rows;
  rows_start = (rows_start + 15) / 16 * 16;
}

void WeightLayout::find_positions() {
  if (!index.offsets) return;
  positions_.resize(index.size());
  for (Index a = 0; a < index.n_attributes; ++a) {
    const Index place = places_[a], first = index.offsets[a];
    for (Index k = first; k < index.offsets[a + 1]; ++k)
      positions_[k] =
          place < 0 ? ~place + k - first : rows_start + place * stride + index.labels[k];
  }
}

}  // namespace loglin
