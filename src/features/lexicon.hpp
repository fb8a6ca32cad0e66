// Finds phrases of one or more words in sequences of tokens.
#pragma once

#include "features/token_column.hpp"

namespace loglin {

class Lexicon {
 public:
  enum Tag : std::int32_t { kNone = TokenColumn::kNone, kSingle, kBegin, kInside, kEnd };

  // Phrase i is words[starts[i]] to words[starts[i + 1]].
  Lexicon(const Strings& words, const Index* starts, Index n_phrases) {
    for (Index i = 0; i < n_phrases; ++i) {
      std::int32_t node = -1;
      for (Index k = starts[i]; k < starts[i + 1]; ++k)
        node = nodes_.add(Edge{node, words_.add(words[k])}.bytes());
      complete_.resize(nodes_.size());
      if (node >= 0) complete_[node] = true;
    }
  }

  // Tags the leftmost longest matches, which do not overlap.
  void tag(const TokenColumn& column, const Index* starts, Index n_sequences,
           std::vector<std::int32_t>& tags) const {
    tags.resize(column.ids.size());
    std::vector<std::int32_t> known(column.values->size());
    words_.find_all(*column.values, known.data());
    for (Index s = 0; s < n_sequences; ++s) {
      for (Index t = starts[s], end; t < starts[s + 1]; t = std::max(end, t + 1)) {
        std::int32_t node = -1;
        end = t;
        for (Index k = t; k < starts[s + 1] && column.ids[k] >= 0 && known[column.ids[k]] >= 0;
             ++k) {
          if ((node = nodes_.find(Edge{node, known[column.ids[k]]}.bytes())) < 0) break;
          if (complete_[node]) end = k + 1;
        }
        tags[t] = end == t ? kNone : end == t + 1 ? kSingle : kBegin;
        for (Index k = t + 1; k < end; ++k) tags[k] = k + 1 == end ? kEnd : kInside;
      }
    }
  }

 private:
  struct Edge {
    std::int32_t parent, word;
    std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }
  };

  StringTable words_;
  StringTable nodes_;  // a trie: each node is known by the edge into it
  std::vector<bool> complete_;
};

}  // namespace loglin
