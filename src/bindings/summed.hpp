// A likelihood whose sums the caller computes, as a cluster does, for iterative scaling.
#pragma once

#include "solvers/objective.hpp"

namespace loglin {

// `masses` may be a sample of the examples', as long as it holds the largest. `function` gets
// the largest mass of each level, and returns NaN to abandon the call.
class CallbackLikelihood : public Likelihood {
 public:
  using Function = double (*)(void* self, const double* w, Terms terms, const double* bounds,
                              int n_levels, double* out);

  CallbackLikelihood(Index n_weights, Index n_penalized, Penalty penalty, Function function,
                     void* self, std::vector<double> masses, bool negative, bool observed)
      : Likelihood(n_weights, n_penalized, penalty),
        function_(function),
        self_(self),
        masses_(std::move(masses)),
        negative_(negative),
        observed_(observed) {}

  double sum(const double* w, Terms terms, const std::uint8_t* levels, int n_levels, double* out,
             Threads) override {
    std::vector<double> bounds(n_levels);
    for (std::size_t i = 0; levels && i < masses_.size(); ++i)
      bounds[levels[i]] = std::max(bounds[levels[i]], masses_[i]);
    const double value = function_(self_, w, terms, bounds.data(), n_levels, out);
    if (value != value) throw Interrupted();
    return value;
  }

  std::vector<double> masses() const override { return masses_; }
  bool any_negative() const override { return negative_; }
  bool fully_observed() const override { return observed_; }

  double evaluate(const double*, double*, Precision, Threads) override { refuse(); }
  void hessian_vector(const double*, const double*, double*, Threads) override { refuse(); }
  bool hessian(const double*, double*, Threads) override { refuse(); }
  Index work() const override { refuse(); }
  Index n_dual_variables(Precision) const override { refuse(); }

 private:
  [[noreturn]] static void refuse() {
    throw std::logic_error("this serves iterative scaling only");
  }

  Function function_;
  void* self_;
  std::vector<double> masses_;
  bool negative_, observed_;
};

}  // namespace loglin
