// Lists the edges of a filled chart whose posteriors exceed a threshold:
//
//   posterior(A -> B C, i, k, j) = outside(A, i, j) w inside(B, i, k) inside(C, k, j) / Z
//
// Few symbols pass on any span, so each split looks up the pairs of its two spans' symbols.
//
// A forest has no cycles. Where the unary edges of a span form one, its least probable edge is left
// out. What remains still has a tree, since as much flows into each item as out of it.
#pragma once

#include "kernels/chart/chart.hpp"
#include "kernels/chart/packed_forest.hpp"

namespace loglin {

// A grammar's binary rules, in a hash table by their children.
class RulesByChildren {
 public:
  struct Use {
    std::int32_t parent, rule;
  };

  struct Slot {
    std::uint64_t key;
    std::uint64_t parents;     // their bits
    double score, weight;      // the highest of the rules'
    std::int32_t first, last;  // in `uses`; both are 0 in a free slot
  };

  // Stands for a symbol in a set that may hold others by mistake.
  static std::uint64_t bit(std::int32_t symbol) { return std::uint64_t{1} << symbol % 64; }

  explicit RulesByChildren(const Grammar& grammar) {
    std::vector<std::pair<std::uint64_t, std::int32_t>> keyed;
    for (const auto& rules : grammar.rules_of)
      for (const std::int32_t r : rules)
        if (const Rule rule = grammar.rule(r); rule.right >= 0)
          keyed.emplace_back(key_of(rule.left, rule.right), r);
    std::sort(keyed.begin(), keyed.end());
    while ((std::size_t{1} << (64 - shift_)) < 4 * keyed.size()) --shift_;
    slots_.resize(std::size_t{1} << (64 - shift_));
    for (const auto& [key, r] : keyed) {
      Slot& slot = slots_[place_of(key)];
      if (!slot.last) slot.key = key, slot.first = uses.size(), slot.score = -kInfinity;
      uses.push_back({grammar.rule(r).parent, r});
      slot.last = uses.size(), slot.parents |= bit(grammar.rule(r).parent);
      slot.score = std::max(slot.score, grammar.given.scores[r]),
      slot.weight = std::exp(slot.score);
    }
  }

  const Slot& find(std::int32_t left, std::int32_t right) const {
    return slots_[place_of(key_of(left, right))];
  }

  std::vector<Use> uses;

 private:
  static std::uint64_t key_of(std::uint64_t left, std::uint64_t right) {
    return left << 32 | right;
  }

  std::size_t place_of(std::uint64_t key) const {
    std::size_t at = key * 0x9e3779b97f4a7c15 >> shift_;
    while (std::min<std::uint64_t>(slots_[at].last, slots_[at].key ^ key))  // one rare branch
      at = (at + 1) & (slots_.size() - 1);
    return at;
  }

  int shift_ = 62;
  std::vector<Slot> slots_;
};

class ForestBuilder {
 public:
  // With the sums over them, so many edges take about a gigabyte.
  static constexpr std::size_t kMaxEdges = 20'000'000;
  struct TooLarge : std::invalid_argument {
    TooLarge()
        : std::invalid_argument(
              "pruning leaves over 20 million edges in a sentence's chart; raise prune, or split "
              "the sentence") {}
  };

  ForestBuilder(const Grammar& grammar, const RulesByChildren& binary)
      : grammar_(grammar), binary_(binary), slots_(grammar.n_symbols, kNone) {}

  // Returns whether a tree is left.
  template <class Ring>
  bool build(const Chart<Ring>& chart, double threshold, PackedForest& forest) {
    n_ = chart.sentence->n;
    forest.clear(), insides_.clear();
    span_ends_.assign(1, 0);
    const double least = Chart<Ring>::kScaled ? threshold : std::log(threshold);
    std::int32_t top = kNone;
    for (Index width = 1; width <= n_; ++width) {
      find_symbols(chart, width, threshold);
      for (Index start = 0; start + width <= n_; ++start) {
        if (!symbols_[start].empty()) {
          find_edges(chart, forest, start, width, least);
          add_items(chart.worker, forest, start, width);
          for (Index k = span_ends_.back(); k <= forest.root(); ++k) {
            insides_.push_back(chart.inside(forest.items[k].symbol, start, width));
            if (width == n_ && forest.items[k].symbol == 0) top = k;
          }
        }
        span_ends_.push_back(forest.items.size());
        if (forest.edges.size() > kMaxEdges) throw TooLarge();
      }
    }
    return forest.prune(top, [](std::int32_t) { return true; });
  }

