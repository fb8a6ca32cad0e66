// Scores rows with weights that stay as they are stored: mapped from a file, or narrowed.
//
// This is slower than padded rows, but needs no memory of its own. It adds a row's terms in the
// order in which linear_scorer.cpp does, so a mapped model gives the same bits as a loaded one.
#pragma once

#include "problems/weight_layout.hpp"

namespace loglin {

// A Code is a weight itself, or an integer that picks one of the `levels`.
template <class Code>
class StoredScores {
 public:
  StoredScores(const FeatureIndex& index, const StoredWeights& weights, Index stride)
      : index_(index),
        codes_(static_cast<const Code*>(weights.codes)),
        levels_(weights.levels),
        stride_(stride) {}

  // Adds the scores of row r.
  void add_row(const Corpus& x, Index r, double* out) const {
    const Index last_entry = x.offsets[x.n_rows] - 1;
    for (Index k = x.offsets[r]; k < x.offsets[r + 1];) {
      Listed lists[kStretch];
      Index n_lists = 0;
      for (const Index end = std::min(k + kStretch, x.offsets[r + 1]); k < end; ++k) {
        if (index_.offsets) prefetch(index_.offsets + x.ids[std::min(k + 24, last_entry)]);
        const Index later = index_.first(x.ids[std::min(k + 12, last_entry)]);
        prefetch(codes_ + later);
        if (index_.offsets) prefetch(index_.labels + later);
        const Index first = index_.first(x.ids[k]), count = index_.count(x.ids[k]);
        const double value = x.values ? x.values[k] : 1;
        if (WeightLayout::has_row_in_prediction(count, index_.n_labels, stride_)) {
          add_weights(first, count, value, out);
        } else {
          lists[n_lists] = {first, first + count, value}, n_lists += count > 0;
        }
      }
      for (Index n_longer; n_lists; n_lists = n_longer) {
        n_longer = 0;
        for (Index u = 0; u < n_lists; ++u) {
          const auto [at, end, value] = lists[u];
          out[index_.labels[at]] += value * weight(at);
          lists[n_longer] = {at + 1, end, value}, n_longer += at + 1 < end;
        }
      }
    }
    for (Index j = 0; j < x.n_dense; ++j) {
      const Index a = x.dense_ids[j];
      add_weights(index_.first(a), index_.count(a), x.dense[r * x.n_dense + j], out);
    }
  }

 private:
  static constexpr Index kStretch = 512;
  struct Listed {
    Index at, end;
    double value;
  };

  double weight(Index k) const {
    if constexpr (std::is_integral_v<Code>) {
      return levels_[codes_[k]];
    } else {
      return codes_[k];
    }
  }

  void add_weights(Index first, Index count, double value, double* __restrict out) const {
    if (count == index_.n_labels) {
      for (Index j = 0; j < count; ++j) out[j] += value * weight(first + j);
    } else {
      for (Index k = first; k < first + count; ++k) out[index_.labels[k]] += value * weight(k);
    }
  }

  const FeatureIndex index_;
  const Code* const codes_;
  const double* const levels_;
  const Index stride_;
};

}  // namespace loglin
