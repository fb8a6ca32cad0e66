// A back-off n-gram model, in about 18 bytes an n-gram, with exact keys and float64 values.
//
// An order is a hash table with no empty slots: its n-grams lie bucket by bucket. The place
//
//   h = (context + spread(word)) mod range
//
// determines the bucket, h >> shift, and the tag holds the word and the rest of h; so the context
// need not be stored. Few n-grams differ in both back-off and count, so each has a code for that
// pair. This layout is part of the model file.
#pragma once

#include <cmath>
#include <numeric>

#include "ngrams/counts.hpp"

namespace loglin {

struct Level {
  static constexpr Index kMostShift = 4, kMostWords = Index{1} << (31 - kMostShift);

  Index range = 1, shift = 0;
  std::vector<std::int32_t> buckets, tags;  // where each bucket begins; neither for unigrams
  std::vector<double> scores;
  std::vector<std::int32_t> codes;
  std::vector<double> backoffs;  // by code
  std::vector<Index> counts;     // by code

  Index size() const { return static_cast<Index>(scores.size()); }
  double backoff(Index k) const { return backoffs[codes[k]]; }

  // Sets the range and the shift for n n-grams, so that a bucket holds two to four.
  Index shape(Index n, Index n_contexts) {
    range = std::max<Index>({n_contexts, n / 2, 1});
    for (shift = 0; shift < kMostShift && range >> shift > n / 2;) ++shift;
    return (range >> shift) + 2;
  }

  Index spread(std::uint32_t word) const { return std::uint64_t{word * 0x9e3779b1u} * range >> 32; }
  Index place(Index context, Index word) const {
    const Index h = context + spread(word);
    return h < range ? h : h - range;
  }
  std::int32_t tag(Index h, Index word) const { return word << shift | (h & ((1 << shift) - 1)); }

  // The n-gram at place h that ends in `word`, or -1.
  std::int32_t find(Index h, Index word) const {
    const std::int32_t first = buckets[h >> shift], last = buckets[(h >> shift) + 1];
    const std::int32_t wanted = tag(h, word);
    std::int32_t found = -1, k = first;
    if (first + 8 <= size()) {  // without a branch for nearly every bucket
      using Four = std::int32_t __attribute__((vector_size(16)));
      Four low, high;
      std::memcpy(&low, &tags[first], 16), std::memcpy(&high, &tags[first + 4], 16);
      const Four ends = first + Four{1, 2, 3, 4};
      const Four hits = (ends & (low == wanted) & (ends <= last)) |
                        ((ends + 4) & (high == wanted) & (ends + 4 <= last));
      std::uint64_t halves[2];
      std::memcpy(halves, &hits, 16);
      const std::uint64_t both = halves[0] | halves[1];
      found = static_cast<std::int32_t>(both | both >> 32) - 1, k += 8;
    }
    for (; k < last; ++k) found = tags[k] == wanted ? k : found;
    return found;
  }

  // Calls f(n-gram, context, word) for each.
  template <class F>
  void for_each(F&& f) const {
    for (Index k = 0; buckets.empty() && k < size(); ++k) f(k, 0, k);
    for (Index b = 0; b + 1 < static_cast<Index>(buckets.size()); ++b) {
      for (Index k = buckets[b]; k < buckets[b + 1]; ++k) {
        const Index word = tags[k] >> shift;
        const Index context = (b << shift | (tags[k] & ((1 << shift) - 1))) - spread(word);
        f(k, context < 0 ? context + range : context, word);
      }
    }
  }
};

class NGramModel {
 public:
  NGramModel() = default;

  // Empties the counts as it goes.
  NGramModel(NGramCounts& all, Threads threads) : levels(all.orders.size()) {
    if (all.orders[0].size() > Level::kMostWords)
      throw std::invalid_argument("more than 2**27 words");
    serial(threads, [&](Worker& worker) {
      std::vector<std::int32_t> below;
      for (std::size_t order = 0; order < levels.size(); ++order) {
        below = place_all(order, all.orders[order], below);
        fill(levels[order], all.orders[order], below, worker);
        all.orders[order] = {};
      }
    });
  }

