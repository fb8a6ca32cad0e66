// Stochastic dual coordinate ascent (SDCA) for  sum_i c_i loss_i(F_i w) + l1 |w|_1 + l2 |w|^2.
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
// In single precision, rounding lets the weights drift from the sum that they stand for. That moves
// the objective by l2 times the square of the drift, far below any tolerance that floats serve.
//
// After Shalev-Shwartz and Zhang (2013), and Le Priol, Piche and Lacoste-Julien (2018).
#include <cmath>
#include <numeric>

#include "solvers/online.hpp"

namespace loglin {
namespace {

template <class Real>
class Sdca : public OnlineSolver<Real> {
  using Base = OnlineSolver<Real>;
  using Base::blocks_, Base::order_, Base::packed_, Base::parts, Base::problem_, Base::random_;

 public:
  Sdca(ProblemObjective& objective, Start start)
      : Base(objective, start, 4),
        penalty_(objective.penalty),
        intercept_(problem_, blocks_, penalty_.l2),
        threshold_(static_cast<Real>(penalty_.l1 / (2 * penalty_.l2))),
        starts_(problem_.size() + 1),
        gaps_(problem_.size()),
        couplings_(problem_.size()) {
    for (Index i = 0; i < problem_.size(); ++i)
      starts_[i + 1] = starts_[i] + problem_.n_parts(i, Base::kPrecision);
    Interruptible::fill(residuals_, starts_.back(), 0.0f);
    Interruptible::fill(answer_, blocks_.size, Real{});
    begin_epoch();
  }

  // While other threads find the objective of an epoch, the first goes on with the next. Where it
  // pauses changes nothing.
  Progress step(Threads threads) override {
    serial(threads, [&](Worker& worker) { visit_while(worker, [] { return true; }); });
    const double gap = std::accumulate(gaps_.begin(), gaps_.end(), 0.0);
    const double remaining = gap + intercept_.penalty(packed_.data());
    damping_ = gap > last_gap_ ? std::max(0.8 * damping_, 0.25) : damping_;
    last_gap_ = gap;
    const double penalty = take_answer();
    ++n_epochs_;
    begin_epoch();

    threads = threads.for_work(problem_.work.back() / 2.0);
    const int n_helpers = std::max(threads.count - 1, 1);
    std::atomic<int> busy{n_helpers};
    const double loss = parallel_sum(threads, [&](Worker& worker) {
      const int k = worker.index - (threads.count - n_helpers);
      if (k < 0) return visit_while(worker, [&] { return busy > 0; }), 0.0;
      const auto cut = [&](int part) {
        return Worker::cut(problem_.work.data(), problem_.size(), part, n_helpers);
      };
      const double share =
          problem_.open(blocks_, worker)->accumulate(cut(k), cut(k + 1), answer_.data(), nullptr);
      return --busy, share;
    });
    return {loss + penalty, remaining, false};
  }

 private:
  using Lanes = Wide<Real>;
  static constexpr Index kWidth = kWide<Real>;

  const Real* current(Threads) override { return answer_.data(); }

  void begin_epoch() {
    intercept_.recentre(packed_.data());
    visits_ = schedule();
    n_done_ = n_snapshots_ = 0;
    if (averages_) mean_.assign(blocks_.size, 0);
  }

  template <class Condition>
  void visit_while(Worker& worker, Condition&& wanted) {
    const auto workspace = problem_.open(blocks_, worker);
    for (const Index n = visits_.size(); n_done_ < n && wanted();) {
      workspace->prefetch(visits_, n_done_);
      visit(*workspace, visits_[n_done_++]);
      for (; averages_ && (kSnapshots + n_snapshots_ + 1) * n <= 2 * kSnapshots * n_done_;
           ++n_snapshots_)
        for (Index k = 0; k < blocks_.size; ++k) mean_[k] += packed_[k] / kSnapshots;
    }
  }

