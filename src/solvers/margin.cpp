// Dual coordinate descent for  sum_i c_i max_y (mistakes(y) + score(y) - score(gold)) + l2 |w|^2:
// the hinge loss for two classes, Crammer and Singer's for more, and the structured SVM for chains.
//
// Each example keeps a distribution over the few outcomes that have ever beaten its margin, and
//
//   w = sum_i c_i F_i' (gold_i - mean outcome_i) / (2 l2).
//
// A visit moves mass from the worst of them to the best, pair by pair, following the scores through
// the diagonal of F F'. Where that is only approximate, the example is scored again, and the whole
// move is cut back to its exact optimum. So the dual never falls, and the gap to it is certain.
#include <numeric>

#include "solvers/online.hpp"

namespace loglin {
namespace {

class Margin : public OnlineSolver {
 public:
  Margin(ProblemObjective& objective, Start start)
      : OnlineSolver(objective, start, 6),
        unit_(dual_step(problem_, objective.penalty.l2)),
        outcomes_(problem_.size()),
        idle_(problem_.size()) {
    // Weights that are not zero become the centre of the penalty: learning goes on from them.
    blocks_.pack(start.weights, packed_.data(), {1, nullptr});
    centre_.assign(&packed_[blocks_.n_penalized], &packed_[blocks_.size]);
  }

  Progress step(Threads threads) override {
    // The centre of the intercepts' penalty moves to where they are, and they move with it.
    double* intercepts = &packed_[blocks_.n_penalized];
    for (std::size_t j = 0; j < centre_.size(); ++j) {
      const double away = intercepts[j] - centre_[j];
      centre_[j] = intercepts[j];
      intercepts[j] += away;
    }
    random_.shuffle(order_);
    visit_all(order_, threads);
    // Examples that did not move rarely start to, so the others get further turns for the same
    // cost.
    std::vector<Index> busy = order_;
    for (std::size_t n_visits = 0; n_visits < 2 * order_.size(); n_visits += busy.size()) {
      busy.erase(std::remove_if(busy.begin(), busy.end(), [&](Index i) { return idle_[i]; }),
                 busy.end());
      if (busy.empty()) break;
      random_.shuffle(busy);
      visit_all(busy, threads);
    }
    return measure_gap(threads);
  }

 private:
  struct Outcome {
    std::vector<std::pair<Index, double>> parts;  // those that are not zero
    double mistakes, mass;
    double old_mass = 0;

    double score(const double* scores) const {
      double total = mistakes;
      for (const auto& [k, count] : parts) total += count * scores[k];
      return total;
    }
    void add(double scale, double* to) const {
      for (const auto& [k, count] : parts) to[k] += scale * count;
    }
  };

  static Outcome outcome(const double* parts, Index n, Index mistakes, double mass) {
    Outcome made{{}, static_cast<double>(mistakes), mass};
    for (Index k = 0; k < n; k += kLanes) {
      if (!any(load(parts + k) != 0)) continue;
      for (Index j = k; j < k + kLanes; ++j)
        if (parts[j] != 0) made.parts.emplace_back(j, parts[j]);
    }
    return made;
  }

  const double* current(Threads) override { return packed_.data(); }

  // An example's outcomes lie behind three pointers, which are followed some visits early.
  void visit_all(const std::vector<Index>& order, Threads threads) {
    std::size_t k = 0;
    pass(order, threads, [&](Workspace<double>& workspace, Index i) {
      if (++k + 6 < order.size()) {
        prefetch(&outcomes_[order[k + 6]]);
        const auto* known = reinterpret_cast<const char*>(outcomes_[order[k + 3]].data());
        if (known) prefetch(known), prefetch(known + 64);
        for (const Outcome& each : outcomes_[order[k]]) prefetch(each.parts.data());
      }
      idle_[i] = !visit(workspace, i);
    });
  }

  // Adds the example's most violated outcome to its outcomes, unless it is there.
  void add_most_violated(Workspace<double>& workspace, Index i, const double* scores) {
    std::vector<Outcome>& known = outcomes_[i];
    double* best = parts(1);
    const Index mistakes = workspace.decode(i, scores, 1, best);
    if (known.empty() && mistakes == 0) return;
    Outcome violated = outcome(best, problem_.n_parts(i), mistakes, 0);
    if (known.empty()) {
      workspace.gold_counts(i, best);
      known.push_back(outcome(best, problem_.n_parts(i), 0, 1));
    }
    const auto same = [&](const Outcome& other) { return other.parts == violated.parts; };
    if (std::none_of(known.begin(), known.end(), same)) known.push_back(std::move(violated));
  }

