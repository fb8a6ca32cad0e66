// A grammar that has most of its possible binary rules, as four tensors whose lanes hold symbols.
//
// It must have no unary rules and no intermediate symbols, and each phrase's rules must sum to at
// most 1, as in a PCFG. Lexical weights are then scaled to fit the remaining probability. So every
// inside and outside value is a probability, and an underflow changes Z by no more than the
// smallest double.
#pragma once

#include "kernels/chart/grammar_scores.hpp"

namespace loglin {

// The rules whose children are of two given kinds. It has a panel for each value of one child.
struct RuleTensor {
  Index n_panels, n_inner;  // the values of that child, and of the other
  Index first_up, first_down;
};

class DenseGrammar {
 public:
  // Returns null if the grammar is not of this kind.
  static std::unique_ptr<DenseGrammar> of(const Grammar& grammar, const double* by_rule) {
    const double n = grammar.n_symbols, n_rules = grammar.pairs_up.size() + grammar.hooks_up.size();
    const Index n_phrases = std::count(grammar.is_tag.begin(), grammar.is_tag.end(), false);
    if (n_rules < std::max(kMinRules, n_phrases * n * n / 2) || grammar.is_tag[0] ||
        !grammar.unary_up.steps().empty())
      return nullptr;
    std::vector<double> room(grammar.n_symbols, 1 + kSlack);
    for (Index symbol = 0; symbol < grammar.n_symbols; ++symbol) {
      for (const Index r : grammar.rules_of[symbol]) {
        if (grammar.given.scores[r] > kSlack) return nullptr;
        room[symbol] -= by_rule[r];
      }
      const bool hidden = !grammar.is_tag[symbol] && grammar.given.labels[symbol] < 0;
      if (hidden || !(room[symbol] > kSlack / 2)) return nullptr;
    }
    return std::make_unique<DenseGrammar>(grammar, by_rule, n_phrases, room);
  }

  DenseGrammar(const Grammar& grammar, const double* by_rule, Index n_phrases,
               const std::vector<double>& room)
      : grammar(grammar),
        n_phrases(n_phrases),
        n_tags(grammar.n_symbols - n_phrases),
        stride(padded(n_phrases)),
        by_rule_(by_rule) {
    Index taken[2] = {}, n_down = 0;
    for (Index symbol = 0; symbol < grammar.n_symbols; ++symbol) {
      places.push_back(taken[grammar.is_tag[symbol]]++);
      log_room.push_back(std::log(room[symbol]));
    }
    for (Index k = 0; k < grammar.given.lexicon.size(); ++k)
      if (!grammar.is_tag[grammar.given.lexicon.label(k)]) min_width = 1;
    for (const int kind : {kPhrases, kTagFirst, kTagLast, kTags}) {
      const Index n_panels = kind == kTags ? n_tags : n_phrases;
      const Index n_inner = kind == kPhrases ? n_phrases : n_tags;
      tensors[kind] = {n_panels, n_inner, size, n_down};
      size += n_panels * n_inner * stride, n_down += n_panels * n_phrases * padded(n_inner);
    }
    up_.assign(size, 0.0), down_.assign(n_down, 0.0);
    // Neighbouring parents share a cache line, so their rules are interleaved.
    for (Index first = 0; first < grammar.n_symbols; first += 16) {
      const Index last = std::min(first + 16, grammar.n_symbols);
      for (std::size_t k = 0, most = 1; k < most; ++k) {
        for (Index parent = first; parent < last; ++parent) {
          most = std::max(most, grammar.rules_of[parent].size());
          if (k < grammar.rules_of[parent].size()) place(grammar.rules_of[parent][k]);
        }
      }
    }
  }

  // Where a panel begins in anything laid out as `up` is.
  Index cell(const RuleTensor& tensor, Index panel) const {
    return tensor.first_up + panel * tensor.n_inner * stride;
  }

  // A panel's weights, with a row for each inner child and a column for each parent; the transpose.
  const double* up(const RuleTensor& tensor, Index panel) const {
    return &up_[cell(tensor, panel)];
  }
  const double* down(const RuleTensor& tensor, Index panel) const {
    return &down_[transposed_cell(tensor, panel)];
  }

  // Turns the derivatives of log Z in the cells into the counts of rules.
  void add_counts(const double* derivatives, double* counts) const {
    for (const auto& [rule, cell] : cells_) counts[rule] += by_rule_[rule] * derivatives[cell];
  }

  // If exactly one child is a tag, the phrase selects the panel. Otherwise the left child does.
  enum Kind { kPhrases, kTagFirst, kTagLast, kTags };

  const Grammar& grammar;
  const Index n_phrases, n_tags, stride;
  Index size = 0;       // of `up`
  Index min_width = 2;  // of a phrase
  RuleTensor tensors[4];
  std::vector<Index> places;     // of each symbol among the tags, or among the phrases
  std::vector<double> log_room;  // the largest lexical log weight that each symbol allows

 private:
  static constexpr double kMinRules = 1000, kSlack = 1e-6;

  void place(std::int32_t r) {
    const auto [parent, left, right] = grammar.rule(r);
    const int kind = grammar.is_tag[left] * kTagFirst + grammar.is_tag[right] * kTagLast;
    const RuleTensor& tensor = tensors[kind];
    Index panel = places[left], inner = places[right];
    if (kind == kTagFirst) std::swap(panel, inner);
    cells_.push_back({r, cell(tensor, panel) + inner * stride + places[parent]});
    up_[cells_.back().second] += by_rule_[r];
    down_[transposed_cell(tensor, panel) + places[parent] * padded(tensor.n_inner) + inner] +=
        by_rule_[r];
  }

  Index transposed_cell(const RuleTensor& tensor, Index panel) const {
    return tensor.first_down + panel * n_phrases * padded(tensor.n_inner);
  }

  const double* by_rule_;
  Buffer<double> up_, down_;
  std::vector<std::pair<std::int32_t, Index>> cells_;  // of each rule
};

}  // namespace loglin
