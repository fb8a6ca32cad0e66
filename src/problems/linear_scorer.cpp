// Prediction's product of a corpus and the weights, which are packed as in training: padded rows
// for attributes with several labels, and lists for the others (see weight_layout.hpp).
//
// Training prepares its corpus once for many passes. Here a corpus is seen only once, so entries
// are sorted into rows and lists as they come, and a listed weight has its label beside it. Weights
// that are exactly zero are left out, so a model trained with l1 is smaller and faster.
//
// A full matrix with very many labels may fill much of the memory, so it is read where it is.
// So are weights that processes share, and narrowed ones (see stored_scores.hpp).
#include "problems/linear_scorer.hpp"

#include <cstring>
#include <functional>

#include "kernels/dense.hpp"
#include "kernels/softmax.hpp"
#include "kernels/sparse.hpp"
#include "problems/label_parts.hpp"
#include "problems/stored_scores.hpp"
#include "support/huge_pages.hpp"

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

bool is_read_in_place(const FeatureIndex& index) {
  return !index.offsets && index.n_labels >= 1024;
}

class LinearScorer : public Scorer {
 public:
  // `skips_zeros` is for shared weights, whose zeros cannot be taken out.
  LinearScorer(const FeatureIndex& index, const StoredWeights& stored, bool skips_zeros = false)
      : n_labels_(index.n_labels), stride_(padded(n_labels_)), is_matrix_(!index.offsets) {
    const auto* weights = static_cast<const double*>(stored.codes);
    const bool is_in_place = is_read_in_place(index) || (stored.is_shared && is_matrix_);
    if (stored.width == 8 && is_in_place && !skips_zeros) {
      in_place_ = weights, n_attributes_ = index.n_attributes;
      return;
    }
    if (stored.width == 8 && stored.is_shared) read_as_stored<double>(index, stored, skips_zeros);
    if (stored.width == 4) read_as_stored<float>(index, stored);
    if (stored.width == 2) read_as_stored<std::uint16_t>(index, stored);
    if (stored.width == 1) read_as_stored<std::uint8_t>(index, stored);
    if (add_stored_) return;
    const WeightLayout layout = WeightLayout::for_prediction(index, stride_);
    reserve_table(places_, index.n_attributes);
    std::fill_n(reserve_table(rows_, layout.n_rows * stride_), layout.n_rows * stride_, 0.0);
    reserve_table(lists_, layout.rows_start);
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
    if (in_place_) return score_in_place(x, first, n, out);
    if (add_stored_) return add_stored_(x, first, n, out);
    is_matrix_ ? add_matrix_rows(x, first, n, out) : add_stretches(x, first, n, out);
    if (x.n_dense) add_dense(x, first, n, out);
  }

  void score_labels(const Corpus& x, Index row, const std::int32_t* labels, Index n, double* out,
                    Buffer<double>& scratch) const override {
    score(x, row, 1, scratch.reserve(stride_));
    for (Index j = 0; j < n; ++j) out[j] = scratch[labels[j]];
  }

  void score_all(const Corpus& x, double* out, Threads threads) const override {
    parallel(threads_for(x, threads), [&](Worker& worker) {
      for_blocks(x, worker, [&](Index first, Index n, const double* scores) {
        for (Index i = 0; i < n; ++i)
          std::copy_n(scores + i * stride_, n_labels_, out + (first + i) * n_labels_);
      });
    });
  }

  void best(const Corpus& x, const double* intercepts, const ScoreSource& forbidden,
            std::int32_t* out, Threads threads) const {
    // Panels pay once the rows of weights are each used a few times.
    const bool by_panels =
        in_place_ && !x.n_dense && !forbidden.scorer && x.offsets[x.n_rows] > 2 * n_attributes_;
    parallel(threads_for(x, threads), [&](Worker& worker) {
      if (by_panels) return best_by_panels(x, intercepts, out, worker);
      Buffer<double> marks;
      for_blocks(x, worker, [&](Index first, Index n, double* scores) {
        if (forbidden.scorer) {
          forbidden.scorer->score(forbidden.corpus, first, n, marks.reserve(n * stride_));
          for (Index k = 0; k < n * stride_; ++k) scores[k] = marks[k] > 0 ? -kInfinity : scores[k];
        }
        for (Index r = first; r < first + n; ++r, scores += stride_) {
          add_scaled(1, intercepts, n_labels_, scores);
          const Index label = first_largest(scores, n_labels_);
          out[r] = static_cast<std::int32_t>(scores[label] == -kInfinity ? -1 : label);
        }
      });
    });
  }

