// Iterated local search over the orders of the variables (Teyssier and Koller, 2005; Lee and van
// Beek, 2017). Given an order, each variable hill-climbs among the parents that precede it, so no
// cycle can arise. A step moves one variable to its best place, which may turn several edges round
// at once. At a local optimum a few neighbouring edges are turned round by force, the steps go on
// near them, and the result is kept unless it is worse.
//
// With few variables, dynamic programming over subsets finds the best of all graphs instead
// (Silander and Myllymaki, 2006).
#include "kernels/graph/structure_search.hpp"

#include <numeric>
#include <stdexcept>

#include "kernels/graph/families.hpp"
#include "support/random.hpp"

namespace loglin {
namespace {

constexpr Index kExactVariables = 10;
constexpr Index kTrials = 32;    // perturbations in a round
constexpr Index kMostFlips = 3;  // of one perturbation
// The search ends when so many perturbations for each variable have failed to gain kGain, or when
// they have taken so many passes over the rows for each variable. Small networks count as
// larger, since their searches are short anyway.
constexpr Index kPatience = 8, kMostPasses = 100;
constexpr double kGain = 0.01;

using Graph = std::vector<VariableSet>;  // each variable's parents

class OrderSearch final : public StructureSearch {
 public:
  OrderSearch(const Factors& variables, const Rows& rows, const SearchSettings& settings,
              Worker& worker)
      : families_(variables, rows, settings, worker), n_(families_.n), best_(n_) {}

  double score(const std::uint8_t* graph, Threads threads) override {
    double total = 0;
    run(threads, [&] {
      const Graph parents = read(graph);
      for (Index v = 0; v < n_; ++v) total += families_.score(v, parents[v]);
    });
    return total;
  }

  void start(const std::uint8_t* graph, std::uint64_t seed, Threads threads) override {
    random_ = Random(seed), n_rounds_ = last_gain_ = 0, first_pass_ = families_.sets.n_passes();
    run(threads, [&] {
      if (n_ <= kExactVariables) return search_all();
      climb_from(read(graph));
      keep_if_best();
    });
  }

  bool improve(Threads threads) override {
    if (is_exact() || static_cast<Index>(current_.size()) < n_) return false;
    const double before = total();
    run(threads, [&] {
      descend();
      for (Index k = 0; n_rounds_ > 0 && k < kTrials; ++k) try_perturbation();
      keep_if_best();
    });
    if (n_rounds_++ == 0) first_pass_ = families_.sets.n_passes();
    if (total() > before + kGain) last_gain_ = n_rounds_;
    if ((n_rounds_ - last_gain_) * kTrials < kPatience * std::max<Index>(n_, 24) &&
        families_.sets.n_passes() - first_pass_ < kMostPasses * std::max<Index>(n_, 300))
      return true;
    // So that no change of one edge can improve the result, whatever the order.
    run(threads, [&] { climb_from(best_), keep_if_best(); });
    return false;
  }

  double best(std::uint8_t* graph) const override {
    std::fill_n(graph, n_ * n_, 0);
    for (Index v = 0; v < n_; ++v)
      for (const Index parent : best_[v]) graph[v * n_ + parent] = 1;
    return best_score_;
  }

  bool is_exact() const override { return n_ <= kExactVariables; }

 private:
  template <class Job>
  void run(Threads threads, Job&& job) {
    serial(threads, [&](Worker& worker) { families_.use(threads, worker), job(); });
  }

  Graph read(const std::uint8_t* flags) const {
    Graph graph(n_);
    for (Index v = 0; v < n_; ++v)
      for (Index u = 0; u < n_; ++u)
        if (flags[v * n_ + u] && u != v) graph[v].push_back(u);
    return graph;
  }

  double total() const {
    double sum = 0;
    for (const Family* family : current_) sum += family->score;
    return sum;
  }

  void keep_if_best() {
    if (total() <= best_score_ + families_.tolerance) return;
    best_score_ = total();
    for (Index v = 0; v < n_; ++v) best_[v] = current_[v]->parents;
  }

