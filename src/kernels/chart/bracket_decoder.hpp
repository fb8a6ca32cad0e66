// Minimum-risk decoding: the tree with the most expected correct brackets, minus a cost for each
// bracket (Goodman, 1996).
//
// The tree is assembled from span marginals, so it may use rules that the grammar lacks.
#pragma once

#include "kernels/chart/sums.hpp"

namespace loglin {

// A bracket raises F1 if its probability is above about half of that F1.
constexpr double kBracketCost = 0.4;

// A chart as BracketDecoder sees it.
template <class Ring>
class ChartPosteriors {
 public:
  explicit ChartPosteriors(const Chart<Ring>& chart)
      : rules(chart.grammar.given), n(chart.sentence->n), worker(chart.worker), chart_(chart) {}

  void sum_labels(SpanTable& table) const {
    sum_marginals(chart_, rules.labels, rules.n_labels, table);
  }

  // Calls f(symbol, posterior) for the tags of a word.
  template <class F>
  void for_leaves(Index position, F&& f) const {
    const Sentence& sentence = *chart_.sentence;
    for (Index k = sentence.leaf_starts[position]; k < sentence.leaf_starts[position + 1]; ++k)
      f(sentence.leaves[k].symbol, chart_.leaf_marginal(k));
  }

  // Calls f(parent, child, expected count) for the unary rules on a span.
  template <class F>
  void for_unaries(Index start, Index width, F&& f) const {
    for (const auto [parent, child, rule] : chart_.grammar.unary_up.steps()) {
      const double below =
          Ring::times(chart_.weights->by_rule[rule], chart_.inside(child, start, width));
      f(parent, child, Ring::number(Ring::times(chart_.outside(parent, start, width), below)));
    }
    worker.tick(10 * chart_.grammar.unary_up.steps().size());
  }

  const Rules& rules;
  const Index n;
  Worker& worker;

 private:
  const Chart<Ring>& chart_;
};

template <class Posteriors>
class BracketDecoder {
 public:
  BracketDecoder(const Posteriors& posteriors, SpanTable& marginals)
      : posteriors_(posteriors), rules_(posteriors.rules), n_(posteriors.n), p_(marginals) {
    posteriors.sum_labels(p_);
    choose_tags();
    choose_root();
  }

  void write(Forest& forest) {
    std::vector<double> best((n_ + 1) * (n_ + 1));
    std::vector<std::int32_t> splits(best.size());
    const auto cell = [&](Index start, Index width) { return start * (n_ + 1) + width; };
    for (Index width = 1; width <= n_; ++width) {
      for (Index i = 0; i + width <= n_; ++i) {
        double gain = width == 1 ? 0 : -1;
        for (Index k = 1; k < width; ++k) {
          const double both = best[cell(i, k)] + best[cell(i + k, width - k)];
          if (both > gain) gain = both, splits[cell(i, width)] = k;
        }
        for (Index label = 0; label < rules_.n_labels; ++label)
          gain += std::max(std::min(p_.row(width, label)[i], 1.0) - kBracketCost, 0.0);
        best[cell(i, width)] = gain;
      }
      posteriors_.worker.tick(4 * n_ * width);
    }
    const auto add = [&](std::int32_t label, std::int32_t start, std::int32_t width) {
      if (label >= 0) forest.nodes.insert(forest.nodes.end(), {label, start, start + width});
    };
    add(root_, 0, n_);
    for (std::vector<std::pair<Index, Index>> stack{{0, n_}}; !stack.empty();) {
      const auto [start, width] = stack.back();
      stack.pop_back();
      for (const std::int32_t label : unary_chain(start, width)) add(label, start, width);
      const Index k = splits[cell(start, width)];
      if (width == 1) add(tags_[start], start, 1);
      if (width > 1) stack.push_back({start + k, width - k}), stack.push_back({start, k});
    }
    forest.ends.push_back(forest.nodes.size());
  }

 private:
  // Chooses the most probable tag of each word, which may be none. Tags do not count as brackets.
  void choose_tags() {
    for (Index t = 0; t < n_; ++t) {
      std::vector<double> totals(rules_.n_labels + 1);
      posteriors_.for_leaves(t, [&](Index symbol, double posterior) {
        const Index label = rules_.labels[symbol];
        totals[label + 1] += posterior;
        if (label >= 0) p_.row(1, label)[t] -= posterior;
      });
      tags_.push_back(std::max_element(totals.begin(), totals.end()) - totals.begin() - 1);
    }
  }

  // Chooses the start symbol's label, or else the most probable label just below it. A tree of one
  // tag needs no further root.
  void choose_root() {
    root_ = rules_.labels[0];
    if (root_ < 0) {
      std::vector<std::int32_t> all(rules_.n_labels);
      std::iota(all.begin(), all.end(), 0);
      const std::vector<double> covered = covered_by(all, 0, n_);
      double most = 1e-9;
      for (const std::int32_t label : all) {
        const double p = p_.row(n_, label)[0] - covered[label];
        if (p > most) most = p, root_ = label;
      }
    }
    if (root_ < 0) return;
    double& p = p_.row(n_, root_)[0];
    p -= 1;
    if (n_ == 1 && root_ == tags_[0] && p < kBracketCost - 1) root_ = -1;
  }

  // For each label, the expected number of its nodes on this span whose parent, by a unary rule, is
  // among the sorted `parents`.
  std::vector<double> covered_by(const std::vector<std::int32_t>& parents, Index start,
                                 Index width) const {
    std::vector<double> counts(rules_.n_labels);
    posteriors_.for_unaries(start, width, [&](Index parent, Index child, double count) {
      const std::int32_t upper = rules_.labels[parent], lower = rules_.labels[child];
      if (lower >= 0 && std::binary_search(parents.begin(), parents.end(), upper))
        counts[lower] += count;
    });
    return counts;
  }

  // The labels of a span whose marginals exceed the bracket cost, from the top down.
  std::vector<std::int32_t> unary_chain(Index start, Index width) const {
    std::vector<std::int32_t> labels;
    const auto p = [&](Index label) { return p_.row(width, label)[start]; };
    for (std::int32_t label = 0; label < rules_.n_labels; ++label)
      if (p(label) > kBracketCost) labels.push_back(label);
    for (auto next = labels.begin(); labels.end() - next > 1; ++next) {
      const std::vector<double> covered = covered_by({next, labels.end()}, start, width);
      const auto higher = [&](Index a, Index b) { return covered[a] / p(a) < covered[b] / p(b); };
      const auto top = std::min_element(next, labels.end(), higher);
      std::rotate(next, top, top + 1);
    }
    return labels;
  }

  const Posteriors& posteriors_;
  const Rules& rules_;
  const Index n_;
  SpanTable& p_;
  std::vector<std::int32_t> tags_;
  std::int32_t root_;
};

}  // namespace loglin
