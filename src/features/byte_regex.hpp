// Wapiti's regular expressions: a row of atoms that each match one byte, some followed by * or ?.
//
// Wapiti backtracks. A * takes as few bytes as it can, a ? takes its byte if it can, and the
// leftmost match wins. What the atoms from i on do at byte p depends on (i, p) alone, so a table
// filled from the end of the text gives the same match in O(atoms x bytes) time.
//
// When Wapiti backs out of a ?, it still counts the bytes that the failed attempt passed, so its
// match can be too long: a?ab finds "abc" in "abcd". Its models hold those strings, so the table
// counts the same bytes.
#pragma once

#include <algorithm>
#include <bitset>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "support/basics.hpp"

namespace loglin {

class ByteRegex {
 public:
  struct Match {
    Index start, length;  // -1 and 0 if there is none
  };

  ByteRegex() = default;

  ByteRegex(const char* expression, Index size) {
    const std::string_view text(expression, size);
    at_start_ = !text.empty() && text[0] == '^';
    for (std::size_t k = at_start_; k < text.size();) {
      const unsigned char first = text[k++];
      if (first == '$' && k == text.size()) {
        at_end_ = true;
        break;
      }
      if (first == '*' || first == '?')
        throw std::invalid_argument("a * or ? has nothing to repeat; put a backslash before it");
      Atom atom;
      if (first == '\\' && k < text.size())
        atom.bytes = escaped(text[k++]);
      else
        first == '.' ? atom.bytes.set() : atom.bytes.set(first);
      if (k < text.size() && (text[k] == '*' || text[k] == '?')) atom.repeat = text[k++];
      atoms_.push_back(atom);
    }
  }

  Match search(const char* text, Index size) const {
    const Index n = atoms_.size();
    std::vector<Attempt> here(n + 1), next(n + 1);  // by atom, at bytes p and p + 1
    Match match{-1, 0};
    for (Index p = size; p >= 0; --p, here.swap(next)) {
      here[n] = {!at_end_ || p == size, 0};
      for (Index i = n - 1; i >= 0; --i) {
        const bool fits = p < size && atoms_[i].bytes[static_cast<unsigned char>(text[p])];
        const Attempt without = here[i + 1], with = next[i + 1];
        if (atoms_[i].repeat == '*')
          here[i] = without.matches ? without : (fits ? next[i] : Attempt{}).plus(1, size);
        else if (atoms_[i].repeat == '?')
          here[i] = !fits          ? without
                    : with.matches ? with.plus(1, size)
                                   : without.plus(with.counted, size);
        else
          here[i] = (fits ? with : Attempt{}).plus(1, size);
      }
      if (here[0].matches && (p == 0 || !at_start_))
        match = {p, std::min(here[0].counted, size - p)};
    }
    return match;
  }

 private:
  struct Atom {
    std::bitset<256> bytes;
    char repeat = 0;  // '*', '?' or none
  };

  struct Attempt {
    bool matches = false;
    Index counted = 0;  // the bytes that Wapiti adds to the length, whether or not it matches

    Attempt plus(Index n, Index most) const { return {matches, std::min(counted + n, most)}; }
  };

  // The bytes that a backslash and this letter stand for. The classes are ASCII's, in any locale,
  // and a capital letter names the complement.
  static std::bitset<256> escaped(unsigned char letter) {
    const auto range = [](int first, int last) {
      return ~std::bitset<256>() >> (255 - (last - first)) << first;
    };
    const auto lower = range('a', 'z'), upper = range('A', 'Z'), digits = range('0', '9');
    const auto alphanumeric = lower | upper | digits;
    const std::bitset<256> classes[] = {lower | upper,
                                        digits,
                                        lower,
                                        range('!', '~') & ~alphanumeric,
                                        range('\t', '\r') | range(' ', ' '),
                                        upper,
                                        alphanumeric};
    const std::size_t k = std::string_view("adlpsuwADLPSUW").find(static_cast<char>(letter));
    return k < 7 ? classes[k] : k < 14 ? ~classes[k - 7] : range(letter, letter);
  }

  std::vector<Atom> atoms_;
  bool at_start_ = false, at_end_ = false;
};

}  // namespace loglin
