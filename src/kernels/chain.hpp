// Forward-backward on a linear chain of T positions and L labels, in 3 T L^2 multiply-adds.
//
// With e = exp(label scores) and M = exp(transition scores), each shifted to a largest entry of 1:
//
//   m[t] = (a[t-1] / c[t-1]) M      a[t] = m[t] * e[t]      c[t] = sum a[t]      log Z = sum log c
//   w[t] = e[t] * b[t] / c[t]       b[t-1] = M w[t]         p[t] = a[t] * b[t] / c[t]
//
// An underflow in a[t-1] moves m[t] by less than 1e-307 L / c[t-1]. That is negligible as long as
// every incoming mass m[t][j] stays above kLeastMass, so only m is watched. A smaller one is
// accepted if the label is ruled out there; otherwise the sequence is done again in log space.
#pragma once

#include <vector>

#include "kernels/chain_log.hpp"
#include "kernels/lookahead.hpp"

namespace loglin {

// Expected transition counts, summed over sequences.
class TransitionCounts {
 public:
  explicit TransitionCounts(const Transitions& transitions) : m_(transitions) { clear(); }

  void clear() {
    block.assign(m_.block_size, 0.0);
    unscaled.assign(m_.n_labels * m_.stride, 0.0);
  }

  // Adds what Lockstep::backward gives.
  template <class Real>
  void add(const Real* counts) {
    const Index n = m_.n_labels;
    for (Index i = 0; i < n + 2; ++i, counts += padded_for<Real>(n)) {
      double* to = &(i < n ? unscaled : block)[i * m_.stride];
      for (Index j = 0; j < n; ++j) to[j] += counts[j];
    }
  }

  // The whole transition block. Call once, after the last sequence.
  const double* finish() {
    for (Index k = 0; k < m_.n_labels * m_.stride; k += kLanes)
      add_to(&block[k], load(&unscaled[k]) * load(m_.factors() + k));
    return block.data();
  }

  Buffer<double> block;
  Buffer<double> unscaled;  // sums of a[t-1][i] w[t][j], still to be multiplied by M[i][j]

 private:
  const Transitions& m_;
};

// One thread's workspace. Rows of scores and marginals are `stride` apart; lengths are at least 1.
class Lattice {
 public:
  Lattice(const Transitions& transitions, Worker& worker)
      : transitions(transitions),
        worker(worker),
        n_labels(transitions.n_labels),
        stride(transitions.stride),
        log_(transitions, worker),
        row_(stride, 0.0),
        dead_(2 * n_labels) {}

  const Transitions& transitions;
  Worker& worker;
  const Index n_labels, stride;
  Lookahead during_forward, during_backward;

  Index length() const { return length_; }

  // Gives log Z. Unless that is -inf, the calls below then describe this sequence.
  double forward(const double* scores, Index length) {
    length_ = length;
    double log_z = 0;
    with_stride(stride, [&](auto width) { scaled_ = scaled_forward(width, scores, log_z); });
    return scaled_ ? log_z : log_.run(scores, length);
  }

  // Writes weight times the marginals, and adds weight times the expected transitions to `counts`
  // unless that is null. At most once after each `forward`.
  void backward(double weight, double* marginals, TransitionCounts* counts) {
    if (scaled_) {
      with_stride(stride, [&](auto width) { scaled_backward(width, weight, marginals); });
      if (counts) count_transitions(*counts);
    } else {
      log_backward(weight, marginals, counts);
    }
    if (!counts) return;
    add_scaled(1, marginals, stride, &counts->block[n_labels * stride]);
    add_scaled(1, marginals + (length_ - 1) * stride, stride,
               &counts->block[(n_labels + 1) * stride]);
  }

  // The distribution of the last label.
  void last(double* out) const {
    if (!scaled_) return static_cast<void>(log_.last(out));
    const double *a = &alpha_[(length_ - 1) * stride], *end = transitions.end_factors();
    const double inverse = 1 / dot(a, end, stride);
    for (Index j = 0; j < stride; ++j) out[j] = a[j] * end[j] * inverse;
  }

  // An L x stride matrix of p(label i at t - 1 | label j at t), valid until the next call. Columns
  // of labels that are impossible at t are finite.
  const double* predecessors(Index t) {
    double* out = matrix_.reserve(n_labels * stride);
    if (!scaled_) return log_.predecessors(t, out), out;
    const double* a = &alpha_[(t - 1) * stride];
    vector_times_matrix<SumProduct>(
        a, n_labels, transitions.factors(), stride,
        [&](Index j, Vec m) { store(&row_[j], m > 1e-300 ? 1 / m : Vec{}); });
    for (Index i = 0; i < n_labels; ++i)
      for (Index j = 0; j < stride; j += kLanes)
        store(out + i * stride + j, a[i] * load(transitions.factors(i) + j) * load(&row_[j]));
    worker.tick(2 * transitions.block_size);
    return out;
  }

  // Column j of the same, up to a factor.
  void predecessors_of(Index t, Index j, double* out) const {
    if (!scaled_) return log_.predecessors_of(t, j, out);
    for (Index i = 0; i < stride; i += kLanes)
      store(out + i, load(&alpha_[(t - 1) * stride + i]) * load(transitions.factors_into(j) + i));
  }

 private:
  static constexpr double kLeastMass = 1e-130;

  // Fills e, and gives the sum of the rows' shifts.
  LOGLIN_INLINE double exponentiate(const Index stride, const double* scores) {
    double* e = emission_.reserve(length_ * stride);
    const double shifts = shift_rows(scores, length_, stride, transitions.padding(), e);
    for_exps(
        length_ * stride, [e](Index k) { return load(e + k); },
        [e](Index k, Vec value) { store(e + k, value); });
    return shifts;
  }

