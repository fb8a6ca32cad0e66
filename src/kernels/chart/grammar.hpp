// A grammar arranged for the chart. Its binary rules fall into two kinds.
//
// Where both children may be phrases, the splits are summed once for each distinct pair of
// children, and the rules are applied to those sums. Where one child is a tag (a symbol that only
// ever covers one word), there is one split. Such rules are summed over the tag once for each word,
// into a "hook" to multiply the other child by (Eisner and Blatz, 2007).
#pragma once

#include "grammar_records.hpp"
#include "kernels/chart/closure.hpp"

namespace loglin {

struct Rule {
  std::int32_t parent, left, right;
};

class Grammar {
 public:
  struct Run {  // the pairs that share a right child
    std::int32_t right, first, last;
  };
  struct Hook {
    std::int32_t parent, child;
    bool tag_first;
  };

  // Rules that score -inf, or that can be part of no tree, are left out.
  explicit Grammar(const Rules& rules);

  Rule rule(Index r) const {
    return {given.rules[3 * r], given.rules[3 * r + 1], given.rules[3 * r + 2]};
  }

  // The peak memory of inside-outside for n words, and its approximate number of multiply-adds.
  double bytes(Index n) const;
  Index work(Index n) const {
    return n * n * n / 2 * n_pairs() + n * n * (pairs_up.size() + 2 * n_hooks() + 4 * n_symbols) +
           3 * n * hooks_up.size();
  }
  Index n_pairs() const { return static_cast<Index>(pairs.size()); }
  Index n_hooks() const { return static_cast<Index>(hooks.size()); }

  const Rules given;
  const Index n_symbols;
  std::vector<std::vector<std::int32_t>> rules_of;  // each symbol's, binary ones first
  std::vector<bool> is_tag;
  std::vector<std::int32_t> lefts;  // the symbols that are the left of a pair
  std::vector<std::int32_t> pairs;  // each one's place in `lefts`
  std::vector<Run> runs;
  std::vector<Hook> hooks;
  RuleMatrix pairs_up, pairs_down;  // parents by pairs, and the transpose
  RuleMatrix hooks_up, hooks_down;  // hooks by tags, and the transpose
  Closure unary_up, unary_down;

 private:
  std::vector<bool> usable_rules() const;
  void find_tags();
};

}  // namespace loglin
