// A set of trees of one sentence, as a hypergraph: what pruning leaves of a chart, or a given tree.
#pragma once

#include "grammar_records.hpp"

namespace loglin {

class PackedForest {
 public:
  static constexpr std::int32_t kNone = -1;

  struct Item {  // a symbol on a span
    std::int32_t symbol, start, width;
    std::int32_t first, last;  // its edges, where those of one rule are adjacent
  };
  struct Edge {
    std::int32_t entry;        // a rule or, after those, a pair of the lexicon
    std::int32_t left, right;  // items, or kNone; an only child is the left one
  };

  void clear() { items.clear(), edges.clear(); }
  std::int32_t root() const { return static_cast<std::int32_t>(items.size()) - 1; }

  // Makes an item of the edges that were added since the last one. Returns kNone if there are none.
  std::int32_t add_item(std::int32_t symbol, std::int32_t start, std::int32_t width) {
    const std::int32_t first = items.empty() ? 0 : items.back().last, last = edges.size();
    if (first == last) return kNone;
    items.push_back({symbol, start, width, first, last});
    return root();
  }

  // Keeps the trees of `top` all of whose edges e have keeps(e). Returns whether any is left.
  template <class Keeps>
  bool prune(std::int32_t top, Keeps&& keeps) {
    // Going up finds the edges that derive words, and going down the items that `top` reaches.
    constexpr std::int32_t kDerives = -2, kReached = -3;
    places_.assign(top + 1, kNone);
    const auto derives = [&](std::int32_t k) { return k == kNone || places_[k] != kNone; };
    for (std::int32_t k = 0; k <= top; ++k) {
      for (std::int32_t e = items[k].first; e < items[k].last; ++e) {
        if (keeps(e) && derives(edges[e].left) && derives(edges[e].right)) {
          places_[k] = kDerives;
        } else {
          edges[e].entry = kNone;
        }
      }
    }
    if (top == kNone || places_[top] == kNone) return false;
    places_[top] = kReached;
    for (std::int32_t k = top; k >= 0; --k)
      for (std::int32_t e = items[k].first; places_[k] == kReached && e < items[k].last; ++e)
        for (const std::int32_t child : {edges[e].left, edges[e].right})
          if (edges[e].entry != kNone && child != kNone) places_[child] = kReached;

    std::int32_t n_items = 0, n_edges = 0;
    const auto place = [&](std::int32_t k) { return k == kNone ? k : places_[k]; };
    for (std::int32_t k = 0; k <= top; ++k) {
      if (places_[k] != kReached) continue;
      const Item item = items[k];
      const std::int32_t first = n_edges;
      for (std::int32_t e = item.first; e < item.last; ++e)
        if (const Edge edge = edges[e]; edge.entry != kNone)
          edges[n_edges++] = {edge.entry, place(edge.left), place(edge.right)};
      items[places_[k] = n_items++] = {item.symbol, item.start, item.width, first, n_edges};
    }
    items.resize(n_items), edges.resize(n_edges);
    return true;
  }

  std::vector<Item> items;  // children come before their parents, and the root is the last
  std::vector<Edge> edges;

 private:
  std::vector<std::int32_t> places_;
};

}  // namespace loglin
