// The weights of SDCA: a copy for each thread, and how the copies are merged after a round.
//
// The dual variables stand for the weights v = sum_i c_i F_i' (labels_i - mu_i) / (2 l2), before l1
// shrinks them. The weights w that visits read follow v with a lag, for two reasons. A visit moves
// a weight by only its rate r times the change in v (see StepRates). And where s threads have each
// corrected the same weight in their copies, the merge takes 1 / s of the sum of their changes,
// since all of it would overshoot. After each round w catches up by r / s of what is left:
//
//   w += sum of changes / s          lag = r (v - w)          w += lag / s
//
// That is the proximal point method with a proximal term for each weight, whose subproblems the
// threads solve as in CoCoA+ (Ma et al., 2015), but with s counted for each weight. A rare weight
// has r = s = 1 and no lag. An unpenalised intercept is the limit in which r goes to 0 with l2: its
// lag is its gradient in the dual variables, which vanishes at the optimum.
#pragma once

#include <cmath>

#include "problems/step_rates.hpp"
#include "solvers/objective.hpp"
#include "solvers/sdca_columns.hpp"

namespace loglin {

template <class Real>
class SdcaWeights {
 public:
  using Range = typename StepRates<Real>::Range;

  // What an answer adds to the objective, and to the duality gap.
  struct Totals {
    double penalty = 0, gap = 0;
  };

  SdcaWeights(const FeatureBlocks<Real>& blocks, const StepRates<Real>& rates, Penalty penalty,
              double intercept_step, double inflation, int n_copies, Threads threads)
      : ranges(rates.ranges),
        threshold(static_cast<Real>(penalty.l1 / (2 * penalty.l2))),
        size_(blocks.size),
        penalty_(penalty),
        intercept_step_(intercept_step),
        inflation_(inflation),
        copies_(n_copies) {
    ranges.push_back({blocks.n_penalized, size_ - blocks.n_penalized, 0, 1, kInfinity});
    copies_[0] = blocks.zeros(threads);
    base_.reserve(size_), lag_.reserve(size_);
    for (Buffer<Real>& copy : copies_) copy.reserve(size_);
    restart(threads);
  }

  std::vector<Range> ranges;  // the last is the intercepts, whose rate is 0
  const Real threshold;       // the weights themselves are shrink(w, threshold)

  Real* copy(int k) { return copies_[k].data(); }

  void release() { copies_.clear(), base_ = {}, lag_ = {}; }

  // The number of threads that are expected to touch a cell, if each visits this share of the rows.
  static double overlap(const Range& range, int n_threads, double share) {
    return n_threads * -std::expm1(-range.uses * share);
  }

  // Goes on from the first copy, with no lag.
  void restart(Threads threads) {
    for_pieces(threads, [&](const Range& range, Index first, Index last, const Worker&) {
      if (!lags(range)) return;
      std::fill(&lag_[first], &lag_[last], 0);
      std::copy(copy(0) + first, copy(0) + last, &base_[first]);
      for (std::size_t k = 1; k < copies_.size(); ++k)
        std::copy(copy(0) + first, copy(0) + last, copy(k) + first);
    });
  }

  // Adds to the lag of n cells from `start` on, which must be lagging. It is in units of r v.
  void add_lag(Index start, Index n, const Real* steps) {
    for (Index k = 0; k < n; ++k) lag_[start + k] += steps[k];
  }

  // Goes on from the weights in the first copy, given r v for the dual variables that match them.
  void start_from(const Real* steps, Threads threads) {
    Real* w = copy(0);
    for_pieces(threads, [&](const Range& range, Index first, Index last, const Worker&) {
      for (Index k = first; range.rate && k < last; ++k) {
        if (holds_no_weight(w[k])) continue;
        const Real v = steps[k] / static_cast<Real>(range.rate);
        const Real unshrunk = w[k] + (w[k] ? std::copysign(threshold, w[k]) : clamped(v));
        w[k] = (lags(range) ? unshrunk : v) + 0;
      }
    });
    restart(threads);
    for_pieces(threads, [&](const Range& range, Index first, Index last, const Worker&) {
      for (Index k = first; lags(range) && k < last; ++k)
        lag_[k] = steps[k] - static_cast<Real>(range.rate) * w[k];
    });
  }

  // Ends a round in which each thread visited `share` of the rows. Unless `answer` is null, it gets
  // the shrunk weights from before they catch up, which are the nearer to the optimum.
  Totals merge(double share, Real* answer, Threads threads) {
    std::vector<Totals> totals(threads.count);
    for_pieces(threads, [&](const Range& range, Index first, Index last, const Worker& worker) {
      const double s = std::max(1.0, overlap(range, copies_.size(), share));
      Totals& sums = totals[worker.index];
      if (lags(range)) {
        const double squares = merge_cells(range, first, last, static_cast<Real>(1 / s), answer);
        if (range.value_rate == 1)
          sums.gap += squares *
                      (range.rate ? penalty_.l2 / range.rate / range.rate : 0.5 / intercept_step_);
      }
      if (answer && range.rate)
        sums.penalty += shrink_cells(lags(range) ? answer : copy(0), first, last, answer);
    });
    for (int t = 1; t < threads.count; ++t)
      totals[0].penalty += totals[t].penalty, totals[0].gap += totals[t].gap;
    return totals[0];
  }

