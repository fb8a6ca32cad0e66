// A Problem as an Objective: this adds the penalties, the threads and the reduction.
//
// Each thread sums a fixed share of the examples into its own vector, and the vectors are added in
// order, so one thread count always gives the same bits.
#pragma once

#include "problems/problem.hpp"
#include "solvers/objective.hpp"
#include "support/interrupts.hpp"

namespace loglin {

class ProblemObjective : public Likelihood {
 public:
  ProblemObjective(std::unique_ptr<Problem> owned, Penalty penalty)
      : Likelihood(owned->n_weights(false), owned->n_weights(true), penalty),
        problem(*owned),
        owned_(std::move(owned)) {}

  double evaluate(const double* w, double* gradient, Precision precision, Threads threads) override;
  double sum(const double* w, Terms terms, const std::uint8_t* levels, int n_levels, double* out,
             Threads threads) override;
  void hessian_vector(const double* w, const double* v, double* out, Threads threads) override;
  bool hessian(const double* w, double* out, Threads threads) override;
  std::vector<double> masses() const override;
  bool supports_single() const override;
  bool any_negative() const override { return problem.any_negative(); }
  bool fully_observed() const override { return problem.fully_observed; }
  Index work() const override { return problem.work.back(); }
  Index n_dual_variables(Precision precision) const override;

  // Returns the problem's blocks. Ctrl-C can stop their arranging.
  template <class Real>
  const FeatureBlocks<Real>& blocks(Access access, Threads threads) const {
    return Interruptible::run(threads, [&]() -> auto& { return problem.blocks<Real>(access); });
  }

  // The value at weights that are packed for access by example.
  double value_of(const double* packed, Threads threads) const;

  // This worker's share of the penalty on n weights.
  double penalty_of(const double* weights, Index n, const Worker& worker) const;

  // Sums visit(workspace, first, last, worker) over the threads' shares of the examples.
  template <class Real, class Visit>
  double for_shares(const FeatureBlocks<Real>& blocks, Threads threads, Visit&& visit) const {
    return parallel_sum(threads, [&](Worker& worker) {
      const auto [first, last] = worker.share(problem.work.data(), problem.size());
      return visit(*problem.open(blocks, worker), first, last, worker);
    });
  }

  const Problem& problem;

 private:
  // Packed vectors that are kept between calls.
  template <class Real>
  struct Vectors {
    Buffer<Real> weights;            // for whole passes
    std::vector<Buffer<Real>> sums;  // one for each thread
  };

  template <class Real>
  double sum_into(const double* w, Terms terms, const std::uint8_t* levels, int n_levels,
                  bool penalized, double* out, Threads threads);
  template <class Real>
  const Real* pack(const FeatureBlocks<Real>& blocks, const double* w, Buffer<Real>& packed,
                   Threads threads) const;
  template <class Real>
  Threads threads_for_sums(Threads threads, double work, Index size);
  template <class Real>
  void reduce(const FeatureBlocks<Real>& blocks, int n_sums, Index start, const double* w,
              double* out, Threads threads) const;

  std::unique_ptr<Problem> owned_;
  mutable std::optional<bool> supports_single_;
  std::tuple<Vectors<double>, Vectors<float>> vectors_;
  Buffer<double> weights_, direction_;  // packed for access by example
};

}  // namespace loglin
