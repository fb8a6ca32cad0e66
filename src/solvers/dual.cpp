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
// says when to stop. Steps are not certain to descend; the caller checks the objective. This loses
// to L-BFGS when |F|^2 / l2 is large next to the number of examples.
//
// After Shalev-Shwartz and Zhang (2013), and Le Priol, Piche and Lacoste-Julien (2018).
#include <cmath>

#include "solvers/online.hpp"

namespace loglin {
namespace {

class Dual : public OnlineSolver {
 public:
  Dual(ProblemObjective& objective, Start start)
      : OnlineSolver(objective, start, 4),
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
    const std::vector<Index> visits = schedule();
    const Index n = visits.size(), size = problem_.layout.size;
    if (averages_) mean_.assign(size, 0.0);
    Index done = 0, taken = 0;
    pass(visits, threads, [&](Cursor& cursor, Index i) {
      visit(cursor, i);
      for (++done; averages_ && (kSnapshots + taken + 1) * n <= 2 * kSnapshots * done; ++taken)
        add_scaled(1.0 / kSnapshots, packed_.data(), size, mean_.data());
    });
    ++n_passes_;
    const double gap = std::accumulate(gaps_.begin(), gaps_.end(), 0.0);
    caution_ = gap > last_gap_ ? std::max(0.8 * caution_, 0.25) : caution_;
    last_gap_ = gap;
    return {objective_.value_of(current(threads), threads), gap + intercept_.paid(packed_.data()),
            false};
  }

 private:
  const double* current(Threads threads) override {
    return objective_.resolve({mean_.data() ? mean_.data() : packed_.data(), 1, threshold_},
                              threads);
  }

  // As much work as one even pass. After two of those, most of it goes by the root of the gap over
  // the cost; systematic sampling gives each example its expected visits, rounded up or down.
  std::vector<Index> schedule() {
    double total = 0, budget = 0;
    for (const Index i : order_) total += std::sqrt(gaps_[i] * cost(i)), budget += cost(i);
    random_.shuffle(order_);
    if (n_passes_ < 2 || !(total > 0 && total < kInfinity)) return order_;
    constexpr double kEven = 0.35;
    const double scale = (1 - kEven) * budget / total;
    std::vector<Index> visits;
    double owed = random_.uniform();
    for (const Index i : order_)
      for (owed += kEven + scale * std::sqrt(gaps_[i] / cost(i)); owed >= 1; --owed)
        visits.push_back(i);
    random_.shuffle(visits);
    return visits;
  }

  double cost(Index i) const { return static_cast<double>(problem_.n_parts(i)); }

  void visit(Cursor& cursor, Index i) {
    double *scores = parts(0), *observed = parts(1), *delta = parts(2), *diagonal = parts(3);
    const Index n = problem_.n_parts(i), n_row_parts = problem_.n_row_parts(i);
    const Floats* residual = residual_of(i);
    for (Index k = 0; k < std::min<Index>(n, 2048); k += 16)
      __builtin_prefetch(&residuals_[starts_[i] + k]);
    cursor.score(i, {packed_.data(), 1, threshold_}, true, scores);
    cursor.compare(i, scores, observed, delta);
    cursor.diagonal(i, step_of(i), diagonal);

    Vec distances{}, norms{};
    for (Index k = 0; k < n; k += kLanes) {
      const Vec p = load(delta + k), mu = load(observed + k) - widen(residual[k / kLanes]);
      const Vec square = (mu - p) * (mu - p);
      if (k < n_row_parts) distances += square / (p + abs(mu) + 1e-30);
      norms += square * load(diagonal + k);
      store(delta + k, mu - p);
    }
    const double a = 2 * sum_lanes(distances), q = sum_lanes(norms);
    gaps_[i] = problem_.weight(i) * a / 2;
    if (!(a > 0)) return;
    const double beta = caution_ * a / (a + std::max(coupling(), couplings_[i]) * q);
    move(cursor, i, beta);
    if (exact_ || !(beta * beta * q > 0)) return;

    const bool sampled = ++n_visits_ < 64 || n_visits_ % 16 == 0;
    const bool risky = gaps_[i] > 3 * usual_gap_ || n * problem_.size() > 4 * starts_.back();
    usual_gap_ += 0.003 * (gaps_[i] - usual_gap_);
    if (!sampled && !risky) return;
    couplings_[i] = true_norm(cursor, i) / (beta * beta * q);
    if (sampled)
      usual_coupling_ +=
          std::max(0.01, 1.0 / n_visits_) * (std::log(couplings_[i] + 0.01) - usual_coupling_);
    const double newton = a / (a + couplings_[i] * q);
    if (beta > 1.2 * newton) move(cursor, i, caution_ * newton - beta);
  }

