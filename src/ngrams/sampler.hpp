// Draws sentences from a language model.
#pragma once

#include <numeric>

#include "ngrams/backoff_model.hpp"
#include "support/random.hpp"

namespace loglin {

class Sampler {
 public:
  virtual ~Sampler() = default;

  // Adds n sentences that continue `prefix`, which begins with kStartWord.
  virtual void sample(Index n, const std::vector<std::int32_t>& prefix, Index longest,
                      std::uint64_t seed, std::vector<std::int32_t>& words,
                      std::vector<Index>& ends, Threads threads) const = 0;
};

// Scores the whole vocabulary at each step. It serves models whose n-grams cannot be listed.
class VocabularySampler final : public Sampler {
 public:
  explicit VocabularySampler(const LanguageModel& model) : model_(model) {}

  void sample(Index n, const std::vector<std::int32_t>& prefix, Index longest, std::uint64_t seed,
              std::vector<std::int32_t>& words, std::vector<Index>& ends,
              Threads threads) const override {
    serial(threads, [&](Worker& worker) {
      std::vector<double> totals(model_.n_words());
      for (Index i = 0; i < n; ++i, ends.push_back(words.size())) {
        Random random(seed, i);
        std::vector<std::int32_t> sentence = prefix;
        for (Index length = 0; length < longest; ++length, worker.tick(200 * totals.size())) {
          model_.next(sentence.data(), sentence.size(), totals.data());
          double mass = 0;
          for (double& total : totals) total = mass += std::exp(total);
          const auto found =
              std::upper_bound(totals.begin(), totals.end() - 1, random.uniform() * mass);
          if (found - totals.begin() == kEndWord) break;
          sentence.push_back(found - totals.begin()), words.push_back(sentence.back());
        }
      }
    });
  }

 private:
  const LanguageModel& model_;
};

// A context draws one of its listed words, or else draws from the next shorter context until it
// gets a word that it does not list. On average that takes no more tries than the back-off weight.
class NGramSampler final : public Sampler {
 public:
  NGramSampler(const NGramModel& model, Threads threads)
      : model_(model), lists_(model.levels.size()) {
    serial(threads, [&](Worker& worker) {
      for (std::size_t order = 0; order < lists_.size(); ++order) {
        const Level& level = model.levels[order];
        Lists& lists = lists_[order];
        lists.starts.resize((order ? model.levels[order - 1].size() : 1) + 1);
        for_each_ngram(model, order, worker,
                       [&](Index, Index context, Index) { ++lists.starts[context]; });
        std::partial_sum(lists.starts.begin(), lists.starts.end(), lists.starts.begin());
        lists.words.resize(level.size()), lists.totals.resize(level.size());
        level.for_each(worker, [&](Index k, Index context, Index word) {
          const Index at = --lists.starts[context];
          lists.words[at] = word,
          lists.totals[at] = word == kStartWord ? 0 : std::exp(level.scores[k]);
        });
        for (std::size_t context = 0; context + 1 < lists.starts.size(); ++context) {
          const auto first = lists.totals.begin() + lists.starts[context];
          std::partial_sum(first, lists.totals.begin() + lists.starts[context + 1], first);
        }
      }
    });
  }

  void sample(Index n, const std::vector<std::int32_t>& prefix, Index longest, std::uint64_t seed,
              std::vector<std::int32_t>& words, std::vector<Index>& ends,
              Threads threads) const override {
    serial(threads, [&](Worker& worker) {
      std::vector<Index> first(lists_.size(), -1);  // the context of each order, or -1
      first[0] = 0;
      for (const Index word : prefix) advance(first, word);
      for (Index i = 0; i < n; ++i) {
        Random random(seed, i);
        std::vector<Index> contexts = first;
        for (Index length = 0; length < longest; ++length) {
          Index tries = 0;
          const Index word = draw(contexts, contexts.size() - 1, random, tries, worker);
          if (word == kEndWord) break;
          words.push_back(word), advance(contexts, word);
        }
        ends.push_back(words.size());
      }
    });
  }

 private:
  struct Lists {
    std::vector<std::int32_t> starts, words;  // by context
    std::vector<double> totals;               // running, within a context
  };

  Index find(Index order, Index context, Index word) const {
    const Level& level = model_.levels[order];
    return order == 0 ? word : context < 0 ? -1 : level.find(level.place(context, word), word);
  }

  void advance(std::vector<Index>& contexts, Index word) const {
    for (Index order = contexts.size() - 1; order > 0; --order)
      contexts[order] = find(order - 1, contexts[order - 1], word);
  }

  Index draw(const std::vector<Index>& contexts, Index order, Random& random, Index& tries,
             Worker& worker) const {
    while (contexts[order] < 0) --order;
    const Lists& lists = lists_[order];
    const double* first = lists.totals.data() + lists.starts[contexts[order]];
    const double* last = lists.totals.data() + lists.starts[contexts[order] + 1];
    const double mass = first < last ? last[-1] : 0;
    worker.tick(200);
    // Rounding in a file may leave back-off mass with no unlisted word to take it. The listed words
    // then share it.
    if (order && random.uniform() >= mass) {
      while (++tries < 1'000'000 || mass == 0) {
        const Index word = draw(contexts, order - 1, random, tries, worker);
        if (find(order, contexts[order], word) < 0 || (mass == 0 && tries > 1'000'000)) return word;
      }
    }
    return lists
        .words[std::upper_bound(first, last - 1, random.uniform() * mass) - lists.totals.data()];
  }

  const NGramModel& model_;
  std::vector<Lists> lists_;
};

inline Sampler* new_sampler(const LanguageModel& model, Threads threads) {
  if (const auto* plain = dynamic_cast<const NGramModel*>(&model))
    return new NGramSampler(*plain, threads);
  return new VocabularySampler(model);
}

}  // namespace loglin
