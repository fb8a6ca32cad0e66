// Orthant-wise L-BFGS (Andrew and Gao, 2007) for  smooth(w) + l1 |w|_1.  Without l1 it is L-BFGS.
//
// Within an orthant the l1 term is linear. A step follows the quasi-Newton direction of the
// steepest slope there, and stops each weight at zero rather than let it change sign. Weights that
// stay at zero are left out of the curvature pairs, so the model is that of the weights that can
// move.
//
// With many weights the time goes to reading those pairs. The direction is a linear combination of
// them and the slope, so the two-loop recursion runs on their inner products alone. An iteration
// then makes two passes over memory: one for the combination, and one for the new products.
#include <array>
#include <cmath>

#include "solvers/solvers.hpp"

namespace loglin {
namespace {

// Few weights get a long history, which then costs little, and halves the iterations on correlated
// features.
constexpr Index kShortHistory = 8, kLongHistory = 48, kCheapCells = 8192;
constexpr Index kBlock = 1024;       // a pass reads all vectors for so many weights at a time
constexpr Index kStep = 2 * kLanes;  // vectors of weights are padded with zeros to a multiple

// The pairs are stored as Real: floats are enough where the gradients are computed in floats. They
// are in units of each weight's scale, in which the first guess at the Hessian is a multiple of I.
template <class Real>
class Owlqn : public Solver {
 public:
  Owlqn(Objective& objective, Start start)
      : objective_(objective),
        n_(objective.n_weights),
        size_((n_ + kStep - 1) / kStep * kStep),
        l1_(objective.penalty.l1),
        precision_(start.precision),
        pairs_(std::clamp(kCheapCells / (n_ + 1), kShortHistory, kLongHistory)) {
    for (Buffer<double>* each : {&w_, &gradient_, &trial_, &trial_gradient_, &scales_})
      std::fill_n(each->reserve(size_) + n_, size_ - n_, 0.0);
    std::copy_n(start.weights, n_, w_.data());
    std::copy_n(start.scales, n_, scales_.data());
  }

