// Forward-backward on several chains at once, in double or single precision.
//
// The recurrences are those of chain.hpp. There each step waits for the one before, and reads the
// whole matrix for one row. Here the chains are dealt to four tracks that step together, so a step
// is a small matrix product that keeps the multipliers busy. It loses where one chain is longer
// than the rest together, and leaves chains whose mass may have underflowed to a Lattice.
#pragma once

#include <numeric>

#include "kernels/chain.hpp"

namespace loglin {

constexpr Index kBatchRows = 384;  // a batch of about so many fills the tracks evenly

// With one track, the four sums are quarters of one product.
template <class Real, int kTracks = 4>
class Lockstep {
 public:
  Lockstep(Index n_labels, Worker& worker)
      : stride(padded_for<Real>(n_labels)),
        n_(n_labels),
        depth_(kTracks == 1 ? (n_ + 3) / 4 * 4 : n_),
        worker_(worker),
        forward_(depth_ * stride, 0),
        backward_(depth_ * stride, 0),
        edges_(4 * stride, 0) {
    std::fill(&edges_[2 * stride + n_], &edges_[3 * stride],
              -std::numeric_limits<Real>::infinity());
  }

  // Takes a transition block of scores, and of their exponentials, shifted to at most 1. Log Z then
  // lacks those shifts. Rows are `step` apart.
  template <class From>
  void set(const From* scores, const From* factors, Index step) {
    // The matrices are stored tile by tile, so that each product reads them in order.
    for_tiles<kTileWidth, Real>(stride, [&](auto count, Index column) {
      constexpr Index kSize = count * kWidth;
      Real *onward = &forward_[column * depth_], *back = &backward_[column * depth_];
      const Index n = n_, real = std::min(kSize, n - column);
      // Padding lanes receive mass like any label, and never look like an underflow.
      for (Index i = 0; i < n; ++i) store(onward + (i + 1) * kSize - kWidth, Lanes{} + 1);
      copy_block<false>(factors + column, step, n, real, onward, kSize);
      copy_block<true>(factors + column * step, step, real, n, back, kSize);
    });
    starts_are_sound_ = true;
    for (Index j = 0; j < n_; ++j) {
      edges_[j] = static_cast<Real>(factors[n_ * step + j]);
      edges_[stride + j] = static_cast<Real>(factors[(n_ + 1) * step + j]);
      starts_are_sound_ &= edges_[j] >= kLeast || scores[n_ * step + j] == -kInfinity;
    }
  }

  const Index stride;

  // Deals out n chains, whose rows begin at `starts` and are at least 1 each. False if the tracks
  // would be too empty.
  bool plan(const Index* starts, Index n) {
    starts_.resize(n + 1), order_.resize(n);
    for (Index i = 0; i <= n; ++i) starts_[i] = starts[i] - starts[0];
    std::iota(order_.begin(), order_.end(), 0);
    std::sort(order_.begin(), order_.end(),
              [&](Index a, Index b) { return std::pair(length(b), a) < std::pair(length(a), b); });
    const Index n_rows = starts_[n], longest = length(order_[0]);
    if (kTracks > 1 && 5 * longest > 3 * n_rows) return false;
    // An idle track works on two spare rows after the last.
    rows_.assign((n_rows / kTracks + longest) * kTracks, n_rows + 1);
    Index ends[kTracks] = {};
    for (const Index i : order_) {
      const Index track = std::min_element(ends, ends + kTracks) - ends;
      for (Index r = starts_[i] + 1; r < starts_[i + 1]; ++r)
        rows_[ends[track]++ * kTracks + track] = r;
    }
    n_steps_ = *std::max_element(ends, ends + kTracks);
    return true;
  }

  // Writes each chain's log Z. False if any of them needs a Lattice.
  bool forward(const Real* scores, double* log_z) {
    if (!starts_are_sound_) return false;
    const Index n = order_.size(), n_rows = starts_[n];
    Real *a = alpha_.reserve((n_rows + 2) * stride), *e = emission_.reserve((n_rows + 2) * stride);
    Real* inverses = inverses_.reserve(n_rows + 2);
    with_width([&](auto width) { exponentiate(width, scores, log_z); });
    std::fill_n(a + n_rows * stride, 2 * stride, 1),
        std::fill_n(e + n_rows * stride, 2 * stride, 1);
    inverses[n_rows] = inverses[n_rows + 1] = 1;
    for (Index i = 0; i < n; ++i) {
      const Index at = starts_[i] * stride;
      const Real total = multiply(e + at, &edges_[0], a + at);
      if (!(total >= kLeast)) return false;
      inverses[starts_[i]] = 1 / total;
    }
    bool sound = false;
    with_width([&](auto width) { sound = step_forward(width); });
    finals_.resize(n);
    for (Index i = 0; sound && i < n; ++i) {
      const Index last = starts_[i + 1] - 1;
      finals_[i] =
          multiply(a + last * stride, &edges_[stride], &edges_[3 * stride]) * inverses[last];
      LogProduct totals;
      for (Index r = starts_[i]; r <= last; ++r) totals.times(inverses[r]);
      totals.times(1 / static_cast<double>(finals_[i]));
      log_z[i] -= totals.value();
      sound = finals_[i] >= kLeast && std::isfinite(log_z[i]);
    }
    return sound;
  }