  // Adds beta times the difference that `visit` found to the residual. The weights follow the
  // residual as it is stored, so that rounding never parts the two.
  void move(Cursor& cursor, Index i, double beta) {
    const double* delta = parts(2);
    double* change = parts(1);
    Floats* residual = residual_of(i);
    for (Index k = 0, n = problem_.n_parts(i); k < n; k += kLanes, ++residual) {
      const Vec before = widen(*residual), moved = before + beta * load(delta + k);
      *residual = narrow(abs(moved) > 1e-30 ? moved : Vec{});
      store(change + k, widen(*residual) - before);
    }
    cursor.add(i, change, step_of(i), packed_.data());
  }

  Floats* residual_of(Index i) { return reinterpret_cast<Floats*>(&residuals_[starts_[i]]); }
  Step step_of(Index i) const { return intercept_.step(problem_.weight(i)); }

  // The diagonal misses attributes that rows share, and weights that l1 holds at zero. Scoring an
  // example again after its step shows the true q. That is done for a sample, which sets the usual
  // ratio of the two, and for long examples and large gaps, whose steps are cut back if they
  // overshot.
  double true_norm(Cursor& cursor, Index i) {
    const double *before = parts(0), *change = parts(1);
    double* after = parts(3);
    cursor.score(i, {packed_.data(), 1, threshold_}, true, after);
    Vec norm{};
    for (Index k = 0, n = problem_.n_parts(i); k < n; k += kLanes)
      norm += load(before + k) > -kInfinity
                  ? load(change + k) * (load(after + k) - load(before + k))
                  : Vec{};
    return std::max(sum_lanes(norm), 0.0);
  }

  double coupling() const { return std::exp(usual_coupling_); }

  ProximalIntercept intercept_;
  const double threshold_;
  const bool exact_ = problem_.diagonal_is_exact && !threshold_;  // whether q is
  // Weights that all examples share swing with each visit. Where visits are so dear that the passes
  // will be few, the answer is the mean over the later half of a pass.
  static constexpr Index kSnapshots = 64;
  const bool averages_ = !exact_ && objective_.work() > 1e6 * problem_.size() &&
                         objective_.work() > 16 * kSnapshots* problem_.layout.size;
  Buffer<double> mean_;
  double caution_ = exact_ ? 1 : 0.7;  // shortens steps, the more after a pass that widens the gap
  double last_gap_ = kInfinity;
  std::vector<Index> starts_;      // of each example's residual
  Buffer<float> residuals_;        // labels - mu, which is small where single precision would hurt
  std::vector<double> gaps_;       // as of each example's last visit
  std::vector<double> couplings_;  // an example's true q over its diagonal's, if ever measured
  Index n_passes_ = 0, n_visits_ = 0;
  double usual_gap_ = 0, usual_coupling_ = 0;  // running means; the second of a logarithm
};

}  // namespace

std::unique_ptr<Solver> make_dual(ProblemObjective& objective, Start start) {
  return std::make_unique<Dual>(objective, start);
}

}  // namespace loglin
