// The n-grams of one order, in about 17 bytes each, with exact keys and float64 values.
//
// An order is a hash table with no empty slots: its n-grams lie bucket by bucket. The place
//
//   h = (context + spread(word)) mod range
//
// determines the bucket, h >> shift, and the tag holds the word and the rest of h; so the context
// need not be stored. Few n-grams differ in both back-off and count, so each has a code for that
// pair. This layout is part of the model file.
#pragma once

#include <stdexcept>

#include "support/array.hpp"
#include "support/threads.hpp"

namespace loglin {

struct LevelShape {
  static constexpr Index kMostShift = 4, kMostWords = Index{1} << (31 - kMostShift);

  Index range = 1, shift = 0;

  // The shape in which a bucket holds two to four of about n n-grams.
  static LevelShape of(Index n, Index n_contexts) {
    LevelShape shape{std::max<Index>({n_contexts, n / 2, 1}), 0};
    while (shape.shift < kMostShift && shape.range >> shape.shift > n / 2) ++shape.shift;
    return shape;
  }

  Index n_buckets() const { return (range >> shift) + 1; }
  Index spread(std::uint32_t word) const { return std::uint64_t{word * 0x9e3779b1u} * range >> 32; }
  Index place(Index context, Index word) const {
    const Index h = context + spread(word);
    return h < range ? h : h - range;
  }
  std::int32_t tag(Index h, Index word) const { return word << shift | (h & ((1 << shift) - 1)); }

  // The inverse: the context and the word of a tag in a bucket.
  std::pair<Index, Index> key(Index bucket, std::uint32_t tag) const {
    const Index word = tag >> shift;
    const Index context = (bucket << shift | (tag & ((1 << shift) - 1))) - spread(word);
    return {context < 0 ? context + range : context, word};
  }

  void check(Index n_contexts) const {
    if (range < std::max<Index>(n_contexts, 1) || range > INT32_MAX || shift < 0 ||
        shift > kMostShift)
      refuse();
  }

  [[noreturn]] static void refuse() { throw std::invalid_argument("inconsistent n-grams"); }
  static constexpr Index kLargestBucket = 10'000;
};

struct Level : LevelShape {
  Array<std::int32_t> buckets, tags;  // where each bucket begins; neither for unigrams
  Array<double> scores;
  Array<std::uint32_t> codes;
  Array<double> backoffs;  // by code
  Array<Index> counts;     // by code

  Index size() const { return static_cast<Index>(codes.size()); }
  double score(Index k) const { return scores[k]; }
  double backoff(Index k) const { return backoffs[codes[k]]; }
  Index count(Index k) const { return counts[codes[k]]; }

  void prefetch_bucket(Index h) const { prefetch(&buckets[h >> shift]); }
  void prefetch_tags(Index h) const {
    prefetch(tags.data() + buckets[h >> shift]), prefetch(tags.data() + buckets[h >> shift] + 7);
  }
  void prefetch_score(Index k) const { prefetch(scores.data() + k); }
  void prefetch_backoff(Index k) const { prefetch(codes.data() + k); }

  // The n-gram at place h that ends in `word`, or -1.
  std::int32_t find(Index h, Index word) const {
    const std::int32_t first = buckets[h >> shift], last = buckets[(h >> shift) + 1];
    const std::int32_t wanted = tag(h, word);
    std::int32_t found = -1, k = first;
    if (Index{first} + 8 <= size()) {  // without a branch for nearly every bucket
      using Four = std::int32_t __attribute__((vector_size(16)));
      Four low, high;
      std::memcpy(&low, &tags[first], 16), std::memcpy(&high, &tags[first + 4], 16);
      const Four ends = first + Four{1, 2, 3, 4};
      const Four hits = (ends & (low == wanted) & (ends <= last)) |
                        ((ends + 4) & (high == wanted) & (ends + 4 <= last));
      std::uint64_t halves[2];
      std::memcpy(halves, &hits, 16);
      const std::uint64_t both = halves[0] | halves[1];
      // A damaged table may have two hits.
      found = std::min<std::int32_t>(both | both >> 32, last) - 1, k += 8;
    }
    for (; k < last; ++k) found = tags[k] == wanted ? k : found;
    return found;
  }

  // Calls f(n-gram, context, word) for each in this worker's share of the buckets.
  template <class F>
  void for_each(Worker& worker, F&& f) const {
    for (auto [k, last] = worker.share(size()); buckets.empty() && k < last; ++k) f(k, 0, k);
    for (auto [b, last] = worker.share(buckets.empty() ? 0 : n_buckets()); b < last; ++b) {
      for (Index k = buckets[b]; k < buckets[b + 1]; ++k) {
        const auto [context, word] = key(b, tags[k]);
        f(k, context, word);
      }
      worker.tick(100);
    }
  }

  // Checks stored arrays, whose sizes agree, so that no look-up can leave them.
  void check_arrays(Threads threads) const {
    if (size() > INT32_MAX - 8 || (!buckets.empty() && (buckets[0] || buckets.back() != size())))
      refuse();
    parallel(threads.for_work(4.0 * size()), [&](Worker& worker) {
      const auto require = [&](Index n, auto&& is_bad) {
        std::uint32_t any = 0;
        for (auto [k, last] = worker.share(n); k < last; ++k) any |= is_bad(k);
        if (any) refuse();
      };
      const std::uint32_t n_codes = std::min<std::size_t>(counts.size(), UINT32_MAX);
      require(size(), [=, codes = codes.data()](Index k) { return codes[k] >= n_codes; });
      require(backoffs.size(), [&](Index k) { return !(backoffs[k] < 1000); });
      require(buckets.empty() ? 0 : n_buckets(), [starts = buckets.data()](Index b) {
        return std::uint32_t(starts[b + 1]) - std::uint32_t(starts[b]) > kLargestBucket ||
               starts[b] < 0;
      });
      using Two = double __attribute__((vector_size(16)));
      auto is_fine = Two{} == 0;
      auto [k, last] = worker.share(size());
      for (Two two; k + 2 <= last; k += 2) std::memcpy(&two, &scores[k], 16), is_fine &= two < 1000;
      if (!is_fine[0] || !is_fine[1] || (k < last && !(scores[k] < 1000))) refuse();
    });
  }
};

}  // namespace loglin
