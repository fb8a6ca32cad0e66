// An inverted index of a bitext: the occurrences of each target word.
//
// A table of translations has millions of entries, and a sentence touches them at random. So passes
// go word by word instead: that word's row is spread over an array by source word, which fits in
// the cache, and then all its occurrences are visited. No cell needs a search or a stored index,
// and threads never share a count.
#pragma once

#include <numeric>

#include "alignment_records.hpp"

namespace loglin {

struct Occurrence {
  Index source, target;                          // where its two sentences begin
  std::int32_t pair;                             // that sentence's number
  std::int16_t j, source_length, target_length;  // j counts from 0
};

class Occurrences {
 public:
  // Of the given pairs only.
  Occurrences(const Bitext& text, const std::int32_t* pairs, Index n_pairs)
      : text_(text), starts_(text.n_target_words + 2), work(text.n_target_words + 1) {
    const auto for_all = [&](auto&& f) {
      for (const std::int32_t* s = pairs; s < pairs + n_pairs; ++s)
        for (Index j = 0; j < text.target_length(*s); ++j)
          f(*s, j, text.target[text.target_starts[*s] + j]);
    };
    for_all([&](Index s, Index, Index word) {
      ++starts_[word + 2], work[word + 1] += text.source_length(s) + 10;
    });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    std::partial_sum(work.begin(), work.end(), work.begin());
    all_.assign(starts_.back() + kPrefetchDistance, {});
    for_all([&](std::int32_t s, std::int16_t j, Index word) {
      all_[starts_[word + 1]++] = {text.source_starts[s],
                                   text.target_starts[s],
                                   s,
                                   j,
                                   std::int16_t(text.source_length(s)),
                                   std::int16_t(text.target_length(s))};
    });
  }

  Index count(Index word) const { return starts_[word + 1] - starts_[word]; }

  // Calls visit(occurrence, its source words), and a little earlier prefetch(occurrence).
  template <class Visit, class Prefetch>
  void for_each(Index word, Worker& worker, Visit&& visit, Prefetch&& prefetch) const {
    for (Index k = starts_[word]; k < starts_[word + 1]; ++k) {
      const Occurrence& ahead = all_[k + kPrefetchDistance];
      for (int line = 0; line < 3; ++line)
        __builtin_prefetch(text_.source + ahead.source + 16 * line);
      prefetch(ahead);
      visit(all_[k], text_.source + all_[k].source);
      worker.tick(8 * all_[k].source_length);
    }
  }

  template <class Visit>
  void for_each(Index word, Worker& worker, Visit&& visit) const {
    for_each(word, worker, visit, [](const Occurrence&) {});
  }

 private:
  static constexpr Index kPrefetchDistance = 8;
  const Bitext& text_;
  std::vector<Index> starts_;
  Buffer<Occurrence> all_;

 public:
  std::vector<Index> work;  // running total over the words
};

// The numbers of all pairs, by source length and then by target length.
inline std::vector<std::int32_t> pairs_by_shape(const Bitext& text) {
  std::vector<Index> keys(text.size);
  for (Index s = 0; s < text.size; ++s)
    keys[s] = (text.source_length(s) << 16 | text.target_length(s)) << 32 | s;
  std::sort(keys.begin(), keys.end());
  return {keys.begin(), keys.end()};
}

// Lists, for each target word, the null word and the source words that it co-occurs with.
inline void find_cooccurrences(const Bitext& text, Index* offsets,
                               std::vector<std::int32_t>& sources, Threads threads) {
  const Occurrences occurrences(text, pairs_by_shape(text).data(), text.size);
  serial(threads, [&](Worker& worker) {
    std::vector<std::uint8_t> seen(text.n_source_words);
    std::vector<std::int32_t> row(text.n_source_words + 1);
    offsets[0] = 0;
    for (Index word = 0; word < text.n_target_words; ++word) {
      Index n = seen[0] = occurrences.count(word) > 0;
      row[0] = 0;
      if (20 * (occurrences.work[word + 1] - occurrences.work[word]) > text.n_source_words) {
        occurrences.for_each(word, worker, [&](Occurrence at, const std::int32_t* source) {
          for (Index i = 0; i < at.source_length; ++i) seen[source[i]] = 1;
        });
        for (Index e = n = 0; e < text.n_source_words; ++e) row[n] = e, n += seen[e];
      } else {
        occurrences.for_each(word, worker, [&](Occurrence at, const std::int32_t* source) {
          for (Index i = 0; i < at.source_length; ++i)
            row[n] = source[i], n += !seen[source[i]], seen[source[i]] = 1;
        });
        std::sort(row.begin(), row.begin() + n);
      }
      for (Index k = 0; k < n; ++k) seen[row[k]] = 0;
      sources.insert(sources.end(), row.begin(), row.begin() + n);
      offsets[word + 1] = sources.size();
    }
  });
}

struct Cell {
  double probability, count;
};

// Calls visit(word, cells by source word) for this worker's target words, and then adds the cells'
// counts to `counts` unless that is null.
template <class Visit>
void for_rows(const Bitext& text, const Translations& t, const Occurrences& occurrences,
              double* counts, Worker& worker, Visit&& visit) {
  Buffer<Cell> buffer;
  Cell* cells = buffer.reserve(text.n_source_words);
  for (Index e = 0; e < text.n_source_words; ++e) cells[e] = {t.floors[e], 0};
  std::vector<Index> needed;
  for (auto [word, end] = worker.share(occurrences.work.data(), text.n_target_words); word < end;
       ++word) {
    if (!occurrences.count(word)) continue;
    const Index first = t.offsets[word], last = t.offsets[word + 1];
    const bool whole = last - first < 16 * (occurrences.work[word + 1] - occurrences.work[word]);
    const auto for_entries = [&](auto&& f) {
      for (Index k = first; whole && k < last; ++k) f(k, t.sources[k]);
      for (const Index k : needed) f(k, t.sources[k]);
    };
    needed.clear();
    if (!whole) {  // a long row for a few sentences
      const auto need = [&](Index e) {
        const Index k = std::lower_bound(t.sources + first, t.sources + last, e) - t.sources;
        if (k < last && t.sources[k] == e) needed.push_back(k);
      };
      need(0);
      occurrences.for_each(word, worker, [&](Occurrence at, const std::int32_t* source) {
        std::for_each(source, source + at.source_length, need);
      });
    }
    for_entries([&](Index k, Index e) { cells[e] = {t.probabilities[k], 0}; });
    visit(word, cells);
    for_entries([&](Index k, Index e) {
      if (counts) counts[k] += cells[e].count;
      cells[e] = {t.floors[e], 0};
    });
  }
}

}  // namespace loglin
