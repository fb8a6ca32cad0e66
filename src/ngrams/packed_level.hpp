// The n-grams of one order in as few bits as their keys need, with quantised values.
//
// They lie in the order of a Level, and keys stay exact. An entry is its tag, the code of its score
// and the code of its back-off. Every 16th bucket has its start in full, and each has its distance
// from that. This layout is part of the model file.
#pragma once

#include "ngrams/level.hpp"
#include "support/string_table.hpp"

namespace loglin {

struct PackedLevel : LevelShape {
  static constexpr Index kGroup = 16;

  Index n = 0, tag_bits = 0, score_bits = 0, backoff_bits = 0, distance_bits = 0;
  Array<std::int32_t> bases;
  Array<char> distances, entries;  // each with 8 bytes to spare
  Array<double> scores, backoffs;  // for every possible code

  PackedLevel() = default;

  // Packs a level, given the code of each n-gram's score and of each of the level's back-offs.
  // Unigrams have no buckets or tags.
  PackedLevel(const Level& level, Index n_words, const std::int32_t* score_codes, Index n_scores,
              const std::int32_t* backoff_codes, Index n_backoffs, Threads threads)
      : LevelShape(level),
        n(level.size()),
        score_bits(bits_for(n_scores - 1)),
        backoff_bits(bits_for(n_backoffs - 1)) {
    // Fuller buckets cost a bit in each tag, and save more than that up to about five n-grams.
    while (shift < kMostShift && 2 * n < 5 * n_buckets()) ++shift;
    const auto start_of = [&](Index b) {
      return level.buckets[std::min(b << (shift - level.shift), level.n_buckets())];
    };
    if (!level.buckets.empty()) {
      tag_bits = bits_for(n_words - 1) + shift;
      for (Index b = 0; b <= n_buckets(); ++b) {
        if (b % kGroup == 0) bases.push_back(start_of(b));
        distance_bits = std::max(distance_bits, bits_for(start_of(b) - bases.back()));
      }
      distances.resize(bytes_for(n_buckets() + 1, distance_bits));
      for (Index b = 0; b <= n_buckets(); ++b)
        write(distances, b * distance_bits, start_of(b) - bases[b / kGroup]);
    }
    entries.resize(bytes_for(n, width()));
    serial(threads, [&](Worker& worker) {
      level.for_each(worker, [&](Index k, Index context, Index word) {
        if (word >= n_words || context >= range) refuse();
        if (tag_bits) write(entries, k * width(), tag(place(context, word), word));
        write(entries, k * width() + tag_bits, score_codes[k]);
        write(entries, k * width() + tag_bits + score_bits, backoff_codes[level.codes[k]]);
      });
    });
  }

  Index size() const { return n; }
  double score(Index k) const { return scores[read(entries, k * width() + tag_bits, score_bits)]; }
  double backoff(Index k) const {
    return backoffs[read(entries, k * width() + tag_bits + score_bits, backoff_bits)];
  }
  Index count(Index) const { return 0; }

  void prefetch_bucket(Index h) const {
    prefetch(&bases[(h >> shift) / kGroup]), prefetch(&distances[(h >> shift) * distance_bits / 8]);
  }
  void prefetch_tags(Index h) const {
    const char* first = &entries[start(h >> shift) * width() / 8];
    prefetch(first), prefetch(first + 32);
  }
  void prefetch_score(Index) const {}
  void prefetch_backoff(Index k) const { prefetch(&entries[(k * width() + tag_bits) / 8]); }

  std::int32_t find(Index h, Index word) const {
    const Index wanted = tag(h, word), step = width(), last = start((h >> shift) + 1);
    Index found = -1;
    for (Index k = start(h >> shift), at = k * step; k < last; ++k, at += step)
      found = read(entries, at, tag_bits) == wanted ? k : found;
    return static_cast<std::int32_t>(found);
  }

  // The same n-grams and values in a Level.
  Level unpacked() const {
    Level level;
    level.range = range, level.shift = shift, level.backoffs = backoffs;
    level.counts.resize(backoffs.size());
    for (Index b = 0; tag_bits && b <= n_buckets(); ++b) level.buckets.push_back(start(b));
    level.tags.resize(tag_bits ? n : 0), level.scores.resize(n), level.codes.resize(n);
    for (Index k = 0; k < n; ++k) {
      if (tag_bits) level.tags[k] = read(entries, k * width(), tag_bits);
      level.scores[k] = score(k);
      level.codes[k] = read(entries, k * width() + tag_bits + score_bits, backoff_bits);
    }
    return level;
  }

  // Checks stored fields, so that no look-up can leave the arrays.
  void check_arrays(bool has_keys) const {
    for (const Index bits : {tag_bits, score_bits, backoff_bits, distance_bits})
      if (bits < 0 || bits > 31) refuse();
    const auto has_size = [](const auto& array, Index size) { return Index(array.size()) == size; };
    if (n < 0 || n > INT32_MAX - 8 || !has_size(entries, bytes_for(n, width())) ||
        !has_size(scores, Index{1} << score_bits) ||
        !has_size(backoffs, Index{1} << backoff_bits) || has_keys != (tag_bits > 0))
      refuse();
    for (const Array<double>* values : {&scores, &backoffs})
      if (!std::all_of(values->begin(), values->end(), [](double x) { return x < 1000; })) refuse();
    if (!has_keys) return;
    if (!has_size(bases, n_buckets() / kGroup + 1) ||
        !has_size(distances, bytes_for(n_buckets() + 1, distance_bits)) || start(0) ||
        start(n_buckets()) != n)
      refuse();
    for (Index b = 1, before = 0; b <= n_buckets(); before = start(b++))
      if (start(b) < before || start(b) > before + 16 * kLargestBucket) refuse();
  }

 private:
  Index width() const { return tag_bits + score_bits + backoff_bits; }
  Index start(Index b) const {
    return bases[std::size_t(b) / kGroup] + read(distances, b * distance_bits, distance_bits);
  }

  static Index bits_for(Index most) { return most > 0 ? 64 - __builtin_clzll(most) : 0; }
  static Index bytes_for(Index n, Index bits) { return n * bits / 8 + 9; }
  static Index read(const Array<char>& bytes, std::size_t at, Index bits) {
    return read_bytes<std::uint64_t>(&bytes[at / 8]) >> at % 8 & ((std::uint64_t{1} << bits) - 1);
  }
  static void write(Array<char>& bytes, std::size_t at, std::uint64_t value) {
    value = value << at % 8 | read_bytes<std::uint64_t>(&bytes[at / 8]);
    std::memcpy(&bytes[at / 8], &value, 8);
  }
};

}  // namespace loglin