  // Copies the weights that the epoch has led to, and returns their penalty.
  double take_answer() {
    const Real* from = averages_ ? mean_.data() : packed_.data();
    const Index n = blocks_.n_penalized;
    Real* to = answer_.data();
    for (Index k = 0; k < n; ++k)
      to[k] = from[k] - std::max(std::min(from[k], threshold_), -threshold_);
    std::copy(from + n, from + blocks_.size, to + n);
    double sums[8] = {};
    const auto add = [&](Index k, int lane) {
      const double magnitude = std::fabs(to[k]);
      sums[lane] += magnitude * (penalty_.l1 + penalty_.l2 * magnitude);
    };
    for (Index k = 0; k + 8 <= n; k += 8)
      for (int lane = 0; lane < 8; ++lane) add(k + lane, lane);
    for (Index k = n / 8 * 8; k < n; ++k) add(k, 0);
    return std::accumulate(sums, sums + 8, 0.0);
  }

  Index n_parts(Index i) const { return starts_[i + 1] - starts_[i]; }

  static Lanes read(const float* residual) {
    if constexpr (std::is_same_v<Real, float>) {
      return load(residual);
    } else {
      return load_widened(residual);
    }
  }

  static void write(float* residual, Vec v) { store_narrowed(residual, v); }
  static void write(float* residual, Singles v) { store(residual, v); }

  // Returns an epoch's visits, which cost as much as one for each example. After two epochs, most
  // of them go by the root of the gap over the cost. Systematic sampling gives each example its
  // expected number of visits, rounded up or down.
  std::vector<Index> schedule() {
    double total = 0, budget = 0;
    for (const Index i : order_) total += std::sqrt(gaps_[i] * cost(i)), budget += cost(i);
    random_.shuffle(order_);
    if (n_epochs_ < 2 || !(total > 0 && total < kInfinity)) return order_;
    constexpr double kUniform = 0.25;
    const double scale = (1 - kUniform) * budget / total;
    std::vector<Index> visits;
    double owed = random_.uniform();
    for (const Index i : order_)
      for (owed += kUniform + scale * std::sqrt(gaps_[i] / cost(i)); owed >= 1; --owed)
        visits.push_back(i);
    random_.shuffle(visits);
    return visits;
  }

  double cost(Index i) const { return static_cast<double>(n_parts(i)); }

  void visit(Workspace<Real>& workspace, Index i) {
    Real *scores = parts(0), *p = parts(1), *delta = parts(2), *diagonal = parts(3);
    const Index n = n_parts(i);
    const float* residual = &residuals_[starts_[i]];
    for (Index k = 0; k < std::min<Index>(n, 2048); k += 16) __builtin_prefetch(residual + k);
    workspace.score(i, {packed_.data(), 1, threshold_}, true, scores);
    workspace.expectations(i, scores, delta, p);
    workspace.diagonal(i, step_of(i), diagonal);

    Lanes norms{};
    for (Index k = 0; k < n; k += kWidth) {
      const Lanes difference = (load(delta + k) - read(residual + k)) - load(p + k);  // mu - p
      norms += difference * difference * load(diagonal + k);
      store(delta + k, difference);
    }
    const double a = workspace.divergence(i, p, delta), q = sum_lanes(norms);
    gaps_[i] = problem_.weight(i) * a / 2;
    if (!(a > 0)) return;
    if constexpr (std::is_same_v<Real, float>) drop_converged_rows(i, delta);
    const double beta = damping_ * a / (a + std::max(std::exp(log_coupling_), couplings_[i]) * q);
    move(workspace, i, beta);
    if (exact_ || !(beta * beta * q > 0)) return;

    const bool sampled = ++n_visits_ < 64 || n_visits_ % 16 == 0;
    const bool risky = gaps_[i] > 3 * mean_gap_ || n * problem_.size() > 4 * starts_.back();
    mean_gap_ += 0.003 * (gaps_[i] - mean_gap_);
    if (!sampled && !risky) return;
    couplings_[i] = true_norm(workspace, i) / (beta * beta * q);
    if (sampled)
      log_coupling_ +=
          std::max(0.01, 1.0 / n_visits_) * (std::log(couplings_[i] + 0.01) - log_coupling_);
    const double newton = a / (a + couplings_[i] * q);
    if (beta > 1.2 * newton) move(workspace, i, damping_ * newton - beta);
  }

