// A back-off n-gram model, over levels that are plain or packed.
#pragma once

#include "ngrams/language_model.hpp"
#include "ngrams/packed_level.hpp"

namespace loglin {

template <class AnyLevel>
class BackoffModel final : public LanguageModel {
 public:
  std::vector<AnyLevel> levels;

  Index order() const override { return levels.size(); }
  Index n_words() const override { return levels[0].size(); }

  // The number of an n-gram within its order, or -1.
  Index find(const std::int32_t* words, Index n) const {
    Index id = n <= order() ? words[0] : -1;
    for (Index k = 1; k < n && id >= 0; ++k)
      id = levels[k].find(levels[k].place(id, words[k]), words[k]);
    return id;
  }

  void next(const std::int32_t* words, Index n, double* out) const override {
    for (Index word = 0; word < n_words(); ++word) out[word] = levels[0].score(word);
    for (Index k = 1; k <= n && k < order(); ++k) {
      const Index context = find(words + n - k, k);
      const AnyLevel& level = levels[k];
      for (Index word = 0; context >= 0 && word < n_words(); ++word) {
        const Index found = level.find(level.place(context, word), word);
        out[word] = found >= 0 ? level.score(found) : out[word] + levels[k - 1].backoff(context);
      }
    }
  }

 private:
  using Lookup = ScoredWords::Lookup;
  static constexpr Index kGroup = 64;  // look-ups that are prefetched together

  // Goes order by order, so that the look-ups of one order do not wait for each other.
  void score_words(ScoredWords& text) const override {
    const std::int32_t n = text.words.size(), *words = text.words.data();
    double* out = text.scores.data();
    text.pending.resize(std::max<Index>(text.pending.size(), n));
    Lookup* pending = text.pending.data();
    text.longest.assign(words, words + n);
    std::int32_t *longest = text.longest.data(), *lengths = text.lengths.data();
    Index size = 0;
    for (std::int32_t t = 0; t < n; ++t) {
      out[t] = 0;
      pending[size] = {t, words[t - (t > 0)], 0}, size += t > 0 && words[t - 1] != kEndWord;
    }
    for (std::int32_t k = 1; k < order() && size; ++k) {
      const AnyLevel &level = levels[k], &below = levels[k - 1];
      Index kept = 0;
      for (Index first = 0; first < size; first += kGroup) {
        Lookup *group = pending + first, *end = group + std::min(kGroup, size - first);
        for (Lookup* lookup = group; lookup < end; ++lookup) {
          lookup->place = level.place(lookup->context, words[lookup->position]);
          level.prefetch_bucket(lookup->place);
        }
        for (Lookup* lookup = group; lookup < end; ++lookup) level.prefetch_tags(lookup->place);
        for (Lookup* lookup = group; lookup < end; ++lookup) {
          lookup->place = level.find(lookup->place, words[lookup->position]);
          lookup->context &= lookup->place >> 31;  // only a miss needs its back-off from memory
          below.prefetch_backoff(lookup->context);
        }
        for (Lookup* lookup = group; lookup < end; ++lookup) {
          const auto [t, context, found] = *lookup;
          const double choices[] = {0, out[t] + below.backoff(context)};
          out[t] = choices[found < 0];
          longest[t] ^= (longest[t] ^ found) & ~(found >> 31);
          lengths[t] = std::max(lengths[t], (k + 1) & ~(found >> 31));
          pending[kept] = {t + 1, found, 0};
          kept += (found >= 0) & (t + 1 < n) & (words[t] != kEndWord);
        }
      }
      size = kept;
    }
    // So far each word has only its back-offs. Of all the n-grams found, one's score is needed.
    for (std::int32_t first = 0; first < n; first += kGroup) {
      const Index last = std::min<Index>(first + kGroup, n);
      for (Index t = first; t < last; ++t) levels[lengths[t] - 1].prefetch_score(longest[t]);
      for (Index t = first; t < last; ++t) out[t] += levels[lengths[t] - 1].score(longest[t]);
    }
  }
};

using NGramModel = BackoffModel<Level>;
using PackedModel = BackoffModel<PackedLevel>;

// Calls f(n-gram, context, word) for each of an order. Look-ups never leave a stored model's
// arrays, whatever its keys, so those are checked only here.
template <class F>
void for_each_ngram(const NGramModel& model, Index order, Worker& worker, F&& f) {
  model.levels[order].for_each(worker, [&](Index k, Index context, Index word) {
    if (context >= (order ? model.levels[order - 1].size() : 1) || word >= model.n_words())
      Level::refuse();
    f(k, context, word);
  });
}

}  // namespace loglin
