// What solvers that visit one example at a time have in common.
#pragma once

#include "solvers/solvers.hpp"
#include "support/random.hpp"

namespace loglin {

template <class Real>
class OnlineSolver : public Solver {
 public:
  void weights(double* out, Threads threads) override {
    blocks_.unpack(current(threads), out, threads);
  }

 protected:
  static constexpr Precision kPrecision =
      sizeof(Real) == 4 ? Precision::kSingle : Precision::kDouble;

  // It keeps `n_vectors` scratch vectors over the parts of an example.
  OnlineSolver(ProblemObjective& objective, Start start, int n_vectors)
      : objective_(objective),
        problem_(objective.problem),
        blocks_(problem_.blocks<Real>(Access::kByExample)),
        random_(start.seed),
        packed_(blocks_.zeros()) {
    for (Index i = 0; i < problem_.size(); ++i) {
      if (problem_.weight(i) > 0) order_.push_back(i);
      most_parts_ = std::max(most_parts_, problem_.n_parts(i, kPrecision));
    }
    parts_.assign(n_vectors * most_parts_, 0);
  }

  // The solver's answer so far, packed.
  virtual const Real* current(Threads threads) = 0;

  Real* parts(int which) { return &parts_[which * most_parts_]; }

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
  const FeatureBlocks<Real>& blocks_;
  Random random_;
  std::vector<Index> order_;  // the examples that have any weight
  Buffer<Real> packed_;

 private:
  Index most_parts_ = 0;
  Buffer<Real> parts_;
};

// In a dual solver, w = sum_i weight_i F_i' residual_i / (2 l2), which has no room for an
// unpenalised intercept. So the intercept b is penalised for leaving a centre, b = centre + such a
// sum, and the centre moves to b after each pass (the proximal point method). At a fixed point that
// sum, which is the gradient in b, is zero.
class ProximalIntercept {
 public:
  // The intercept acts as one more attribute. A large one lets the centre arrive in few moves, and
  // a small one leaves the examples less coupled. The floor keeps it moving under a strong penalty.
  template <class Real>
  ProximalIntercept(const Problem& problem, const FeatureBlocks<Real>& blocks, double l2)
      : start_(blocks.n_penalized),
        centre_(blocks.size - start_),
        rate_{1 / (2 * l2), std::max(0.05 * problem.mean_squared_norm() / (2 * l2),
                                     0.2 / problem.mean_weight())} {}

  // The factor from a change in the residual of an example of this weight to that in the weights.
  Step step(double weight) const { return {weight * rate_.weights, weight * rate_.intercepts}; }

  void centre_on(const double* packed) {
    std::copy_n(packed + start_, centre_.size(), centre_.begin());
  }

  template <class Real>
  void recentre(Real* packed) {
    for (std::size_t j = 0; j < centre_.size(); ++j)
      packed[start_ + j] += packed[start_ + j] - std::exchange(centre_[j], packed[start_ + j]);
  }

  // The penalty for having left the centre, which vanishes at the optimum.
  template <class Real>
  double penalty(const Real* packed) const {
    double total = 0;
    for (std::size_t j = 0; j < centre_.size(); ++j)
      total += (packed[start_ + j] - centre_[j]) * (packed[start_ + j] - centre_[j]);
    return total / (2 * rate_.intercepts);
  }

 private:
  const Index start_;  // of the intercepts in packed vectors
  std::vector<double> centre_;
  const Step rate_;
};

}  // namespace loglin
