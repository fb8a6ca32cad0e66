// A variable with a set of parents, and the changes of one parent that raise its score.
#pragma once

#include <cmath>

#include "kernels/graph/set_scores.hpp"
#include "kernels/graph/structure_search.hpp"

namespace loglin {

struct Family {
  // Adds a parent, removes one, or both; -1 is none.
  struct Move {
    double score;
    std::int32_t added, removed;
    Family* result;  // null until it is first taken
  };

  bool has(std::int32_t v) const { return std::binary_search(parents.begin(), parents.end(), v); }

  std::int32_t child;
  VariableSet parents;
  double score;
  std::vector<Move> moves;       // the best first
  std::vector<bool> wants;       // for each variable, whether a move adds it
  std::vector<Family*> reduced;  // without each of the parents; null until it is needed
};

// All families that the search has met.
class Families {
 public:
  Families(const Factors& variables, const Rows& rows, const SearchSettings& settings,
           Worker& worker)
      : sets(variables, rows, settings.equivalent_sample_size, worker),
        n(sets.n),
        tolerance(rounding(sets.total_weight + settings.equivalent_sample_size)),
        max_parents_(settings.max_parents),
        max_cells_(settings.max_cells),
        required_(settings.required, settings.required + n * n),
        forbidden_(settings.forbidden, settings.forbidden + n * n),
        known_(n) {}

  // For the length of one call from outside.
  void use(Threads threads, Worker& worker) { threads_ = threads, worker_ = &worker; }

  void tick(Index work) { worker_->tick(work); }

  bool is_required(Index child, Index parent) const { return required_[child * n + parent]; }
  bool is_forbidden(Index child, Index parent) const { return forbidden_[child * n + parent]; }
  bool fits(Index n_parents, double n_cells) const {
    return n_parents <= max_parents_ && n_cells <= max_cells_;
  }

  std::vector<const double*> scores_of(const std::vector<VariableSet>& some) {
    return sets.of(some, threads_, *worker_);
  }

  double score(std::int32_t child, const VariableSet& parents) {
    const auto scores = scores_of({parents, with(parents, child)});
    return scores[1][n] - scores[0][n];
  }

  Family* get(std::int32_t child, const VariableSet& parents) {
    const auto found = known_[child].find(parents);
    if (found != known_[child].end()) return &found->second;
    Family family = make(child, parents);
    bytes_ += 200 + n / 8 + family.moves.capacity() * sizeof(Family::Move);
    return &(known_[child][parents] = std::move(family));
  }

  Family* without_parent(Family* family, std::int32_t parent) {
    const VariableSet& parents = family->parents;
    Family*& reduced =
        family->reduced[std::find(parents.begin(), parents.end(), parent) - parents.begin()];
    return reduced ? reduced : reduced = get(family->child, without(parents, parent));
  }

  // Returns the result of a move, or null if its gain was only rounding.
  Family* take(const Family* family, Family::Move& move) {
    if (!move.result) {
      VariableSet parents = family->parents;
      if (move.removed >= 0) parents = without(parents, move.removed);
      move.result = get(family->child, move.added < 0 ? parents : with(parents, move.added));
    }
    return move.result->score > family->score ? move.result : nullptr;
  }

  // Takes the best move that adds only what is allowed, until there is none.
  template <class Allowed>
  Family* climb(Family* family, Allowed&& is_allowed) {
    for (;;) {
      const auto move = std::find_if(family->moves.begin(), family->moves.end(),
                                     [&](auto& m) { return m.added < 0 || is_allowed(m.added); });
      tick(10 + 2 * (move - family->moves.begin()));
      Family* next = move == family->moves.end() ? nullptr : take(family, *move);
      if (!next) return family;
      family = next;
    }
  }

  // Frees the families if they take much memory, and renews the pointers to those still in use.
  void trim(std::vector<Family*>& in_use) {
    if (bytes_ < kMostBytes) return;
    std::vector<VariableSet> parents;
    for (const Family* family : in_use) parents.push_back(family->parents);
    in_use.clear(), known_.assign(n, {}), bytes_ = 0;
    for (Index v = 0; v < n; ++v) in_use.push_back(get(v, parents[v]));
  }

  SetScores sets;
  const Index n;
  const double tolerance;  // a smaller gain may be rounding

 private:
  static constexpr Index kMostBytes = 1 << 28;

  static double rounding(double weight) { return 1e-11 * (1 + weight * std::log(2 + weight)); }

  Family make(std::int32_t child, const VariableSet& parents) {
    std::vector<VariableSet> wanted{parents, with(parents, child)};
    std::vector<std::int32_t> removed{-1};
    for (const std::int32_t parent : parents) {
      if (is_required(child, parent)) continue;
      removed.push_back(parent);
      for (int k = 0; k < 2; ++k) wanted.push_back(without(wanted[k], parent));
    }
    const auto scores = scores_of(wanted);
    Family family{child, parents, scores[1][n] - scores[0][n], {}, std::vector<bool>(n), {}};
    family.reduced.resize(parents.size());
    for (std::size_t k = 0; k < removed.size(); ++k) {
      const double *rest = scores[2 * k], *all = scores[2 * k + 1];
      const double n_cells = sets.cells(wanted[2 * k + 1]), least = family.score + tolerance;
      if (k > 0 && all[n] - rest[n] > least)
        family.moves.push_back({all[n] - rest[n], -1, removed[k], nullptr});
      for (std::int32_t u = 0; u < n; ++u) {
        if (all[u] - rest[u] > least && u != child && !family.has(u) && !is_forbidden(child, u) &&
            fits(wanted[2 * k].size() + 1, n_cells * sets.sizes[u]))
          family.moves.push_back({all[u] - rest[u], u, removed[k], nullptr}), family.wants[u] = 1;
      }
    }
    std::stable_sort(family.moves.begin(), family.moves.end(),
                     [](const auto& a, const auto& b) { return a.score > b.score; });
    return family;
  }

  const Index max_parents_;
  const double max_cells_;
  const std::vector<bool> required_, forbidden_;
  std::vector<std::unordered_map<VariableSet, Family, VariableSetHash>> known_;  // by child
  Index bytes_ = 0;
  Threads threads_{};
  Worker* worker_ = nullptr;
};

}  // namespace loglin