  Progress step(Threads threads) override {
    threads_ = threads.for_work(8.0 * n_);
    if (value_ != value_)
      value_ = objective_.evaluate(w_.data(), gradient_.data(), precision_, threads);
    double promised = 0;
    for (bool fresh = false; !fresh; n_pairs_ = 0) {
      fresh = !n_pairs_;
      auto [slope, change] = find_direction();
      if (!(slope < 0)) continue;
      double length = fresh ? std::min(1.0, 1 / std::sqrt(-slope)) : 1;
      for (int attempt = 0; attempt < 60; ++attempt) {
        if (length != 1) change = move(length);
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
    Buffer<Real> s, y;        // the change in the weights, and in the gradient
    double s_slope, y_slope;  // their products with the steepest slope
    // Their products with the y of this pair, of the next newer one, and so on.
    std::vector<double> s_y, y_y;
  };

  bool is_full() const { return n_pairs_ == static_cast<int>(pairs_.size()); }

  // The pair that the next step will fill. Until then its s holds the direction.
  Pair& next_pair() { return pairs_[is_full() ? 0 : n_pairs_]; }

  // Calls f(first, last, sums) for each block of weights, on threads, and returns the N sums.
  template <int N, class F>
  std::array<double, N> sweep(F&& f) const {
    std::vector<std::array<double, N>> sums(threads_.count);
    parallel(threads_, [&](Worker& worker) {
      const auto [from, to] = worker.share(size_ / kStep);
      std::array<double, N> partial{};
      for (Index first = from * kStep; first < to * kStep; first += kBlock) {
        f(first, std::min(first + kBlock, to * kStep), partial.data());
        worker.tick(100 * kBlock);
      }
      sums[worker.index] = partial;
    });
    for (int t = 1; t < threads_.count; ++t)
      for (int k = 0; k < N; ++k) sums[0][k] += sums[t][k];
    return sums[0];
  }

  // Calls f(k) for every kStep weights of a block, and meanwhile prefetches what is read after pair
  // i. The processor's own prefetching is too slow to start on such short runs.
  template <class F>
  LOGLIN_INLINE void read_pair(int i, Index first, Index last, F&& f) {
    const bool wraps = i + 1 == n_pairs_;
    const Pair& next = pairs_[wraps ? 0 : i + 1];
    const Index ahead = wraps ? std::min(kBlock, size_ - last) : 0;
    const Real *s = next.s.data() + ahead, *y = next.y.data() + ahead;
    for (Index k = first; k < last; k += kStep) {
      prefetch(s + k), prefetch(y + k);
      f(k);
    }
  }

  Vec l1_at(Index k) const { return first_lanes(objective_.n_penalized - k) ? splat(l1_) : Vec{}; }

  // Which of the weights from k on have an l1 penalty.
  Mask has_l1(Index k) const { return l1_ == 0 ? Mask{} : l1_at(k) > 0; }

  // The slope of the whole objective in the direction in which it falls, or 0 if there is none.
  LOGLIN_INLINE Vec steepest(Index k, Vec w, Vec gradient) const {
    if (l1_ == 0) return gradient;
    const Vec l1 = l1_at(k);
    return w > 0 ? gradient + l1 : w < 0 ? gradient - l1 : shrink(gradient, l1);
  }

  // The two-loop recursion. It writes each pair's coefficients in the direction, where that of the
  // slope is -gamma.
  void find_coefficients(double gamma, double* of_s, double* of_y) {
    double alpha[kLongHistory];
    for (int i = n_pairs_ - 1; i >= 0; --i) {
      double product = -pairs_[i].s_slope;
      for (int j = i + 1; j < n_pairs_; ++j) product -= alpha[j] * pairs_[i].s_y[j - i];
      alpha[i] = product / pairs_[i].s_y[0];
      of_y[i] = -gamma * alpha[i];
    }
    for (int i = 0; i < n_pairs_; ++i) {
      double product = -gamma * pairs_[i].y_slope;
      for (int j = 0; j < n_pairs_; ++j)
        product += of_y[j] * pairs_[std::min(i, j)].y_y[std::abs(i - j)];
      for (int j = 0; j < i; ++j) product += of_s[j] * pairs_[j].s_y[i - j];
      of_s[i] = alpha[i] - product / pairs_[i].s_y[0];
    }
  }

  // Returns the slope along the direction, and the result of moving a whole step.
  std::array<double, 2> find_direction() {
    const double gamma = n_pairs_ ? gamma_ : 1;
    double of_s[kLongHistory], of_y[kLongHistory];
    find_coefficients(gamma, of_s, of_y);
    Real* direction = next_pair().s.reserve(size_);
    return sweep<2>([&](Index first, Index last, double* sums) {
      alignas(64) double combined[kBlock];
      std::fill_n(combined, last - first, 0.0);
      for (int i = 0; i < n_pairs_; ++i) {
        const Real *s = pairs_[i].s.data(), *y = pairs_[i].y.data();
        const double a = of_s[i], b = of_y[i];
        read_pair(i, first, last, [&](Index at) LOGLIN_LAMBDA {
          for (const Index k : {at, at + kLanes})
            add_to(combined + (k - first), a * load_widened(s + k) + b * load_widened(y + k));
        });
      }
      Vec along{}, change{};
      for (Index k = first; k < last; k += kLanes) {
        const Vec w = load(&w_[k]), slope = steepest(k, w, load(&gradient_[k]));
        const Vec scaled = slope * load(&scales_[k]);
        const Vec d = load(combined + (k - first)) - gamma * scaled;
        // A weight at zero may leave it only downhill.
        const Vec kept = (has_l1(k) & (w == 0) & (d * scaled >= 0)) ? Vec{} : d;
        store_narrowed(direction + k, kept);
        along += kept * scaled;
        change += move_by(k, w, kept) * slope;
      }
      sums[0] += sum_lanes(along), sums[1] += sum_lanes(change);
    });
  }

  // Writes the trial point from k on, and returns how far that is from w.
  LOGLIN_INLINE Vec move_by(Index k, Vec w, Vec step) {
    const Vec free = w + step * load(&scales_[k]);
    const Vec moved = (has_l1(k) & (free * w < 0)) ? Vec{} : free;
    store(&trial_[k], moved);
    return moved - w;
  }

  // Fills the trial point, and returns the change that the slopes predict there.
  double move(double length) {
    const Real* direction = next_pair().s.data();
    return sweep<1>([&](Index first, Index last, double* sums) {
      Vec change{};
      for (Index k = first; k < last; k += kLanes) {
        const Vec w = load(&w_[k]), slope = steepest(k, w, load(&gradient_[k]));
        change += move_by(k, w, length * load_widened(direction + k)) * slope;
      }
      sums[0] += sum_lanes(change);
    })[0];
  }

  // Moves to the trial point. Adds that step's pair, and brings all products up to date.
  void accept(double value) {
    if (is_full()) std::rotate(pairs_.begin(), pairs_.begin() + 1, pairs_.end()), --n_pairs_;
    Pair& newest = pairs_[n_pairs_++];
    Real *new_s = newest.s.data(), *new_y = newest.y.reserve(size_);
    const auto products = sweep<4 * kLongHistory>([&](Index first, Index last, double* sums) {
      alignas(64) double slopes[kBlock];
      for (Index k = first; k < last; k += kLanes) {
        const Vec w = load(&trial_[k]), gradient = load(&trial_gradient_[k]);
        const Vec scale = load(&scales_[k]), s = w - load(&w_[k]);
        const Vec y = (has_l1(k) & (s == 0)) ? Vec{} : gradient - load(&gradient_[k]);
        store_narrowed(new_s + k, s == 0 ? s : s / scale);
        store_narrowed(new_y + k, y * scale);
        store(slopes + (k - first), steepest(k, w, gradient) * scale);
      }
      for (int i = 0; i < n_pairs_; ++i) {
        const Real *old_s = pairs_[i].s.data(), *old_y = pairs_[i].y.data();
        Vec sum[2][4] = {};
        read_pair(i, first, last, [&](Index at) LOGLIN_LAMBDA {
          LOGLIN_UNROLL
          for (int half = 0; half < 2; ++half) {
            const Index k = at + half * kLanes;
            const Vec s = load_widened(old_s + k), y = load_widened(old_y + k);
            const Vec slope = load(slopes + (k - first)), latest = load_widened(new_y + k);
            sum[half][0] += s * slope, sum[half][1] += y * slope;
            sum[half][2] += s * latest, sum[half][3] += y * latest;
          }
        });
        LOGLIN_UNROLL
        for (int k = 0; k < 4; ++k) sums[4 * i + k] += sum_lanes(sum[0][k] + sum[1][k]);
      }
    });
    for (int i = 0; i < n_pairs_; ++i) {
      pairs_[i].s_slope = products[4 * i], pairs_[i].y_slope = products[4 * i + 1];
      pairs_[i].s_y.resize(n_pairs_ - i), pairs_[i].s_y.back() = products[4 * i + 2];
      pairs_[i].y_y.resize(n_pairs_ - i), pairs_[i].y_y.back() = products[4 * i + 3];
    }
    if (newest.s_y[0] > 0 && newest.y_y[0] > 0) {
      gamma_ = newest.s_y[0] / newest.y_y[0];
    } else {
      --n_pairs_;
    }
    std::swap(w_, trial_);
    std::swap(gradient_, trial_gradient_);
    value_ = value;
  }

  Objective& objective_;
  const Index n_, size_;  // the number of weights, without and with padding
  const double l1_;
  const Precision precision_;
  Threads threads_{};
  Buffer<double> w_, gradient_, trial_, trial_gradient_, scales_;
  std::vector<Pair> pairs_;  // the first n_pairs_ are in use, from the oldest on
  int n_pairs_ = 0;
  double value_ = kUnknown;
  double gamma_ = 1;  // the first guess at the inverse Hessian
};

}  // namespace

std::unique_ptr<Solver> make_owlqn(Objective& objective, Start start) {
  if (start.precision == Precision::kSingle)
    return std::make_unique<Owlqn<float>>(objective, start);
  return std::make_unique<Owlqn<double>>(objective, start);
}

}  // namespace loglin
