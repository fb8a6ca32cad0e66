// A Problem as an Objective: the penalties, the threads and the reduction.
//
// Each thread sums a fixed share of the examples into its own vector, and the vectors are added in
// order, so one thread count always gives the same bits.
#pragma once

#include "problems/single.hpp"
#include "solvers/objective.hpp"

namespace loglin {

class ProblemObjective : public Likelihood {
 public:
  ProblemObjective(std::unique_ptr<Problem> owned, Penalty penalty)
      : Likelihood(owned->layout.pairs.size(), owned->n_penalized(), penalty),
        problem(*owned),
        owned_(std::move(owned)) {}

  double evaluate(const double* w, double* gradient, Threads threads) override;
  bool use_single(bool wanted) override;
  bool in_single() const { return in_single_; }
  double sum(const double* w, Terms terms, const std::uint8_t* levels, int n_levels, double* out,
             Threads threads) override;
  void hessian_vector(const double* w, const double* v, double* out, Threads threads) override;
  bool hessian(const double* w, double* out, Threads threads) override;
  std::vector<double> masses() const override;
  bool any_negative() const override;
  bool fully_observed() const override { return problem.fully_observed; }
  Index work() const override { return problem.work.back(); }
  Index n_parts() const override;

  // For online solvers, which keep packed weights: the plain weights, their value and their
  // penalty.
  const double* resolve(Weights w, Threads threads);
  double value_of(const double* packed, Threads threads);
  double penalty_of(const double* packed, const Worker& worker) const {
    return penalty_of(packed, problem.n_packed_penalized(), worker);
  }

  // Sums visit(cursor, first, last, worker) over the threads' shares of the examples.
  template <class Visit>
  double for_shares(Threads threads, Visit&& visit) const {
    return parallel_sum(threads, [&](Worker& worker) {
      const auto [first, last] = worker.share(problem.work.data(), problem.size());
      return visit(*problem.open(worker), first, last, worker);
    });
  }

  const Problem& problem;

 private:
  double penalty_of(const double* weights, Index n, const Worker& worker) const;
  const double* pack(const double* w, Buffer<double>& packed, Threads threads) const;
  const Groups* groups(Threads threads);
  double evaluate_single(const double* w, double* gradient, Threads threads);
  Threads prepare_sums(Threads threads, double work, Index size);
  template <class Real>
  void reduce(const Layout& layout, const std::vector<Buffer<Real>>& sums, int n_sums, Index start,
              const double* w, double* out, Threads threads) const;
  double sum_into(const double* w, Terms terms, const std::uint8_t* levels, int n_levels,
                  bool penalized, double* out, Threads threads);

  std::unique_ptr<Problem> owned_;
  std::unique_ptr<Groups> groups_;
  bool sought_groups_ = false;
  std::optional<GroupedDesign<double>> grouped_;
  std::optional<SinglePass> single_;
  bool in_single_ = false;
  Buffer<double> packed_, direction_;
  std::vector<Buffer<double>> sums_;  // one for each thread
  std::vector<Buffer<float>> single_sums_;
};

}  // namespace loglin
