// The unary closure: sums over all chains of unary rules, cycles included, by solving
//
//   x[A] = d[A] * (b[A] + sum over steps (A, B) of weight * x[B]).
//
// Symbols are taken in the order of their strongly connected components. A component of m symbols
// is solved by elimination in the semiring (Lehmann, 1977): m^2 for a vector of spans, and m^3 / 3
// more wherever d differs from span to span. This file finds the components, and closure_sums.hpp
// solves them.
#pragma once

#include <numeric>
#include <stdexcept>
#include <utility>

#include "kernels/chart/rule_matrix.hpp"

namespace loglin {

struct SpanFactors;

class Closure {
 public:
  static constexpr Index kMaxCycle = 2000;

  // The eliminated components, kept while the weights stay the same and there are no span factors.
  struct Work;

  Closure() = default;

  Closure(Index n_symbols, std::vector<RuleCell> steps)
      : steps_(std::move(steps)),
        starts_(n_symbols + 1),
        n_exits_(n_symbols),
        places_(n_symbols, -1) {
    std::stable_sort(steps_.begin(), steps_.end(),
                     [](const RuleCell& a, const RuleCell& b) { return a.row < b.row; });
    for (const RuleCell& step : steps_) ++starts_[step.row + 1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    find_components();
  }

  const std::vector<RuleCell>& steps() const { return steps_; }
  bool has_cycles() const { return n_cells_ > 0; }

  // The most symbols in one chain, if there are no cycles.
  Index longest_chain() const {
    std::vector<Index> lengths(places_.size(), 1);
    for (const Index symbol : order_)
      for (Index s = starts_[symbol]; s < starts_[symbol + 1]; ++s)
        lengths[symbol] = std::max(lengths[symbol], lengths[steps_[s].column] + 1);
    return *std::max_element(lengths.begin(), lengths.end());
  }

  // Turns the rows of b into those of x. `floor` is added around each product with d.
  template <class Ring>
  void solve(const double* weights, double* x, Index stride, SpanFactors d, double floor,
             Work& work) const;

 private:
  struct Component {
    Index first, size;  // in `order_`
    bool cyclic;
  };

  // Leaves the stars on the diagonal, and the multipliers below it.
  template <class Ring, class Vector>
  void eliminate(Component part, const double* weights, SpanFactors d, Index stride, Index at,
                 Vector* matrix) const;

  template <class Ring, class Vector>
  static void substitute(const Vector* matrix, Index m, Vector* x);

  // Tarjan's algorithm, with an explicit stack. It emits the components in reverse topological
  // order.
  void find_components() {
    const Index n = static_cast<Index>(places_.size());
    constexpr Index kClosed = INT64_MAX;
    std::vector<Index> entered(n, -1), low(n), next(starts_), path, open;
    Index clock = 0;
    const auto enter = [&](Index symbol) {
      entered[symbol] = low[symbol] = clock++;
      path.push_back(symbol), open.push_back(symbol);
    };
    for (Index root = 0; root < n; ++root) {
      if (entered[root] < 0) enter(root);
      while (!path.empty()) {
        const Index symbol = path.back();
        if (next[symbol] < starts_[symbol + 1]) {
          const Index child = steps_[next[symbol]].column;
          if (entered[child] < 0) {
            enter(child);
          } else {
            low[symbol] = std::min(low[symbol], low[child]), ++next[symbol];
          }
          continue;
        }
        path.pop_back();
        if (low[symbol] != entered[symbol]) continue;
        const auto first = std::find(open.rbegin(), open.rend(), symbol).base() - 1;
        for (auto member = first; member != open.end(); ++member) low[*member] = kClosed;
        add_component({first, open.end()});
        open.erase(first, open.end());
      }
    }
  }

  void add_component(const std::vector<Index>& members) {
    const Index symbol = members[0], m = static_cast<Index>(members.size());
    if (starts_[symbol] == starts_[symbol + 1]) return leaves_.push_back(symbol);
    if (m > kMaxCycle)
      throw std::invalid_argument("more than 2,000 symbols lead to one another in a cycle");
    bool cyclic = m > 1;
    for (Index s = starts_[symbol]; s < starts_[symbol + 1]; ++s)
      cyclic |= steps_[s].column == symbol;
    components_.push_back({static_cast<Index>(order_.size()), m, cyclic});
    for (const Index member : members) places_[member] = order_.size(), order_.push_back(member);
    const auto exits = [&](RuleCell step) { return places_[step.column] < places_[symbol]; };
    for (const Index member : members) {
      const auto first = steps_.begin() + starts_[member];
      n_exits_[member] =
          std::stable_partition(first, steps_.begin() + starts_[member + 1], exits) - first;
    }
    n_cells_ += cyclic * m * m;
  }

  std::vector<RuleCell> steps_;
  std::vector<Index> starts_;   // of each symbol's steps
  std::vector<Index> n_exits_;  // how many of them leave its component; those come first
  std::vector<Index> order_, places_, leaves_;  // a leaf has no steps, and no place in the order
  std::vector<Component> components_;
  Index n_cells_ = 0;
};

}  // namespace loglin