 private:
  static constexpr Index kBlock = 64;
  static constexpr std::int32_t kNoWeights = INT32_MIN;
  struct Listed {
    double weight;
    std::int32_t label, has_next;
  };

  template <class Code>
  void read_as_stored(const FeatureIndex& index, const StoredWeights& stored,
                      bool skips_zeros = false) {
    const StoredScores<Code> scores(index, stored, stride_, skips_zeros);
    add_stored_ = [scores](const Corpus& x, Index first, Index n, double* out) {
      scores.add(x, first, n, out);
    };
  }

  Threads threads_for(const Corpus& x, Threads threads) const {
    return threads.for_work((x.offsets[x.n_rows] + x.n_rows * (x.n_dense + 1.0)) * (stride_ + 8));
  }

  // Calls f(first, n, their padded scores) for blocks of this worker's rows.
  template <class F>
  void for_blocks(const Corpus& x, Worker& worker, F&& f) const {
    Buffer<double> block;
    const auto [first, last] = worker.share(x.n_rows);
    for (Index r = first; r < last; r += kBlock) {
      const Index n = std::min(kBlock, last - r);
      score(x, r, n, block.reserve(n * stride_));
      f(r, n, block.data());
      worker.tick((x.offsets[r + n] - x.offsets[r] + n * (x.n_dense + 1)) * stride_);
    }
  }

  static SparseRow entries_of(const Corpus& x, Index r) {
    const Index k = x.offsets[r], size = x.offsets[r + 1] - k;
    return {x.ids + k, x.values ? x.values + k : nullptr, size, x.offsets[x.n_rows] - k};
  }

  // Calls take(column, scores) for Width vectors of one row's scores. The weights have no padding.
  template <int Width, class Take>
  LOGLIN_INLINE void gather_in_place(SparseRow entries, Index column, Take&& take) const {
    const auto read = [n = n_labels_](const double* from, Index at, bool is_last) LOGLIN_LAMBDA {
      return is_last && at + kLanes > n ? load_first(from, n - at, 0) : load(from);
    };
    gather<Width>(entries, in_place_, n_labels_, column, read, take);
  }

  void score_in_place(const Corpus& x, Index first, Index n, double* out) const {
    for_tiles<kSparseTile>(stride_, [&](auto width, Index column) LOGLIN_LAMBDA {
      for (Index r = 0; r < n; ++r)
        gather_in_place<width>(entries_of(x, first + r), column,
                               [&](Index at, Vec sum) { add_to(out + r * stride_ + at, sum); });
    });
    const StoredScores<double> stored({n_attributes_, n_labels_, nullptr, nullptr},
                                      {in_place_, 8, nullptr, true}, stride_, false);
    stored.add_dense(x, first, n, out);
  }

  // Takes a few labels at a time through all of this worker's rows, so that the weights of those
  // labels stay in the cache, and only each row's best score so far is kept.
  void best_by_panels(const Corpus& x, const double* intercepts, std::int32_t* out,
                      Worker& worker) const {
    const auto rows = worker.share(x.n_rows);
    const Index first = rows.first, last = rows.second;
    Buffer<double> tops(last - first, -kInfinity), shared(stride_, -kInfinity);
    std::copy_n(intercepts, n_labels_, shared.data());
    std::fill(out + first, out + last, -1);
    for_tiles<kSparseTile>(stride_, [&](auto width, Index column) LOGLIN_LAMBDA {
      double scores[width * kLanes];
      for (Index r = first; r < last; ++r) {
        const SparseRow entries = entries_of(x, r);
        Vec top = splat(-kInfinity);
        gather_in_place<width>(entries, column, [&](Index at, Vec sum) LOGLIN_LAMBDA {
          sum += load(&shared[at]);
          store(scores + (at - column), sum), top = max(top, sum);
        });
        if (any(top > tops[r - first])) {
          const Index k = first_largest(scores, width * kLanes);
          tops[r - first] = scores[k];
          out[r] = static_cast<std::int32_t>(std::min(column + k, n_labels_ - 1));
        }
        worker.tick((entries.size + 1) * width * kLanes);
      }
    });
  }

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
    for (Index r = first; r < first + n; ++r, out += stride_) add_rows(entries_of(x, r), out);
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
        if constexpr (Valued) {
          add_product(values[entry], listed.weight, targets[entry][listed.label]);
        } else {
          targets[entry][listed.label] += listed.weight;
        }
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
        end = end_of_dense_run(x, j, stride_, [this](Index a) { return places_[a] >= 0; });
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
  const double* in_place_ = nullptr;  // the caller's matrix, which then replaces those three
  Index n_attributes_ = 0;            // its rows
  std::function<void(const Corpus&, Index, Index, double*)> add_stored_;  // or this replaces them
};

