// Counts in how many entries of a corpus each attribute meets each label.
//
// Each label's rows are cut into pieces, and a thread tallies a piece in an array over all
// attributes. It leaves the pairs that it found grouped by ranges of attributes. The ranges are
// then merged apart, each within the cache. Time and memory are linear in the entries.
#pragma once

#include <array>
#include <numeric>
#include <utility>

#include "records.hpp"
#include "support/tasks.hpp"

namespace loglin {

class PairCounter {
 public:
  PairCounter(const Corpus& x, Index n_attributes, Threads threads)
      : x_(x), n_attributes_(n_attributes), threads_(threads.for_work(4.0 * x.offsets[x.n_rows])) {
    while (n_attributes >> shift_ >= kRanges) ++shift_;
  }

  // Takes the rows of the next label, which must stay alive until `count` has run.
  void add_label(const std::int32_t* rows, Index n) {
    const Index most = threads_.count == 1 ? n : 1 + x_.n_rows / threads_.count;
    for (Index first = 0; first < n; first += most)
      pieces_.push_back({n_labels_, rows + first, std::min(most, n - first), {}, {}});
    ++n_labels_;
  }

  // Writes where each attribute's pairs begin, and after those their number.
  void count(Index* offsets) {
    std::vector<Tally> tallies(threads_.count);
    for_each_task(threads_, pieces_.size(), [&](Index k, Worker& worker) {
      count_piece(pieces_[k], tallies[worker.index], worker);
    });
    offsets[0] = 0;
    for_ranges([&](Index range, Index first, Index size, Worker& worker) {
      std::vector<std::int32_t> last_label(size, -1);
      std::fill_n(offsets + first + 1, size, 0);
      for_pairs(range, worker, [&](std::int32_t label, Pair pair) {
        offsets[pair.attribute + 1] += last_label[pair.attribute - first] != label;
        last_label[pair.attribute - first] = label;
      });
    });
    std::partial_sum(offsets, offsets + n_attributes_ + 1, offsets);
  }

  // Writes each pair's label and count. Labels rise within an attribute.
  void write(const Index* offsets, std::int32_t* labels, std::int32_t* counts) const {
    for_ranges([&](Index range, Index first, Index size, Worker& worker) {
      std::vector<std::int32_t> last_label(size, -1), n_written(size);
      std::fill(counts + offsets[first], counts + offsets[first + size], 0);
      for_pairs(range, worker, [&](std::int32_t label, Pair pair) {
        const Index a = pair.attribute - first;
        const Index at = offsets[pair.attribute] + (n_written[a] += last_label[a] != label) - 1;
        labels[at] = last_label[a] = label;
        counts[at] += pair.count;
      });
    });
  }

 private:
  static constexpr Index kRanges = 64, kChunk = 512;

  struct Pair {
    std::int32_t attribute, count;
  };
  struct Piece {
    std::int32_t label;
    const std::int32_t* rows;
    Index n_rows;
    std::vector<Pair> pairs;
    std::array<std::int32_t, kRanges + 1> starts;  // of each range's pairs
  };
  // One thread's workspace.
  struct Tally {
    std::vector<std::int32_t> counts;  // by attribute; all 0 between pieces
    Buffer<std::int32_t> found;        // the attributes whose count is not 0
  };

  void count_piece(Piece& piece, Tally& tally, Worker& worker) const {
    tally.counts.resize(n_attributes_);
    std::int32_t *counts = tally.counts.data(), *found = tally.found.reserve(n_attributes_ + 1);
    std::int32_t ids[kChunk], before[kChunk];
    Index n_found = 0, size = 0;
    // In one loop, the address of each store would wait for a count that misses the cache.
    const auto flush = [&] {
      for (Index k = 0; k < size; ++k) before[k] = counts[ids[k]]++;
      for (Index k = 0; k < size; n_found += !before[k++]) found[n_found] = ids[k];
      worker.tick(4 * std::exchange(size, 0));
    };
    for (Index i = 0; i < piece.n_rows; ++i) {
      prefetch(x_.offsets + piece.rows[std::min(i + 16, piece.n_rows - 1)]);
      const Index* later = x_.offsets + piece.rows[std::min(i + 8, piece.n_rows - 1)];
      prefetch(x_.ids + later[0]), prefetch(x_.ids + later[1]);
      const Index end = x_.offsets[piece.rows[i] + 1];
      for (Index k = x_.offsets[piece.rows[i]], n; k < end; k += n) {
        n = std::min(end - k, kChunk - size);
        std::copy_n(x_.ids + k, n, ids + size);
        if ((size += n) == kChunk) flush();
      }
    }
    flush();
    for (Index j = 0; j < x_.n_dense; ++j) {
      if (!counts[x_.dense_ids[j]]) found[n_found++] = x_.dense_ids[j];
      counts[x_.dense_ids[j]] += static_cast<std::int32_t>(piece.n_rows);
    }

    for (Index k = 0; k < n_found; ++k) ++piece.starts[(found[k] >> shift_) + 1];
    std::partial_sum(piece.starts.begin(), piece.starts.end(), piece.starts.begin());
    auto next = piece.starts;
    piece.pairs.resize(n_found);
    for (Index k = 0; k < n_found; ++k)
      piece.pairs[next[found[k] >> shift_]++] = {found[k], std::exchange(counts[found[k]], 0)};
  }

  // Calls job(range, its first attribute, its size, worker) for each range.
  template <class Job>
  void for_ranges(const Job& job) const {
    for_each_task(threads_, (n_attributes_ >> shift_) + 1, [&](Index range, Worker& worker) {
      const Index first = range << shift_;
      job(range, first, std::min(Index{1} << shift_, n_attributes_ - first), worker);
    });
  }

  template <class Visit>
  void for_pairs(Index range, Worker& worker, Visit&& visit) const {
    for (const Piece& piece : pieces_) {
      const Index first = piece.starts[range], end = piece.starts[range + 1];
      for (Index k = first; k < end; ++k) visit(piece.label, piece.pairs[k]);
      worker.tick(10 * (end - first));
    }
  }

  const Corpus x_;
  const Index n_attributes_;
  const Threads threads_;
  int shift_ = 8;  // turns an attribute into its range
  std::int32_t n_labels_ = 0;
  std::vector<Piece> pieces_;  // by rising label
};

}  // namespace loglin
