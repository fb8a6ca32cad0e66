// Extracts the k best trees, or samples, from a filled chart. Nothing here recurses.
#pragma once

#include <unordered_map>

#include "kernels/chart/chart.hpp"
#include "support/random.hpp"

namespace loglin {

constexpr Index kMaxNodes = 10'000'000;  // in one tree; only a cycle of unary rules gets so far

struct Node {
  std::int32_t symbol, start, width;
  Index rank = 0;  // which of its best trees is meant
};

// One way to build a node: a rule and its left child's width, or rule -1 for a word.
struct Edge {
  std::int32_t rule, split;
};

inline int children_of(const Grammar& grammar, Node node, Edge edge, Node* children) {
  if (edge.rule < 0) return 0;
  const Rule rule = grammar.rule(edge.rule);
  children[0] = {rule.left, node.start, edge.split};
  children[1] = {rule.right, node.start + edge.split, node.width - edge.split};
  return rule.right < 0 ? 1 : 2;
}

// Calls f(edge, value) for each possible edge of a node. The values leave out its span factor.
template <class Ring, class F>
void for_edges(const Chart<Ring>& chart, Node node, F&& f) {
  const auto emit = [&](Edge edge, double value) {
    if (value != Ring::kZero) f(edge, value);
  };
  const Sentence& sentence = *chart.sentence;
  for (Index k = sentence.leaf_starts[node.start];
       node.width == 1 && k < sentence.leaf_starts[node.start + 1]; ++k)
    if (sentence.leaves[k].symbol == node.symbol) emit({-1, 0}, chart.leaf_values[k]);
  for (const std::int32_t r : chart.grammar.rules_of[node.symbol]) {
    const Rule rule = chart.grammar.rule(r);
    const double weight = chart.weights->by_rule[r];
    if (rule.right < 0) {
      emit({r, node.width}, Ring::times(weight, chart.inside(rule.left, node.start, node.width)));
      continue;
    }
    for (auto [k, last] = chart.splits(rule.left, rule.right, node.width); k <= last; ++k) {
      const double both = Ring::times(chart.inside(rule.left, node.start, k),
                                      chart.inside(rule.right, node.start + k, node.width - k));
      emit({r, static_cast<std::int32_t>(k)}, Ring::times(weight, both));
    }
  }
  chart.worker.tick(8 * chart.grammar.rules_of[node.symbol].size() * node.width);
}

// Appends a tree. expand(node, children) fills in a node's children and returns their number.
template <class Label, class Expand>
void write_tree(Label&& label_of, Node root, Forest& forest, Expand&& expand) {
  std::vector<Node> stack{root};
  for (Index size = 0; !stack.empty(); ++size) {
    if (size > kMaxNodes) throw Divergent();
    const Node node = stack.back();
    stack.pop_back();
    if (const std::int32_t label = label_of(node); label >= 0)
      forest.nodes.insert(forest.nodes.end(), {label, node.start, node.start + node.width});
    Node children[2];
    for (int k = expand(node, children); k > 0; --k) stack.push_back(children[k - 1]);
  }
  forest.ends.push_back(forest.nodes.size());
}

// A chart as BestTrees sees it. An edge's score is that of the best tree that begins with it.
class ChartEdges {
 public:
  explicit ChartEdges(const Chart<MaxSum>& chart) : worker(chart.worker), chart_(chart) {}

  Node root() const { return {0, 0, static_cast<std::int32_t>(chart_.sentence->n)}; }
  std::int32_t label(Node node) const { return chart_.grammar.given.labels[node.symbol]; }
  int children(Node node, Edge edge, Node* out) const {
    return children_of(chart_.grammar, node, edge, out);
  }

  template <class F>
  void for_edges(Node node, F&& f) const {
    const double span_score = chart_.sentence->span_score(node.symbol, node.start, node.width);
    loglin::for_edges(chart_, node, [&](Edge edge, double value) { f(edge, span_score + value); });
  }

  Worker& worker;

 private:
  const Chart<MaxSum>& chart_;
};

// Lazy k-best extraction (Jimenez and Marzal, 2000; Huang and Chiang, 2005). A request for a node's
// next tree passes only to the subtrees of its last one, so it terminates on cycles too.
template <class Graph>
class BestTrees {
 public:
  BestTrees(const Graph& graph, Index k) : graph_(graph), k_(k) {}

