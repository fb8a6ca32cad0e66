// The entries of an ARPA file: a log10 probability, the words, and perhaps a log10 back-off.
// loglin_core/formats/arpa.py handles the rest of the file.
#pragma once

#include <string>

#include "ngrams/model.hpp"

namespace loglin {

constexpr double kLogTen = 2.302585092994046;

class ArpaReader {
 public:
  bool has_zeros = false;  // whether -99 is the logarithm of 0, and not a number like any other

  // Adds one entry of the given order, counted from 0. Returns false if it was listed before.
  bool add(std::string_view line, Index order, StringTable& vocabulary, NGramCounts& all) {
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
      if (order == 0) all.cover(vocabulary.size());
      const auto key = Grams::key(id, word);
      id = k == 0      ? word
           : k < order ? all.orders[k].table.find(key)
                       : all.orders[k].count(key, 0, 0);
      if (id < 0) fail("its first " + std::to_string(k + 1) + " words are not listed as an n-gram");
    }
    Grams& grams = all.orders[order];
    grams.scores.resize(grams.size(), NAN), grams.backoffs.resize(grams.size());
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
  static void check_marks(NGramCounts& all) {
    std::vector<double>& scores = all.orders[0].scores;
    if (scores.empty() || std::isnan(scores[kStartWord]) || std::isnan(scores[kEndWord]))
      fail("the 1-grams must include <s> and </s>");
    if (std::isnan(scores[kUnknownWord])) scores[kUnknownWord] = -100 * kLogTen;
    scores[kStartWord] = -kInfinity;
  }

 private:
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
    return has_zeros && value == -99 ? -kInfinity : value * kLogTen;
  }

  std::vector<std::string_view> fields_;
  bool has_repeated_word_ = false;
};

// Enumerates a model's n-grams, from an index of each one's context and last word.
class NGramListing {
 public:
  explicit NGramListing(const NGramModel& model) : model_(model), keys_(model.levels.size()) {
    for (std::size_t order = 0; order < keys_.size(); ++order) {
      keys_[order].resize(model.levels[order].size());
      model.levels[order].for_each(
          [&](Index k, Index context, Index word) { keys_[order][k] = {context, word}; });
    }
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
