// Counts the n-grams of one order, straight into the layout of a Level.
//
// An n-gram's key is the id of its context, one order down, and its last word. A unigram's id is
// its word. The occurrences are sorted by their place in the level, and equal ones merged.
#pragma once

#include <array>
#include <cmath>
#include <numeric>

#include "ngrams/distribution_sort.hpp"
#include "ngrams/level.hpp"
#include "ngrams/word_stream.hpp"

namespace loglin {

struct Occurrence {
  std::int32_t context;  // -1 if there is no n-gram
  std::int32_t word, note;
  std::uint32_t weight;
};

// Estimates the number of distinct n-grams to about 2%, by HyperLogLog.
template <class OccurrenceAt>
Index estimate_distinct(Index n, OccurrenceAt&& at, Threads threads) {
  constexpr int kBits = 12, kSize = 1 << kBits;
  threads = threads.for_work(5.0 * n);
  std::vector<std::array<std::uint8_t, kSize>> ranks(threads.count);
  parallel(threads, [&](Worker& worker) {
    std::array<std::uint8_t, kSize> highest{};
    for (auto [k, last] = worker.share(n); k < last; ++k) {
      const Occurrence found = at(k);
      if (found.context < 0) continue;
      const std::uint64_t key = std::uint64_t(found.context) << 32 | found.word;
      const std::uint64_t hash = fold(fold(~key, 0xbf58476d1ce4e5b9), 0x9e3779b97f4a7c15);
      std::uint8_t& rank = highest[hash % kSize];
      if (const int now = __builtin_clzll(hash | kSize) + 1; now > rank) rank = now;
      if (k % 4096 == 0) worker.tick(5 * 4096);
    }
    ranks[worker.index] = highest;
  });
  double sum = 0, n_empty = 0;
  for (int j = 0; j < kSize; ++j) {
    std::uint8_t rank = 0;
    for (const auto& highest : ranks) rank = std::max(rank, highest[j]);
    sum += std::ldexp(1, -rank), n_empty += !rank;
  }
  const double raw = 0.7213 * kSize * kSize / sum;
  return std::llround(raw < 2.5 * kSize && n_empty ? kSize * std::log(kSize / n_empty) : raw);
}

// A repeat has a negative `place`, and in place of its word the distance back to the first.
struct PlacedOccurrence {
  std::int32_t place, word, note;
  std::uint32_t weight;
};

// Adds the weight of each repeat to its first occurrence, and counts the others in their buckets.
// Which of the two a record is cannot be predicted, so only a collision takes a branch.
inline void merge_repeats(PlacedOccurrence* first, PlacedOccurrence* end, Level& level) {
  if (first == end) return;
  int bits = 64 - __builtin_clzll(4 * std::min<Index>(end - first, 1 << 15) - 1);
  std::vector<std::int32_t> slots(Index{1} << bits, -1);  // the number of a first occurrence
  const auto key_of = [](const PlacedOccurrence& record) {
    return read_bytes<std::uint64_t>(reinterpret_cast<const char*>(&record));
  };
  const auto slot_of = [&](const PlacedOccurrence& record) -> std::int32_t& {
    const std::uint64_t key = key_of(record);
    Index at = key * 0x9e3779b97f4a7c15 >> (64 - bits);
    while ((slots[at] >= 0) & (key_of(first[std::max(slots[at], 0)]) != key))
      at = (at + 1) & (slots.size() - 1);
    return slots[at];
  };
  Index n_distinct = 0;
  bool overflows = false;
  for (std::int32_t k = 0; k < end - first; ++k) {
    PlacedOccurrence& record = first[k];
    std::int32_t& slot = slot_of(record);
    const std::int32_t is_repeat = ~(slot >> 31);  // a mask
    slot = (slot & is_repeat) | (k & ~is_repeat);
    level.buckets[record.place >> level.shift] += 1 + is_repeat;
    std::uint32_t& total = first[slot].weight;
    overflows |= __builtin_add_overflow(total, record.weight & is_repeat, &total);
    record.place |= is_repeat, record.word ^= (record.word ^ (k - slot)) & is_repeat;
    if (3 * (n_distinct += 1 + is_repeat) > Index(slots.size())) {
      slots.assign(Index{1} << ++bits, -1);
      for (std::int32_t j = 0; j <= k; ++j)
        if (first[j].place >= 0) slot_of(first[j]) = j;
    }
  }
  if (overflows) throw std::invalid_argument("an n-gram occurs more than 2**32 times");
}

// Makes the level of the n occurrences at(k). Its `codes` are for now their summed weights, and
// `notes` gets the note of each n-gram's first occurrence. Then calls take(k, its id or -1).
template <class OccurrenceAt, class Take>
Level place_ngrams(DistributionSort& sort, Index n, Index n_contexts, OccurrenceAt&& at,
                   Array<std::int32_t>& notes, Take&& take) {
  using Record = PlacedOccurrence;
  const auto too_many = [] { throw std::invalid_argument("more than 2**31 n-grams of one order"); };
  const Index estimate = estimate_distinct(n, at, sort.threads);
  if (estimate > INT32_MAX) too_many();
  Level level;
  static_cast<LevelShape&>(level) = LevelShape::of(estimate, n_contexts);
  const auto place_of = [&, shape = LevelShape(level)](Index k) {
    const Occurrence found = at(k);
    return found.context < 0 ? -1 : shape.place(found.context, found.word);
  };
  sort.distribute<Record>(n, level.range, place_of, [&](Index k) {
    const Occurrence found = at(k);
    return Record{static_cast<std::int32_t>(place_of(k)), found.word, found.note, found.weight};
  });

  level.buckets.resize(level.n_buckets() + 1);
  sort.for_runs<Record>([&](Record* first, Record* end, Index, Index) {
    if (end - first > INT32_MAX) too_many();
    merge_repeats(first, end, level);
  });
  Index size = 0;
  for (std::int32_t& bucket : level.buckets) bucket = static_cast<std::int32_t>(size += bucket);
  if (size > INT32_MAX - 8) too_many();

  level.tags.resize_unset(size), level.codes.resize_unset(size), notes.resize_unset(size);
  sort.for_runs<Record>([&](Record* record, Record* end, Index, Index) {
    for (; record < end; ++record) {
      if (record->place < 0) {
        record->place = record[-record->word].place;
        continue;
      }
      const std::int32_t id = --level.buckets[record->place >> level.shift];
      level.tags[id] = level.tag(record->place, record->word);
      level.codes[id] = record->weight, notes[id] = record->note, record->place = id;
    }
  });
  sort.replay<Record>([&](Index k, const Record* record) { take(k, record ? record->place : -1); });
  return level;
}

// Levels whose `codes` are counts, and for each n-gram the id of its words but the first.
struct NGramCounts {
  std::vector<Level> levels;
  std::vector<Array<std::int32_t>> suffixes;

