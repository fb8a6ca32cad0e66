// The dual variables of SDCA, and its step on one example.
//
// Each example keeps a mixture mu of its past marginals, which starts at its labels. A visit finds
// the marginals p, and moves mu by beta (p - mu), with the Newton step of the dual:
//
//   beta = a / (a + q),   a = sum (p - mu)^2 / ((p + mu) / 2),   q = c |F' (p - mu)|^2 / (2 l2),
//
// where c is the example's weight, and the norm is weighted by the StepRates. a / 2 estimates the
// example's share of the duality gap. Steps are not certain to descend, so the caller watches the
// objective.
//
// After Shalev-Shwartz and Zhang (2013), and Le Priol, Piche and Lacoste-Julien (2018).
#pragma once

#include <cmath>

#include "problems/problem.hpp"
#include "support/interrupts.hpp"

namespace loglin {

// Threads share these, but no two visit one example in the same round.
struct DualVariables {
  DualVariables(const Problem& problem, Precision precision, Threads threads)
      : starts(problem.size() + 1),
        sparse(problem.has_sparse_counts ? problem.size() : 0),
        gaps(problem.size()),
        couplings(problem.size()),
        dampings(problem.size(), 1) {
    for (Index i = 0; i < problem.size(); ++i) {
      most_parts = std::max(most_parts, problem.n_parts(i, precision));
      starts[i + 1] = starts[i] + problem.n_parts(i, precision);
    }
    fill_in_parallel(residuals, starts.back(), 0.0f, threads);
  }

  Index n_parts(Index i) const { return starts[i + 1] - starts[i]; }

  Index most_parts = 0;
  LargeVector<Index> starts;  // of each example's residual
  Buffer<float> residuals;    // labels - mu, which is small where single precision would hurt
  std::vector<SparseCounts> sparse;  // the same, for a block whose counts are sparse
  LargeVector<double> gaps;          // as of each example's last visit
  LargeVector<double> couplings;     // an example's true q over its diagonal's, if ever measured
  LargeVector<float> dampings;       // shorten the steps of an example that does not settle
};

// One thread's scratch vectors and running estimates.
template <class Real>
class SdcaVisitor {
 public:
  // `unit` is the step of an example of weight 1, and `threshold` the shrinkage that l1 causes.
  SdcaVisitor(const Problem& problem, DualVariables& dual, Step unit, Real threshold,
              double shared_rate)
      : is_exact(problem.diagonal_is_exact && !threshold),
        problem_(problem),
        dual_(dual),
        unit_(unit),
        threshold_(threshold),
        shared_rate_(shared_rate),
        parts_(4 * dual.most_parts, 0) {}

  const bool is_exact;                            // whether the diagonal gives q exactly
  bool drops_rows = std::is_same_v<Real, float>;  // see Workspace::drop_small_rows

  // Takes a step on example i, shortened by `damping`, and changes the weights to match.
  void visit(Workspace<Real>& workspace, Index i, double damping, Real* weights) {
    const double q = find_direction(workspace, i, weights);
    const double a = workspace.divergence(i, parts(kExpected), parts(kDirection));
    const double before =
        std::exchange(dual_.gaps[i], a >= 0 ? problem_.weight(i) * a / 2 : kInfinity);
    if (!(a > 0)) return;
    // Where neighbouring labels change together, a is too large and the steps oscillate.
    const bool is_stuck = !is_exact && before > 10 * mean_gap_ && dual_.gaps[i] > 0.8 * before;
    float& factor = dual_.dampings[i];
    damping *= factor = is_stuck ? std::max(0.6f * factor, 0.2f) : std::min(1.1f * factor, 1.0f);
    if (drops_rows) workspace.drop_small_rows(i, parts(kDirection));
    double& coupling = dual_.couplings[i];
    const double beta = damping * a / (a + std::max(std::exp(log_coupling_), coupling) * q);
    move(workspace, i, beta, weights);
    if (is_exact || !(beta * beta * q > 0)) return;

    // The diagonal misses attributes that rows share, and weights that l1 holds at zero. Scoring
    // the example again shows the true q. That is done for a sample, which sets the usual ratio of
    // the two, and for long examples and large gaps, whose steps are cut back if they overshot.
    const bool sampled = ++n_visits_ < 64 || n_visits_ % 16 == 0;
    const bool risky = dual_.gaps[i] > 3 * mean_gap_ ||
                       dual_.n_parts(i) * problem_.size() > 4 * dual_.starts.back();
    mean_gap_ += 0.003 * (dual_.gaps[i] - mean_gap_);
    if (!sampled && !risky) return;
    coupling = true_norm(workspace, i, weights) / (beta * beta * q);
    if (sampled)
      log_coupling_ +=
          std::max(0.01, 1.0 / n_visits_) * (std::log(coupling + 0.01) - log_coupling_);
    const double newton = a / (a + coupling * q);
    if (beta > 1.2 * newton) move(workspace, i, damping * newton - beta, weights);
  }

