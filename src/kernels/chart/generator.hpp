// Ancestral sampling of sentences with their trees.
#pragma once

#include "kernels/chart/grammar_scores.hpp"
#include "support/random.hpp"

namespace loglin {

class Generator {
 public:
  explicit Generator(const Grammar& grammar) : grammar_(grammar), options_(grammar.n_symbols) {
    const Rules& given = grammar.given;
    const auto add = [&](Index symbol, double score, Index choice) {
      std::vector<Option>& options = options_[symbol];
      const double before = options.empty() ? 0 : options.back().total;
      if (std::exp(score) > 0) options.push_back({before + std::exp(score), choice});
    };
    for (Index symbol = 0; symbol < grammar.n_symbols; ++symbol)
      for (const Index r : grammar.rules_of[symbol]) add(symbol, given.scores[r], r);
    for (Index word = 0; word < given.lexicon.n_attributes; ++word)
      for (Index k = given.lexicon.first(word); k < given.lexicon.first(word + 1); ++k)
        add(given.lexicon.label(k), given.word_scores[k], ~word);
  }

  // Appends a tree and its words. Returns false, with nothing appended, if it exceeds `longest`
  // words.
  bool draw(Index longest, Random& random, Forest& trees, std::vector<std::int32_t>& words,
            Worker& worker) const {
    const Index first_word = words.size(), first_node = trees.nodes.size();
    Index min_length = 1, steps = 0;  // the words so far, and one for each symbol on the stack
    // An entry is a symbol, or the complement of the place where a node's end is to go.
    for (std::vector<Index> stack{0}; !stack.empty();) {
      const Index symbol = stack.back();
      const auto position = static_cast<std::int32_t>(words.size() - first_word);
      stack.pop_back();
      if (symbol < 0) {
        trees.nodes[~symbol] = position;
        continue;
      }
      const std::vector<Option>& options = options_[symbol];
      if (min_length > longest || options.empty() || ++steps > 10'000'000) {
        words.resize(first_word), trees.nodes.resize(first_node);
        return false;
      }
      if (const std::int32_t label = grammar_.given.labels[symbol]; label >= 0) {
        trees.nodes.insert(trees.nodes.end(), {label, position, 0});
        stack.push_back(~static_cast<Index>(trees.nodes.size() - 1));
      }
      const double drawn = random.uniform() * options.back().total;
      const auto below = [&](const Option& option) { return option.total <= drawn; };
      const Index choice = std::partition_point(options.begin(), options.end() - 1, below)->choice;
      worker.tick(100);
      if (choice < 0) {
        words.push_back(~choice);
        continue;
      }
      const Rule rule = grammar_.rule(choice);
      if (rule.right >= 0) stack.push_back(rule.right), ++min_length;
      stack.push_back(rule.left);
    }
    trees.ends.push_back(trees.nodes.size());
    return true;
  }

 private:
  struct Option {
    double total;  // the cumulative probability
    Index choice;  // a rule, or the complement of a word
  };

  const Grammar& grammar_;
  std::vector<std::vector<Option>> options_;  // by symbol
};

}  // namespace loglin
