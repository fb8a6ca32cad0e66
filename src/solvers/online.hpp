// What solvers that visit one example at a time have in common.
#pragma once

#include "solvers/solvers.hpp"
#include "support/random.hpp"

namespace loglin {

class OnlineSolver : public Solver {
 public:
  void weights(double* out, Threads threads) override {
    blocks_.unpack(current(threads), out, threads);
  }

 protected:
  // It keeps `n_vectors` scratch vectors over the parts of an example.
  OnlineSolver(ProblemObjective& objective, Start start, int n_vectors)
      : objective_(objective),
        problem_(objective.problem),
        blocks_(problem_.blocks<double>(Access::kByExample)),
        random_(start.seed),
        packed_(blocks_.zeros(Interruptible::threads())),
        parts_(n_vectors * problem_.most_parts, 0.0) {
    for (Index i = 0; i < problem_.size(); ++i)
      if (problem_.weight(i) > 0) order_.push_back(i);
  }

  // The solver's answer so far, packed.
  virtual const double* current(Threads threads) = 0;

  double* parts(int which) { return &parts_[which * problem_.most_parts]; }

  // Calls visit(workspace, example) for each example of `order`.
  template <class Visit>
  void pass(const std::vector<Index>& order, Threads threads, Visit&& visit) {
    serial(threads, [&](Worker& worker) {
      const auto workspace = problem_.open(blocks_, worker);
      for (std::size_t k = 0; k < order.size(); ++k) {
        workspace->prefetch(order, k);
        visit(*workspace, order[k]);
      }
    });
  }

  ProblemObjective& objective_;
  const Problem& problem_;
  const FeatureBlocks<double>& blocks_;
  Random random_;
  std::vector<Index> order_;  // the examples that have any weight
  Buffer<double> packed_;

 private:
  Buffer<double> parts_;
};

// Returns the factors from a change in the residual of an example of weight 1 to that in the
// weights of a dual solver, which are w = sum_i weight_i F_i' residual_i / (2 l2).
//
// That has no room for an unpenalised intercept b. So b is penalised for leaving a centre, which
// follows it (the proximal point method), and it acts as one more attribute. A large one lets the
// centre arrive in few moves, and a small one leaves the examples less coupled. The floor keeps it
// moving under a strong penalty.
inline Step dual_step(const Problem& problem, double l2) {
  return {1 / (2 * l2),
          std::max(0.05 * problem.mean_squared_norm() / (2 * l2), 0.2 / problem.mean_weight())};
}

}  // namespace loglin
