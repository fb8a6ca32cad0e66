// Scores rows with weights that stay as they are stored: mapped from a file, or narrowed.
//
// This is slower than padded rows, but needs no memory of its own. It adds a row's terms in the
// order in which linear_scorer.cpp does, so a mapped model gives the same bits as a loaded one.
#pragma once

#include "kernels/dense.hpp"
#include "problems/weight_layout.hpp"

namespace loglin {

// The entries of a longer row are summed so many at a time.
constexpr Index kStretch = 512;

// Adds a listed weight's term. Left to itself, a compiler fuses this in one loop and not in
// another.
LOGLIN_INLINE void add_product(double value, double weight, double& sum) {
#if defined(__FP_FAST_FMA) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  sum = __builtin_fma(value, weight, sum);
#else
  sum += value * weight;
#endif
}

// Returns the end of the dense columns, from j on, that are multiplied together. They are
// consecutive attributes with rows of weights, and few enough for those to stay in the cache.
template <class HasRow>
Index end_of_dense_run(const Corpus& x, Index j, Index stride, HasRow&& has_row) {
  const Index last = std::min<Index>(x.n_dense, j + (stride < 1024 ? 320 : 64));
  Index end = j + 1;
  while (end < last && x.dense_ids[end] == x.dense_ids[end - 1] + 1 && has_row(x.dense_ids[end]))
    ++end;
  return end;
}

// A Code is a weight itself, or an integer that picks one of the `levels`. With `skips_zeros`, the
// order is that of a scorer whose weights of zero were left out.
template <class Code>
class StoredScores {
 public:
  StoredScores(const FeatureIndex& index, const StoredWeights& weights, Index stride,
               bool skips_zeros)
      : index_(index),
        codes_(static_cast<const Code*>(weights.codes)),
        levels_(weights.levels),
        stride_(stride),
        skips_zeros_(skips_zeros) {}

  // Adds the scores of n rows to `out`, which holds zeros.
  void add(const Corpus& x, Index first, Index n, double* out) const {
    for (Index r = 0; r < n; ++r) add_sparse(x, first + r, out + r * stride_);
    add_dense(x, first, n, out);
  }

  // Adds the terms of the dense columns alone.
  void add_dense(const Corpus& x, Index first, Index n, double* out) const {
    Buffer<double> padded_rows;
    for (Index j = 0, end; j < x.n_dense; j = end) {
      const double* block = x.dense + first * x.n_dense + j;
      const Index a = x.dense_ids[j];
      if (!has_row(a)) {
        for (Index r = 0; r < n; ++r) add_weights(a, block[r * x.n_dense], out + r * stride_);
        end = j + 1;
        continue;
      }
      end = end_of_dense_run(x, j, stride_, [this](Index next) { return has_row(next); });
      double* rows = padded_rows.reserve((end - j) * stride_);
      std::fill_n(rows, (end - j) * stride_, 0.0);
      for (Index k = 0; k < end - j; ++k) add_weights(a + k, 1, rows + k * stride_);
      multiply_add({block, x.n_dense, 1}, rows, n, end - j, stride_, out);
    }
  }

 private:
  struct Listed {
    Index at, first, end;
    double value;
  };

  void add_sparse(const Corpus& x, Index r, double* out) const {
    const Index last_entry = x.offsets[x.n_rows] - 1;
    Buffer<double> later_sums;
    for (Index k = x.offsets[r]; k < x.offsets[r + 1];) {
      // Each stretch sums its rows of weights from zero.
      double* sums = k == x.offsets[r] ? out : later_sums.reserve(stride_);
      if (sums != out) std::fill_n(sums, stride_, 0.0);
      Listed lists[kStretch];
      Index n_lists = 0;
      for (const Index end = std::min(k + kStretch, x.offsets[r + 1]); k < end; ++k) {
        if (index_.offsets) prefetch(index_.offsets + x.ids[std::min(k + 24, last_entry)]);
        const Index later = index_.first(x.ids[std::min(k + 12, last_entry)]);
        prefetch(codes_ + later);
        if (index_.offsets) prefetch(index_.labels + later);
        const double value = x.values ? x.values[k] : 1;
        if (has_row(x.ids[k])) {
          add_weights(x.ids[k], value, sums);
        } else {
          const Index first = index_.first(x.ids[k]), last = first + index_.count(x.ids[k]);
          const Index at = next_kept(first, last);
          lists[n_lists] = {at, first, last, value}, n_lists += at < last;
        }
      }
      if (sums != out)
        for (Index j = 0; j < stride_; ++j) out[j] += sums[j];
      for (Index n_longer; n_lists; n_lists = n_longer) {
        n_longer = 0;
        for (Index u = 0; u < n_lists; ++u) {
          const auto [at, first, end, value] = lists[u];
          add_product(value, weight(at), out[index_.offsets ? index_.labels[at] : at - first]);
          const Index next = next_kept(at + 1, end);
          lists[n_longer] = {next, first, end, value}, n_longer += next < end;
        }
      }
    }
  }

  double weight(Index k) const {
    if constexpr (std::is_integral_v<Code>) {
      return levels_[codes_[k]];
    } else {
      return codes_[k];
    }
  }

  Index next_kept(Index k, Index end) const {
    while (skips_zeros_ && k < end && weight(k) == 0) ++k;
    return k;
  }

  bool has_row(Index attribute) const {
    const Code* codes = codes_ + index_.first(attribute);
    Index count = index_.count(attribute);
    if (skips_zeros_) count -= std::count(codes, codes + count, Code{0});
    return WeightLayout::has_row_in_prediction(count, index_.n_labels, stride_);
  }

  void add_weights(Index attribute, double value, double* __restrict out) const {
    const Index first = index_.first(attribute), count = index_.count(attribute);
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
  const bool skips_zeros_;  // only where the codes are the weights
};

}  // namespace loglin
