// The min-fill heuristic for an elimination order: the next variable is the one whose elimination
// adds the fewest edges among its neighbours.
#pragma once

#include <cmath>
#include <queue>
#include <unordered_set>
#include <utility>

#include "support/random.hpp"
#include "support/threads.hpp"

namespace loglin {

class MinFill {
 public:
  explicit MinFill(std::vector<double> log_sizes)
      : n_(log_sizes.size()),
        log_sizes_(std::move(log_sizes)),
        log_cliques_(log_sizes_),
        neighbours_(n_),
        matrix_(n_ <= kDense ? n_ * n_ : 0) {}

  void join(std::int32_t a, std::int32_t b) {
    if (joined(a, b)) return;
    for (int side = 0; side < 2; ++side, std::swap(a, b)) {
      n_ <= kDense ? void(matrix_[a * n_ + b] = true) : void(edges_.insert(a * n_ + b));
      neighbours_[a].push_back(b), log_cliques_[a] += log_sizes_[b];
    }
  }

  // Fills `order`, and returns how many numbers inference would store: two for each cell of a
  // message, and the largest clique. Returns infinity as soon as that exceeds `budget`. Ties are
  // broken by `random`, or without it in favour of the smaller clique.
  double eliminate(double budget, Random* random, Worker& worker) {
    using Entry = std::pair<double, std::int32_t>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
    std::vector<double> keys(n_, -1);
    std::vector<Index> updated_at(n_, -1);
    eliminated_.assign(n_, false);
    const double log_budget = std::log(budget);
    const auto update_key = [&](std::int32_t v) {
      if (std::exchange(updated_at[v], order.size()) == static_cast<Index>(order.size())) return;
      const double tie = random ? random->uniform() : log_cliques_[v] / (log_budget + 1);
      const double key = log_cliques_[v] > log_budget ? kInfinity : fill_in(v) + tie;
      if (key != keys[v]) queue.push({keys[v] = key, v});
      worker.tick(200);
    };
    for (std::int32_t v = 0; v < n_; ++v) update_key(v);
    double messages = 0, largest = 0;
    while (static_cast<Index>(order.size()) < n_) {
      const auto [key, v] = queue.top();
      queue.pop();
      if (eliminated_[v] || key != keys[v]) continue;
      largest = std::max(largest, std::exp(log_cliques_[v]));
      messages += 2 * std::exp(log_cliques_[v] - log_sizes_[v]);
      if (messages + largest > budget) return kInfinity;
      const std::vector<std::int32_t>& adjacent = remaining_neighbours(v);
      eliminated_[v] = true, order.push_back(v);
      for (const std::int32_t a : adjacent) {
        log_cliques_[a] -= log_sizes_[v];
        for (const std::int32_t b : adjacent)
          if (key >= 1 && a < b) join(a, b);
      }
      for (const std::int32_t a : adjacent) {
        update_key(a);
        if (key < 1 || log_cliques_[a] > 2 * log_budget) continue;
        for (const std::int32_t b : std::vector(remaining_neighbours(a))) update_key(b);
      }
    }
    return messages + largest;
  }

  std::vector<std::int32_t> order;

 private:
  static constexpr Index kDense = 4096;

  bool joined(Index a, Index b) const {
    return n_ <= kDense ? matrix_[a * n_ + b] : edges_.count(a * n_ + b);
  }

  const std::vector<std::int32_t>& remaining_neighbours(Index v) {
    std::vector<std::int32_t>& list = neighbours_[v];
    list.erase(std::remove_if(list.begin(), list.end(), [&](Index u) { return eliminated_[u]; }),
               list.end());
    return list;
  }

  Index fill_in(Index v) {
    const std::vector<std::int32_t>& adjacent = remaining_neighbours(v);
    Index count = 0;
    for (std::size_t i = 0; i < adjacent.size(); ++i)
      for (std::size_t j = 0; j < i; ++j) count += !joined(adjacent[i], adjacent[j]);
    return count;
  }

  Index n_;
  std::vector<double> log_sizes_, log_cliques_;  // of each variable, and of it with its neighbours
  std::vector<std::vector<std::int32_t>> neighbours_;
  std::vector<bool> matrix_, eliminated_;
  std::unordered_set<Index> edges_;
};

}  // namespace loglin
