// The averaged perceptron (Collins, 2002): add the gold outcome's features, and take away those of
// the best outcome, wherever the two differ.
//
// An update at visit t is missing from the t weight vectors before it. So the mean over n visits is
// w - sum t * update / n, and keeping that sum costs one more sparse addition an update.
#include "solvers/online.hpp"

namespace loglin {
namespace {

class Perceptron : public OnlineSolver {
 public:
  Perceptron(ProblemObjective& objective, Start start)
      : OnlineSolver(objective, start, 3), missed_(blocks_.zeros(Interruptible::threads())) {
    blocks_.pack(start.weights, packed_.data(), {1, nullptr});
  }

  // The objective is the summed weight of the examples that were wrong in this pass.
  Progress step(Threads threads) override {
    double wrong = 0;
    random_.shuffle(order_);
    pass(order_, threads, [&](Workspace<double>& workspace, Index i) {
      double *scores = parts(0), *gold = parts(1), *best = parts(2);
      workspace.score(i, {packed_.data()}, true, scores);
      if (workspace.decode(i, scores, 0, best)) {
        const double weight = problem_.weight(i);
        workspace.gold_counts(i, gold);
        add_scaled(-1, best, problem_.n_parts(i), gold);
        workspace.add(i, gold, {weight, weight}, packed_.data());
        workspace.add(i, gold, {weight * n_visits_, weight * n_visits_}, missed_.data());
        wrong += weight;
      }
      ++n_visits_;
    });
    return {wrong, kUnknown, false};
  }

  void finish() override {
    write_mean(packed_.data());
    missed_ = {}, mean_ = {};
  }

 private:
  const double* current(Threads) override {
    return missed_.data() ? write_mean(mean_.reserve(blocks_.size)) : packed_.data();
  }

  const double* write_mean(double* mean) const {
    for (Index k = 0; k < blocks_.size; ++k)
      mean[k] = packed_[k] - missed_[k] / std::max(n_visits_, 1.0);
    return mean;
  }

  Buffer<double> missed_, mean_;
  double n_visits_ = 0;
};

}  // namespace

std::unique_ptr<Solver> make_perceptron(ProblemObjective& objective, Start start) {
  return std::make_unique<Perceptron>(objective, start);
}

}  // namespace loglin