 private:
  static constexpr std::int32_t kNone = PackedForest::kNone;

  // A symbol that passes on the present span.
  struct Candidate {
    double outside;
    std::vector<PackedForest::Edge> edges;  // other than unary ones
    Index n_waiting;                        // unary edges whose child is not added yet
    std::int32_t item;
    bool is_added;
  };
  struct Pair {
    double inside;
    std::int32_t left, right;  // items
    std::int32_t first, last;  // of the rules above them
  };
  struct Unary {
    std::int32_t rule, parent, child;  // the last two are candidates
    double posterior;
  };

  template <class Ring>
  void find_symbols(const Chart<Ring>& chart, Index width, double threshold) {
    const Index n_spans = n_ - width + 1;
    symbols_.resize(std::max<Index>(symbols_.size(), n_spans));
    for (Index start = 0; start < n_spans; ++start) symbols_[start].clear();
    for (std::int32_t symbol = 0; symbol < grammar_.n_symbols; ++symbol) {
      for (Index i = 0; i < n_spans && (width == 1 || !grammar_.is_tag[symbol]); i += kLanes) {
        const Mask passes = chart.marginals(symbol, i, width) > threshold;
        if (!any(passes)) continue;
        for (Index lane = 0; lane < std::min<Index>(kLanes, n_spans - i); ++lane)
          if (passes[lane]) symbols_[i + lane].push_back(symbol);
      }
    }
  }

  // The items of a span that is done.
  std::pair<std::int32_t, std::int32_t> items_of(Index start, Index width) const {
    const Index span = (width - 1) * (2 * n_ - width + 2) / 2 + start;
    return {span_ends_[span], span_ends_[span + 1]};
  }

  template <class Ring>
  void find_edges(const Chart<Ring>& chart, const PackedForest& forest, Index start, Index width,
                  double least) {
    const std::vector<std::int32_t>& symbols = symbols_[start];
    const double* weights = chart.weights->by_rule.data();
    candidates_.resize(std::max(candidates_.size(), symbols.size()));
    std::uint64_t parents = 0;
    double highest = Ring::kZero;  // of their outside values
    for (std::size_t k = 0; k < symbols.size(); ++k) {
      Candidate& candidate = candidates_[slots_[symbols[k]] = k];
      candidate.outside = chart.outside(symbols[k], start, width);
      candidate.edges.clear(), candidate.n_waiting = 0, candidate.is_added = false;
      parents |= binary_.bit(symbols[k]), highest = std::max(highest, candidate.outside);
    }
    const auto offer = [&](std::int32_t parent, double inside, PackedForest::Edge edge) {
      if (slots_[parent] == kNone) return;
      Candidate& candidate = candidates_[slots_[parent]];
      if (Ring::times(candidate.outside, inside) > least) candidate.edges.push_back(edge);
    };
    const Sentence& sentence = *chart.sentence;
    for (Index k = sentence.leaf_starts[start]; width == 1 && k < sentence.leaf_starts[start + 1];
         ++k) {
      const auto entry =
          static_cast<std::int32_t>(grammar_.given.n_rules + sentence.leaves[k].pair);
      offer(sentence.leaves[k].symbol, chart.leaf_values[k], {entry, kNone, kNone});
    }
    for (Index split = 1; split < width; ++split) {
      const auto [first_left, last_left] = items_of(start, split);
      const auto [first_right, last_right] = items_of(start + split, width - split);
      const Index n_pairs = Index{last_left - first_left} * (last_right - first_right);
      if (!n_pairs) continue;
      // Most pairs fail a bound that needs no branch, which would often be mispredicted.
      Pair *pairs = pairs_.reserve(n_pairs), *end = pairs;
      for (std::int32_t right = first_right; right < last_right; ++right) {
        for (std::int32_t left = first_left; left < last_left; ++left) {
          const auto& slot = binary_.find(forest.items[left].symbol, forest.items[right].symbol);
          *end = {Ring::times(insides_[left], insides_[right]), left, right, slot.first, slot.last};
          const double most =
              Ring::times(end->inside, Chart<Ring>::kScaled ? slot.weight : slot.score);
          end += ((slot.parents & parents) != 0) & (Ring::times(highest, most) > least);
        }
      }
      for (const Pair* pair = pairs; pair < end; ++pair) {
        for (std::int32_t k = pair->first; k < pair->last; ++k) {
          const auto [parent, rule] = binary_.uses[k];
          offer(parent, Ring::times(weights[rule], pair->inside), {rule, pair->left, pair->right});
        }
      }
      chart.worker.tick(20 * n_pairs);
    }
    unaries_.clear();
    for (const std::int32_t symbol : symbols) {
      const std::vector<std::int32_t>& rules = grammar_.rules_of[symbol];
      for (auto r = rules.rbegin(); r != rules.rend() && grammar_.rule(*r).right < 0; ++r) {
        const std::int32_t child = grammar_.rule(*r).left;
        if (slots_[child] == kNone || child == symbol) continue;
        Candidate& parent = candidates_[slots_[symbol]];
        const double posterior = Ring::times(
            parent.outside, Ring::times(weights[*r], chart.inside(child, start, width)));
        if (posterior > least)
          unaries_.push_back({*r, slots_[symbol], slots_[child], posterior}), ++parent.n_waiting;
      }
    }
    for (const std::int32_t symbol : symbols) slots_[symbol] = kNone;
  }

