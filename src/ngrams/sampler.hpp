// Draws sentences from a back-off model.
//
// A context draws one of its listed words, or else draws from the next shorter context until it
// gets a word that it does not list. On average that takes no more tries than the back-off weight.
#pragma once

#include "ngrams/model.hpp"
#include "support/random.hpp"

namespace loglin {

class NGramSampler {
 public:
  NGramSampler(const NGramModel& model, Threads threads)
      : model_(model), lists_(model.levels.size()) {
    serial(threads, [&](Worker& worker) {
      for (std::size_t order = 0; order < lists_.size(); ++order) {
        const Level& level = model.levels[order];
        Lists& own = lists_[order];
        own.starts.resize((order ? model.levels[order - 1].size() : 1) + 1);
        level.for_each(
            [&](Index, Index context, Index) { ++own.starts[context], worker.tick(50); });
        std::partial_sum(own.starts.begin(), own.starts.end(), own.starts.begin());
        own.words.resize(level.size()), own.totals.resize(level.size());
        level.for_each([&](Index k, Index context, Index word) {
          worker.tick(50);
          const Index at = --own.starts[context];
          own.words[at] = word, own.totals[at] = word == kStartWord ? 0 : std::exp(level.scores[k]);
        });
        for (std::size_t context = 0; context + 1 < own.starts.size(); ++context) {
          const auto first = own.totals.begin() + own.starts[context];
          std::partial_sum(first, own.totals.begin() + own.starts[context + 1], first);
        }
      }
    });
  }

  // Adds n sentences that go on from `opening`, which begins with kStartWord.
  void sample(Index n, const std::vector<std::int32_t>& opening, Index longest, std::uint64_t seed,
              std::vector<std::int32_t>& words, std::vector<Index>& ends, Threads threads) const {
    serial(threads, [&](Worker& worker) {
      std::vector<Index> first(lists_.size(), -1);  // the context of each order, or -1
      first[0] = 0;
      for (const Index word : opening) advance(first, word);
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
    const Lists& own = lists_[order];
    const double* first = own.totals.data() + own.starts[contexts[order]];
    const double* last = own.totals.data() + own.starts[contexts[order] + 1];
    const double mass = first < last ? last[-1] : 0;
    worker.tick(200);
    // A file's rounding may leave mass over with no word to take it; the listed words then share
    // it.
    if (order && random.uniform() >= mass) {
      while (++tries < 1'000'000 || mass == 0) {
        const Index word = draw(contexts, order - 1, random, tries, worker);
        if (find(order, contexts[order], word) < 0 || (mass == 0 && tries > 1'000'000)) return word;
      }
    }
    return own
        .words[std::upper_bound(first, last - 1, random.uniform() * mass) - own.totals.data()];
  }

  const NGramModel& model_;
  std::vector<Lists> lists_;
};

}  // namespace loglin