  // Writes each chain's weight times its marginals, with room for two more rows. If `counting`,
  // gives as much of their transition block, whose matrix is still to be multiplied by M. At most
  // once after each `forward` that was true.
  const Real* backward(const double* weights, Real* marginals, bool counting) {
    const Index n = order_.size(), n_rows = starts_[n];
    for (Index i = 0; i < n; ++i) {
      const Real scale = static_cast<Real>(weights[i] / finals_[i]);
      const Index last = starts_[i + 1] - 1;
      for (Index j = 0; j < stride; j += kWidth)
        take_backward(stride, last, j, load(&edges_[stride + j]) * scale, marginals);
    }
    with_width([&](auto width) { step_backward(width, marginals); });
    if (!counting) return nullptr;
    Real* counts = counts_.assign((n_ + 2) * stride, 0);
    for (Index i = 0; i < n; ++i) {
      std::fill_n(&emission_[starts_[i] * stride], stride, 0);  // nothing leads into a first row
      for (Index j = 0; j < stride; j += kWidth) {
        add_to(counts + n_ * stride + j, load(marginals + starts_[i] * stride + j));
        add_to(counts + (n_ + 1) * stride + j, load(marginals + (starts_[i + 1] - 1) * stride + j));
      }
    }
    for (Index r = 1; r < n_rows; r += kBatchRows) {
      const Index depth = std::min(kBatchRows, n_rows - r);
      multiply_add<Real>({&alpha_[(r - 1) * stride], 1, stride}, &emission_[r * stride], n_, depth,
                         stride, counts);
      worker_.tick(depth * n_ * stride);
    }
    return counts;
  }

 private:
  using Lanes = Wide<Real>;
  static constexpr int kWidth = kWide<Real>;
  // As chain.hpp's bound: its square, over the precision, must stay a normal number.
  static constexpr Real kLeast = std::is_same_v<Real, double> ? 1e-130 : 1e-14;

  Index length(Index i) const { return starts_[i + 1] - starts_[i]; }

  // Calls f(stride), with a compile-time constant for rows of up to six vectors.
  template <class F>
  void with_width(F&& f) const {
    if (stride > 6 * kWidth) return f(stride);
    with_constant<6>(stride / kWidth, [&](auto n) { f(Constant<n * kWidth>{}); });
  }

  // out = x * y, and gives its sum.
  Real multiply(const Real* x, const Real* y, Real* out) const {
    Lanes sum{};
    for (Index j = 0; j < stride; j += kWidth) {
      store(out + j, load(x + j) * load(y + j));
      sum += load(out + j);
    }
    return sum_lanes(sum);
  }

  // Fills e, and writes each chain's sum of the rows' shifts.
  template <class Width>
  __attribute__((noinline)) void exponentiate(Width width, const Real* scores, double* shifts) {
    const Index stride = width;
    const Lanes padding = load(&edges_[3 * stride - kWidth]);
    Real* e = emission_.data();
    for (std::size_t i = 0; i < order_.size(); ++i) {
      const Index at = starts_[i] * stride;
      shifts[i] = shift_rows(scores + at, length(i), stride, padding, e + at);
    }
    for_exps(
        starts_.back() * stride, [e](Index k) { return load(e + k); },
        [e](Index k, Lanes value) { store(e + k, value); });
  }