  // Finds for each subset its best graph: that of a smaller subset, and a last variable with its
  // best parents among those.
  void search_all() {
    const Index n_sets = Index{1} << n_;
    std::vector<VariableSet> members(n_sets);
    std::vector<double> joint(n_sets);
    for (Index v = 0; v < n_; ++v)
      for (Index set = Index{1} << v; set < Index{2} << v; ++set)
        members[set] = with(members[set ^ Index{1} << v], v);
    const auto scores = families_.scores_of({members.begin(), members.begin() + n_sets / 2});
    for (Index set = 0; set < n_sets / 2; ++set)
      joint[set] = scores[set][n_], joint[set + n_sets / 2] = scores[set][n_ - 1];
    struct Choice {
      double score = -kInfinity;
      Index set = 0;
    };
    // [v * n_sets + set]: v's best parents within the set. And each set's best last variable.
    std::vector<Choice> parents(n_ * n_sets), last(n_sets);
    last[0].score = 0;
    for (Index set = 0; set < n_sets; ++set) {
      for (Index v = 0; v < n_; ++v) {
        const Index both = set | Index{1} << v;
        if (both == set) continue;
        Choice& choice = parents[v * n_sets + set];
        for (const Index u : members[set]) {
          const Choice& smaller = parents[v * n_sets + (set ^ Index{1} << u)];
          if (smaller.score > choice.score) choice = smaller;
        }
        const double own = joint[both] - joint[set];
        if (own > choice.score + families_.tolerance && is_allowed(v, set, members[both]))
          choice = {own, set};
        if (last[set].score + choice.score > last[both].score + families_.tolerance)
          last[both] = {last[set].score + choice.score, set};
      }
    }
    best_score_ = last.back().score;
    if (best_score_ == -kInfinity) throw std::invalid_argument("the edges form a cycle");
    for (Index set = n_sets - 1; set > 0; set = last[set].set) {
      const Index v = members[set ^ last[set].set][0];
      best_[v] = members[parents[v * n_sets + last[set].set].set];
    }
  }

  bool is_allowed(Index v, Index parents, const VariableSet& family) const {
    bool adds = false;
    for (Index u = 0; u < n_; ++u) {
      const bool has = parents >> u & 1, is_required = families_.is_required(v, u);
      if (has ? families_.is_forbidden(v, u) : is_required) return false;
      adds |= has && !is_required;
    }
    return !adds || families_.fits(family.size() - 1, families_.sets.cells(family));
  }

  // Plain hill-climbing over graphs gives the first order.
  void climb_from(const Graph& graph) {
    std::vector<Family*> chosen;
    std::vector<std::size_t> tried(n_);  // of each variable's moves, those that make a cycle
    std::vector<double> noise;           // settles which way an edge goes where both gain as much
    current_.clear();
    for (Index v = 0; v < n_; ++v) {
      chosen.push_back(families_.get(v, graph[v])), noise.push_back(1 + 1e-6 * random_.uniform());
      if (is_ancestor(v, v, graph)) throw std::invalid_argument("the edges form a cycle");
    }
    for (Graph parents = graph;;) {
      Index v = -1;
      double best_gain = 0;
      for (Index u = 0; u < n_; ++u) {
        if (tried[u] == chosen[u]->moves.size()) continue;
        const double gain = noise[u] * (chosen[u]->moves[tried[u]].score - chosen[u]->score);
        if (gain > best_gain) best_gain = gain, v = u;
      }
      if (v < 0) break;
      Family::Move& move = chosen[v]->moves[tried[v]++];
      if (move.added >= 0 && is_ancestor(v, move.added, parents)) continue;
      if (Family* next = families_.take(chosen[v], move))
        chosen[v] = next, parents[v] = next->parents, tried[v] = 0;
    }
    current_ = chosen, order_.resize(n_), is_marked_.assign(n_, true);
    std::iota(order_.begin(), order_.end(), 0);
    marked_ = order_;
    shuffle();
  }

  bool is_ancestor(Index u, Index of, const Graph& graph) {
    std::vector<bool> seen(n_);
    families_.tick(4 * n_);
    for (std::vector<Index> open{of}; !open.empty() && !seen[u];) {
      const VariableSet& parents = graph[open.back()];
      open.pop_back();
      for (const Index parent : parents)
        if (!seen[parent]) seen[parent] = true, open.push_back(parent);
    }
    return seen[u];
  }

  Family* climb_before(Family* family, Index place, Index except = -1) {
    return families_.climb(family, [&](Index u) { return places_[u] < place && u != except; });
  }

  // What one move gains by a new parent. Further moves would need more counting.
  static double gain_from(const Family* family, Index parent) {
    if (!family->wants[parent]) return 0;
    auto move = family->moves.begin();
    while (move->added != parent) ++move;
    return move->score - family->score;
  }

  void mark(Index v) {
    if (!is_marked_[v]) is_marked_[v] = true, marked_.push_back(v);
  }

  void assign(Index v, Family* family) {
    if (family == current_[v]) return;
    mark(v);
    for (const Family* either : {family, current_[v]})
      for (const Index parent : either->parents) mark(parent);
    current_[v] = family;
  }

  // After some places of the order have changed, drops the parents that now come late, and climbs.
  void refit(Index first, Index last) {
    for (Index place = first; place <= last; ++place) places_[order_[place]] = place;
    for (Index place = first; place <= last; ++place) {
      Family* family = current_[order_[place]];
      const auto is_late = [&](Index u) { return places_[u] > place; };
      if (std::any_of(family->parents.begin(), family->parents.end(), is_late)) {
        VariableSet kept = family->parents;
        kept.erase(std::remove_if(kept.begin(), kept.end(), is_late), kept.end());
        family = families_.get(family->child, kept);
      }
      assign(order_[place], climb_before(family, place));
    }
  }