  // Moves the weights of large columns towards v by part of a Newton step; see sdca_columns.hpp.
  // Returns what their lag added to the gap.
  double catch_up_large_columns(const ColumnSums& sums) {
    const double share = 1 / std::sqrt(sums.n_columns);  // correlated columns would overshoot
    double gap = 0;
    Index cell = 0;
    large_cells_.resize(sums.residuals.size(), {0, 1});
    for (const Range& range : ranges) {
      for (Index k = range.start; range.value_rate < 1 && k < range.start + range.size;
           ++k, ++cell) {
        if (holds_no_weight(base_[k])) continue;
        const double lead = sums.residuals[cell] / (2 * penalty_.l2) - base_[k];
        const double newton = 1 / (1 + sums.curvatures[cell] / (2 * penalty_.l2));
        gap += penalty_.l2 * lead * lead * std::min(1.0, newton * inflation_);
        // Other weights may take over much of the curvature, so the step grows while the lead
        // lasts.
        auto& [last_lead, gain] = large_cells_[cell];
        if (lead * last_lead < 0) gain = std::max(gain / 2, 1.0);
        if (lead * last_lead > 0.5 * last_lead * last_lead) gain = std::min(1.5 * gain, 50.0);
        last_lead = lead;
        const double step = std::min(1.0, gain * share * newton) * lead;
        base_[k] += static_cast<Real>(step);
        lag_[k] = static_cast<Real>(range.rate * (lead - step));
        for (Buffer<Real>& copy : copies_) copy[k] = base_[k];
      }
    }
    return gap;
  }

  // Writes how far v is ahead of the first copy; for an intercept, its sum of residuals.
  void write_lead(Real* out, Threads threads) const {
    for_pieces(threads, [&](const Range& range, Index first, Index last, const Worker&) {
      const auto scale = static_cast<Real>(1 / (range.rate ? range.rate : intercept_step_));
      for (Index k = first; k < last; ++k) out[k] = lags(range) ? scale * lag_[k] : 0;
    });
  }

  double penalty_of(const Real* w, Index n) const {
    return sum_over(w, n, [&](Vec x) { return abs(x) * (penalty_.l1 + penalty_.l2 * abs(x)); });
  }

  bool catches_up = true;  // false on a shard of a cluster, whose driver does that

 private:
  static constexpr Index kPiece = 1024;  // cells that stay in the first-level cache

  bool lags(const Range& range) const { return range.rate != 1 || copies_.size() > 1; }
  Real clamped(Real v) const { return std::max(std::min(v, threshold), -threshold); }

  // Calls f(range, first, last, worker) for short runs of cells that cover the vector.
  template <class F>
  void for_pieces(Threads threads, F&& f) const {
    parallel(threads.for_work(4.0 * size_ * copies_.size()), [&](Worker& worker) {
      const auto [from, to] = worker.share(size_);
      for (const Range& range : ranges) {
        const Index end = std::min(to, range.start + range.size);
        for (Index first = std::max(from, range.start); first < end; first += kPiece)
          f(range, first, std::min(end, first + kPiece), worker);
      }
    });
  }

  // Adding -0 keeps the -0 of a cell with no weight. Unlike add_unless_marked, this vectorises.
  static Real negative_if_zero(Real term) { return std::copysign(term, term > 0 ? term : -1); }

  // Returns the sum of the squares of the lag.
  double merge_cells(const Range& range, Index first, Index last, Real inverse_s, Real* answer) {
    const Index n = last - first;
    Real* __restrict base = &base_[first], * __restrict lag = &lag_[first];
    Real changes[kPiece], lags[kPiece];
    std::fill_n(changes, n, 0);
    for (const Buffer<Real>& copy : copies_)
      for (Index k = 0; k < n; ++k) changes[k] += copy[first + k] - base[k];
    const Real rate = static_cast<Real>(range.rate), catching = catches_up ? inverse_s : 0;
    for (Index k = 0; k < n; ++k) {
      const Real before = base[k], sum = lag[k] + changes[k];
      const Real merged = before + negative_if_zero(inverse_s * changes[k]);
      lags[k] = sum - rate * (merged - before);
      base[k] = merged + negative_if_zero(catching * lags[k]);
      lag[k] = sum - rate * (base[k] - before);
      changes[k] = merged;
    }
    for (Buffer<Real>& copy : copies_) std::copy_n(base, n, &copy[first]);
    if (!answer) return 0;
    std::copy_n(changes, n, answer + first);
    return sum_over(lags, n, [](auto x) { return x * x; });
  }

  // Returns the penalty on the shrunk weights.
  double shrink_cells(const Real* from, Index first, Index last, Real* to) const {
    for (Index k = first; k < last; ++k) to[k] = from[k] - clamped(from[k]);
    return penalty_of(to + first, last - first);
  }

  // The sum of f(x) in double precision, where f(0) is 0.
  template <class F>
  static double sum_over(const Real* x, Index n, F&& f) {
    Vec sums[2] = {}, rest{};
    Index k = 0;
    for (; k + 2 * kLanes <= n; k += 2 * kLanes)
      sums[0] += f(load_widened(x + k)), sums[1] += f(load_widened(x + k + kLanes));
    for (; k < n; ++k) rest[0] = x[k], sums[0] += f(rest);
    return sum_lanes(sums[0] + sums[1]);
  }

  const Index size_;
  const Penalty penalty_;
  const double intercept_step_;
  const double inflation_;  // see Start
  std::vector<Buffer<Real>> copies_;
  std::vector<std::pair<double, double>> large_cells_;  // the last lead, and a factor for the step
  Buffer<Real> base_, lag_;  // w as the round began, and r (v - w). Only lagging cells are touched
};

}  // namespace loglin