// Scores labels that share columns.
class SharingScorer final : public Scorer {
 public:
  SharingScorer(Scorer* of_columns, const FeatureIndex& label_columns)
      : of_columns_(of_columns),
        columns_(label_columns),
        sums_(columns_),
        stride_(padded(columns_.n_labels)) {}

  void score(const Corpus& x, Index first, Index n, double* out) const override {
    write(x, first, n, padded(columns_.n_attributes), out);
  }

  void score_labels(const Corpus& x, Index row, const std::int32_t* labels, Index n, double* out,
                    Buffer<double>& scratch) const override {
    of_columns_->score(x, row, 1, scratch.reserve(stride_));
    for (Index j = 0; j < n; ++j) out[j] = sum_columns(columns_, labels[j], scratch.data());
  }

  void score_all(const Corpus& x, double* out, Threads threads) const override {
    const Index n = columns_.n_attributes;
    parallel(threads.for_work(20.0 * x.n_rows * stride_), [&](Worker& worker) {
      for (auto [r, last] = worker.share(x.n_rows); r < last; r += kBlock) {
        write(x, r, std::min(kBlock, last - r), n, out + r * n);
        worker.tick(20 * kBlock * stride_);
      }
    });
  }

 private:
  static constexpr Index kBlock = 16;

  void write(const Corpus& x, Index first, Index n, Index stride, double* out) const {
    Buffer<double> room;
    double *rows = room.reserve(kBlock * stride_ + sums_.n_sums()), *sums = rows + kBlock * stride_;
    for (Index r = 0; r < n; ++r) {
      if (r % kBlock == 0) of_columns_->score(x, first + r, std::min(kBlock, n - r), rows);
      sums_.sum(rows + r % kBlock * stride_, sums, stride, out + r * stride);
    }
  }

  const std::unique_ptr<Scorer> of_columns_;
  const FeatureIndex columns_;
  const LabelSums sums_;
  const Index stride_;
};

Scorer* new_linear_scorer(const FeatureIndex& index, const StoredWeights& stored) {
  if (stored.width != 8) return new LinearScorer(index, stored);
  const auto* weights = static_cast<const double*>(stored.codes);
  const Index n_zeros = std::count(weights, weights + index.size(), 0.0);
  // A few zeros do not matter, and a copy of a matrix that could be read in place must be small.
  if (16 * n_zeros <= (is_read_in_place(index) ? 15 : 2) * index.size())
    return new LinearScorer(index, stored);
  if (stored.is_shared) return new LinearScorer(index, stored, true);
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
                          {nonzero.data(), 8, nullptr, false});
}

}  // namespace

Scorer* new_scorer(const FeatureIndex& index, const StoredWeights& weights,
                   const FeatureIndex& label_columns) {
  Scorer* scorer = new_linear_scorer(index, weights);
  return label_columns.offsets ? new SharingScorer(scorer, label_columns) : scorer;
}

void best_labels(const Scorer& scorer, const Corpus& corpus, const double* intercepts,
                 const ScoreSource& forbidden, std::int32_t* out, Threads threads) {
  static_cast<const LinearScorer&>(scorer).best(corpus, intercepts, forbidden, out, threads);
}

}  // namespace loglin
