// Where each weight lies in the packed vectors that kernels read and write.
//
// An attribute with several labels gets a padded row, so that using it costs a few vector
// additions, and the weights of the others are listed. Both are ordered by frequency, which keeps
// the busy ones on few pages, and then by first use, so that a pass streams through the rare ones.
//
//   [ listed weights | rows of dense columns | rows by frequency | a spare | rows of the model's
//   own ]
#pragma once

#include <numeric>
#include <stdexcept>

#include "records.hpp"
#include "support/set_up.hpp"
#include "support/simd.hpp"

namespace loglin {

class Layout {
 public:
  // The last `n_own` attributes are the model's own (transitions, intercepts): no corpus holds
  // them.
  Layout(const FeatureIndex& pairs, const Corpus& corpus, Index stride, Index n_own)
      : pairs(pairs), stride(stride), n_own(n_own), places_(pairs.n_attributes, kUnplaced) {
    const Index n_plain = pairs.n_attributes - n_own;
    std::vector<std::uint32_t> uses(n_plain);
    std::vector<std::int32_t> by_use(n_plain + 1);
    Index n_used = 0;
    for (Index k = 0; k < corpus.offsets[corpus.n_rows]; ++k) {
      SetUp::step(k);
      std::uint32_t& count = uses[by_use[n_used] = corpus.ids[k]];
      n_used += count == 0;
      count += count < UINT32_MAX;
    }
    for (std::int32_t a = 0; a < n_plain; ++a)
      if (!uses[a]) by_use[n_used++] = a;

    Index n_rows = 0, n_listed = 0;
    for (Index j = 0; j < corpus.n_dense; ++j) places_[corpus.dense_ids[j]] = n_rows++;
    // By the bit length of the count: as good for the cache as a full sort, and linear.
    const auto rank = [&](Index a) { return __builtin_clzll(2ull * uses[a] + 1); };
    Index starts[65] = {};
    for (Index a = 0; a < n_plain; ++a) ++starts[rank(a) + 1];
    std::partial_sum(starts, starts + 65, starts);
    std::vector<std::int32_t> order(n_plain);
    for (Index k = 0; k < n_plain; ++k) order[starts[rank(by_use[k])]++] = by_use[k];
    for (const Index a : order) {
      if (places_[a] != kUnplaced) continue;
      // Below 4 labels a list is faster; a rare attribute's list is far smaller than its row.
      if (!pairs.offsets || (pairs.count(a) >= 4 && 2 * pairs.count(a) * uses[a] >= stride)) {
        places_[a] = n_rows++;
      } else {
        places_[a] = ~n_listed;
        n_listed += pairs.count(a);
      }
    }
    spare_row = n_rows++;
    for (Index a = n_plain; a < pairs.n_attributes; ++a) places_[a] = n_rows++;
    if (n_listed > INT32_MAX)
      throw std::invalid_argument("more than 2**31 weights of rare attributes");

    n_rows_ = n_rows;
    rows_start = (n_listed + 15) / 16 * 16;
    size = rows_start + n_rows * stride;
    if (pairs.offsets) mark_lanes(n_rows);
  }

  const FeatureIndex pairs;
  const Index stride, n_own;
  Index rows_start, size;
  Index spare_row;  // stands for no weight

  Index own_start() const { return size - n_own * stride; }

  // A row number, or the complement of the position of a list. Numbers beyond the last attribute
  // stand for rows that follow the packed weights.
  Index place(Index attribute) const {
    const Index beyond = attribute - pairs.n_attributes;
    return beyond < 0 ? places_[attribute] : n_rows_ + beyond;
  }

  // The number of weights in an attribute's list; 0 if it has a row.
  Index n_listed(Index attribute) const {
    const Index own = std::min(attribute, pairs.n_attributes - 1);
    return pairs.count(own) * ((attribute == own) & (places_[own] < 0));
  }

  void prefetch(Index attribute) const {
    loglin::prefetch(places_.data() + attribute);
    if (pairs.offsets) loglin::prefetch(pairs.offsets + attribute);
  }

  // For each vector of the rows, the lanes that hold a weight; null when all labels do.
  const std::uint8_t* lanes() const { return pairs.offsets ? lanes_.data() : nullptr; }

  // Calls f(flat index, packed index) for the weights in this worker's share of the attributes.
  template <class F>
  LOGLIN_INLINE void for_weights(const Worker& worker, F&& f) const {
    const auto [first, last] = pairs.offsets ? worker.share(pairs.offsets, pairs.n_attributes)
                                             : worker.share(pairs.n_attributes);
    if (pairs.offsets) {
      for (Index k = pairs.offsets[first], end = pairs.offsets[last]; k < end; ++k) f(k, slots_[k]);
      return;
    }
    for (Index a = first, n = pairs.n_labels; a < last; ++a)
      for (Index j = 0, row = places_[a] * stride; j < n; ++j) f(a * n + j, row + j);
  }

  // Entries of `packed` that hold no weight are left alone.
  template <class Real>
  void pack(const double* flat, Real* packed, Threads threads) const {
    parallel(threads.for_work(4.0 * size), [&](Worker& worker) {
      for_weights(worker, [&](Index k, Index slot) { packed[slot] = flat[k]; });
    });
  }

  template <class Real>
  void unpack(const Real* packed, double* flat, Threads threads) const {
    parallel(threads.for_work(4.0 * size), [&](Worker& worker) {
      for_weights(worker, [&](Index k, Index slot) { flat[k] = packed[slot]; });
    });
  }

  // Adds scale times a block shaped like the model's own rows, to the weights that exist.
  void add_own(const double* block, double scale, double* packed) const {
    const Index start = own_start();
    for (Index k = 0; k < n_own * stride; k += kLanes) {
      const Vec term = scale * load(block + k);
      add_to(packed + start + k,
             lanes() ? keep_lanes(term, lanes_[(start - rows_start + k) / kLanes]) : term);
    }
  }

 private:
  static constexpr Index kUnplaced = INT64_MIN;

  void mark_lanes(Index n_rows) {
    lanes_.resize(n_rows * stride / kLanes);
    slots_.resize(pairs.size());
    for (Index a = 0; a < pairs.n_attributes; ++a) {
      for (Index k = pairs.offsets[a]; k < pairs.offsets[a + 1]; ++k) {
        if (places_[a] < 0) {
          slots_[k] = ~places_[a] + k - pairs.offsets[a];
          continue;
        }
        const Index cell = places_[a] * stride + pairs.labels[k];
        slots_[k] = rows_start + cell;
        lanes_[cell / kLanes] |= 1 << cell % kLanes;
      }
    }
  }

  Index n_rows_;
  std::vector<Index> places_;  // by attribute
  std::vector<Index> slots_;   // by flat index, when only some pairs have a weight
  std::vector<std::uint8_t> lanes_;
};

}  // namespace loglin
