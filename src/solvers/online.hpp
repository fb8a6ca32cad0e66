// What solvers that visit one example at a time have in common.
#pragma once

#include "solvers/solvers.hpp"
#include "support/random.hpp"

namespace loglin {

class OnlineSolver : public Solver {
 public:
  void weights(double* out, Threads threads) override {
    problem_.layout.unpack(current(threads), out, threads);
  }

 protected:
  OnlineSolver(ProblemObjective& objective, Start start, int n_vectors)
      : objective_(objective),
        problem_(objective.problem),
        random_(start.seed),
        packed_(problem_.layout.size, 0.0),
        parts_(n_vectors * problem_.most_parts, 0.0) {
    for (Index i = 0; i < problem_.size(); ++i)
      if (problem_.weight(i) > 0) order_.push_back(i);
  }

  // The solver's answer so far, packed.
  virtual const double* current(Threads threads) = 0;

  // One of the `n_vectors` scratch vectors of parts.
  double* parts(int which) { return &parts_[which * problem_.most_parts]; }

  // Calls visit(cursor, example) for each of `order`.
  template <class Visit>
  void pass(const std::vector<Index>& order, Threads threads, Visit&& visit) {
    serial(threads, [&](Worker& worker) {
      const auto cursor = problem_.open(worker);
      for (std::size_t k = 0; k < order.size(); ++k) {
        problem_.look_ahead(order, k);
        visit(*cursor, order[k]);
      }
    });
  }

  ProblemObjective& objective_;
  const Problem& problem_;
  Random random_;
  std::vector<Index> order_;  // the examples that have any weight
  Buffer<double> packed_;

 private:
  Buffer<double> parts_;
};

// In a dual solver, w = sum_i weight_i F_i' residual_i / (2 l2), which has no room for an
// unpenalised intercept. So the intercept b is penalised for leaving a centre, b = centre + its own
// such sum, and the centre moves to b after each pass. At a fixed point that sum, the gradient in
// b, is zero.
class ProximalIntercept {
 public:
  // The intercept acts as one more attribute. A large one lets the centre arrive in few moves, and
  // a small one leaves the examples less coupled. The floor keeps it moving under a strong penalty.
  ProximalIntercept(const Problem& problem, double l2)
      : problem_(problem),
        centre_(problem.layout.size - problem.n_packed_penalized()),
        rate_{1 / (2 * l2), std::max(0.05 * problem.mean_squared_norm() / (2 * l2),
                                     0.2 / problem.mean_weight())} {}

  // From a change in the residual of an example of this weight, to the change in the weights.
  Step step(double weight) const { return {weight * rate_.weights, weight * rate_.intercepts}; }

  void centre_on(const double* packed) {
    std::copy_n(packed + problem_.n_packed_penalized(), centre_.size(), centre_.begin());
  }

  template <class Real>
  void recentre(Real* packed) {
    Real* intercepts = packed + (centre_.empty() ? 0 : problem_.n_packed_penalized());
    for (std::size_t j = 0; j < centre_.size(); ++j) {
      const double away = intercepts[j] - centre_[j];
      centre_[j] = intercepts[j];
      intercepts[j] += away;
    }
  }

  // The penalty being paid for leaving the centre, which vanishes at the optimum.
  template <class Real>
  double paid(const Real* packed) const {
    const Real* intercepts = packed + (centre_.empty() ? 0 : problem_.n_packed_penalized());
    double total = 0;
    for (std::size_t j = 0; j < centre_.size(); ++j)
      total += (intercepts[j] - centre_[j]) * (intercepts[j] - centre_[j]);
    return total / (2 * rate_.intercepts);
  }

 private:
  const Problem& problem_;
  std::vector<double> centre_;
  const Step rate_;
};

}  // namespace loglin
