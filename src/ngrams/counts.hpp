// Counts n-grams as text streams by, in memory that grows only with the distinct ones.
//
// An n-gram's key is the id of its context, one order down, and its last word. A unigram's id is
// its word.
#pragma once

#include "ngrams/sentences.hpp"
#include "support/threads.hpp"

namespace loglin {

// Numbers 64-bit keys in the order in which they first appear.
class KeyTable {
 public:
  KeyTable() { rebuild(16); }

  Index size() const { return static_cast<Index>(keys.size()); }
  void prefetch(std::uint64_t key) const { __builtin_prefetch(&slots_[hash(key) & mask_]); }
  std::int32_t find(std::uint64_t key) const { return slots_[probe(key)].id; }

  std::int32_t add(std::uint64_t key) {
    Slot& slot = slots_[probe(key)];
    if (slot.id >= 0) return slot.id;
    if (size() >= INT32_MAX - 1)
      throw std::invalid_argument("more than 2**31 n-grams of one order");
    slot = {static_cast<std::uint32_t>(hash(key) >> 32), static_cast<std::int32_t>(size())};
    keys.push_back(key);
    if (2 * keys.size() > mask_) rebuild((mask_ + 1) * (mask_ < 1 << 22 ? 4 : 2));
    return size() - 1;
  }

  // After this, only `keys` may be used.
  void release() { slots_ = {}; }

  std::vector<std::uint64_t> keys;

 private:
  struct Slot {
    std::uint32_t check;
    std::int32_t id;
  };
  static std::uint64_t hash(std::uint64_t key) {
    return fold(key ^ 0xbf58476d1ce4e5b9, 0x9e3779b97f4a7c15);
  }

  std::size_t probe(std::uint64_t key) const {
    const std::uint64_t h = hash(key);
    std::size_t at = h & mask_;
    while (slots_[at].id >= 0 && (slots_[at].check != h >> 32 || keys[slots_[at].id] != key))
      at = (at + 1) & mask_;
    return at;
  }

  void rebuild(std::size_t n_slots) {
    release();
    slots_.assign(n_slots, {0, -1}), mask_ = n_slots - 1;
    for (std::int32_t id = 0; id < size(); ++id) {
      prefetch(keys[std::min<Index>(id + 16, size() - 1)]);
      slots_[probe(keys[id])] = {static_cast<std::uint32_t>(hash(keys[id]) >> 32), id};
    }
  }

  Buffer<Slot> slots_;
  std::size_t mask_;
};

// The n-grams of one order.
struct Grams {
  static std::uint64_t key(std::uint64_t context, std::uint32_t word) {
    return context << 32 | word;
  }
  std::int32_t context(Index k) const { return table.keys[k] >> 32; }
  std::int32_t word(Index k) const { return static_cast<std::int32_t>(table.keys[k]); }
  Index size() const { return table.size(); }

  std::int32_t count(std::uint64_t key, std::int32_t suffix, Index times) {
    const std::int32_t id = table.add(key);
    if (id == static_cast<Index>(counts.size())) counts.push_back(0), suffixes.push_back(suffix);
    counts[id] += times;
    return id;
  }

  KeyTable table;
  std::vector<Index> counts;
  std::vector<std::int32_t> suffixes;    // the n-gram without its first word
  std::vector<double> scores, backoffs;  // logarithms; a NaN score means pruned
};

class NGramCounts {
 public:
  explicit NGramCounts(Index order) : orders(order) { cover(kEndWord + 1); }

  // Makes each of the first n words a unigram.
  void cover(Index n) {
    for (Index word = orders[0].size(); word < n; ++word) orders[0].count(word, 0, 0);
  }

  void add(const TextBatch& batch, StringTable& vocabulary, Threads threads) {
    serial(threads, [&](Worker& worker) {
      Strings tokens;
      std::vector<Index> ends;
      std::vector<std::int32_t> ids, words;
      for (Index i = 0; i < batch.size(); i += ends.size()) {
        batch.split(i, batch.size(), tokens, ends);
        ids.resize(tokens.size());
        vocabulary.add_all(tokens, ids.data());
        cover(vocabulary.size());
        frame(ids.data(), ends, words);
        add_words(words, worker);
      }
    });
  }

  // Maps each word to a new id below `n_words`, and merges the n-grams that become equal.
  void renumber(const std::int32_t* numbers, Index n_words, Threads threads) {
    serial(threads, [&](Worker& worker) {
      std::vector<std::int32_t> below{0}, moved;
      for (Grams& grams : orders) {
        Grams merged;
        for (Index word = 0; &grams == &orders[0] && word < n_words; ++word)
          merged.count(word, 0, 0);
        moved.resize(grams.size());
        for (Index k = 0; k < grams.size(); ++k, worker.tick(50)) {
          const auto key = Grams::key(below[grams.context(k)], numbers[grams.word(k)]);
          moved[k] = merged.count(key, below[grams.suffixes[k]], grams.counts[k]);
        }
        grams = std::move(merged), below.swap(moved);
      }
    });
  }

  std::vector<Grams> orders;

 private:
  // Counts order by order, so that each hash look-up can be prefetched.
  void add_words(const std::vector<std::int32_t>& words, Worker& worker) {
    const Index n = words.size();
    for (const std::int32_t word : words) orders[0].counts[word] += word != kStartWord;
    std::vector<std::int32_t> ids = words;  // of the n-gram that ends at each position
    std::vector<Index> places;
    for (Index t = 0; t < n; ++t)
      if (words[t] != kStartWord) places.push_back(t);
    std::vector<std::uint64_t> keys(n);
    for (std::size_t order = 1; order < orders.size() && !places.empty(); ++order) {
      Grams& grams = orders[order];
      const Index size = places.size();
      for (Index k = 0; k < size; ++k) keys[k] = Grams::key(ids[places[k] - 1], words[places[k]]);
      Index kept = 0;
      for (Index k = 0; k < size; ++k, worker.tick(50)) {
        grams.table.prefetch(keys[std::min(k + 16, size - 1)]);
        const Index t = places[k];
        ids[t] = grams.count(keys[k], ids[t], 1);
        places[kept] = t, kept += words[t - order] != kStartWord;
      }
      places.resize(kept);
    }
  }
};

}  // namespace loglin
