// Orthant-wise L-BFGS (Andrew and Gao, 2007) for  smooth(w) + l1 |w|_1.  Without l1 it is L-BFGS.
//
// Within an orthant the l1 term is linear. A step follows the quasi-Newton direction of the
// steepest slope there, and stops each weight at zero rather than let it change sign. Weights that
// stay at zero are left out of the curvature pairs, so the model is that of the weights that can
// move.
#include <cmath>
#include <deque>

#include "solvers/solvers.hpp"

namespace loglin {
namespace {

constexpr std::size_t kHistory = 8;

class Owlqn : public Solver {
 public:
  Owlqn(Objective& objective, Start start)
      : objective_(objective),
        n_(objective.n_weights),
        l1_(objective.penalty.l1),
        precision_(start.precision) {
    for (Buffer<double>* each : {&w_, &gradient_, &trial_, &trial_gradient_, &direction_})
      each->reserve(n_);
    std::copy_n(start.weights, n_, w_.data());
    metric_.reserve(n_);
    for (Index k = 0; k < n_; ++k) metric_[k] = start.scales[k] * start.scales[k];
  }

  Progress step(Threads threads) override {
    threads_ = threads.for_work(2.0 * n_);
    if (value_ != value_)
      value_ = objective_.evaluate(w_.data(), gradient_.data(), precision_, threads);
    double promised = 0;
    for (bool fresh = false; !fresh; history_.clear()) {
      fresh = history_.empty();
      const double slope = find_direction();
      if (!(slope < 0)) continue;
      double length = fresh ? std::min(1.0, 1 / std::sqrt(-slope)) : 1;
      for (int attempt = 0; attempt < 60; ++attempt) {
        const double change = move(length);
        // Below this, the comparison would be one of rounding errors.
        if (-change <= 4e-16 * std::fabs(value_)) break;
        const double value =
            objective_.evaluate(trial_.data(), trial_gradient_.data(), precision_, threads);
        if (value < value_ && value <= value_ + 1e-4 * change) {
          accept(value);
          return {value_, kUnknown, false};
        }
        const double parabola = change / (2 * (change - (value - value_)));
        length *= parabola > 0.1 ? std::min(parabola, 0.5) : 0.1;
      }
      promised = std::max(promised, -slope * (fresh ? length : 0.5));
    }
    return {value_, promised, true};
  }

  void weights(double* out, Threads) override { std::copy_n(w_.data(), n_, out); }

 private:
  struct Pair {
    Buffer<double> s, y;  // the change in the weights, and in the gradient
    double sy = 0, alpha = 0;
  };

  // Sums f(at, count) over vectors of weights, on threads. `at` reads such a vector from an array.
  template <class F>
  double sweep(F&& f) const {
    return parallel_sum(threads_, [&](Worker& worker) {
      const auto [first, last] = worker.share(padded(n_) / kLanes);
      Vec sum{};
      Index k = first * kLanes;
      for (const Index end = std::min(last, n_ / kLanes) * kLanes; k < end; k += kLanes)
        sum += f(k, [k](const Buffer<double>& from) LOGLIN_LAMBDA { return load(&from[k]); });
      if (k < last * kLanes)
        sum += f(k, [&](const Buffer<double>& from) { return load_first(&from[k], n_ - k, 0); });
      return sum_lanes(sum);
    });
  }

  Vec l1_at(Index k) const { return first_lanes(objective_.n_penalized - k) ? splat(l1_) : Vec{}; }

  // The slope of the whole objective in the direction in which it falls, or 0 if there is none.
  template <class At>
  LOGLIN_INLINE Vec steepest(Index k, At at) const {
    if (l1_ == 0) return at(gradient_);
    const Vec w = at(w_), g = at(gradient_), l1 = l1_at(k);
    return w > 0 ? g + l1 : w < 0 ? g - l1 : shrink(g, l1);
  }

  // The two-loop recursion, with each update fused to the next product. Returns the slope. Stores
  // may run past the last weight, into the spare end of a Buffer.
  double find_direction() {
    const Index m = history_.size();
    const Buffer<double>* next = m ? &history_.back().s : &metric_;
    double product = sweep([&](Index k, auto at) {
      const Vec d = -steepest(k, at);
      store(&direction_[k], d);
      return d * at(*next);
    });
    const auto update = [&](double scale, const Buffer<double>& by, const Buffer<double>& with) {
      product = sweep([&](Index k, auto at) {
        const Vec d = at(direction_) + scale * at(by);
        store(&direction_[k], d);
        return d * at(with);
      });
    };
    for (Index i = m - 1; i >= 0; --i) {
      history_[i].alpha = product / history_[i].sy;
      update(-history_[i].alpha, history_[i].y, history_[i ? i - 1 : 0].s);
    }
    next = m ? &history_.front().y : &metric_;
    const double gamma = m ? gamma_ : 1;
    product = sweep([&](Index k, auto at) {
      const Vec d = gamma * at(metric_) * at(direction_);
      store(&direction_[k], d);
      return d * at(*next);
    });
    for (Index i = 0; i < m; ++i)
      update(history_[i].alpha - product / history_[i].sy, history_[i].s,
             history_[std::min(i + 1, m - 1)].y);
    // A weight at zero may leave it only downhill.
    return sweep([&](Index k, auto at) {
      const Vec slope = steepest(k, at), d = at(direction_);
      const Vec kept = ((l1_at(k) > 0) & (at(w_) == 0) & (d * slope >= 0)) ? Vec{} : d;
      store(&direction_[k], kept);
      return kept * slope;
    });
  }

  // Fills the trial point, and returns the change that the slopes predict there.
  double move(double length) {
    return sweep([&](Index k, auto at) {
      const Vec w = at(w_), free = w + length * at(direction_);
      const Vec moved = ((l1_at(k) > 0) & (free * w < 0)) ? Vec{} : free;
      store(&trial_[k], moved);
      return (moved - w) * steepest(k, at);
    });
  }

  void accept(double value) {
    Pair pair;
    if (history_.size() == kHistory) {
      pair = std::move(history_.front());
      history_.pop_front();
    }
    pair.s.reserve(n_);
    pair.y.reserve(n_);
    pair.sy = sweep([&](Index k, auto at) {
      const Vec s = at(trial_) - at(w_);
      const Vec y = ((l1_at(k) > 0) & (s == 0)) ? Vec{} : at(trial_gradient_) - at(gradient_);
      store(&pair.s[k], s);
      store(&pair.y[k], y);
      return s * y;
    });
    const double yy = sweep([&](Index, auto at) { return at(pair.y) * at(pair.y) * at(metric_); });
    if (pair.sy > 0 && yy > 0) {
      gamma_ = pair.sy / yy;
      history_.push_back(std::move(pair));
    }
    std::swap(w_, trial_);
    std::swap(gradient_, trial_gradient_);
    value_ = value;
  }

  Objective& objective_;
  const Index n_;
  const double l1_;
  const Precision precision_;
  Threads threads_{};
  Buffer<double> w_, gradient_, trial_, trial_gradient_, direction_;
  Buffer<double> metric_;  // times gamma_, the first guess at the inverse Hessian
  std::deque<Pair> history_;
  double value_ = kUnknown, gamma_ = 1;
};

}  // namespace

std::unique_ptr<Solver> make_owlqn(Objective& objective, Start start) {
  return std::make_unique<Owlqn>(objective, start);
}

}  // namespace loglin
