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
#include "solvers/precisions.hpp"

namespace loglin {
namespace {

template <class Precision>
class Dual : public Solver {
 public:
  Dual(ProblemObjective& objective, Start start)
      : problem_(objective.problem),
        penalty_(objective.penalty),
        in_(problem_),
        random_(start.seed),
        intercept_(problem_, objective.penalty.l2),
        threshold_(static_cast<Real>(objective.penalty.l1 / (2 * objective.penalty.l2))),
        most_parts_(in_.padded_size(problem_.most_parts)),
        parts_(4 * most_parts_, 0),
        starts_(problem_.size() + 1),
        gaps_(problem_.size()),
        couplings_(problem_.size()) {
    for (Index i = 0; i < problem_.size(); ++i) {
      starts_[i + 1] = starts_[i] + in_.padded_size(problem_.n_parts(i));
      if (problem_.weight(i) > 0) order_.push_back(i);
    }
    SetUp::clear(residuals_, starts_.back(), 0.0f);
    in_.clear(packed_);
    SetUp::clear(answer_, in_.layout.size, Real{});
    begin_pass();
  }

  // While other threads find the objective of a pass, the first goes on with the next. Where it
  // pauses changes nothing.
  Progress step(Threads threads) override {
    serial(threads, [&](Worker& worker) { go_on(worker, [] { return true; }); });
    const double gap = std::accumulate(gaps_.begin(), gaps_.end(), 0.0);
    const double remaining = gap + intercept_.paid(packed_.data());
    caution_ = gap > last_gap_ ? std::max(0.8 * caution_, 0.25) : caution_;
    last_gap_ = gap;
    const double penalty = take_answer();
    ++n_passes_;
    begin_pass();

    threads = threads.for_work(problem_.work.back() / 2.0);
    const int n_helpers = std::max(threads.count - 1, 1);
    std::atomic<int> busy{n_helpers};
    const double loss = parallel_sum(threads, [&](Worker& worker) {
      const int k = worker.index - (threads.count - n_helpers);
      if (k < 0) return go_on(worker, [&] { return busy > 0; }), 0.0;
      const auto cut = [&](int part) {
        return Worker::cut(problem_.work.data(), problem_.size(), part, n_helpers);
      };
      const double own = in_.loss(answer_.data(), cut(k), cut(k + 1), worker);
      return --busy, own;
    });
    return {loss + penalty, remaining, false};
  }

  void weights(double* out, Threads threads) override {
    in_.layout.unpack(answer_.data(), out, threads);
  }

 private:
  using Real = typename Precision::Real;
  using Lanes = Wide<Real>;
  using Cursor = ExampleCursor<Real>;
  static constexpr Index kWidth = kWide<Real>;

  void begin_pass() {
    intercept_.recentre(packed_.data());
    visits_ = schedule();
    n_done_ = n_snapshots_ = 0;
    if (averages_) mean_.assign(in_.layout.size, 0);
  }

  template <class While>
  void go_on(Worker& worker, While&& wanted) {
    const auto cursor = in_.open(worker);
    for (const Index n = visits_.size(); n_done_ < n && wanted();) {
      if (n_done_ + 1 < n) cursor->expect(visits_[n_done_ + 1]);
      problem_.look_ahead(visits_, n_done_);
      visit(*cursor, visits_[n_done_++]);
      for (; averages_ && (kSnapshots + n_snapshots_ + 1) * n <= 2 * kSnapshots * n_done_;
           ++n_snapshots_)
        for (Index k = 0; k < in_.layout.size; ++k) mean_[k] += packed_[k] / kSnapshots;
    }
  }

