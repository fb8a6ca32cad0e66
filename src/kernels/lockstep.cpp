#include "kernels/lockstep.hpp"
#include "kernels/dense.hpp"

namespace loglin {

template <class Real, int kTracks>
template <class Width, class Take>
LOGLIN_INLINE void Lockstep<Real, kTracks>::times(const Real* const (&rows)[kTracks],
                                                  const Real* panels, Width stride,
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

template <class Real, int kTracks>
template <class Width>
void Lockstep<Real, kTracks>::exponentiate(Width width, Emissions<Real> emissions, double* shifts) {
  const Index stride = width;
  const Lanes padding = load(&edges_[3 * stride - kWidth]);
  Real* e = emission_.data();
  if constexpr (std::is_same_v<Real, double>) {
    for (std::size_t i = 0; emissions.table && i < order_.size(); ++i)
      shifts[i] = emissions.table->copy(width, emissions.symbols + starts_[i], length(i),
                                        starts_.back() - starts_[i], e + starts_[i] * stride);
    if (emissions.table) return;
  }
  for (std::size_t i = 0; i < order_.size(); ++i) {
    const Index at = starts_[i] * stride;
    shifts[i] = shift_rows(emissions.scores + at, length(i), stride, padding, e + at);
  }
  for_exps(
      starts_.back() * stride, [e](Index k) { return load(e + k); },
      [e](Index k, Lanes value) { store(e + k, value); });
}

template <class Real, int kTracks>
template <class Width>
bool Lockstep<Real, kTracks>::step_forward(Width width) {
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
    times(before, forward_.data(), width, [&](int k, Index j, Lanes unscaled) LOGLIN_LAMBDA {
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

template <class Real, int kTracks>
LOGLIN_INLINE Wide<Real> Lockstep<Real, kTracks>::take_backward(Index stride, Index r, Index j,
                                                                Lanes b, Real* marginals) {
  const Index at = r * stride + j;
  const Real inverse = inverses_[r];
  const Lanes share = load(&alpha_[at]) * inverse;
  if constexpr (std::is_same_v<Real, float>) {
    store(&emission_[at], load(&emission_[at]) * (inverse * (b + kFloor)) + kFloor);
  } else {
    store(&emission_[at], load(&emission_[at]) * inverse * b);
  }
  store(&alpha_[at], share);
  store(marginals + at, share * b);
  return inverse * (b + kFloor);
}

template <class Real, int kTracks>
template <class Width>
Wide<Real> Lockstep<Real, kTracks>::step_backward(Width width, Real* marginals) {
  const Index stride = width;
  const Real* w = emission_.data();
  std::fill_n(&emission_[starts_.back() * stride], stride, 0);
  Lanes most{};
  for (Index step = n_steps_ - 1; step >= 0; --step) {
    Index r[kTracks];
    const Real* after[kTracks];
    LOGLIN_UNROLL
    for (int k = 0; k < kTracks; ++k)
      r[k] = rows_[step * kTracks + k], after[k] = w + r[k] * stride;
    times(after, backward_.data(), width, [&](int k, Index j, Lanes b) LOGLIN_LAMBDA {
      const Lanes reach = take_backward(stride, r[k] - 1, j, b, marginals);
      if constexpr (std::is_same_v<Real, float>) most = max(reach, most);
    });
    worker_.tick(kTracks * n_ * stride);
  }
  return most;
}

template <class Real, int kTracks>
template <class From>
void Lockstep<Real, kTracks>::set(const From* scores, const From* factors, Index step) {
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

template <class Real, int kTracks>
bool Lockstep<Real, kTracks>::plan(const Index* starts, Index n) {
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

template <class Real, int kTracks>
bool Lockstep<Real, kTracks>::forward(Emissions<Real> emissions, double* log_z) {
  if (!starts_are_sound_) return false;
  const Index n = order_.size(), n_rows = starts_[n];
  Real *a = alpha_.reserve((n_rows + 2) * stride), *e = emission_.reserve((n_rows + 2) * stride);
  Real* inverses = inverses_.reserve(n_rows + 2);
  with_width([&](auto width) { exponentiate(width, emissions, log_z); });
  std::fill_n(a + n_rows * stride, 2 * stride, 1), std::fill_n(e + n_rows * stride, 2 * stride, 1);
  inverses[n_rows] = inverses[n_rows + 1] = 1;
  for (Index i = 0; i < n; ++i) {
    const Index at = starts_[i] * stride;
    const Real total = multiply(e + at, &edges_[0], a + at);
    if (!(total >= kLeast)) return false;
    inverses[starts_[i]] = 1 / total;
  }
  bool sound = false;
  with_width([&](auto width) { sound = step_forward(width); });
  is_provisional_ = !sound && std::is_same_v<Real, float>;
  if (is_provisional_)
    sound = std::all_of(inverses, inverses + n_rows, [](Real x) { return x < 1e12; });
  finals_.resize(n);
  for (Index i = 0; sound && i < n; ++i) {
    const Index last = starts_[i + 1] - 1;
    finals_[i] = multiply(a + last * stride, &edges_[stride], &edges_[3 * stride]) * inverses[last];
    LogProduct totals;
    for (Index r = starts_[i]; r <= last; ++r) totals.times(inverses[r]);
    totals.times(1 / static_cast<double>(finals_[i]));
    log_z[i] -= totals.value();
    sound = finals_[i] >= kLeast && std::isfinite(log_z[i]);
  }
  return sound;
}

template <class Real, int kTracks>
const Real* Lockstep<Real, kTracks>::backward(const double* weights, Real* marginals,
                                              bool counting) {
  const Index n = order_.size(), n_rows = starts_[n];
  for (Index i = 0; i < n; ++i) {
    const Real scale = static_cast<Real>(weights[i] / finals_[i]);
    const Index last = starts_[i + 1] - 1;
    for (Index j = 0; j < stride; j += kWidth)
      take_backward(stride, last, j, load(&edges_[stride + j]) * scale, marginals);
  }
  Lanes most;
  with_width([&](auto width) { most = step_backward(width, marginals); });
  if (is_provisional_ && !(max_lanes(most) < kMostW)) return nullptr;
  if (!counting) return marginals;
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

template class Lockstep<double>;
template class Lockstep<float>;
template class Lockstep<float, 1>;
template void Lockstep<double>::set(const double*, const double*, Index);
template void Lockstep<float>::set(const double*, const double*, Index);
template void Lockstep<float, 1>::set(const float*, const float*, Index);

}  // namespace loglin