  // Most rows of a sequence have all but converged. They are left alone until the others are as
  // close, which spares many of the additions to the weights.
  void drop_converged_rows(Index i, Real* delta) const {
    constexpr float kConverged = 0.005f;  // at 0.04, there are half as many epochs again
    const auto largest = [](const Real* values, Index n) {
      Lanes top{};
      for (Index k = 0; k < n; k += kWidth) top = max(top, abs(load(values + k)));
      return top;
    };
    for (const FeatureBlock<Real>& block : blocks_) {
      const Index size = block.n_scores(problem_.n_rows(i)), stride = block.layout.stride;
      Real* const rows = std::exchange(delta, delta + size);
      if (block.is_shared()) continue;
      const Real least = kConverged * max_lanes(largest(rows, size));
      for (Real* row = rows; row < rows + size; row += stride) {
        const Real kept = any(largest(row, stride) > least);
        for (Index k = 0; k < stride; k += kWidth) store(row + k, kept * load(row + k));
      }
    }
  }

  // Adds beta times the difference that `visit` found to the residual. The weights follow the
  // residual as it is stored, so that rounding never parts the two.
  void move(Workspace<Real>& workspace, Index i, double beta) {
    const Real *delta = parts(2), share = static_cast<Real>(beta);
    Real* change = parts(1);
    float* residual = &residuals_[starts_[i]];
    for (Index k = 0, n = n_parts(i); k < n; k += kWidth) {
      const Lanes before = read(residual + k), moved = before + share * load(delta + k);
      write(residual + k, abs(moved) > Real(1e-30) ? moved : Lanes{});
      store(change + k, read(residual + k) - before);
    }
    workspace.add(i, change, step_of(i), packed_.data());
  }

  Step step_of(Index i) const { return intercept_.step(problem_.weight(i)); }

  // The diagonal misses attributes that rows share, and weights that l1 holds at zero. Scoring an
  // example again after its step shows the true q. That is done for a sample, which sets the usual
  // ratio of the two, and for long examples and large gaps, whose steps are cut back if they
  // overshot.
  double true_norm(Workspace<Real>& workspace, Index i) {
    const Real *before = parts(0), *change = parts(1);
    Real* after = parts(3);
    workspace.score(i, {packed_.data(), 1, threshold_}, true, after);
    Lanes norm{};
    for (Index k = 0, n = n_parts(i); k < n; k += kWidth)
      norm += load(before + k) > Real(-kInfinity)
                  ? load(change + k) * (load(after + k) - load(before + k))
                  : Lanes{};
    return std::max<double>(sum_lanes(norm), 0);
  }

  const Penalty penalty_;
  ProximalIntercept intercept_;
  const Real threshold_;
  Buffer<Real> answer_;
  std::vector<Index> visits_;  // of this epoch
  Index n_done_ = 0, n_snapshots_ = 0;
  const bool exact_ = problem_.diagonal_is_exact && !threshold_;  // whether q is exact

  // Weights that all examples share swing with each visit. When each example is expensive, there
  // are few epochs, and the answer is the weights averaged over the last half epoch.
  static constexpr Index kSnapshots = 64;
  const bool averages_ = !exact_ && problem_.work.back() > 1e6 * problem_.size() &&
                         problem_.work.back() > 16 * kSnapshots* blocks_.size;
  Buffer<Real> mean_;

  double damping_ =
      exact_ ? 1 : 0.7;  // shortens steps, the more after an epoch that widens the gap
  double last_gap_ = kInfinity;
  std::vector<Index> starts_;      // of each example's residual
  Buffer<float> residuals_;        // labels - mu, which is small where single precision would hurt
  std::vector<double> gaps_;       // as of each example's last visit
  std::vector<double> couplings_;  // an example's true q over its diagonal's, if ever measured
  Index n_epochs_ = 0, n_visits_ = 0;
  double mean_gap_ = 0, log_coupling_ = 0;  // running means
};

}  // namespace

std::unique_ptr<Solver> make_sdca(ProblemObjective& objective, Start start) {
  if (start.precision == Precision::kSingle && objective.supports_single())
    return std::make_unique<Sdca<float>>(objective, start);
  return std::make_unique<Sdca<double>>(objective, start);
}

}  // namespace loglin