  // Copies the weights that the pass has led to, and returns their penalty.
  double take_answer() {
    const Real* from = averages_ ? mean_.data() : packed_.data();
    const Index size = in_.layout.size, n = problem_.intercept ? in_.layout.own_start() : size;
    Real* to = answer_.data();
    for (Index k = 0; k < n; ++k)
      to[k] = from[k] - std::max(std::min(from[k], threshold_), -threshold_);
    std::copy(from + n, from + size, to + n);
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

  Real* parts(int which) { return &parts_[which * most_parts_]; }
  Index n_parts(Index i) const { return starts_[i + 1] - starts_[i]; }

  static Lanes read(const float* residual) {
    if constexpr (std::is_same_v<Real, float>) {
      return load(residual);
    } else {
      return widen(*reinterpret_cast<const HalfWidthFloats*>(residual));
    }
  }

  static void write(float* residual, Vec v) {
    *reinterpret_cast<HalfWidthFloats*>(residual) = narrow(v);
  }
  static void write(float* residual, Singles v) { store(residual, v); }

  // As much work as one even pass. After two of those, most of it goes by the root of the gap over
  // the cost; systematic sampling gives each example its expected visits, rounded up or down.
  std::vector<Index> schedule() {
    double total = 0, budget = 0;
    for (const Index i : order_) total += std::sqrt(gaps_[i] * cost(i)), budget += cost(i);
    random_.shuffle(order_);
    if (n_passes_ < 2 || !(total > 0 && total < kInfinity)) return order_;
    constexpr double kEven = 0.25;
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
    Real *scores = parts(0), *observed = parts(1), *delta = parts(2), *diagonal = parts(3);
    const Index n = n_parts(i), n_row_parts = in_.padded_size(problem_.n_row_parts(i));
    const float* residual = &residuals_[starts_[i]];
    for (Index k = 0; k < std::min<Index>(n, 2048); k += 16)
      __builtin_prefetch(&residuals_[starts_[i] + k]);
    cursor.score(i, {packed_.data(), 1, threshold_}, true, scores);
    cursor.compare_parts(i, scores, observed, delta);
    cursor.diagonal(i, step_of(i), diagonal);

    Lanes distances{}, norms{};
    for (Index k = 0; k < n; k += kWidth) {
      const Lanes p = load(delta + k), mu = load(observed + k) - read(residual + k);
      const Lanes square = (mu - p) * (mu - p);
      if (k < n_row_parts) distances += square / (p + abs(mu) + Real(1e-30));
      norms += square * load(diagonal + k);
      store(delta + k, mu - p);
    }
    const double a = 2 * sum_lanes(distances), q = sum_lanes(norms);
    gaps_[i] = problem_.weight(i) * a / 2;
    if (!(a > 0)) return;
    if constexpr (std::is_same_v<Real, float>) drop_settled_rows(delta, n_row_parts);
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

  // Most rows of a sequence have all but settled. They wait until the others are as close, which
  // spares many of the additions to the weights.
  void drop_settled_rows(Real* delta, Index n) const {
    Lanes top{};
    for (Index k = 0; k < n; k += kWidth) top = max(top, abs(load(delta + k)));
    constexpr float kSettled = 0.005f;  // at 0.04, passes are half as many again
    const Real least = kSettled * max_lanes(top);
    for (Index row = 0, stride = in_.layout.stride; row < n; row += stride) {
      top = Lanes{};
      for (Index k = row; k < row + stride; k += kWidth) top = max(top, abs(load(delta + k)));
      const Real kept = any(top > least);
      for (Index k = row; k < row + stride; k += kWidth) store(delta + k, kept * load(delta + k));
    }
  }

  // Adds beta times the difference that `visit` found to the residual. The weights follow the
  // residual as it is stored, so that rounding never parts the two.
  void move(Cursor& cursor, Index i, double beta) {
    const Real *delta = parts(2), share = static_cast<Real>(beta);
    Real* change = parts(1);
    float* residual = &residuals_[starts_[i]];
    for (Index k = 0, n = n_parts(i); k < n; k += kWidth) {
      const Lanes before = read(residual + k), moved = before + share * load(delta + k);
      write(residual + k, abs(moved) > Real(1e-30) ? moved : Lanes{});
      store(change + k, read(residual + k) - before);
    }
    cursor.add(i, change, step_of(i), packed_.data());
  }

  Step step_of(Index i) const { return intercept_.step(problem_.weight(i)); }

  // The diagonal misses attributes that rows share, and weights that l1 holds at zero. Scoring an
  // example again after its step shows the true q. That is done for a sample, which sets the usual
  // ratio of the two, and for long examples and large gaps, whose steps are cut back if they
  // overshot.
  double true_norm(Cursor& cursor, Index i) {
    const Real *before = parts(0), *change = parts(1);
    Real* after = parts(3);
    cursor.score(i, {packed_.data(), 1, threshold_}, true, after);
    Lanes norm{};
    for (Index k = 0, n = n_parts(i); k < n; k += kWidth)
      norm += load(before + k) > Real(-kInfinity)
                  ? load(change + k) * (load(after + k) - load(before + k))
                  : Lanes{};
    return std::max<double>(sum_lanes(norm), 0);
  }

  double coupling() const { return std::exp(usual_coupling_); }

  const Problem& problem_;
  const Penalty penalty_;
  Precision in_;
  Random random_;
  ProximalIntercept intercept_;
  const Real threshold_;
  const Index most_parts_;
  Buffer<Real> packed_, answer_, parts_;
  std::vector<Index> visits_;  // of this pass
  Index n_done_ = 0, n_snapshots_ = 0;
  std::vector<Index> order_;  // the examples that have any weight
  const bool exact_ = problem_.diagonal_is_exact && !threshold_;  // whether q is
  // Weights that all examples share swing with each visit. Where visits are so dear that the passes
  // will be few, the answer is the mean over the later half of a pass.
  static constexpr Index kSnapshots = 64;
  const bool averages_ = !exact_ && problem_.work.back() > 1e6 * problem_.size() &&
                         problem_.work.back() > 16 * kSnapshots* problem_.layout.size;
  Buffer<Real> mean_;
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
  if (objective.in_single()) return std::make_unique<Dual<InSingle>>(objective, start);
  return std::make_unique<Dual<InDouble>>(objective, start);
}

}  // namespace loglin