  // Moves mass between one pair, in `scores` and `change` too. Returns the gain, to first order.
  double move_mass(std::vector<Outcome>& known, double* scores, const double* diagonal,
                   double* change) {
    Outcome *best = nullptr, *worst = nullptr;
    double highest = -kInfinity, lowest = kInfinity;
    for (Outcome& each : known) {
      const double score = each.score(scores);
      if (score > highest) highest = score, best = &each;
      if (each.mass > 0 && score < lowest) lowest = score, worst = &each;
    }
    if (!best || !worst || highest - lowest < 1e-12) return 0;
    double* difference = parts(5);  // all zero between calls
    worst->add(1, difference);
    best->add(-1, difference);
    double q = 0;
    for (const auto& [k, count] : worst->parts) q += count * difference[k] * diagonal[k];
    for (const auto& [k, count] : best->parts) q -= count * difference[k] * diagonal[k];
    const double moved = q > 0 ? std::min(worst->mass, (highest - lowest) / q) : worst->mass;
    worst->mass -= moved;
    best->mass += moved;
    for (const Outcome* each : {worst, best}) {
      for (const auto& part : each->parts) {
        const Index k = part.first;
        change[k] += moved * difference[k];
        scores[k] += moved * difference[k] * diagonal[k];
        difference[k] = 0;
      }
    }
    return moved * (highest - lowest);
  }

  // Whether the example moved.
  bool visit(Workspace<double>& workspace, Index i) {
    double *scores = parts(0), *model = parts(2), *diagonal = parts(3), *change = parts(4);
    const Index n = problem_.n_parts(i);
    const Step step = {problem_.weight(i) * unit_.weights, problem_.weight(i) * unit_.intercepts};
    std::vector<Outcome>& known = outcomes_[i];
    workspace.score(i, {packed_.data()}, true, scores);
    add_most_violated(workspace, i, scores);
    if (known.empty()) return false;
    for (Outcome& each : known) each.old_mass = each.mass;
    workspace.diagonal(i, step, diagonal);
    std::copy_n(scores, n, model);
    std::fill_n(change, n, 0.0);
    const double first_gain = move_mass(known, model, diagonal, change);
    for (int round = 0; round < 16 && first_gain > 0; ++round) {
      if (problem_.diagonal_is_exact) add_most_violated(workspace, i, model);
      if (move_mass(known, model, diagonal, change) < 0.01 * first_gain) break;
    }
    if (first_gain > 0) workspace.add(i, change, step, packed_.data());
    if (first_gain > 0 && !problem_.diagonal_is_exact) {
      workspace.score(i, {packed_.data()}, true, model);
      double slope = 0, slope_after = 0;
      for (const Outcome& each : known) {
        slope += (each.mass - each.old_mass) * each.score(scores);
        slope_after += (each.mass - each.old_mass) * each.score(model);
      }
      if (slope_after < 0) {
        const double back = slope > 0 ? slope_after / (slope_after - slope) : 1;
        workspace.add(i, change, {-back * step.weights, -back * step.intercepts}, packed_.data());
        for (Outcome& each : known) each.mass -= back * (each.mass - each.old_mass);
      }
    }
    const auto empty = [](const Outcome& each) { return each.mass <= 0; };
    known.erase(std::remove_if(known.begin(), known.end(), empty), known.end());
    if (known.size() == 1 && known[0].mistakes == 0) known.clear();
    return first_gain > 0;
  }

  // An example's gap is the score of its most violated outcome minus the mean score of its
  // outcomes.
  Progress measure_gap(Threads threads) {
    threads = threads.for_work(objective_.work());
    std::vector<double> gaps(threads.count);
    const double value = objective_.for_shares(
        blocks_, threads,
        [&](Workspace<double>& workspace, Index first, Index last, Worker& worker) {
          Buffer<double> scores(problem_.most_parts, 0.0), chosen(problem_.most_parts, 0.0);
          double loss = 0, gap = 0;
          for (Index i = first; i < last; ++i) {
            const Index n = problem_.n_parts(i);
            if (problem_.weight(i) == 0) continue;
            workspace.score(i, {packed_.data()}, true, scores.data());
            const Index mistakes = workspace.decode(i, scores.data(), 1, chosen.data());
            const double top = outcome(chosen.data(), n, mistakes, 0).score(scores.data());
            workspace.gold_counts(i, chosen.data());
            const double gold = outcome(chosen.data(), n, 0, 0).score(scores.data());
            double mean = outcomes_[i].empty() ? gold : 0;
            for (const Outcome& each : outcomes_[i]) mean += each.mass * each.score(scores.data());
            loss += problem_.weight(i) * (top - gold);
            gap += problem_.weight(i) * (top - mean);
          }
          gaps[worker.index] = gap;
          return loss + objective_.penalty_of(packed_.data(), blocks_.n_penalized, worker);
        });
    double gap = std::accumulate(gaps.begin(), gaps.end(), 0.0);
    for (std::size_t j = 0; j < centre_.size(); ++j)
      gap += std::pow(packed_[blocks_.n_penalized + j] - centre_[j], 2) / (2 * unit_.intercepts);
    return {value, gap, false};
  }

  const Step unit_;
  std::vector<double> centre_;
  std::vector<std::vector<Outcome>> outcomes_;  // none while all the mass is on the gold outcome
  std::vector<char> idle_;
};

}  // namespace

std::unique_ptr<Solver> make_margin(ProblemObjective& objective, Start start) {
  return std::make_unique<Margin>(objective, start);
}

}  // namespace loglin
