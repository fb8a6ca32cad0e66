// Stochastic gradient descent on  sum_i c_i loss_i + l1 |w|_1 + l2 |w|^2,  one example a step.
//
// The weights are scale * shrink(v, threshold). Each step's share of the l2 penalty only lowers the
// scale, and its share of l1 only raises the threshold, so a step costs no more than its example's
// features, and l1 gives exact zeros. The rate falls as 1 / t (Bottou, 2012), and further after a
// pass that fails to descend, which is all that lowers it when l2 is 0.
#include <cmath>

#include "solvers/online.hpp"

namespace loglin {
namespace {

class Sgd : public OnlineSolver {
 public:
  Sgd(ProblemObjective& objective, Start start) : OnlineSolver(objective, start, 3) {
    blocks_.pack(start.weights, packed_.data(), {1, nullptr});
    double total = 0;
    for (const Index i : order_) total += problem_.weight(i);
    const double n = std::max<double>(order_.size(), 1);
    share_ = 1 / (n + start.examples_seen);
    // A softmax has curvature of at most |x|^2 / 2 in each column of a label. Later batches take
    // shorter steps.
    const double norm =
        problem_.mean_squared_norm() * problem_.most_columns() + problem_.has_intercepts();
    rate_ = 2 * n / (total * norm) / std::sqrt(1 + start.examples_seen / 1e4);
  }

  Progress step(Threads threads) override {
    const Penalty penalty = objective_.penalty;
    random_.shuffle(order_);
    pass(order_, threads, [&](Workspace<double>& workspace, Index i) {
      double *scores = parts(0), *observed = parts(1), *expected = parts(2);
      workspace.score(i, {packed_.data(), scale_, threshold_}, true, scores);
      workspace.expectations(i, scores, observed, expected);
      add_scaled(-1, expected, problem_.n_parts(i), observed);
      // An example far heavier or longer than the others must not throw the weights away.
      double norm = problem_.has_intercepts();
      for (Index r = problem_.first_row(i); r < problem_.first_row(i + 1); ++r)
        norm = std::max(norm, problem_.squared_norm(r) + problem_.has_intercepts());
      const double step = std::min(rate_ * problem_.weight(i), 8 / (norm + 1e-300));
      workspace.add(i, observed, {step / scale_, step}, packed_.data());
      threshold_ += rate_ * share_ * penalty.l1 / scale_;
      const double decay = 1 / (1 + 2 * penalty.l2 * share_ * rate_);
      scale_ *= decay;
      rate_ *= decay;
    });
    const double value = objective_.value_of(current(threads), threads);
    if (!values_.empty() && !(value < values_.back())) rate_ *= 1 - 2 / (3.0 + values_.size());
    values_.push_back(value);
    // An error that falls as 1 / t has as far to go as it came in the second half of the passes.
    const auto [low, high] =
        std::minmax_element(values_.begin() + values_.size() / 2, values_.end());
    return {value, values_.size() < 8 ? kInfinity : 2 * (*high - *low), false};
  }

 private:
  const double* current(Threads threads) override {
    if (scale_ == 1 && threshold_ == 0) return packed_.data();
    const Index n = blocks_.n_penalized;
    double* out = resolved_.reserve(blocks_.size);
    parallel(threads.for_work(2.0 * n), [&](Worker& worker) {
      for (auto [k, last] = worker.share(n); k < last; ++k)
        out[k] = scale_ * (packed_[k] - std::max(std::min(packed_[k], threshold_), -threshold_));
    });
    std::copy(packed_.data() + n, packed_.data() + blocks_.size, out + n);
    return out;
  }

  Buffer<double> resolved_;  // the weights themselves
  double share_;             // of the penalty, for one example
  double rate_, scale_ = 1, threshold_ = 0;
  std::vector<double> values_;  // after each pass
};

}  // namespace

std::unique_ptr<Solver> make_sgd(ProblemObjective& objective, Start start) {
  return std::make_unique<Sgd>(objective, start);
}

}  // namespace loglin