  template <class Width>
  __attribute__((noinline)) bool scaled_forward(Width width, const double* scores, double& log_z) {
    const Index stride = width;
    const double shifts = exponentiate(stride, scores);
    if (!(shifts > -kInfinity)) return false;
    double* a = alpha_.reserve(length_ * stride);
    double* inverses = inverses_.reserve(length_);
    double* incoming = row_.data();
    const double* e = emission_.data();
    LogProduct totals;
    double inverse = 1;
    checked_ = -2;
    for (Index t = 0; t < length_; ++t, a += stride, e += stride) {
      during_forward.turn();
      Vec sum{}, least = splat(1);
      const auto take = [&](Index j, Vec unscaled) LOGLIN_LAMBDA {
        // Dividing here, after the product, lets the division of the step before overlap it.
        const Vec m = unscaled * inverse, mass = m * load(e + j);
        store(incoming + j, m);
        store(a + j, mass);
        least = min(least, m);
        sum += mass;
      };
      if (t == 0) {
        for (Index j = 0; j < stride; j += kLanes) take(j, load(transitions.start_factors() + j));
      } else {
        vector_times_matrix<SumProduct>(a - stride, n_labels, transitions.factors(), stride, take);
      }
      const double total = sum_lanes(sum);
      if (any(least < kLeastMass) && !(total >= kLeastMass && only_impossible_are_small(scores, t)))
        return false;
      inverses[t] = inverse = 1 / total;
      totals.times(total);
      worker.tick(transitions.block_size);
    }
    final_ = dot(a - stride, transitions.end_factors(), stride) * inverse;
    if (!(final_ >= kLeastMass)) return false;
    totals.times(final_);
    log_z = shifts + totals.value() + transitions.shifts(length_);
    return true;
  }

  // Whether each label with too little incoming mass at t is ruled out, by its own score or because
  // no path leads to it. Their e becomes 0, which bounds b.
  bool only_impossible_are_small(const double* scores, Index t) {
    char *dead = &dead_[t % 2 * n_labels], *dead_before = &dead_[(t + 1) % 2 * n_labels];
    const double* own = scores + t * stride;
    if (t > 0 && checked_ != t - 1)
      for (Index i = 0; i < n_labels; ++i) dead_before[i] = own[i - stride] == -kInfinity;
    for (Index j = 0; j < n_labels; ++j) {
      dead[j] = own[j] == -kInfinity;
      if (dead[j] || row_[j] >= kLeastMass) continue;
      if (t == 0 && transitions.start_scores()[j] != -kInfinity) return false;
      for (Index i = 0; t > 0 && i < n_labels; ++i)
        if (!dead_before[i] && transitions.scores(i)[j] != -kInfinity) return false;
      dead[j] = true;
      emission_[t * stride + j] = 0;
    }
    checked_ = t;
    return true;
  }

  // Leaves a / c in a, and w in e.
  template <class Width>
  __attribute__((noinline)) void scaled_backward(Width width, double weight, double* marginals) {
    const Index stride = width;
    for (Index t = length_ - 1; t >= 0; --t) {
      double *a = &alpha_[t * stride], *e = &emission_[t * stride], *p = marginals + t * stride;
      during_backward.turn();
      const double inverse = inverses_[t];
      const auto take = [&](Index j, Vec b) LOGLIN_LAMBDA {
        store(e + j, load(e + j) * inverse * b);
        const Vec share = load(a + j) * inverse;
        store(a + j, share);
        store(p + j, share * b);
      };
      if (t == length_ - 1) {
        for (Index j = 0; j < stride; j += kLanes)
          take(j, load(transitions.end_factors() + j) * (weight / final_));
      } else {
        vector_times_matrix<SumProduct>(e + stride, n_labels, transitions.factors_into(), stride,
                                        take);
      }
      worker.tick(transitions.block_size);
    }
  }

  void count_transitions(TransitionCounts& counts) {
    for (Index t = 1; t < length_; t += 256) {
      const Index n = std::min<Index>(256, length_ - t);
      multiply_add({&alpha_[(t - 1) * stride], 1, stride}, &emission_[t * stride], n_labels, n,
                   stride, counts.unscaled.data());
      worker.tick(n * transitions.block_size);
    }
  }

  // p[t-1][i] = sum_j p(i | j) p[t][j]
  void log_backward(double weight, double* marginals, TransitionCounts* counts) {
    double* p = marginals + (length_ - 1) * stride;
    last(p);
    for (Index j = 0; j < stride; ++j) p[j] *= weight;
    for (Index t = length_ - 1; t > 0; --t, p -= stride) {
      const double* given = predecessors(t);
      std::fill_n(p - stride, stride, 0.0);
      for (Index i = 0; i < n_labels; ++i, given += stride) {
        p[i - stride] = dot(given, p, stride);
        for (Index j = 0; counts && j < stride; j += kLanes)
          add_to(&counts->block[i * stride + j], load(given + j) * load(p + j));
      }
    }
  }

  LogForward log_;
  Index length_ = 0;
  bool scaled_ = true;
  Buffer<double> emission_, alpha_;  // length x stride: e and a
  Buffer<double> inverses_;          // length: 1 / c
  double final_ = 1;                 // the mass that passes the end scores
  Buffer<double> row_, matrix_;      // stride; L x stride
  std::vector<char> dead_;           // 2 x L: labels that no path reaches, at even and odd t
  Index checked_ = -2;               // the last t that `dead_` describes
};

}  // namespace loglin
