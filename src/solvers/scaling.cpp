// Generalised and improved iterative scaling, with penalties and features of either sign.
//
// If no outcome of an example has features whose magnitudes sum to more than m, Jensen's inequality
// bounds the change of the objective by a sum of one-dimensional functions of each weight's step d:
//
//   sum_m (P_m (exp(m d) - 1) + N_m (exp(-m d) - 1)) / m - observed d + penalty(w + d)
//
// where P_m and N_m are the expectations of the feature's positive and negative values over the
// examples of mass m. GIS takes one m for the corpus. IIS takes each example's mass, rounded up to
// one of a few levels. No slack feature is needed. Long examples make m large and progress slow.
#include <cmath>

#include "solvers/solvers.hpp"
#include "support/vector_math.hpp"

namespace loglin {
namespace {

constexpr Index kMostLevels = 16;

class Scaling : public Solver {
 public:
  Scaling(Likelihood& objective, Start start, bool improved)
      : objective_(objective), n_(objective.n_weights), w_(n_ + kLanes, 0.0) {
    std::copy_n(start.weights, n_, w_.data());
    // Each level costs a vector of sums on every thread.
    choose_levels(improved ? std::clamp<Index>((Index{1} << 23) / (n_ + 1), 2, kMostLevels) : 1);
    observed_.assign(n_ + kLanes, 0.0);
    signed_.assign(levels_.size() * n_ + kLanes, 0.0);
  }

  Progress step(Threads threads) override {
    if (!started_) start(threads);
    parallel(threads.for_work(60.0 * n_ * levels_.size()), [&](Worker& worker) {
      const auto [first, last] = worker.share(padded(n_) / kLanes);
      for (Index k = first * kLanes; k < last * kLanes; k += kLanes) {
        any_negative_ ? update<true>(k) : update<false>(k);
        worker.tick(100 * levels_.size());
      }
    });
    if (!objective_.fully_observed()) sum(0, 1, Terms::kSigned, observed_, threads);
    return {expect(threads), kUnknown, false};
  }

  void weights(double* out, Threads) override { std::copy_n(w_.data(), n_, out); }

 private:
  // The distinct masses if they are few, and otherwise quantiles.
  void choose_levels(Index most) {
    const std::vector<double> masses = objective_.masses();
    std::vector<double> sorted = masses;
    std::sort(sorted.begin(), sorted.end());
    std::unique_copy(sorted.begin(), sorted.end(), std::back_inserter(levels_));
    if (static_cast<Index>(levels_.size()) > most) {
      levels_.clear();
      for (Index k = 1; k <= most; ++k) levels_.push_back(sorted[sorted.size() * k / most - 1]);
      levels_.erase(std::unique(levels_.begin(), levels_.end()), levels_.end());
    }
    for (const double mass : masses)
      groups_.push_back(std::lower_bound(levels_.begin(), levels_.end(), mass) - levels_.begin());
    if (!(levels_.back() > 0)) levels_.back() = 1;
  }

  double sum(double expected, double observed, Terms::Values values, Buffer<double>& out,
             Threads threads) {
    const int n_groups = expected ? static_cast<int>(levels_.size()) : 1;
    return objective_.sum(w_.data(), {expected, observed, values},
                          n_groups > 1 ? groups_.data() : nullptr, n_groups, out.data(), threads);
  }

  void start(Threads threads) {
    any_negative_ = objective_.any_negative();
    if (any_negative_) absolute_.assign(levels_.size() * n_ + kLanes, 0.0);
    sum(0, 1, Terms::kSigned, observed_, threads);
    expect(threads);
    started_ = true;
  }

  double expect(Threads threads) {
    if (any_negative_) sum(1, 0, Terms::kAbsolute, absolute_, threads);
    return sum(1, 0, Terms::kSigned, signed_, threads);
  }

  // Newton's method on the bound. Its third derivative is at most m times its second, so a step of
  // at most 1 / m always lowers it, and stopping early is safe.
  template <bool AnyNegative>
  void update(Index k) {
    const Mask penalized = first_lanes(objective_.n_penalized - k);
    const Vec l1 = penalized ? splat(objective_.penalty.l1) : Vec{};
    const Vec decay = penalized ? splat(2 * objective_.penalty.l2) : Vec{};
    const Vec start = load(&w_[k]), reach = splat(1 / levels_.back());
    Vec w = start;
    for (int round = 0; round < 8; ++round) {
      Vec slope = decay * w - load(&observed_[k]), curvature = decay + 1e-300;
      for (std::size_t level = 0; level < levels_.size(); ++level) {
        const Vec growth = round ? exp(levels_[level] * (w - start)) : splat(1);
        const Vec net = load(&signed_[level * n_ + k]);
        const Vec gross = AnyNegative ? load(&absolute_[level * n_ + k]) : net;
        const Vec up = max(gross + net, Vec{}) * 0.5 * growth;
        const Vec down = AnyNegative ? max(gross - net, Vec{}) * 0.5 / growth : Vec{};
        slope += up - down;
        curvature += levels_[level] * (up + down);
      }
      const Vec target =
          l1 > 0 ? shrink(w * curvature - slope, l1) / curvature : w - slope / curvature;
      const Vec moved = max(min(target, w + reach), w - reach), step = abs(moved - w);
      w = moved;
      // Newton's next step would be under a hundredth of this one.
      if (!any((step > 0.02 * reach) & first_lanes(n_ - k))) break;
    }
    store(&w_[k], first_lanes(n_ - k) ? w : Vec{});
  }

  Likelihood& objective_;
  const Index n_;
  Buffer<double> w_, observed_;
  Buffer<double> signed_, absolute_;  // levels x n: expected values, and expected magnitudes
  std::vector<double> levels_;        // rising
  std::vector<std::uint8_t> groups_;  // each example's level
  bool started_ = false, any_negative_ = false;
};

}  // namespace

std::unique_ptr<Solver> make_scaling(Likelihood& objective, Start start, bool improved) {
  return std::make_unique<Scaling>(objective, start, improved);
}

}  // namespace loglin