  // Sets mu to the marginals under `weights`, and adds the step that this implies to `steps`.
  void start_at(Workspace<Real>& workspace, Index i, const Real* weights, Real* steps) {
    if (std::isfinite(find_direction(workspace, i, weights))) move(workspace, i, 1, steps);
  }

 private:
  using Lanes = Wide<Real>;
  static constexpr Index kWidth = kWide<Real>;
  // Later values reuse the vectors of earlier ones.
  enum Vector {
    kScores,
    kExpected,
    kDirection,
    kDiagonal,
    kChange = kExpected,
    kAfter = kDiagonal
  };

  Real* parts(Vector which) { return &parts_[which * dual_.most_parts]; }

  Step step_of(Index i) const {
    return {problem_.weight(i) * unit_.weights, problem_.weight(i) * unit_.intercepts};
  }

  static Lanes read(const float* residual) {
    if constexpr (std::is_same_v<Real, float>) {
      return load(residual);
    } else {
      return load_widened(residual);
    }
  }

  static void write(float* residual, Vec v) { store_narrowed(residual, v); }
  static void write(float* residual, Singles v) { store(residual, v); }

  // Finds p and the direction mu - p, and returns q as the diagonal has it.
  double find_direction(Workspace<Real>& workspace, Index i, const Real* weights) {
    Real *p = parts(kExpected), *direction = parts(kDirection), *diagonal = parts(kDiagonal);
    const Index n = dual_.n_parts(i);
    const float* residual = &dual_.residuals[dual_.starts[i]];
    for (Index k = 0; k < std::min<Index>(n, 2048); k += 16) __builtin_prefetch(residual + k);
    workspace.score(i, {weights, 1, threshold_}, true, parts(kScores));
    workspace.expectations(i, parts(kScores), direction, p);
    workspace.diagonal(i, step_of(i), diagonal);
    Lanes norms{};
    for (Index k = 0; k < n; k += kWidth) {
      const Lanes difference = (load(direction + k) - read(residual + k)) - load(p + k);
      norms += difference * difference * load(diagonal + k);
      store(direction + k, difference);
    }
    if (!problem_.has_sparse_counts) return sum_lanes(norms);
    sparse_direction_.assign_sum(workspace.sparse_residual(), -1, dual_.sparse[i]);
    return sum_lanes(norms) + sparse_norm(i, sparse_direction_);
  }

  double sparse_norm(Index i, const SparseCounts& counts) const {
    return step_of(i).weights * shared_rate_ * counts.squared_norm();
  }

  // Adds beta times the direction to the residual. The weights follow the residual as it is stored,
  // so that rounding never parts the two.
  void move(Workspace<Real>& workspace, Index i, double beta, Real* weights) {
    const Real *direction = parts(kDirection), share = static_cast<Real>(beta);
    Real* change = parts(kChange);
    float* residual = &dual_.residuals[dual_.starts[i]];
    for (Index k = 0, n = dual_.n_parts(i); k < n; k += kWidth) {
      const Lanes before = read(residual + k), moved = before + share * load(direction + k);
      write(residual + k, abs(moved) > Real(1e-30) ? moved : Lanes{});
      store(change + k, read(residual + k) - before);
    }
    workspace.add(i, change, step_of(i), weights);
    if (!problem_.has_sparse_counts) return;
    sparse_moved_.assign_sum(dual_.sparse[i], static_cast<float>(beta), sparse_direction_);
    sparse_moved_.drop_below(1e-6f);
    sparse_change_.assign_sum(sparse_moved_, -1, dual_.sparse[i]);
    dual_.sparse[i] = sparse_moved_;
    workspace.add_sparse(sparse_change_, step_of(i), weights);
  }

  double true_norm(Workspace<Real>& workspace, Index i, const Real* weights) {
    const Real *before = parts(kScores), *change = parts(kChange);
    Real* after = parts(kAfter);
    workspace.score(i, {weights, 1, threshold_}, true, after);
    Lanes norm{};
    for (Index k = 0, n = dual_.n_parts(i); k < n; k += kWidth)
      norm += load(before + k) > Real(-kInfinity)
                  ? load(change + k) * (load(after + k) - load(before + k))
                  : Lanes{};
    return std::max<double>(sum_lanes(norm), 0) + sparse_norm(i, sparse_change_);
  }

  const Problem& problem_;
  DualVariables& dual_;
  const Step unit_;
  const Real threshold_;
  const double shared_rate_;
  Buffer<Real> parts_;
  SparseCounts sparse_direction_, sparse_moved_, sparse_change_;
  Index n_visits_ = 0;
  double mean_gap_ = 0, log_coupling_ = 0;  // running means
};

}  // namespace loglin
