// Sums all chains of unary steps, cycles included, by solving
//
//   x[A] = d[A] * (b[A] + sum over steps (A, B) of weight * x[B]).
//
// Symbols are taken in the order of their strongly connected components. A component of m symbols
// is solved by elimination in the semiring (Lehmann, 1977): m^2 for a vector of spans, and m^3 / 3
// more wherever d differs from span to span.
#pragma once

#include <numeric>
#include <stdexcept>
#include <utility>

#include "kernels/chart/rule_matrix.hpp"

namespace loglin {

struct Divergent : std::invalid_argument {
  Divergent()
      : std::invalid_argument(
            "a cycle of unary rules has a weight of 1 or more, so the sum over trees is infinite") {
  }
};

// A score for each span of one width, for the symbols that have a column.
struct SpanFactors {
  const std::int32_t* columns;  // null when no symbol has
  const double* rows;

  template <class Ring>
  Vec at(Index symbol, Index stride, Index i) const {
    return columns && columns[symbol] >= 0 ? load(rows + columns[symbol] * stride + i)
                                           : splat(Ring::kOne);
  }
};

class Closure {
 public:
  static constexpr Index kLargestCycle = 2000;

  // The eliminated components, kept while the weights stay the same and there are no span factors.
  struct Work {
    Buffer<Vec> matrices, values;
    bool ready = false;
  };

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
             Work& work) const {
    const auto finish = [&](Index symbol) LOGLIN_LAMBDA {
      double* row = x + symbol * stride;
      if (floor != Ring::kZero) {
        for (Index i = 0; i < stride; i += kLanes) {
          const Vec sum = Ring::plus(load(row + i), splat(floor));
          store(row + i, plus_times<Ring>(splat(floor), d.at<Ring>(symbol, stride, i), sum));
        }
      } else if (d.columns && d.columns[symbol] >= 0) {
        const double* factors = d.rows + d.columns[symbol] * stride;
        for (Index i = 0; i < stride; i += kLanes)
          store(row + i, Ring::times(load(row + i), load(factors + i)));
      }
    };
    if (d.columns || floor != Ring::kZero)
      for (const Index symbol : leaves_) finish(symbol);
    Vec *matrix = work.matrices.reserve(n_cells_), *values = work.values.reserve(kLargestCycle);
    const bool ready = std::exchange(work.ready, false) && !d.columns;
    for (const Component& part : components_) {
      const Index m = part.size, *members = &order_[part.first];
      for (Index k = 0; k < m; ++k) {
        const RuleCell *first = &steps_[starts_[members[k]]], *last = first + n_exits_[members[k]];
        double* row = x + members[k] * stride;
        for_ring_tiles<Ring, 4>(stride, [&](auto width, Index at) LOGLIN_LAMBDA {
          constexpr int kWidth = width;
          Vec sum[kWidth];
          LOGLIN_UNROLL
          for (int j = 0; j < kWidth; ++j) sum[j] = load(row + at + j * kLanes);
          for (const RuleCell* step = first; step < last; ++step) {
            const double* child = x + step->column * stride + at;
            LOGLIN_UNROLL
            for (int j = 0; j < kWidth; ++j)
              sum[j] =
                  plus_times<Ring>(sum[j], splat(weights[step->rule]), load(child + j * kLanes));
          }
          LOGLIN_UNROLL
          for (int j = 0; j < kWidth; ++j) store(row + at + j * kLanes, sum[j]);
        });
        finish(members[k]);
      }
      if (!part.cyclic) continue;
      for (Index i = 0; i < stride; i += kLanes) {
        if (d.columns || (!ready && i == 0)) eliminate<Ring>(part, weights, d, stride, i, matrix);
        for (Index k = 0; k < m; ++k) values[k] = load(x + members[k] * stride + i);
        substitute<Ring>(matrix, m, values);
        for (Index k = 0; k < m; ++k) store(x + members[k] * stride + i, values[k]);
      }
      matrix += m * m;
    }
    work.ready = !d.columns;
  }

 private:
  struct Component {
    Index first, size;  // in `order_`
    bool cyclic;
  };

  // Leaves the stars on the diagonal, and the multipliers below it.
  template <class Ring>
  void eliminate(Component part, const double* weights, SpanFactors d, Index stride, Index at,
                 Vec* matrix) const {
    const Index m = part.size;
    std::fill_n(matrix, m * m, splat(Ring::kZero));
    for (Index k = 0; k < m; ++k) {
      const Index symbol = order_[part.first + k];
      for (Index s = starts_[symbol]; s < starts_[symbol + 1]; ++s) {
        const Index j = places_[steps_[s].column] - part.first;
        if (j < 0) continue;
        matrix[k * m + j] = plus_times<Ring>(matrix[k * m + j], splat(weights[steps_[s].rule]),
                                             d.at<Ring>(symbol, stride, at));
      }
    }
    for (Index k = 0; k < m; ++k) {
      if (any(matrix[k * m + k] >= Ring::kMostLoop)) throw Divergent();
      const Vec star = matrix[k * m + k] = Ring::star(matrix[k * m + k]);
      for (Index i = k + 1; i < m; ++i) {
        if (!any(matrix[i * m + k] != Ring::kZero)) continue;
        const Vec factor = matrix[i * m + k] = Ring::times(matrix[i * m + k], star);
        for (Index j = k + 1; j < m; ++j)
          matrix[i * m + j] = plus_times<Ring>(matrix[i * m + j], factor, matrix[k * m + j]);
      }
    }
  }

  template <class Ring>
  static void substitute(const Vec* matrix, Index m, Vec* x) {
    for (Index k = 0; k < m; ++k)
      for (Index i = k + 1; i < m; ++i) x[i] = plus_times<Ring>(x[i], matrix[i * m + k], x[k]);
    for (Index k = m - 1; k >= 0; --k) {
      x[k] = Ring::times(matrix[k * m + k], x[k]);
      for (Index i = 0; i < k; ++i) x[i] = plus_times<Ring>(x[i], matrix[i * m + k], x[k]);
    }
  }

  // Tarjan's algorithm, on a stack of its own. It closes a component after all that it leads to.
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
    if (m > kLargestCycle)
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
