// Finds trees in a packed forest whose sums are done.
#pragma once

#include "kernels/chart/refined_rules.hpp"
#include "kernels/chart/tree_decoding.hpp"

namespace loglin {

// In a forest, a Node's symbol is the number of its item.
inline Node node_of(const PackedForest& forest, std::int32_t item) {
  return {item, forest.items[item].start, forest.items[item].width};
}

inline int children_of(const PackedForest& forest, Index edge, Node* children) {
  int n = 0;
  for (const std::int32_t child : {forest.edges[edge].left, forest.edges[edge].right})
    if (child != PackedForest::kNone) children[n++] = node_of(forest, child);
  return n;
}

// The posteriors of a forest's edges, summed over sub-symbols, for BestTrees and BracketDecoder.
//
// With hidden sub-symbols the most probable tree is NP-hard to find. So a tree is scored by the
// product of its edges' posteriors: "max-rule-product" (Petrov and Klein, 2007).
class ForestPosteriors {
 public:
  template <class Table>
  ForestPosteriors(const PackedForest& forest, const ForestSums<Table>& sums, const Rules& rules,
                   Worker& worker)
      : rules(rules), n(forest.items.back().width), worker(worker), forest_(forest) {
    for (std::size_t e = 0; e < forest.edges.size(); ++e) posteriors_.push_back(sums.posterior(e));
  }

  // Finds the score of each item's best tree, for `for_edges`. Returns whether the root has one.
  bool maximize() {
    best_.assign(forest_.items.size(), -kInfinity);
    for (std::int32_t k = 0; k <= forest_.root(); ++k)
      for_edges({k, 0, 0}, [&](Edge, double score) { best_[k] = std::max(best_[k], score); });
    return best_.back() > -kInfinity;
  }

  Node root() const { return node_of(forest_, forest_.root()); }
  std::int32_t label(Node node) const { return rules.labels[forest_.items[node.symbol].symbol]; }
  int children(Node, Edge edge, Node* out) const { return children_of(forest_, edge.rule, out); }

  template <class F>
  void for_edges(Node node, F&& f) const {
    const auto best = [&](std::int32_t k) { return k == PackedForest::kNone ? 0 : best_[k]; };
    const PackedForest::Item& item = forest_.items[node.symbol];
    for (std::int32_t e = item.first; e < item.last; ++e) {
      const double below = best(forest_.edges[e].left) + best(forest_.edges[e].right);
      if (posteriors_[e] > 0 && below > -kInfinity) f(Edge{e, 0}, std::log(posteriors_[e]) + below);
    }
    worker.tick(50 * (item.last - item.first));
  }

  void sum_labels(SpanTable& table) const {
    table.shape(n, rules.n_labels);
    std::fill_n(table.block(1), table.size(), 0.0);
    for (const PackedForest::Item& item : forest_.items)
      for (Index e = item.first; rules.labels[item.symbol] >= 0 && e < item.last; ++e)
        table.row(item.width, rules.labels[item.symbol])[item.start] += posteriors_[e];
  }

  template <class F>
  void for_leaves(Index position, F&& f) const {
    for_span(position, 1, [&](Index symbol, PackedForest::Edge edge, double posterior) {
      if (edge.left == PackedForest::kNone) f(symbol, posterior);
    });
  }

  template <class F>
  void for_unaries(Index start, Index width, F&& f) const {
    for_span(start, width, [&](Index symbol, PackedForest::Edge edge, double posterior) {
      if (edge.left != PackedForest::kNone && edge.right == PackedForest::kNone)
        f(symbol, forest_.items[edge.left].symbol, posterior);
    });
  }

  const Rules& rules;
  const Index n;
  Worker& worker;

 private:
  // ForestBuilder orders the items by width, and then by start.
  template <class F>
  void for_span(Index start, Index width, F&& f) const {
    const auto precedes = [&](const PackedForest::Item& item) {
      return item.width < width || (item.width == width && item.start < start);
    };
    auto item = std::partition_point(forest_.items.begin(), forest_.items.end(), precedes);
    for (; item != forest_.items.end() && item->width == width && item->start == start; ++item)
      for (Index e = item->first; e < item->last; ++e)
        f(item->symbol, forest_.edges[e], posteriors_[e]);
  }

  const PackedForest& forest_;
  std::vector<double> posteriors_, best_;
};

// Writes the best annotated tree, after an inside pass with maxima. A Node's rank is its
// sub-symbol.
inline void write_best_annotated(const PackedForest& forest, const ForestSums<AnnotatedTable>& sums,
                                 const AnnotatedTable& table, const Rules& rules, Forest& out) {
  const auto label = [&](Node node) { return rules.labels[forest.items[node.symbol].symbol]; };
  write_tree(label, node_of(forest, forest.root()), out, [&](Node node, Node* children) {
    const PackedForest::Item& item = forest.items[node.symbol];
    double best = -1;
    int n = 0;
    for (Index e = item.first; e < item.last; ++e) {
      const double *left = sums.inside(forest.edges[e].left),
                   *right = sums.inside(forest.edges[e].right);
      table.for_rules(forest.edges[e].entry, [&](const AnnotatedTable::Annotated& rule) {
        if (rule.parent != node.rank) return;
        const double value = sums.factor(e) * rule.weight * left[rule.left] * right[rule.right];
        if (value <= best) return;
        best = value, n = children_of(forest, e, children);
        children[0].rank = rule.left, children[1].rank = rule.right;
      });
    }
    return n;
  });
}

}  // namespace loglin