  NGramCounts(const WordStream& text, Index n_words, Index order, DistributionSort& sort)
      : levels(order), suffixes(order) {
    if (n_words > Level::kMostWords) throw std::invalid_argument("more than 2**27 words");
    std::vector<Index> counts(n_words);
    text.count_words(n_words, counts.data());
    if (*std::max_element(counts.begin(), counts.end()) > UINT32_MAX)
      throw std::invalid_argument("a word occurs more than 2**32 times");
    std::copy(counts.begin(), counts.end(), levels[0].codes.resize_unset(n_words));
    Array<std::int32_t> ids = text.words;  // of the n-gram that ends at each position
    const auto at = [ids = ids.data(), words = text.words.data(),
                     weights = text.weights.data()](Index t) {
      const bool ends_one = t > 0 && words[t] != kStartWord && words[t] != WordStream::kGap;
      return Occurrence{ends_one ? ids[t - 1] : -1, words[t], ids[t], weights[t]};
    };
    for (Index k = 1; k < order; ++k)
      levels[k] = place_ngrams(sort, ids.size(), levels[k - 1].size(), at, suffixes[k],
                               [ids = ids.data()](Index t, std::int32_t id) { ids[t] = id; });
  }
};

// Replaces a level's counts by codes for the pairs of a count and backoff_of(n-gram).
template <class BackoffOf>
void encode_pairs(Level& level, BackoffOf&& backoff_of, Threads threads) {
  threads = threads.for_work(20.0 * level.size());
  std::vector<StringTable> found(threads.count);
  parallel(threads, [&](Worker& worker) {
    struct Pair {
      double backoff;
      Index count;
    };
    std::vector<std::pair<Pair, std::int32_t>> recent(4096, {{0, -1}, 0});
    for (auto [k, last] = worker.share(level.size()); k < last; ++k, worker.tick(20)) {
      const Pair pair{backoff_of(k), level.codes[k]};
      const char* bytes = reinterpret_cast<const char*>(&pair);
      auto& [held, code] =
          recent[(read_bytes<std::uint64_t>(bytes) + pair.count) * 0x9e3779b97f4a7c15 >> 52];
      if (held.backoff != pair.backoff || held.count != pair.count)
        held = pair, code = found[worker.index].add({bytes, sizeof pair});
      level.codes[k] = code;
    }
  });
  std::vector<std::vector<std::int32_t>> numbers(threads.count);
  for (int t = 1; t < threads.count; ++t)
    numbers[t].resize(found[t].size()), found[0].add_all(found[t].strings(), numbers[t].data());
  parallel(threads, [&](Worker& worker) {
    for (auto [k, last] = worker.share(level.size()); worker.index && k < last; ++k)
      level.codes[k] = numbers[worker.index][level.codes[k]];
  });
  for (Index code = 0; code < found[0].size(); ++code) {
    level.backoffs.push_back(read_bytes<double>(found[0][code].data()));
    level.counts.push_back(read_bytes<Index>(found[0][code].data() + 8));
  }
}

// Writes the id of each n-gram's context.
inline void list_contexts(const Level& level, Array<std::int32_t>& contexts, Threads threads) {
  contexts.resize_unset(level.size());
  parallel(threads.for_work(10.0 * level.size()), [&](Worker& worker) {
    level.for_each(worker, [&](Index k, Index context, Index) { contexts[k] = context; });
  });
}

}  // namespace loglin