  // Adds each candidate after the children of its unary edges.
  void add_items(Worker& worker, PackedForest& forest, Index start, Index width) {
    const std::vector<std::int32_t>& symbols = symbols_[start];
    const std::int32_t n = symbols.size();
    for (std::int32_t n_added = 0; n_added < n;) {
      const std::int32_t before = n_added;
      for (std::int32_t k = 0; k < n; ++k) {
        Candidate& candidate = candidates_[k];
        if (candidate.is_added || candidate.n_waiting) continue;
        std::sort(candidate.edges.begin(), candidate.edges.end(), [](const auto& a, const auto& b) {
          return std::tie(a.entry, a.left) < std::tie(b.entry, b.left);
        });
        forest.edges.insert(forest.edges.end(), candidate.edges.begin(), candidate.edges.end());
        for (const Unary& unary : unaries_) {
          if (unary.child == k) --candidates_[unary.parent].n_waiting;
          if (unary.parent == k && candidates_[unary.child].item != kNone)
            forest.edges.push_back({unary.rule, candidates_[unary.child].item, kNone});
        }
        candidate.item = forest.add_item(symbols[k], start, width);
        candidate.is_added = true, ++n_added;
      }
      if (n_added == before) break_cycle(n);
      worker.tick(n * (unaries_.size() + 1));
    }
  }

  // Every candidate that is left waits for another, so n steps from any of them end in a cycle.
  void break_cycle(std::int32_t n) {
    waits_for_.resize(n);
    std::int32_t at = 0;
    for (std::size_t u = 0; u < unaries_.size(); ++u)
      if (!candidates_[unaries_[u].child].is_added) waits_for_[at = unaries_[u].parent] = u;
    std::int32_t weakest = 0;
    for (std::int32_t step = 0; step < 2 * n; ++step) {
      const std::int32_t u = waits_for_[at];
      if (step <= n || unaries_[u].posterior < unaries_[weakest].posterior) weakest = u;
      at = unaries_[u].child;
    }
    --candidates_[unaries_[weakest].parent].n_waiting;
    unaries_.erase(unaries_.begin() + weakest);
  }

  const Grammar& grammar_;
  const RulesByChildren& binary_;
  Index n_ = 0;
  std::vector<std::vector<std::int32_t>> symbols_;  // that pass, for each span of one width
  std::vector<std::int32_t> slots_;                 // each symbol's candidate, or kNone
  std::vector<Candidate> candidates_;
  std::vector<Unary> unaries_;
  Buffer<Pair> pairs_;
  std::vector<std::int32_t> waits_for_;  // one of each candidate's unary edges
  std::vector<std::int32_t> span_ends_;  // of the items, by width and then start
  std::vector<double> insides_;          // of the items
};

}  // namespace loglin
