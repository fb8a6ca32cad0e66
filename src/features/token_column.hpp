// A column of tokens, and the functions that templates apply to its values.
#pragma once

#include "support/string_table.hpp"

namespace loglin {

// Each token's value, as its number in a list of strings.
struct TokenColumn {
  static constexpr std::int32_t kNone = -1;  // the token has no value

  const Strings* values;
  std::vector<std::int32_t> ids;
  // The padding: the values 1, 2, ... places before a sequence and after it. The last repeats.
  std::vector<std::int32_t> before, after;

  // The value at any position, seen from the sequence that holds tokens [start, end).
  std::int32_t at(Index position, Index start, Index end) const {
    if (start <= position && position < end) return ids[position];
    const std::vector<std::int32_t>& padding = position < start ? before : after;
    const Index distance = position < start ? start - position : position - end + 1;
    return padding.empty() ? kNone : padding[std::min<Index>(distance, padding.size()) - 1];
  }

  void copy_ids(const TokenColumn& source) {
    ids = source.ids, before = source.before, after = source.after;
  }

  // Moves the values to an empty table, which makes equal ones one.
  void merge_values(StringTable& table) {
    std::vector<std::int32_t> numbers(values->size() + 1, kNone);
    table.add_all(*values, numbers.data() + 1);
    values = &table.strings();
    renumber(numbers);
  }

  // `numbers` has the new id for kNone, and then for each value.
  void renumber(const std::vector<std::int32_t>& numbers) {
    for (std::vector<std::int32_t>* part : {&ids, &before, &after})
      for (std::int32_t& id : *part) id = numbers[id + 1];
  }
};

// Appends the first or the last n characters of the i-th text, which is UTF-8.
inline void push_affix(const Strings& texts, Index i, Index n, bool suffix, Strings& out) {
  const std::string_view text = texts[i];
  const auto is_boundary = [&](std::size_t at) {
    return at == text.size() || (text[at] & 0xC0) != 0x80;
  };
  std::size_t at = suffix ? text.size() : 0;
  while (n && at != (suffix ? 0 : text.size())) n -= is_boundary(suffix ? --at : ++at);
  out.push(suffix ? text.substr(at) : text.substr(0, at));
}

// Appends the n characters from character `first` on of the i-th text, and returns true, if it has
// at least `least` characters.
inline bool push_substring(const Strings& texts, Index i, Index first, Index n, Index least,
                           Strings& out) {
  const std::string_view text = texts[i];
  if (static_cast<Index>(text.size()) < least) return false;
  std::size_t from = 0, to = text.size();
  Index n_characters = 0;
  for (std::size_t at = 0; at < text.size() && n_characters <= least; ++at) {
    if ((text[at] & 0xC0) == 0x80) continue;
    if (n_characters == first) from = at;
    if (n_characters++ == first + n) to = at;
  }
  if (n_characters >= least) out.push(text.substr(from, to - from));
  return n_characters >= least;
}

// Appends the lower case or the shape of the i-th text, and returns true, if it is ASCII. Other
// text needs Python's Unicode tables.
inline bool push_ascii_case(const Strings& texts, Index i, bool shape, Strings& out) {
  const std::string_view text = texts[i];
  if (std::any_of(text.begin(), text.end(), [](char c) { return c & 0x80; })) return false;
  out.extend(text);  // makes room
  char *to = out.bytes.data() + out.end - text.size(), previous = 0;
  for (const char c : text) {
    const bool upper = static_cast<unsigned>(c - 'A') < 26,
               lower = static_cast<unsigned>(c - 'a') < 26;
    const char kind = upper ? 'X' : lower ? 'x' : static_cast<unsigned>(c - '0') < 10 ? 'd' : c;
    *to = shape ? kind : static_cast<char>(c + upper * ('a' - 'A'));
    to += !shape | (kind != previous);
    previous = kind;
  }
  out.end = to - out.bytes.data();
  out.close();
  return true;
}

}  // namespace loglin
