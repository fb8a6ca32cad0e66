// Prediction's product of a corpus and the weights, which are packed as in training: padded rows
// for attributes with several labels, and lists for the others (see weight_layout.hpp).
//
// Training prepares its corpus once for many passes. Here a corpus is seen only once, so entries
// are sorted into rows and lists as they come, and a listed weight has its label beside it. Weights
// that are exactly zero are left out, so a model trained with l1 is smaller and faster.
#include "problems/linear_scorer.hpp"

#include <cstring>

#include "kernels/dense.hpp"
#include "kernels/sparse.hpp"
#include "problems/weight_layout.hpp"

namespace loglin {
namespace {

// Returns a bit for each of n <= 64 values, which is set if the value passes the test.
template <class Test>
LOGLIN_INLINE std::uint64_t mask_of(const std::int32_t* values, Index n, Test test) {
  std::uint8_t flags[64] = {};
  for (Index j = 0; j < n; ++j) flags[j] = test(values[j]);
  std::uint64_t mask = 0;
  for (int k = 0; k < 64; k += 8) {
    std::uint64_t eight;
    std::memcpy(&eight, flags + k, 8);
    mask |= eight * 0x0102040810204080 >> 56 << k;  // gathers the bytes' low bits in the top byte
  }
  return mask;
}

class LinearScorer : public Scorer {
 public:
  LinearScorer(const FeatureIndex& index, const double* weights)
      : n_labels_(index.n_labels), stride_(padded(n_labels_)), is_matrix_(!index.offsets) {
    const WeightLayout layout = WeightLayout::for_prediction(index, stride_);
    places_.reserve(index.n_attributes);
    rows_.assign(layout.n_rows * stride_, 0.0);
    lists_.reserve(layout.rows_start);
    for (Index a = 0; a < index.n_attributes; ++a) {
      const Index first = index.first(a), count = index.count(a), place = layout.place(a);
      places_[a] = count ? static_cast<std::int32_t>(place) : kNoWeights;
      for (Index j = 0; j < count; ++j) {
        const auto label = static_cast<std::int32_t>(index.offsets ? index.labels[first + j] : j);
        if (place >= 0) {
          rows_[place * stride_ + label] = weights[first + j];
        } else {
          lists_[~place + j] = {weights[first + j], label, j + 1 < count};
        }
      }
    }
  }

  void score(const Corpus& x, Index first, Index n, double* out) const override {
    std::fill_n(out, n * stride_, 0.0);
    is_matrix_ ? add_matrix_rows(x, first, n, out) : add_stretches(x, first, n, out);
    if (x.n_dense) add_dense(x, first, n, out);
  }

  void score_all(const Corpus& x, double* out, Threads threads) const override {
    constexpr Index kBlock = 64;
    const double work = (x.offsets[x.n_rows] + x.n_rows * (x.n_dense + 1.0)) * (stride_ + 8);
    parallel(threads.for_work(work), [&](Worker& worker) {
      Buffer<double> block;
      const auto [first, last] = worker.share(x.n_rows);
      for (Index r = first; r < last; r += kBlock) {
        const Index n = std::min(kBlock, last - r);
        score(x, r, n, block.reserve(n * stride_));
        for (Index i = 0; i < n; ++i)
          std::copy_n(&block[i * stride_], n_labels_, out + (r + i) * n_labels_);
        worker.tick((x.offsets[r + n] - x.offsets[r] + n * (x.n_dense + 1)) * stride_);
      }
    });
  }

 private:
  static constexpr Index kStretch = 512;
  static constexpr std::int32_t kNoWeights = INT32_MIN;
  struct Listed {
    double weight;
    std::int32_t label, has_next;
  };

  // Adds to one row of scores the rows of weights that `entries` names.
  LOGLIN_INLINE void add_rows(SparseRow entries, double* out) const {
    for_tiles<kSparseTile>(stride_, [&](auto width, Index column) LOGLIN_LAMBDA {
      gather<width>(
          entries, rows_.data(), stride_, column,
          [](const double* from, Index, bool) LOGLIN_LAMBDA { return load(from); },
          [&](Index at, Vec sum) LOGLIN_LAMBDA { add_to(out + at, sum); });
    });
  }

  void add_matrix_rows(const Corpus& x, Index first, Index n, double* out) const {
    for (Index r = first; r < first + n; ++r, out += stride_) {
      const Index k = x.offsets[r], size = x.offsets[r + 1] - k;
      add_rows({x.ids + k, x.values ? x.values + k : nullptr, size, x.offsets[x.n_rows] - k}, out);
    }
  }

  // A stretch is whole rows, or a part of one long row that is cut at fixed places. So the order of
  // a row's sum, and with it the last bit, does not depend on the other rows of the call.
  void add_stretches(const Corpus& x, Index first, Index n, double* out) const {
    const Index* offsets = x.offsets + first;
    for (Index r = 0, end; r < n; r = end) {
      end = r + 1;
      while (end < n && offsets[end + 1] - offsets[r] <= kStretch) ++end;
      for (Index k = offsets[r]; k < offsets[end]; k += kStretch) {
        const Index size = std::min(kStretch, offsets[end] - k);
        x.values ? add_entries<true>(x, first + r, k, size, out + r * stride_)
                 : add_entries<false>(x, first + r, k, size, out + r * stride_);
      }
    }
  }

