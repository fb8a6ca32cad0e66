// The entries of an ARPA file: a log10 probability, the words, and perhaps a log10 back-off.
// loglin_core/formats/arpa.py handles the rest of the file.
#pragma once

#include <string>

#include "ngrams/backoff_model.hpp"
#include "ngrams/counting.hpp"
#include "ngrams/numbered_keys.hpp"

namespace loglin {

class ArpaReader {
 public:
  // If it `has_zeros`, -99 is the logarithm of 0, and not a number like any other.
  ArpaReader(Index order, bool has_zeros) : orders_(order), has_zeros_(has_zeros) {}

  // Adds one entry of the given order, counted from 0. Returns false if it was listed before.
  bool add(std::string_view line, Index order, StringTable& vocabulary) {
    Entries& grams = orders_.at(order);
    split_fields(line);
    const Index n = order + 1;
    const Index n_fields = fields_.size();
    if (n_fields != n + 1 && n_fields != n + 2)
      fail("expected a number, " + std::to_string(n) + " word(s) and perhaps a back-off");
    const double score = number(fields_[0]);
    const double backoff = n_fields > n + 1 ? number(fields_[n + 1]) : 0;
    if (score > 1e-5) fail("a log probability cannot be above 0");
    if (backoff > 230) fail("the back-off is above 100");
    Index id = 0;
    for (Index k = 0; k < n; ++k) {
      const std::string_view text = fields_[k + 1];
      const Index word = text == "<UNK>" ? kUnknownWord
                         : order         ? vocabulary.find(text)
                                         : vocabulary.add(text);
      if (word < 0) fail("word " + std::to_string(k + 1) + " is not among the 1-grams");
      const std::uint64_t key = id << 32 | word;
      id = k == 0 ? word : k < order ? orders_[k].keys.find(key) : grams.keys.add(key);
      if (id < 0) fail("its first " + std::to_string(k + 1) + " words are not listed as an n-gram");
    }
    const Index size = order ? grams.keys.size() : vocabulary.size();
    grams.scores.resize(size, NAN), grams.backoffs.resize(size);
    const bool is_new = std::isnan(grams.scores[id]);
    const bool differs = grams.scores[id] != std::min(score, 0.0) || grams.backoffs[id] != backoff;
    // If a word is listed twice, so are the longer n-grams that contain it.
    has_repeated_word_ |= !is_new && order == 0;
    if (!is_new && differs && !has_repeated_word_)
      fail("this n-gram is listed twice, with different values");
    // As in KenLM, the first listing holds, except for that of the unknown word.
    if (is_new || (order == 0 && id == kUnknownWord))
      grams.scores[id] = std::min(score, 0.0), grams.backoffs[id] = backoff;
    return is_new;
  }

  // After the 1-grams. As in KenLM, a missing <unk> scores -100, and <s> is never predicted.
  void check_marks() {
    std::vector<double>& scores = orders_[0].scores;
    if (scores.empty() || std::isnan(scores[kStartWord]) || std::isnan(scores[kEndWord]))
      fail("the 1-grams must include <s> and </s>");
    if (std::isnan(scores[kUnknownWord])) scores[kUnknownWord] = -100 * kLogTen;
    scores[kStartWord] = -kInfinity;
  }

  // Lays the entries out, and forgets them.
  NGramModel* finish(Threads threads) {
    check_marks();
    if (orders_[0].scores.size() > Level::kMostWords) fail("more than 2**27 words");
    auto model = std::make_unique<NGramModel>();
    DistributionSort sort(threads);
    Array<std::int32_t> below(orders_[0].scores.size()), ids, origins;
    std::iota(below.begin(), below.end(), 0);
    for (Entries& grams : orders_) {
      const Index n = grams.scores.size();
      Level level;
      if (model->levels.empty()) {
        origins = ids = below, level.codes.resize(n);
      } else {
        const auto at = [&](Index k) {
          const std::uint64_t key = grams.keys.keys[k];
          return Occurrence{below[key >> 32], std::int32_t(key), std::int32_t(k), 0};
        };
        ids.resize_unset(n);
        level = place_ngrams(sort, n, below.size(), at, origins,
                             [&](Index k, std::int32_t id) { ids[k] = id; });
      }
      level.scores.resize_unset(n);
      for (Index k = 0; k < n; ++k) level.scores[k] = grams.scores[origins[k]];
      encode_pairs(level, [&](Index k) { return grams.backoffs[origins[k]]; }, threads);
      model->levels.push_back(std::move(level));
      grams = {}, below.swap(ids);
    }
    return model.release();
  }

 private:
  // A key is the number of the context, one order down, and the last word.
  struct Entries {
    NumberedKeys keys;
    std::vector<double> scores, backoffs;
  };

  [[noreturn]] static void fail(const std::string& cause) { throw std::invalid_argument(cause); }

  // As in KenLM, only spaces and tabs end a field: a word may hold any other white space.
  void split_fields(std::string_view line) {
    fields_.clear();
    for (std::size_t first = 0, end = 0; first < line.size(); first = ++end) {
      while (end < line.size() && line[end] != ' ' && line[end] != '\t') ++end;
      if (end > first) fields_.push_back(line.substr(first, end - first));
    }
  }

  double number(std::string_view text) const {
    const double value = parse_number(text.substr(text[0] == '+'));
    if (!(value < kInfinity)) fail("a log probability or a back-off is not a number");
    return has_zeros_ && value == -99 ? -kInfinity : value * kLogTen;
  }

  std::vector<Entries> orders_;
  const bool has_zeros_;
  std::vector<std::string_view> fields_;
  bool has_repeated_word_ = false;
};

// Enumerates a model's n-grams, from an index of each one's context and last word.
class NGramListing {
 public:
  NGramListing(const NGramModel& model, Threads threads) : model_(model), keys_(model.order()) {
    serial(threads, [&](Worker& worker) {
      for (Index order = 0; order < model.order(); ++order) {
        keys_[order].resize(model.levels[order].size());
        for_each_ngram(model, order, worker, [&](Index k, Index context, Index word) {
          keys_[order][k] = {context, word};
        });
      }
    });
  }

  void write_words(Index order, Index k, std::int32_t* words) const {
    for (; order >= 0; k = keys_[order--][k].first) words[order] = keys_[order][k].second;
  }

  // Whether any probability or back-off is 0, but for that of <s>, which is never predicted.
  bool has_zeros() const {
    Index n = 0;
    for (const Level& level : model_.levels) {
      n += std::count(level.scores.begin(), level.scores.end(), -kInfinity);
      if (&level != &model_.levels.back())
        n += std::count(level.backoffs.begin(), level.backoffs.end(), -kInfinity);
    }
    return n > (model_.levels[0].scores[kStartWord] == -kInfinity);
  }

  std::string lines(Index order, Index first, Index last, const StringTable& vocabulary) const {
    const Level& level = model_.levels[order];
    std::vector<std::int32_t> words(order + 1);
    std::string text;
    const auto put = [&](double value) {
      append_number(value == -kInfinity ? -99 : value / kLogTen, 12, text);
    };
    for (Index k = first; k < last; ++k) {
      put(level.scores[k]), write_words(order, k, words.data());
      for (Index j = 0; j <= order; ++j) text += j ? ' ' : '\t', text += vocabulary[words[j]];
      if (order + 1 < static_cast<Index>(keys_.size())) text += '\t', put(level.backoff(k));
      text += '\n';
    }
    return text;
  }

 private:
  const NGramModel& model_;
  std::vector<std::vector<std::pair<std::int32_t, std::int32_t>>> keys_;
};

}  // namespace loglin
