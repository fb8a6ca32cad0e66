// Dual coordinate ascent for independent labels, each with the logistic or the hinge loss.
//
// Row i has a dual variable a in [0, 1] for each label, and a sign s that is 1 if it has the label:
//
//   w = sum_i c_i s_i a_i x_i / (2 l2),   before l1 shrinks it.
//
// A visit reads the row once to score all labels, a label in each lane of a vector. Each lane then
// takes its own exact step, which the general SDCA cannot do, and one more reading updates all the
// weights. With the margin m = s w.x and q = c |x|^2 / (2 l2), the step goes to
//
//   logistic:  the root of  logit(a') + m + q (a' - a)       hinge:  a + (1 - m) / q, within [0, 1]
//
// A step of the solver is two such passes over all rows, with further visits to the rows whose gaps
// are large, and then an exact measurement of each label's objective and duality gap.
//
// Threads divide the labels, and visit the rows in the same order. They share no weight, so the
// result does not depend on their number. Intercepts are treated as `dual_step` describes.
#include "solvers/multilabel_dual.hpp"

#include <deque>

#include "solvers/multilabel_range.hpp"
#include "solvers/online.hpp"

namespace loglin {
namespace {

template <class Real>
class MultilabelDual final : public Solver {
 public:
  MultilabelDual(const ChoiceProblem& problem, Penalty penalty, bool is_hinge, Start start,
                 Threads threads)
      : problem_(problem),
        rows_(problem, penalty, unit_step(problem, penalty), is_hinge),
        random_(start.seed) {
    constexpr Index kGroup = LabelRange<Real>::kGroup;
    const Index n_groups = (problem.n_labels + kGroup - 1) / kGroup;
    const Index n_ranges = std::min<Index>(n_groups, threads.for_work(problem.work.back()).count);
    for (Index k = 0; k < n_ranges; ++k) {
      const Index first = n_groups * k / n_ranges * kGroup;
      const Index last = std::min(n_groups * (k + 1) / n_ranges * kGroup, problem.n_labels);
      ranges_.emplace_back(rows_, first, last - first);
    }
    for_ranges(threads, [&](LabelRange<Real>& range, Worker&) {
      range.start(is_hinge ? start.weights : nullptr);
    });
    for (Index i = 0; i < problem.size(); ++i)
      if (problem.weight(i) > 0) order_.push_back(i);
  }

  // Each label is to meet the tolerance by itself, so the worst relative gap stands for all.
  Progress step(Threads threads) override {
    random_.shuffle(order_);
    const auto seed = static_cast<std::uint64_t>(random_.below(Index{1} << 52));
    std::vector<double> objectives(problem_.n_labels), gaps(problem_.n_labels);
    for_ranges(threads, [&](LabelRange<Real>& range, Worker& worker) {
      range.revisit(order_, seed, worker);
      for (int k = 1; k <= 2; ++k)
        range.pass(order_, worker), range.revisit(order_, seed + k, worker);
      range.measure(objectives.data(), gaps.data(), worker);
    });
    double total = 0, gap = 0, worst = 0;
    for (Index j = 0; j < problem_.n_labels; ++j) {
      total += objectives[j], gap += gaps[j];
      worst = std::max(worst, gaps[j] / std::max(1.0, objectives[j]));
    }
    return {total, std::max(gap, worst * std::max(1.0, total)), false};
  }

  void weights(double* out, Threads threads) override {
    for_ranges(threads, [&](LabelRange<Real>& range, Worker&) { range.write(out); });
  }

  void finish() override {
    for (LabelRange<Real>& range : ranges_) range.release_duals();
  }

 private:
  // A rare label's intercept has far to go, so the centre of its penalty gets longer steps.
  static Step unit_step(const Problem& problem, Penalty penalty) {
    const Step unit = dual_step(problem, penalty.l2);
    return {unit.weights, problem.has_intercepts() ? 2 * unit.intercepts : 0};
  }

  template <class F>
  void for_ranges(Threads threads, F&& f) {
    threads.count = std::min(threads.count, static_cast<int>(ranges_.size()));
    parallel(threads, [&](Worker& worker) {
      for (auto [k, last] = worker.share(ranges_.size()); k < last; ++k) f(ranges_[k], worker);
    });
  }

  const ChoiceProblem& problem_;
  const MultilabelRows<Real> rows_;
  Random random_;
  std::vector<Index> order_;  // the rows that have weight
  std::deque<LabelRange<Real>> ranges_;
};

}  // namespace

std::unique_ptr<Solver> make_multilabel_dual(Method method, ProblemObjective& objective,
                                             Start start, Threads threads) {
  const auto* problem = dynamic_cast<const ChoiceProblem*>(&objective.problem);
  const bool is_hinge = method == Method::kMargin;
  if (!problem || !problem->multilabel || !(is_hinge || method == Method::kSdca)) return nullptr;
  if (!problem->diagonal_is_exact || problem->examples.fixed_scores) return nullptr;
  const double* end = start.weights + objective.n_weights;
  const bool is_warm = std::any_of(start.weights, end, [](double w) { return w != 0; });
  if (!is_hinge && (is_warm || start.column_rates || is_out_of_core())) return nullptr;
  const Penalty penalty = objective.penalty;
  if (start.precision == Precision::kSingle && objective.supports_single())
    return std::make_unique<MultilabelDual<float>>(*problem, penalty, is_hinge, start, threads);
  return std::make_unique<MultilabelDual<double>>(*problem, penalty, is_hinge, start, threads);
}

}  // namespace loglin
