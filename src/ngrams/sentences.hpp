// Splits lines into tokens, and adds the sentence boundary marks.
#pragma once

#include "support/string_table.hpp"

namespace loglin {

// The first three entries of an n-gram model's vocabulary.
constexpr std::int32_t kUnknownWord = 0, kStartWord = 1, kEndWord = 2;

inline bool is_blank(char c) { return c == ' ' || static_cast<unsigned char>(c - '\t') < 5; }

// Adds the stretches between ASCII blanks. Word ends are too irregular to predict, so nothing here
// branches on the text.
inline void split_words(std::string_view text, Strings& words) {
  Index size = words.end, n = words.size();
  if (words.bytes.size() < size + text.size() + 1) words.bytes.resize(2 * (size + text.size() + 1));
  words.offsets.resize(n + text.size() / 2 + 3);
  char* out = words.bytes.data();
  Index *ends = words.offsets.data(), inside = 0;
  for (const char c : text) {
    const Index letter = !is_blank(c);
    out[size] = c;
    ends[n + 1] = size;
    n += inside & ~letter, size += letter, inside = letter;
  }
  ends[n + 1] = words.end = size;
  words.offsets.resize(n + inside + 1);
}

inline void split_characters(std::string_view text, Strings& characters) {
  for (std::size_t i = 0, end; i < text.size(); i = end) {
    for (end = i + 1; end < text.size() && (text[end] & 0xc0) == 0x80;) ++end;
    characters.push(text.substr(i, end - i));
  }
}

// A batch in which each sentence is a line still to be split, or its tokens.
class TextBatch {
 public:
  explicit TextBatch(bool characters) : characters_(characters) {}

  Strings pieces;
  std::vector<Index> totals{0};  // the bytes before each sentence, and one more for each

  // Ends the sentence whose line or tokens were just pushed.
  void close(bool is_line) {
    starts_.push_back(pieces.size()), is_line_.push_back(is_line);
    totals.push_back(pieces.end + size());
  }
  Index size() const { return static_cast<Index>(is_line_.size()); }

  // Writes the tokens of sentences from `first` on, and where each sentence ends. It stops when
  // there are enough to prefetch their look-ups, and few enough to stay in the cache.
  void split(Index first, Index last, Strings& tokens, std::vector<Index>& ends) const {
    tokens.clear(), ends.clear();
    for (Index i = first; i < last && tokens.size() + i - first < 2048; ++i) {
      for (Index k = starts_[i]; k < starts_[i + 1]; ++k) {
        if (!is_line_[i]) {
          tokens.push(pieces[k]);
        } else {
          characters_ ? split_characters(pieces[k], tokens) : split_words(pieces[k], tokens);
        }
      }
      ends.push_back(tokens.size());
    }
  }

 private:
  bool characters_;
  std::vector<Index> starts_{0};
  std::vector<bool> is_line_;
};

// Lays sentences end to end, each between kStartWord and kEndWord. Where the text has those marks
// itself they are not doubled; elsewhere they, and -1, become kUnknownWord. Without `bos`, only a
// sentence that has kStartWord itself opens with it.
inline void frame(const std::int32_t* ids, const std::vector<Index>& ends,
                  std::vector<std::int32_t>& words, bool bos = true) {
  words.resize(ends.back() + 2 * ends.size());
  Index n = 0, first = 0;
  for (const Index end : ends) {
    const bool has_start = first < end && ids[first] == kStartWord;
    first += has_start;
    const Index last = end - (first < end && ids[end - 1] == kEndWord);
    if (bos || has_start) words[n++] = kStartWord;
    for (Index k = first; k < last; ++k) words[n++] = ids[k] > kEndWord ? ids[k] : kUnknownWord;
    words[n++] = kEndWord;
    first = end;
  }
  words.resize(n);
}

}  // namespace loglin
