// Stochastic dual coordinate passes for  sum_i c_i loss_i(F_i w) + l1 |w|_1 + l2 |w|^2.
//
// Each example keeps a mixture mu of its past marginals, starting at its labels, and
//
//   w = shrink(sum_i c_i F_i' (labels_i - mu_i) / (2 l2), l1 / (2 l2)).
//
// A visit finds the marginals p, and moves mu by beta (p - mu), with the Newton step of the dual:
//
//   beta = a / (a + q),   a = sum (p - mu)^2 / ((p + mu) / 2),   q = c |F' (p - mu)|^2 / (2 l2).
//
// a / 2 estimates the example's share of the duality gap, so examples are drawn by it, and its sum
// says when to stop. Steps are not certain to descend; the caller checks the objective. This loses to
// L-BFGS when |F|^2 / l2 is large next to the number of examples.
//
// After Shalev-Shwartz and Zhang (2013), and Le Priol, Piche and Lacoste-Julien (2018).
#include <cmath>

#include "solvers/online.hpp"

namespace loglin {
namespace {

class Dual : public OnlineSolver {
 public:
  Dual(ProblemObjective& objective, Start start)
      : OnlineSolver(objective, start, 5),
        intercept_(problem_, objective.penalty.l2),
        threshold_(objective.penalty.l1 / (2 * objective.penalty.l2)),
        starts_(problem_.size() + 1),
        gaps_(problem_.size()),
 couplings_(problem_.size()) {
    for (Index i = 0; i < problem_.size(); ++i) starts_[i + 1] = starts_[i] + problem_.n_parts(i);
    residuals_.assign(starts_.back(), 0.0f);
  }

  Progress step(Threads threads) override {
    intercept_.recentre(packed_.data());
    pass(schedule(), threads, [&](Cursor& cursor, Index i) { visit(cursor, i); });
    ++n_passes_;
    const double gap = std::accumulate(gaps_.begin(), gaps_.end(), 0.0);
    caution_ = gap > last_gap_ ? std::max(0.8 * caution_, 0.25) : caution_;
    last_gap_ = gap;
    large_gap_ = 8 * gap / static_cast<double>(order_.size());
    return {objective_.value_of(current(threads), threads), gap + intercept_.paid(packed_.data()), false};
  }

 private:
  const double* current(Threads threads) override {
    return objective_.resolve({packed_.data(), 1, threshold_}, threads);
  }

  // As many visits as there are examples. After two even passes most go by the root of the gap;
  // systematic sampling gives each example its expected number, rounded up or down.
  std::vector<Index> schedule() {
    double total = 0;
    for (const Index i : order_) total += std::sqrt(gaps_[i]);
    std::vector<Index> visits;
    if (n_passes_ < 2 || !(total > 0 && total < kInfinity)) {
      visits = order_;
    } else {
      const double even = 0.35;
      const double scale = (1 - even) * static_cast<double>(order_.size()) / total;
      random_.shuffle(order_);
      double owed = random_.uniform();
      for (const Index i : order_)
        for (owed += even + scale * std::sqrt(gaps_[i]); owed >= 1; --owed) visits.push_back(i);
    }
    random_.shuffle(visits);
    return visits;
  }

  void visit(Cursor& cursor, Index i) {
    double *scores = parts(0), *observed = parts(1), *change = parts(2), *diagonal = parts(3);
    const Index n = problem_.n_parts(i), n_row_parts = problem_.n_row_parts(i);
    const double weight = problem_.weight(i);
    const Step step{weight * intercept_.rate.weights, weight * intercept_.rate.intercepts};
    const Weights w{packed_.data(), 1, threshold_};
    auto* residual = reinterpret_cast<Floats*>(&residuals_[starts_[i]]);
    for (Index k = 0; k < std::min<Index>(n, 2048); k += 16)
      __builtin_prefetch(&residuals_[starts_[i] + k]);
    cursor.score(i, w, true, scores);
    cursor.compare(i, scores, observed, change);
    cursor.diagonal(i, step, diagonal);

    Vec distances{}, norms{};
    for (Index k = 0; k < n; k += kLanes) {
      const Vec p = load(change + k), mu = load(observed + k) - widen(residual[k / kLanes]);
      const Vec delta = mu - p;  // the change of the residual
      if (k < n_row_parts) distances += delta * delta / (p + abs(mu) + 1e-30);
      norms += delta * delta * load(diagonal + k);
      store(change + k, delta);
    }
    const double a = 2 * sum_lanes(distances), q = sum_lanes(norms);
    gaps_[i] = weight * a / 2;
    if (!(a > 0)) return;
    const double beta = caution_ * a / (a + std::max(coupling(), couplings_[i]) * q);

    // The weights follow the residual as it is stored, so that rounding never parts the two.
    for (Index k = 0; k < n; k += kLanes) {
      const Vec before = widen(residual[k / kLanes]), moved = before + beta * load(change + k);
      residual[k / kLanes] = narrow(abs(moved) > 1e-30 ? moved : Vec{});
      store(change + k, widen(residual[k / kLanes]) - before);
    }
    cursor.add(i, change, step, packed_.data());
    if (exact_) return;
    const bool sampled = ++n_visits_ < 64 || n_visits_ % 16 == 0;
    if (!sampled && !(gaps_[i] > large_gap_)) return;
    const double actual = true_norm(cursor, i, w), predicted = beta * beta * q;
    if (predicted > 0) couplings_[i] = actual / predicted;
    if (!sampled) return;
    actual_ = 0.99 * actual_ + actual;
    predicted_ = 0.99 * predicted_ + predicted;
  }

  // The diagonal misses attributes that rows share, and weights that l1 holds at zero. Scoring an
  // example again after its step shows the true q. That is done for a sample, and for examples with
  // large gaps, which is how those show whose steps overshoot.
  double true_norm(Cursor& cursor, Index i, Weights w) {
    const double *before = parts(0), *change = parts(2);
    double* after = parts(4);
    cursor.score(i, w, true, after);
    double actual = 0;
    for (Index k = 0; k < problem_.n_parts(i); ++k)
      if (before[k] > -kInfinity) actual += change[k] * (after[k] - before[k]);
    return std::max(actual, 0.0);
  }

  double coupling() const { return predicted_ > 0 ? std::max(actual_ / predicted_, 0.1) : 1; }

  ProximalIntercept intercept_;
  const double threshold_;
  const bool exact_ = problem_.diagonal_is_exact && !threshold_;  // whether q is
  double caution_ = exact_ ? 1 : 0.7;  // shortens steps, the more after a pass that widens the gap
  double last_gap_ = kInfinity;
  std::vector<Index> starts_;  // of each example's residual
  Buffer<float> residuals_;    // labels - mu, which is small where single precision would hurt
  std::vector<double> gaps_;   // as of each example's last visit
  std::vector<double> couplings_;  // an example's true q over its diagonal's, if ever measured
  double large_gap_ = kInfinity;
  Index n_passes_ = 0, n_visits_ = 0;
  double actual_ = 0, predicted_ = 0;
};

}  // namespace

std::unique_ptr<Solver> make_dual(ProblemObjective& objective, Start start) {
  return std::make_unique<Dual>(objective, start);
}

}  // namespace loglin