  // Calls take(track, column, v) for each vector v of the product of each track's row and a matrix.
  template <class Take>
  LOGLIN_INLINE void times(const Real* const (&rows)[kTracks], const Real* panels, Index stride,
                           Take&& take) const {
    const Index n = depth_;
    for_tiles<kTileWidth, Real>(stride, [&](auto count, Index column) LOGLIN_LAMBDA {
      constexpr int kCount = count;
      Lanes sum[4][kCount] = {};
      for (Index i = 0; kTracks == 1 && i < n; i += 4, panels += 4 * kCount * kWidth) {
        LOGLIN_UNROLL
        for (int k = 0; k < 4 * kCount; ++k)
          sum[k / kCount][k % kCount] += rows[0][i + k / kCount] * load(panels + k * kWidth);
      }
      LOGLIN_UNROLL
      for (int j = 0; kTracks == 1 && j < kCount; ++j)
        sum[0][j] = (sum[0][j] + sum[1][j]) + (sum[2][j] + sum[3][j]);
      for (Index i = 0; kTracks > 1 && i < n; ++i, panels += kCount * kWidth) {
        Lanes right[kCount];
        LOGLIN_UNROLL
        for (int j = 0; j < kCount; ++j) right[j] = load(panels + j * kWidth);
        LOGLIN_UNROLL
        for (int k = 0; k < kTracks; ++k) {
          LOGLIN_UNROLL
          for (int j = 0; j < kCount; ++j) sum[k][j] += rows[k][i] * right[j];
        }
      }
      LOGLIN_UNROLL
      for (int k = 0; k < kTracks * kCount; ++k)
        take(k / kCount, column + k % kCount * kWidth, sum[k / kCount][k % kCount]);
    });
  }

  template <class Width>
  __attribute__((noinline)) bool step_forward(Width width) {
    const Index stride = width;
    Real *const a = alpha_.data(), *const inverses = inverses_.data();
    const Real* e = emission_.data();
    Lanes least = Lanes{} + 1;
    for (const Index *at = rows_.data(), *end = at + n_steps_ * kTracks; at < end; at += kTracks) {
      Index r[kTracks];
      const Real* before[kTracks];
      LOGLIN_UNROLL
      for (int k = 0; k < kTracks; ++k) r[k] = at[k], before[k] = a + (r[k] - 1) * stride;
      Lanes totals[kTracks] = {};
      times(before, forward_.data(), stride, [&](int k, Index j, Lanes unscaled) LOGLIN_LAMBDA {
        const Lanes m = unscaled * inverses[r[k] - 1], mass = m * load(e + r[k] * stride + j);
        store(a + r[k] * stride + j, mass);
        least = min(least, m);
        totals[k] += mass;
      });
      LOGLIN_UNROLL
      for (int k = 0; k < kTracks; ++k) inverses[r[k]] = 1 / sum_lanes(totals[k]);
      worker_.tick(kTracks * n_ * stride);
    }
    return -max_lanes(-least) >= kLeast;
  }

  // Leaves a / c in a, and w in e.
  LOGLIN_INLINE void take_backward(Index stride, Index r, Index j, Lanes b, Real* marginals) {
    const Index at = r * stride + j;
    const Real inverse = inverses_[r];
    const Lanes share = load(&alpha_[at]) * inverse;
    store(&emission_[at], load(&emission_[at]) * inverse * b);
    store(&alpha_[at], share);
    store(marginals + at, share * b);
  }

  template <class Width>
  __attribute__((noinline)) void step_backward(Width width, Real* marginals) {
    const Index stride = width;
    const Real* w = emission_.data();
    std::fill_n(&emission_[starts_.back() * stride], stride, 0);
    for (Index step = n_steps_ - 1; step >= 0; --step) {
      Index r[kTracks];
      const Real* after[kTracks];
      LOGLIN_UNROLL
      for (int k = 0; k < kTracks; ++k)
        r[k] = rows_[step * kTracks + k], after[k] = w + r[k] * stride;
      times(after, backward_.data(), stride, [&](int k, Index j, Lanes b) LOGLIN_LAMBDA {
        take_backward(stride, r[k] - 1, j, b, marginals);
      });
      worker_.tick(kTracks * n_ * stride);
    }
  }

  const Index n_, depth_;
  Worker& worker_;
  bool starts_are_sound_ = true;
  Buffer<Real> forward_, backward_;  // M and its transpose
  Buffer<Real> edges_;               // rows: start, end, 0 or -inf for padding, and scratch
  std::vector<Index> starts_, order_;
  std::vector<Index> rows_;  // steps x tracks: the row that is reached
  Index n_steps_ = 0;
  Buffer<Real> emission_, alpha_;   // rows x stride: e and a
  Buffer<Real> inverses_, counts_;  // rows: 1 / c; a transition block
  std::vector<Real> finals_;        // for each chain, the mass that passes the end scores
};

// The end of the batch of chains that begins with `first`, at the latest at `last`.
inline Index end_of_batch(const Index* starts, Index first, Index last) {
  Index end = first + 1;
  while (end < last && starts[end] < starts[end + 1] &&
         (starts[end] - starts[first] < kBatchRows ||
          (end - first < 8 && starts[end + 1] - starts[first] < 32 * kBatchRows)))
    ++end;
  return end;
}

}  // namespace loglin