  Index n_words() const { return levels[0].size(); }

  // Checks stored levels, so that no look-up or listing can leave its arrays.
  void check() const {
    for (std::size_t order = 1; order < levels.size(); ++order) {
      const Level& level = levels[order];
      Index bucket = -1, first = 0;
      level.for_each([&](Index k, Index context, Index word) {
        if (context >= levels[order - 1].size() || word >= n_words())
          throw std::invalid_argument("inconsistent n-grams");
        const Index h = level.place(context, word);
        if (h >> level.shift != bucket) bucket = h >> level.shift, first = k;
        if (k - first > 10'000 || level.find(h, word) != k)
          throw std::invalid_argument("inconsistent n-grams");
      });
    }
  }

  // The number of an n-gram within its order, or -1.
  Index find(const std::int32_t* words, Index n) const {
    Index id = n <= static_cast<Index>(levels.size()) ? words[0] : -1;
    for (Index k = 1; k < n && id >= 0; ++k)
      id = levels[k].find(levels[k].place(id, words[k]), words[k]);
    return id;
  }

  struct Lookup {
    std::int32_t position, context, place;
  };

  // Writes log p of each word given those before it, back to its sentence's start. It goes order by
  // order, so that the look-ups of one order do not wait for each other.
  void score(const std::vector<std::int32_t>& words, double* out,
             std::vector<Lookup>& pending) const {
    const std::int32_t n = words.size();
    pending.resize(n);
    Index size = 0;
    for (std::int32_t t = 0; t < n; ++t) {
      out[t] = levels[0].scores[words[t]];
      pending[size] = {t, words[t - (t > 0)], 0}, size += t > 0 && words[t - 1] != kEndWord;
    }
    for (std::size_t order = 1; order < levels.size() && size; ++order) {
      const Level &level = levels[order], &below = levels[order - 1];
      constexpr Index kGroup = 64;
      Index kept = 0;
      for (Index first = 0; first < size; first += kGroup) {
        Lookup *group = &pending[first], *end = group + std::min(kGroup, size - first);
        for (Lookup* lookup = group; lookup < end; ++lookup) {
          lookup->place = level.place(lookup->context, words[lookup->position]);
          __builtin_prefetch(&level.buckets[lookup->place >> level.shift]);
          __builtin_prefetch(&below.codes[lookup->context]);
        }
        for (Lookup* lookup = group; lookup < end; ++lookup) {
          const std::int32_t* tags =
              level.tags.data() + level.buckets[lookup->place >> level.shift];
          __builtin_prefetch(tags), __builtin_prefetch(tags + 7);
        }
        for (Lookup* lookup = group; lookup < end; ++lookup) {
          lookup->place = level.find(lookup->place, words[lookup->position]);
          __builtin_prefetch(level.scores.data() + std::max(lookup->place, 0));
        }
        for (Lookup* lookup = group; lookup < end; ++lookup) {
          const auto [t, context, found] = *lookup;
          const double backed_off = out[t] + below.backoff(context);
          const double* choices[] = {level.scores.data() + std::max(found, 0), &backed_off};
          out[t] = *choices[found < 0];
          pending[kept] = {t + 1, found, 0};
          kept += (found >= 0) & (t + 1 < n) & (words[t] != kEndWord);
        }
      }
      size = kept;
    }
  }

  // Writes each sentence's log probability, its number of scored words, and how many of those are
  // unknown. `bos` and `eos` add the marks that the text lacks. Unless `word_scores` is null, it
  // gets every word's log probability, as one vector for each thread.
  void score(const TextBatch& batch, const StringTable& vocabulary, bool bos, bool eos,
             double* totals, Index* lengths, Index* unknown,
             std::vector<std::vector<double>>* word_scores, Threads threads) const {
    threads = threads.for_work(20.0 * batch.totals.back());
    if (word_scores) word_scores->resize(threads.count);
    parallel(threads, [&](Worker& worker) {
      Strings tokens;
      std::vector<Index> ends;
      std::vector<std::int32_t> ids, words;
      std::vector<double> scores;
      std::vector<Lookup> pending;
      for (auto [i, last] = worker.share(batch.totals.data(), batch.size()); i < last;) {
        batch.split(i, last, tokens, ends);
        ids.resize(tokens.size());
        vocabulary.find_all(tokens, ids.data());
        frame(ids.data(), ends, words, bos);
        scores.resize(words.size());
        score(words, scores.data(), pending);
        for (std::size_t k = 0, t = 0; k < ends.size(); ++k, ++t, ++i) {
          t += words[t] == kStartWord;
          const std::size_t first = t;
          double total = 0;
          Index n_unknown = 0;
          for (; words[t] != kEndWord; ++t)
            total += scores[t], n_unknown += words[t] == kUnknownWord;
          const bool has_end =
              eos || (ends[k] > (k ? ends[k - 1] : 0) && ids[ends[k] - 1] == kEndWord);
          totals[i] = has_end ? total + scores[t] : total;
          lengths[i] = t + has_end - first, unknown[i] = n_unknown;
          if (word_scores)
            (*word_scores)[worker.index].insert((*word_scores)[worker.index].end(),
                                                scores.begin() + first,
                                                scores.begin() + t + has_end);
        }
        worker.tick(200 * words.size());
      }
    });
  }

  // Writes log p of every word after n others.
  void next(const std::int32_t* words, Index n, double* out) const {
    std::copy_n(levels[0].scores.data(), n_words(), out);
    for (Index order = 1; order <= n && order < static_cast<Index>(levels.size()); ++order) {
      const Index context = find(words + n - order, order);
      const Level& level = levels[order];
      for (Index word = 0; context >= 0 && word < n_words(); ++word) {
        const Index found = level.find(level.place(context, word), word);
        out[word] =
            found >= 0 ? level.scores[found] : out[word] + levels[order - 1].backoff(context);
      }
    }
  }

  std::vector<Level> levels;

 private:
  // Sorts an order's n-grams into buckets, and returns each one's new id or -1.
  std::vector<std::int32_t> place_all(Index order, const Grams& grams,
                                      const std::vector<std::int32_t>& below) {
    Level& level = levels[order];
    std::vector<std::int32_t> places(grams.size(), -1);
    const auto kept = [](double score) { return score == score; };
    resize_table(level.scores, std::count_if(grams.scores.begin(), grams.scores.end(), kept));
    if (order == 0) return std::iota(places.begin(), places.end(), 0), places;
    resize_table(level.buckets, level.shape(level.size(), levels[order - 1].size()));
    for (Index k = 0; k < grams.size(); ++k)
      if (kept(grams.scores[k])) places[k] = level.place(below[grams.context(k)], grams.word(k));
    for (const Index h : places) level.buckets[std::max<Index>(h, 0) >> level.shift] += h >= 0;
    std::partial_sum(level.buckets.begin(), level.buckets.end(), level.buckets.begin());
    resize_table(level.tags, level.size());
    for (Index k = 0; k < grams.size(); ++k)
      if (const Index h = places[k]; h >= 0)
        level.tags[places[k] = --level.buckets[h >> level.shift]] = level.tag(h, grams.word(k));
    return places;
  }

  static void fill(Level& level, const Grams& grams, const std::vector<std::int32_t>& places,
                   Worker& worker) {
    KeyTable backoffs, counts, pairs;
    resize_table(level.codes, level.size());
    for (Index k = 0; k < grams.size(); ++k, worker.tick(50)) {
      if (places[k] < 0) continue;
      const auto bits =
          read_bytes<std::uint64_t>(reinterpret_cast<const char*>(&grams.backoffs[k]));
      const std::int32_t code =
          pairs.add(Grams::key(backoffs.add(bits), counts.add(grams.counts[k])));
      if (code == static_cast<Index>(level.counts.size()))
        level.backoffs.push_back(grams.backoffs[k]), level.counts.push_back(grams.counts[k]);
      level.scores[places[k]] = grams.scores[k], level.codes[places[k]] = code;
    }
  }
};

}  // namespace loglin
