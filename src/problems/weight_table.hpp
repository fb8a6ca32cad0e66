// A fitted model's weights, arranged to score corpora that are seen only once.
//
// Weights that are exactly zero are left out, so a model trained with l1 is smaller and faster. An
// attribute that keeps several labels gets a padded row, and the others a short list.
#pragma once

#include <stdexcept>

#include "kernels/dense.hpp"
#include "kernels/sparse.hpp"
#include "records.hpp"

namespace loglin {

inline void score_unpadded(const Scorer& scorer, const Corpus& x, Index n_labels, double* out,
                           Threads threads) {
  const Index stride = padded(n_labels);
  constexpr Index kBlock = 64;
  const double work = (x.offsets[x.n_rows] + x.n_rows * (x.n_dense + 1.0)) * (stride + 8);
  parallel(threads.for_work(work), [&](Worker& worker) {
    Buffer<double> block;
    const auto [first, last] = worker.share(x.n_rows);
    for (Index r = first; r < last; r += kBlock) {
      const Index n = std::min(kBlock, last - r);
      scorer.score(x, r, n, block.reserve(n * stride));
      for (Index i = 0; i < n; ++i)
        std::copy_n(&block[i * stride], n_labels, out + (r + i) * n_labels);
      worker.tick((x.offsets[r + n] - x.offsets[r] + n * (x.n_dense + 1)) * stride);
    }
  });
}

class WeightTable : public Scorer {
 public:
  WeightTable(const FeatureIndex& pairs, const double* weights)
      : n_labels_(pairs.n_labels), stride_(padded(n_labels_)), places_(pairs.n_attributes) {
    Index n_rows = 0, n_listed = 0;
    for (Index a = 0; a < pairs.n_attributes; ++a) {
      const Index count = std::count_if(weights + pairs.first(a), weights + pairs.first(a + 1),
                                        [](double weight) { return weight != 0; });
      const bool row = count >= std::max(std::min<Index>(3, n_labels_), stride_ / 8);
      places_[a] = {static_cast<std::int32_t>(row ? n_rows++ : n_listed),
                    static_cast<std::int32_t>(row ? kRow : count)};
      if (!row) n_listed += count;
    }
    if (n_listed > INT32_MAX)
      throw std::invalid_argument("more than 2**31 weights of rare attributes");
    rows_.assign(n_rows * stride_, 0.0);
    listed_.reserve(n_listed);
    for (Index a = 0; a < pairs.n_attributes; ++a) {
      for (Index k = pairs.first(a), at = places_[a].first; k < pairs.first(a + 1); ++k) {
        if (weights[k] == 0) continue;
        const Index label = pairs.offsets ? pairs.labels[k] : k - pairs.first(a);
        if (places_[a].count == kRow) {
          rows_[at * stride_ + label] = weights[k];
        } else {
          listed_[at++] = {weights[k], label};
        }
      }
    }
  }

  void score(const Corpus& x, Index first, Index n, double* out) const override {
    std::fill_n(out, n * stride_, 0.0);
    const Index end = x.offsets[first + n];
    for (Index k = x.offsets[first], r = 0; k < end; k += kStretch) {
      while (x.offsets[first + r + 1] <= k) ++r;
      score_stretch(x, first + r, k, std::min(kStretch, end - k), out + r * stride_);
    }
    if (x.n_dense) score_dense(x, first, n, out);
  }

  void score_all(const Corpus& x, double* out, Threads threads) const override {
    score_unpadded(*this, x, n_labels_, out, threads);
  }

 private:
  static constexpr std::int32_t kRow = -1;
  static constexpr Index kStretch = 256;
  struct Place {
    std::int32_t first, count;  // a stretch of `listed_`, or a row's number and kRow
  };
  struct Listed {
    double weight;
    Index label;
  };

  // Adds n entries from `base` on, which begin in row r. Every step misses the cache, so each is
  // taken for the whole stretch before the next, and without a branch on what it finds.
  void score_stretch(const Corpus& x, Index r, Index base, Index n, double* out) const {
    Place places[kStretch];
    for (Index j = 0; j < n; ++j) places[j] = places_[x.ids[base + j]];
    const char* const tables[] = {reinterpret_cast<const char*>(listed_.data()),
                                  reinterpret_cast<const char*>(rows_.data())};
    const Index sizes[] = {sizeof(Listed), stride_ * 8};
    for (Index j = 0; j < n; ++j) {
      const Index is_row = places[j].count == kRow;
      const char* start = tables[is_row] + places[j].first * sizes[is_row];
      for (Index line = 0; line < 3; ++line) __builtin_prefetch(start + 64 * line * is_row);
    }
    const double* values = x.values ? x.values + base : nullptr;
    std::int32_t ids[kStretch + 1], lists[kStretch + 1];
    double own_values[kStretch + 1], *rows[kStretch];
    Index n_lists = 0;
    for (Index j = 0; j < n; ++r, out += stride_) {
      Index n_ids = 0;
      for (const Index end = std::min(n, x.offsets[r + 1] - base); j < end; ++j) {
        const Place place = places[j];
        ids[n_ids] = place.first;
        if (values) own_values[n_ids] = values[j];
        lists[n_lists] = static_cast<std::int32_t>(j);
        rows[j] = out;
        n_ids += place.count == kRow;
        n_lists += place.count > 0;
      }
      for_tiles<kSparseTile>(stride_, [&](auto width, Index column) LOGLIN_LAMBDA {
        gather<width>(
            {ids, values ? own_values : nullptr, n_ids, 0}, rows_.data(), stride_, column,
            [](const double* from, Index, bool) LOGLIN_LAMBDA { return load(from); },
            [&](Index at, Vec sum) LOGLIN_LAMBDA { add_to(out + at, sum); });
      });
    }
    // The first weight of every list, then the second of those that have one, and so on.
    for (Index depth = 0; n_lists; ++depth) {
      const auto entry = [&](Index u) { return listed_[places[lists[u]].first + depth]; };
      add_each(
          n_lists, [&](Index u) { return rows[lists[u]] + entry(u).label; },
          [&](Index u) { return values ? values[lists[u]] * entry(u).weight : entry(u).weight; });
      Index n_longer = 0;
      for (Index u = 0; u < n_lists; ++u) {
        const std::int32_t j = lists[n_longer] = lists[u];
        n_longer += places[j].count > depth + 1;
      }
      n_lists = n_longer;
    }
  }

  void add_list(Place place, double value, double* row) const {
    for (Index k = place.first; k < place.first + place.count; ++k)
      row[listed_[k].label] += value * listed_[k].weight;
  }

  // Columns whose rows follow each other are multiplied together.
  void score_dense(const Corpus& x, Index first, Index n, double* out) const {
    const double* block = x.dense + first * x.n_dense;
    for (Index j = 0, end; j < x.n_dense; j = end) {
      const Place place = places_[x.dense_ids[j]];
      end = j + 1;
      if (place.count != kRow) {
        for (Index r = 0; r < n; ++r) add_list(place, block[r * x.n_dense + j], out + r * stride_);
        continue;
      }
      while (end < x.n_dense && places_[x.dense_ids[end]].count == kRow &&
             places_[x.dense_ids[end]].first == place.first + end - j)
        ++end;
      multiply_add({block + j, x.n_dense, 1}, &rows_[place.first * stride_], n, end - j, stride_,
                   out);
    }
  }

  const Index n_labels_, stride_;
  std::vector<Place> places_;  // by attribute
  Buffer<double> rows_;
  Buffer<Listed> listed_;
};

}  // namespace loglin
