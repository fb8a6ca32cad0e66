// What every form of n-gram model can do, given a way to score a run of words.
#pragma once

#include <cmath>

#include "ngrams/sentences.hpp"
#include "support/threads.hpp"

namespace loglin {

constexpr double kLogTen = 2.302585092994046;

// Some words, and what scoring them yields. One thread reuses it.
struct ScoredWords {
  std::vector<std::int32_t> words;    // a sentence ends with kEndWord
  std::vector<double> scores;         // log p of each word, given those before it in its sentence
  std::vector<std::int32_t> lengths;  // of the longest listed n-gram that ends in each word

  struct Lookup {
    std::int32_t position, context, place;
  };
  std::vector<Lookup> pending;
  std::vector<std::int32_t> longest;  // the number of that n-gram within its order
  std::vector<std::uint64_t> hashes, slots;
  std::vector<float> backoffs;
  Strings tokens;
  std::vector<Index> ends;
  std::vector<std::int32_t> ids;
};

// A sentence's log probability, its number of scored words, and how many of those are unknown.
struct SentenceScores {
  double* totals;
  Index *lengths, *unknown;
};

class LanguageModel {
 public:
  virtual ~LanguageModel() = default;
  virtual Index order() const = 0;
  virtual Index n_words() const = 0;

  // Fills the scores and the lengths.
  void score(ScoredWords& text) const {
    if (text.words.size() > INT32_MAX) throw std::invalid_argument("a sentence is too long");
    text.scores.resize(text.words.size()), text.lengths.assign(text.words.size(), 1);
    score_words(text);
  }

  // Writes log p of every word after n others.
  virtual void next(const std::int32_t* words, Index n, double* out) const {
    const std::int32_t* context = words + n - std::min(n, order() - 1);
    ScoredWords text;
    for (Index first = 0; first < n_words(); first += 256) {
      const Index last = std::min(first + 256, n_words()), step = words + n - context + 2;
      text.words.clear();
      for (Index word = first; word < last; ++word) {
        text.words.insert(text.words.end(), context, words + n);
        text.words.push_back(word), text.words.push_back(kEndWord);
      }
      score(text);
      for (Index word = first; word < last; ++word)
        out[word] = text.scores[(word - first + 1) * step - 2];
    }
    out[kStartWord] = -kInfinity;
  }

  // Scores the sentences whose `tokens` and `ends` the text has. `bos` and `eos` add the marks that
  // they lack. Every word's log probability is appended to `word_scores`, unless that is null.
  void score_tokens(const StringTable& vocabulary, bool bos, bool eos, ScoredWords& text,
                    SentenceScores out, std::vector<double>* word_scores) const {
    const auto &words = text.words, &ids = text.ids;
    const auto& ends = text.ends;
    text.ids.resize(text.tokens.size());
    vocabulary.find_all(text.tokens, text.ids.data());
    frame(ids.data(), ends, text.words, bos);
    score(text);
    for (std::size_t k = 0, t = 0; k < ends.size(); ++k, ++t) {
      t += words[t] == kStartWord;
      const std::size_t first = t;
      double total = 0;
      Index n_unknown = 0;
      for (; words[t] != kEndWord; ++t)
        total += text.scores[t], n_unknown += words[t] == kUnknownWord;
      const bool has_end = eos || (ends[k] > (k ? ends[k - 1] : 0) && ids[ends[k] - 1] == kEndWord);
      out.totals[k] = has_end ? total + text.scores[t] : total;
      out.lengths[k] = t + has_end - first, out.unknown[k] = n_unknown;
      if (word_scores)
        word_scores->insert(word_scores->end(), text.scores.begin() + first,
                            text.scores.begin() + t + has_end);
    }
  }

  // The same for a batch, on threads. `word_scores` gets a vector for each thread.
  void score_batch(const TextBatch& batch, const StringTable& vocabulary, bool bos, bool eos,
                   SentenceScores out, std::vector<std::vector<double>>* word_scores,
                   Threads threads) const {
    threads = threads.for_work(20.0 * batch.totals.back());
    if (word_scores) word_scores->resize(threads.count);
    parallel(threads, [&](Worker& worker) {
      ScoredWords text;
      for (auto [i, last] = worker.share(batch.totals.data(), batch.size()); i < last;
           i += text.ends.size()) {
        batch.split(i, last, text.tokens, text.ends);
        score_tokens(vocabulary, bos, eos, text, {out.totals + i, out.lengths + i, out.unknown + i},
                     word_scores ? &(*word_scores)[worker.index] : nullptr);
        worker.tick(200 * text.words.size());
      }
    });
  }

  // Scores the last of the words. Then leaves only those that later words may depend on.
  double step(ScoredWords& text) const {
    score(text);
    const Index n_kept = std::min<Index>(text.lengths.back(), order() - 1);
    text.words.erase(text.words.begin(), text.words.end() - n_kept);
    return text.scores.back();
  }

 private:
  virtual void score_words(ScoredWords& text) const = 0;
};

// The workspace of this thread's short calls. One that a long sentence has enlarged is dropped.
inline ScoredWords& short_call_workspace() {
  thread_local ScoredWords text;
  if (text.words.capacity() > 1 << 16) text = {};
  return text;
}

}  // namespace loglin