  // Adds the n entries from `base` on, which begin in row r. Every step misses the cache, so each
  // is taken for all of them before the next, and without a branch on what it finds.
  template <bool Valued>
  void add_entries(const Corpus& x, Index r, Index base, Index n, double* out) const {
    std::int32_t places[kStretch];
    for (Index j = 0; j < n; ++j) places[j] = places_[x.ids[base + j]];

    // Sort the entries into those with a row and those with a list, 64 at a time by masks. These
    // loops would leave memory idle, so they prefetch the lists and the next stretch's places.
    struct Pending {
      std::int32_t position, entry;
    } lists[kStretch];
    std::int32_t rows[kStretch];
    double row_values[kStretch];
    std::uint64_t row_masks[kStretch / 64 + 1];
    Index rows_before[kStretch / 64 + 1], n_rows = 0, n_lists = 0;
    const double* values = Valued ? x.values + base : nullptr;
    const std::int32_t* next_ids = x.ids + std::min(base + n, x.offsets[x.n_rows] - n);
    for (Index k = 0; k <= n; k += 64) {
      const auto select = [&](auto test, auto take) LOGLIN_LAMBDA {
        const std::uint64_t mask = mask_of(places + k, std::min<Index>(64, n - k), test);
        for (std::uint64_t rest = mask; rest; rest &= rest - 1) {
          const Index j = k + __builtin_ctzll(rest);
          __builtin_prefetch(&places_[next_ids[j]]);
          take(j);
        }
        return mask;
      };
      select([](std::int32_t place) { return (place < 0) & (place != kNoWeights); },
             [&](Index j) LOGLIN_LAMBDA {
               __builtin_prefetch(&lists_[~places[j]]);
               lists[n_lists++] = {~places[j], static_cast<std::int32_t>(j)};
             });
      rows_before[k / 64] = n_rows;
      row_masks[k / 64] = select([](std::int32_t place) { return place >= 0; },
                                 [&](Index j) LOGLIN_LAMBDA {
                                   if (Valued) row_values[n_rows] = values[j];
                                   rows[n_rows++] = places[j];
                                 });
    }

    double* targets[kStretch + 8];  // each entry's row of scores
    for (Index j = 0, from = 0; j < n; ++r, out += stride_) {
      const Index end = std::min(n, x.offsets[r + 1] - base);
      const Index to =
          rows_before[end / 64] + __builtin_popcountll(row_masks[end / 64] & ~(~0ull << end % 64));
      for (; j < end; j += 8) std::fill_n(targets + j, 8, out);
      add_rows({rows + from, Valued ? row_values + from : nullptr, to - from, n_rows - from}, out);
      j = end, from = to;
    }

    // The first weight of every list, then the second of those that have one, and so on.
    while (n_lists) {
      Index n_longer = 0;
      for (Index u = 0; u < n_lists; ++u) {
        const auto [position, entry] = lists[u];
        const Listed listed = lists_[position];
        targets[entry][listed.label] += Valued ? values[entry] * listed.weight : listed.weight;
        lists[n_longer] = {position + 1, entry};
        n_longer += listed.has_next;
      }
      n_lists = n_longer;
    }
  }

  // Columns whose rows follow each other are multiplied together.
  void add_dense(const Corpus& x, Index first, Index n, double* out) const {
    const double* block = x.dense + first * x.n_dense;
    for (Index j = 0, end; j < x.n_dense; j = end) {
      const Index place = places_[x.dense_ids[j]];
      end = j + 1;
      if (place >= 0) {
        while (end < x.n_dense && places_[x.dense_ids[end]] == place + end - j) ++end;
        multiply_add({block + j, x.n_dense, 1}, &rows_[place * stride_], n, end - j, stride_, out);
      } else if (place != kNoWeights) {
        const Listed* listed = &lists_[~place];
        do {
          for (Index r = 0; r < n; ++r)
            out[r * stride_ + listed->label] += block[r * x.n_dense + j] * listed->weight;
        } while (listed++->has_next);
      }
    }
  }

  const Index n_labels_, stride_;
  const bool is_matrix_;         // whether every attribute has a row, which is then its own number
  Buffer<std::int32_t> places_;  // by attribute: its place in the layout, or `kNoWeights`
  Buffer<double> rows_;
  Buffer<Listed> lists_;
};

}  // namespace

Scorer* new_scorer(const FeatureIndex& index, const double* weights) {
  const Index n_zeros = std::count(weights, weights + index.size(), 0.0);
  if (8 * n_zeros <= index.size()) return new LinearScorer(index, weights);  // too few to matter
  std::vector<Index> offsets{0};
  std::vector<std::int32_t> labels;
  std::vector<double> nonzero;
  for (Index a = 0; a < index.n_attributes; ++a) {
    for (Index first = index.first(a), j = 0; j < index.count(a); ++j) {
      if (weights[first + j] == 0) continue;
      labels.push_back(static_cast<std::int32_t>(index.offsets ? index.labels[first + j] : j));
      nonzero.push_back(weights[first + j]);
    }
    offsets.push_back(labels.size());
  }
  return new LinearScorer({index.n_attributes, index.n_labels, offsets.data(), labels.data()},
                          nonzero.data());
}

}  // namespace loglin