  // Moves a variable to its best place, if that raises the score. Each way, it stops looking once
  // its own parents have changed in vain, since each new set of them costs passes over the rows.
  void reinsert(Index v) {
    const Index home = places_[v];
    double best_gain = families_.tolerance;
    Index best_place = home;
    Family* best_family = nullptr;
    for (const Index step : {-1, 1}) {
      Family* own = current_[v];
      double others = 0;
      for (Index place = home + step; place >= 0 && place < n_; place += step) {
        const Index w = order_[place];
        Family* const before = own;
        if (step < 0) {
          if (own->has(w)) {
            if (families_.is_required(v, w)) break;
            own = climb_before(families_.without_parent(own, w), place);
          }
          others += gain_from(current_[w], v);
        } else {
          if (current_[w]->has(v)) {
            if (families_.is_required(w, v)) break;
            const Family* rest = climb_before(families_.without_parent(current_[w], v), place, v);
            others += rest->score - current_[w]->score;
          }
          if (own->wants[w]) own = climb_before(own, place + 1);
        }
        const double gain = others + (own->score - current_[v]->score);
        if (gain > best_gain) {
          best_gain = gain + families_.tolerance, best_place = place, best_family = own;
        } else if (own != before) {
          break;
        }
      }
    }
    if (!best_family) return;
    const auto [first, last] = std::minmax(home, best_place);
    const auto begin = order_.begin();
    std::rotate(begin + first, begin + (best_place < home ? last : first + 1), begin + last + 1);
    assign(v, best_family);
    refit(first, last);
  }

  void restore(const std::vector<Family*>& families, const std::vector<std::int32_t>& order) {
    current_ = families, order_ = order;
    for (Index place = 0; place < n_; ++place) places_[order_[place]] = place;
  }

  // The bound matters only if extreme weights make rounding look like gain.
  void descend() {
    for (Index steps = 0; !marked_.empty() && steps < 1000 * n_; ++steps) {
      std::swap(marked_.back(), marked_[random_.below(marked_.size())]);
      const Index v = marked_.back();
      marked_.pop_back(), is_marked_[v] = false;
      reinsert(v);
    }
  }

  // Draws another order for the same graph.
  void shuffle() {
    std::vector<std::int32_t> open = order_;
    random_.shuffle(open);
    order_.clear(), places_.assign(n_, -1);
    while (!open.empty()) {
      const Index v = open.back(), size = open.size();
      for (const Index parent : current_[v]->parents)
        if (places_[parent] < 0) open.push_back(parent);
      if (static_cast<Index>(open.size()) > size) continue;
      open.pop_back();
      if (places_[v] < 0) places_[v] = order_.size(), order_.push_back(v);
    }
    refit(0, n_ - 1);
  }

  // Moves a child before its parent, together with its other ancestors between the two.
  void reverse(Index child, Index parent) {
    const Index first = places_[parent], last = places_[child];
    std::vector<bool> moves(n_);
    moves[child] = true;
    for (Index place = last; place > first; --place) {
      if (!moves[order_[place]]) continue;
      if (families_.is_required(order_[place], parent)) return;
      for (const Index u : current_[order_[place]]->parents) moves[u] = u != parent;
    }
    std::stable_partition(order_.begin() + first, order_.begin() + last + 1,
                          [&](Index v) { return moves[v]; });
    refit(first, last);
  }

  void try_perturbation() {
    families_.trim(current_);
    shuffle(), descend();
    const double old_total = total();
    const std::vector<Family*> old_families = current_;
    const std::vector<std::int32_t> old_order = order_;
    Index v = random_.below(n_);
    for (Index flips = 1 + random_.below(kMostFlips); flips > 0; --flips) {
      VariableSet near = current_[v]->parents;
      for (Index u = 0; u < n_; ++u)
        if (current_[u]->has(v)) near.push_back(u);
      if (near.empty()) break;
      const Index u = near[random_.below(near.size())];
      places_[u] < places_[v] ? reverse(v, u) : reverse(u, v);
      v = u;
    }
    descend();
    if (total() < old_total - families_.tolerance) restore(old_families, old_order);
  }

  Families families_;
  const Index n_;
  Random random_{0};
  std::vector<Family*> current_;              // of each variable; no move in this order improves it
  std::vector<std::int32_t> order_, places_;  // the variable at each place, and the inverse
  std::vector<std::int32_t> marked_;          // the variables that may have a better place
  std::vector<bool> is_marked_;
  Graph best_;
  double best_score_ = -kInfinity;
  Index n_rounds_ = 0, last_gain_ = 0, first_pass_ = 0;
};

}  // namespace

StructureSearch* new_structure_search(const Factors& variables, const Rows& rows,
                                      const SearchSettings& settings, Threads threads) {
  StructureSearch* search = nullptr;
  serial(threads,
         [&](Worker& worker) { search = new OrderSearch(variables, rows, settings, worker); });
  return search;
}

}  // namespace loglin
