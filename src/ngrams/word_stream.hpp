// Training text as word ids, in memory that grows little faster than its distinct n-grams.
//
// Each position has a weight: how often the n-grams that end there count. Where the text repeats
// itself much, as a text of characters does, a position whose longest n-gram is in the stream
// already only adds to the weight there. It is left out, unless it is the context of a later one.
#pragma once

#include "ngrams/sentences.hpp"
#include "support/threads.hpp"

namespace loglin {

class WordStream {
 public:
  static constexpr std::int32_t kGap = -1;  // stands where words are left out

  // If it `is_thorough`, it seeks repeats even where there are few.
  WordStream(Index order, bool is_thorough) : order_(order), is_thorough_(is_thorough) {}

  Array<std::int32_t> words;
  Array<std::uint32_t> weights;

  // Threads look the words up. New ones are then numbered in order.
  void add(const TextBatch& batch, StringTable& vocabulary, Threads threads) {
    threads = threads.for_work(10.0 * batch.totals.back());
    shares_.resize(std::max<Index>(shares_.size(), threads.count));
    parallel(threads, [&](Worker& worker) {
      Share& share = shares_[worker.index];
      share.ids.clear(), share.ends.clear(), share.unknown.clear();
      Strings tokens;
      std::vector<Index> ends;
      for (auto [i, last] = worker.share(batch.totals.data(), batch.size()); i < last;
           i += ends.size()) {
        batch.split(i, last, tokens, ends);
        const Index before = share.ids.size();
        share.ids.resize(before + tokens.size());
        vocabulary.find_all(tokens, share.ids.data() + before);
        for (Index k = 0; k < tokens.size(); ++k)
          if (share.ids[before + k] < 0) share.unknown.push(tokens[k]);
        for (const Index end : ends) share.ends.push_back(before + end);
        worker.tick(50 * tokens.size());
      }
    });
    for (int t = 0; t < threads.count; ++t) {
      Share& share = shares_[t];
      if (share.ends.empty()) continue;
      Index k = 0;
      for (std::int32_t& id : share.ids)
        if (id < 0) id = vocabulary.add(share.unknown[k++]);
      frame(share.ids.data(), share.ends, framed_);
      append(framed_.data(), framed_.size());
    }
  }

  // Appends another stream, whose word k is our `numbers[k]`.
  void add(const std::int32_t* others, const std::uint32_t* their_weights, Index n,
           const std::int32_t* numbers) {
    push(kGap, 0);
    for (Index t = 0; t < n; ++t)
      push(others[t] == kGap ? kGap : numbers[others[t]], their_weights[t]);
  }

  void clear() { words = {}, weights = {}, latest_ = {}, shares_.clear(); }

  void renumber(const std::int32_t* numbers) {
    for (std::int32_t& word : words) word = word == kGap ? kGap : numbers[word];
  }

  void count_words(Index n_words, Index* counts) const {
    std::fill_n(counts, n_words, 0);
    for (std::size_t t = 0; t < words.size(); ++t)
      if (words[t] != kGap) counts[words[t]] += weights[t];
  }

 private:
  struct Share {
    std::vector<std::int32_t> ids;
    std::vector<Index> ends;
    Strings unknown;
  };
  static constexpr Index kBlock = 1 << 16, kTrial = 1 << 11, kLatestBits = 21;

  void push(std::int32_t word, std::uint32_t weight) {
    words.push_back(word), weights.push_back(weight);
  }

  // Seeking a repeat misses the cache twice. So in each block that is done only for a first few
  // positions, and for the rest if most of those were repeats.
  void append(const std::int32_t* text, Index n) {
    if (latest_.empty() && (is_thorough_ || words.size() + n > kBlock))
      latest_.resize(1 << kLatestBits);
    const Index reach = is_out_of_core() ? 1 << 22 : INT32_MAX;
    for (Index t = 0, start = 0, done = 0; t < n; ++t) {
      if (text[t] == kStartWord) {
        start = t;
        if (!is_seeking() && !latest_.empty()) done = append_whole(text, t, n), t = done - 1;
        continue;
      }
      const Index length = std::min(order_, t + 1 - start), from = t + 1 - length;
      if (++n_seen_ == kBlock) n_seen_ = n_repeats_ = 0;
      std::uint32_t* latest = latest_.empty() ? nullptr : &latest_[slot(text + t, length)];
      if (latest && is_seeking()) {
        const Index distance = std::uint32_t(words.size() - *latest), at = words.size() - distance;
        if (0 < distance && distance < reach && at + 1 >= length && weights[at] &&
            weights[at] < UINT32_MAX &&
            std::equal(text + from, text + t + 1, &words[at + 1 - length])) {
          ++weights[at], n_repeats_ += n_seen_ < kTrial;
          continue;
        }
      }
      if (from > done) push(kGap, 0), done = from;
      while (done < t) push(text[done++], 0);
      if (latest) *latest = static_cast<std::uint32_t>(words.size());
      push(text[done++], 1);
    }
  }

  bool is_seeking() const { return is_thorough_ || n_seen_ < kTrial || 2 * n_repeats_ > kTrial; }

  // Appends the sentences from `first` on without seeking repeats, until the block is full. Returns
  // where they end.
  Index append_whole(const std::int32_t* text, Index first, Index n) {
    const Index least = std::min(n, first + kBlock - n_seen_), before = words.size();
    const Index end = std::find(text + least, text + n, kStartWord) - text, size = end - first;
    n_seen_ += size;
    if (n_seen_ >= kBlock) n_seen_ = n_repeats_ = 0;
    text += first;
    std::copy_n(text, size, words.resize_unset(before + size) + before);
    std::transform(text, text + size, weights.resize_unset(before + size) + before,
                   [](std::int32_t word) { return word != kStartWord; });
    // The slots are found before any is written, so that the writes need not wait for each other.
    slots_.resize(size);
    for (Index t = 0, start = 0; t < size; ++t) {
      start = text[t] == kStartWord ? t : start;
      slots_[t] = static_cast<std::int32_t>(slot(text + t, std::min(order_, t + 1 - start)));
    }
    for (Index t = 0; t < size; ++t) latest_[slots_[t]] = static_cast<std::uint32_t>(before + t);
    return end;
  }

  static Index slot(const std::int32_t* last, Index length) {
    std::uint64_t hash = 0;
    for (Index k = 0; k < std::min<Index>(length, 16); ++k)
      hash = (hash << 23 | hash >> 41) + last[-k];
    return hash * 0x9e3779b97f4a7c15 >> (64 - kLatestBits);
  }

  const Index order_;
  const bool is_thorough_;
  std::vector<Share> shares_;
  std::vector<std::int32_t> framed_, slots_;
  Array<std::uint32_t> latest_;       // by hash: the position of an n-gram, modulo 2^32
  Index n_seen_ = 0, n_repeats_ = 0;  // in this block, and in its trial
};

}  // namespace loglin
