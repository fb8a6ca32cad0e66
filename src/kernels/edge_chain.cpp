#include "kernels/edge_chain.hpp"

namespace loglin {
namespace {

constexpr Index kWidth = kWide<float>;

}  // namespace

bool EdgeChain::read_transitions() {
  float* shared = shared_.assign(edge_stride_, 0);
  for (Index i = 0; i < n_; ++i) std::copy_n(m_.factors(i), n_, shared + i * n_);
  std::copy_n(m_.start_factors(), n_, start_.assign(stride_, 0));
  std::copy_n(m_.end_factors(), n_, end_.assign(stride_, 0));
  std::fill_n(padding_.assign(stride_, -std::numeric_limits<float>::infinity()), n_, 0.0f);
  for (Index j = 0; j < n_; ++j)
    if (!(start_[j] >= kLeastMass || m_.start_scores()[j] == -kInfinity)) return false;
  return true;
}

float EdgeChain::exponentiate(const float* edges, float* factors) const {
  const Index size = edge_stride_;
  const float* shared = shared_.data();
  // The row's padding holds 0, which at worst makes the shift larger than it need be.
  Singles tops[2] = {load(edges), load(edges + size - kWidth)};
  for (Index k = 0; k + 2 * kWidth <= size; k += 2 * kWidth)
    tops[0] = max(tops[0], load(edges + k)), tops[1] = max(tops[1], load(edges + k + kWidth));
  const float top = max_lanes(max(tops[0], tops[1]));
  for_exps(
      size, [&](Index k) { return load(edges + k) - top; },
      [&](Index k, Singles factor) { store(factors + k, factor * load(shared + k)); });
  store(factors + size, Singles{});  // the last label's part may be read so far
  return top;
}

bool EdgeChain::forward(const float* scores, const float* edges, Index length, double& log_z) {
  if (!read_transitions()) return false;
  const Index n = n_, stride = stride_;
  length_ = length;
  float *e = emission_.reserve(length * stride), *a = alpha_.reserve(length * stride);
  float *factors = factors_.reserve(length * edge_stride_), *inverses = inverses_.reserve(length);
  double shifts = m_.shifts(length);
  shifts += shift_rows(scores, length, stride, load(&padding_[stride - kWidth]), e);
  for_exps(
      length * stride, [e](Index k) { return load(e + k); },
      [e](Index k, Singles value) { store(e + k, value); });

  LogProduct totals;
  for (Index t = 0; t < length; ++t, a += stride, e += stride, factors += edge_stride_) {
    if (t > 0) shifts += exponentiate(edges + t * edge_stride_, factors);
    Singles sum{}, least = Singles{} + 1;
    for (Index j = 0; j < stride; j += kWidth) {
      Singles incoming = load(&start_[j]);
      if (t > 0) {
        const float *before = a - stride, *column = factors + j;
        Singles even{}, odd = n % 2 ? before[n - 1] * load(column + (n - 1) * n) : Singles{};
        for (Index i = 0; i + 2 <= n; i += 2, column += 2 * n)
          even += before[i] * load(column), odd += before[i + 1] * load(column + n);
        incoming = (even + odd) * inverses[t - 1];
        least = min(least, incoming - load(&padding_[j]));
      }
      store(a + j, incoming * load(e + j));
      sum += load(a + j);
    }
    const float total = sum_lanes(sum);
    if (any(least < kLeastMass) || !(total >= kLeastMass)) return false;
    inverses[t] = 1 / total;
    totals.times(inverses[t]);
    worker_.tick(10 * edge_stride_);
  }

  Singles passing{};
  for (Index j = 0; j < stride; j += kWidth) passing += load(a - stride + j) * load(&end_[j]);
  final_ = sum_lanes(passing) * inverses[length - 1];
  if (!(final_ >= kLeastMass)) return false;
  totals.times(1 / static_cast<double>(final_));
  log_z = shifts - totals.value();
  return std::isfinite(log_z);
}

void EdgeChain::backward(double weight, float* marginals, float* edges, TransitionCounts* counts) {
  const Index n = n_, stride = stride_, edge_stride = edge_stride_;
  float* b = beta_.reserve(stride);
  for (Index j = 0; j < stride; ++j) b[j] = end_[j] * static_cast<float>(weight / final_);
  for (Index t = length_ - 1; t >= 0; --t) {
    float *w = &emission_[t * stride], *row = edges + t * edge_stride;
    const float *a = &alpha_[t * stride], *factors = &factors_[t * edge_stride];
    for (Index j = 0; j < stride; j += kWidth) {
      store(w + j, load(w + j) * inverses_[t] * load(b + j));
      store(marginals + t * stride + j, load(a + j) * inverses_[t] * load(b + j));
    }
    if (t == 0) break;
    const float inverse = inverses_[t - 1];
    store(row + edge_stride - kWidth, Singles{});
    for (Index i = 0; i < n; ++i) {
      const float previous = a[i - stride] * inverse;
      Singles sum{};
      for (Index j = 0, k = i * n; j < stride; j += kWidth, k += kWidth) {
        const Singles term = load(factors + k) * load(w + j);
        sum += term;
        // The lanes past this label's part are 0, and the next label's part overwrites them.
        if (k + kWidth <= edge_stride) {
          store(row + k, previous * term);
        } else {
          for (Index lane = 0; j + lane < n; ++lane)
            row[k + lane] = previous * (factors[k + lane] * w[j + lane]);
        }
      }
      b[i] = sum_lanes(sum);
    }
    worker_.tick(3 * edge_stride);
  }
  std::fill_n(edges, edge_stride, 0.0f);
  if (counts) count(marginals, edges, *counts);
}

void EdgeChain::count(const float* marginals, const float* edges, TransitionCounts& counts) {
  const auto add_row = [&](Index i, const float* row) {
    double* to = &counts.block[i * m_.stride];
    for (Index j = 0, n = n_; j < n; ++j) to[j] += row[j];
  };
  float* sums = sums_.reserve(edge_stride_);
  for (Index first = 1; first < length_; first += kRowsAtOnce) {
    const Index last = std::min(first + kRowsAtOnce, length_);
    for (Index k = 0; k < edge_stride_; k += kWidth) {
      Singles sum{};
      for (Index t = first; t < last; ++t) sum += load(edges + t * edge_stride_ + k);
      store(sums + k, sum);
    }
    for (Index i = 0; i < n_; ++i) add_row(i, sums + i * n_);
  }
  add_row(n_, marginals);
  add_row(n_ + 1, marginals + (length_ - 1) * stride_);
}

}  // namespace loglin
