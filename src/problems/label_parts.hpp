// Labels that share weights. A block's weights then score columns, such as NOUN and Case=Nom, and a
// label's score is the sum over its columns. A FeatureIndex with a row for each label lists those.
#pragma once

#include <map>
#include <utility>

#include "records.hpp"

namespace loglin {

template <class Real>
inline Real sum_columns(const FeatureIndex& columns, Index label, const Real* row) {
  Real sum = 0;
  for (Index k = columns.offsets[label]; k < columns.offsets[label + 1]; ++k)
    sum += row[columns.labels[k]];
  return sum;
}

template <class Real>
inline void add_to_columns(const FeatureIndex& columns, Index label, Real count, Real* row) {
  for (Index k = columns.offsets[label]; k < columns.offsets[label + 1]; ++k)
    row[columns.labels[k]] += count;
}

// The same two for all labels at once. Labels that have columns in common share their partial sums,
// which makes one loop without branches, of about two additions a label.
class LabelSums {
 public:
  explicit LabelSums(const FeatureIndex& columns) {
    if (!columns.offsets) return;
    std::vector<Index> uses(columns.n_labels);
    for (Index k = 0; k < columns.size(); ++k) ++uses[columns.labels[k]];
    std::vector<std::vector<std::int32_t>> left(columns.n_attributes);  // the commonest column last
    for (Index label = 0; label < columns.n_attributes; ++label) {
      left[label].assign(columns.labels + columns.first(label),
                         columns.labels + columns.first(label + 1));
      std::stable_sort(left[label].begin(), left[label].end(),
                       [&](Index a, Index b) { return uses[a] < uses[b]; });
    }
    // A level at a time, so that an addition seldom waits for the one before.
    totals_.assign(columns.n_attributes, 0);
    for (std::size_t n_before = SIZE_MAX;
         std::exchange(n_before, terms_.size()) != terms_.size();) {
      std::map<std::pair<std::int32_t, std::int32_t>, std::int32_t> known;
      for (Index label = 0; label < columns.n_attributes; ++label) {
        if (left[label].empty()) continue;
        const auto [place, is_new] =
            known.try_emplace({totals_[label], left[label].back()}, terms_.size() + 1);
        if (is_new) terms_.push_back(place->first);
        totals_[label] = place->second, left[label].pop_back();
      }
    }
  }

  // The room that the two methods need.
  Index n_sums() const { return terms_.size() + 1; }

  // Turns a row of the columns' scores into one of the labels', padded with 0 to `stride`.
  template <class Real>
  void sum(const Real* row, Real* sums, Index stride, Real* out) const {
    Real* next = sums;
    *next++ = 0;
    for (const auto& [earlier, column] : terms_) *next++ = sums[earlier] + row[column];
    std::fill(out + totals_.size(), out + stride, 0);
    for (const Index total : totals_) *out++ = sums[total];
  }

  // The transpose: turns a row of the labels' counts into one of the columns'.
  template <class Real>
  void spread(const Real* counts, Real* sums, Index stride, Real* row) const {
    std::fill_n(sums, n_sums(), 0), std::fill_n(row, stride, 0);
    for (const Index total : totals_) sums[total] += *counts++;
    for (Index k = terms_.size(); k > 0; --k)
      sums[terms_[k - 1].first] += sums[k], row[terms_[k - 1].second] += sums[k];
  }

 private:
  // Sum 0 is empty, and sum k + 1 is an earlier one plus a column.
  std::vector<std::pair<std::int32_t, std::int32_t>> terms_;
  std::vector<std::int32_t> totals_;  // the sum that is each label's score
};

}  // namespace loglin