  void write(Forest& forest) {
    const auto label = [&](Node node) { return graph_.label(node); };
    for (Node root = graph_.root(); root.rank < k_ && find(root); ++root.rank) {
      forest.scores.push_back(list_of(root).found[root.rank].score);
      write_tree(label, root, forest, [&](Node node, Node* children) {
        graph_.worker.tick(100);
        return parts(node, list_of(node).found[node.rank], children);
      });
    }
  }

 private:
  struct Derivation {
    double score;
    Edge edge;
    Index ranks[2];
    // Ties go to a word, then to the first rule and split.
    bool operator<(const Derivation& other) const {
      return std::tie(score, other.edge.rule, other.edge.split, other.ranks[0]) <
             std::tie(other.score, edge.rule, edge.split, ranks[0]);
    }
  };
  struct List {
    std::vector<Derivation> found, heap;
    bool complete = false;
    bool settled(Index rank) const { return complete || rank < static_cast<Index>(found.size()); }
    void advance() {
      if ((complete = heap.empty())) return;
      std::pop_heap(heap.begin(), heap.end());
      found.push_back(heap.back()), heap.pop_back();
    }
  };

  int parts(Node node, const Derivation& derivation, Node* children) const {
    const int n = graph_.children(node, derivation.edge, children);
    for (int k = 0; k < n; ++k) children[k].rank = derivation.ranks[k];
    return n;
  }

  List& list_of(Node node) {
    const Index n = graph_.root().width + 1;
    const auto [place, fresh] = lists_.try_emplace((node.symbol * n + node.start) * n + node.width);
    List& list = place->second;
    if (!fresh) return list;
    edges_.clear();
    graph_.for_edges(node, [&](Edge edge, double score) { edges_.push_back({score, edge, {}}); });
    const Index dropped = std::max<Index>(edges_.size() - k_, 0);
    std::nth_element(edges_.begin(), edges_.begin() + dropped, edges_.end());
    list.heap.assign(edges_.begin() + dropped, edges_.end());
    std::make_heap(list.heap.begin(), list.heap.end());
    list.advance();
    return list;
  }

  bool find(Node wanted) {
    for (std::vector<Node> stack{wanted}; !stack.empty();) {
      const Node node = stack.back();
      List& list = list_of(node);
      if (list.settled(node.rank)) {
        stack.pop_back();
        continue;
      }
      if (static_cast<Index>(stack.size()) > kMaxNodes) throw Divergent();
      const Derivation last = list.found.back();
      Node next[2];
      // The left child moves on only beside the best right child, so no tree is offered twice.
      const int n = parts(node, last, next), first = n == 2 && last.ranks[1] > 0;
      const std::size_t before = stack.size();
      for (int k = first; k < n; ++k)
        if (!list_of(next[k]).settled(++next[k].rank)) stack.push_back(next[k]);
      if (stack.size() > before) continue;
      for (int k = first; k < n; ++k) {
        const std::vector<Derivation>& found = list_of(next[k]).found;
        if (next[k].rank >= static_cast<Index>(found.size())) continue;
        Derivation derivation = last;
        derivation.score += found[next[k].rank].score - found[derivation.ranks[k]++].score;
        list.heap.push_back(derivation), std::push_heap(list.heap.begin(), list.heap.end());
      }
      list.advance();
    }
    return wanted.rank < static_cast<Index>(list_of(wanted).found.size());
  }

  const Graph& graph_;
  const Index k_;
  std::unordered_map<Index, List> lists_;
  std::vector<Derivation> edges_;
};

template <class Ring>
void sample_trees(const Chart<Ring>& chart, Index n_trees, Random random, Forest& forest) {
  std::vector<Edge> edges;
  std::vector<double> values;
  const Node root{0, 0, static_cast<std::int32_t>(chart.sentence->n)};
  const auto label = [&](Node node) { return chart.grammar.given.labels[node.symbol]; };
  for (Index k = 0; k < n_trees; ++k) {
    write_tree(label, root, forest, [&](Node node, Node* children) {
      edges.clear(), values.clear();
      for_edges(chart, node, [&](Edge e, double v) { edges.push_back(e), values.push_back(v); });
      if (edges.empty()) throw std::invalid_argument("the scores are too extreme to sample from");
      if constexpr (!Chart<Ring>::kScaled) {
        const double top = *std::max_element(values.begin(), values.end());
        for (double& value : values) value = std::exp(value - top);
      }
      const Edge edge = edges[random.choose(values.data(), values.size())];
      return children_of(chart.grammar, node, edge, children);
    });
  }
}

}  // namespace loglin
