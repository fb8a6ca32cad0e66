#include "kernels/chain_pruned.hpp"

#include <numeric>

#include "kernels/dense.hpp"
#include "kernels/transitions.hpp"

namespace loglin {
namespace {

constexpr Index kWidth = kWide<float>;

}  // namespace

PrunedLattice::PrunedLattice(Index n_labels, float tolerance, Worker& worker)
    : n_labels(n_labels),
      stride(padded_for<float>(n_labels)),
      tolerance_(tolerance),
      likely_(std::max(0.01f, 4.0f / n_labels)),
      worker_(worker),
      row_(stride, 0),
      values_(stride, 0),
      is_label_(stride, 0),
      tail_sums_(2 * stride, 0),
      ids_(stride, 0),
      other_ids_(stride, 0) {
  std::fill_n(is_label_.data(), n_labels, 1);
}

void PrunedLattice::set(const float* block) {
  float* factors = onward_.factors.reserve((n_labels + 2) * stride);
  for_exps((n_labels + 2) * stride, [&](Index k) { return min(load(block + k), 80 - Singles{}); },
           [&](Index k, Singles factor) { store(factors + k, factor); });
  float* transposed = back_.factors.assign(n_labels * stride, 0);
  for (Index i = 0; i < n_labels; i += 32)  // in strips, whose lines stay in the cache
    copy_block<true>(factors + i * stride, stride, std::min<Index>(32, n_labels - i), n_labels,
                     transposed + i, stride);
  describe(onward_), describe(back_);
  worker_.tick(20 * n_labels * stride);
}

// U is the mean row of min(M, 3). Rows with larger factors are usually read, so they should not
// skew it.
void PrunedLattice::describe(Matrix& matrix) {
  float *typical = matrix.typical.assign(stride, 0),
        *deviations = matrix.deviations.assign(stride, 0);
  const float *factors = matrix.factors.data(), share = 1.0f / n_labels;
  for (Index k = 0; k < n_labels * stride; k += stride)
    for (Index j = 0; j < stride; j += kWidth)
      add_to(typical + j, share * min(load(factors + k + j), 3 - Singles{}));
  for (Index i = 0; i < n_labels; ++i) {
    Singles furthest{};
    for (Index j = 0; j < stride; j += kWidth)
      furthest = max(furthest, abs(load(factors + i * stride + j) - load(typical + j)));
    deviations[i] = max_lanes(furthest);
  }
}

void PrunedLattice::set_score(Index cell, float score) {
  const Index i = cell / stride, j = cell % stride;
  const float factor = onward_.factors[cell] = std::exp(std::min(score, 80.0f));
  if (i >= n_labels) return;
  back_.factors[j * stride + i] = factor;
  onward_.deviations[i] = std::max(onward_.deviations[i], std::fabs(factor - onward_.typical[j]));
  back_.deviations[j] = std::max(back_.deviations[j], std::fabs(factor - back_.typical[i]));
}

void PrunedLattice::multiply(const float* x, const Matrix& matrix, float tolerance, float* out) {
  const float *deviations = matrix.deviations.data(), *typical = matrix.typical.data();
  Singles skipped{};
  const auto matters = [&](Index i) LOGLIN_LAMBDA {
    const auto is_read = load(x + i) * load(deviations + i) > tolerance;
    skipped += is_read ? Singles{} : load(x + i);
    return is_read;
  };
  const Index n = select(matters, ids_.data());
  for (Index k = 0; k < n; ++k) values_[k] = x[ids_[k]];
  const float rest = sum_lanes(skipped);
  for_tiles<kSparseTile, float>(stride, [&](auto width, Index column) {
    gather<width>(
        {ids_.data(), values_.data(), n, 0}, matrix.factors.data(), stride, column,
        [](const float* from, Index, bool) LOGLIN_LAMBDA { return load(from); },
        [&](Index j, Singles sum)
            LOGLIN_LAMBDA { store(out + j, sum + rest * load(typical + j)); });
  });
  worker_.tick((n + 20) * stride);
}

double PrunedLattice::forward(const float* scores, float tolerance) {
  float *e = emission_.reserve(length_ * stride), *a = alpha_.reserve(length_ * stride);
  const Singles padding = load(&is_label_[stride - kWidth]) > 0 ? Singles{} : -INFINITY - Singles{};
  const double shifts = shift_rows(scores, length_, stride, padding, e);
  for_exps(
      length_ * stride, [e](Index k) { return load(e + k); },
      [e](Index k, Singles value) { store(e + k, value); });
  LogProduct totals;
  for (Index t = 0; t < length_; ++t, a += stride, e += stride) {
    if (t) multiply(a - stride, onward_, tolerance, a);
    const float* incoming = t ? a : &onward_.factors[n_labels * stride];
    Singles sum{};
    for (Index j = 0; j < stride; j += kWidth) sum += load(incoming + j) * load(e + j);
    const float total = sum_lanes(sum), inverse = 1 / total;
    if (!(total > 1e-20f && total < 1e20f)) return NAN;
    for (Index j = 0; j < stride; j += kWidth) {
      store(e + j, load(e + j) * inverse);
      store(a + j, load(incoming + j) * load(e + j));
    }
    totals.times(total);
  }
  return shifts + totals.value();
}

// Adds to log Z what the end and the skipped rows contribute. Returns false if those were too much.
bool PrunedLattice::backward(float tolerance, float* marginals, double& log_z) {
  float* b = row_.data();
  const float allowed = 30 * tolerance_ + 1e-4f;
  std::copy_n(&onward_.factors[(n_labels + 1) * stride], stride, b);
  float typical_b = 0;  // what the forward pass assumed for a skipped row
  for (Index t = length_ - 1; t >= 0; --t) {
    const float* a = &alpha_[t * stride];
    float* w = &emission_[t * stride];
    Singles all{}, missed{}, sum{};
    for (Index j = 0; j < stride; j += kWidth) {
      const Singles mass = load(a + j);
      all += mass * load(b + j);
      missed += mass * load(&onward_.deviations[j]) > tolerance ? Singles{}
                                                                : mass * (load(b + j) - typical_b);
    }
    const float total = sum_lanes(all), inverse = 1 / total;
    if (!(total > 1e-20f && total < 1e20f)) return false;
    if (t == length_ - 1) {
      log_z += std::log(double{total});
    } else {
      const float error = sum_lanes(missed), most = allowed;
      if (tolerance && !(std::fabs(error) < most && std::fabs(total - 1) < most)) return false;
      log_z += error;
    }
    for (Index j = 0; j < stride; j += kWidth) {
      const Singles scaled = load(b + j) * inverse;
      store(marginals + t * stride + j, load(a + j) * scaled);
      store(w + j, load(w + j) * scaled);
      sum += load(w + j) * load(&onward_.typical[j]);
    }
    typical_b = sum_lanes(sum);
    if (t) multiply(w, back_, tolerance, b);
  }
  return true;
}

double PrunedLattice::run(const float* scores, Index length, float* marginals) {
  length_ = length;
  for (const float tolerance : {tolerance_, tolerance_ / 20, 0.0f}) {
    double log_z = forward(scores, tolerance);
    if (log_z == log_z && backward(tolerance, marginals, log_z)) return log_z;
  }
  return NAN;
}

template <class Condition>
void PrunedLattice::add_rows(Condition&& holds, const float* values, float weight,
                             const float* addend, float* matrix) {
  const Index n = select(holds, ids_.data());
  for (Index k = 0; k < n; ++k) values_[k] = values[ids_[k]];
  for_tiles<kSparseTile, float>(stride, [&](auto width, Index column) {
    scatter<width, false>({ids_.data(), values_.data(), n, 0}, addend + column, weight,
                          matrix + column, stride);
  });
  worker_.tick(2 * n * stride);
}

// A transition's marginal is a[i] M[i][j] w[j]. A label is "plausible" where its marginal exceeds
// ten times the tolerance. Whole rows of a w' are summed for the plausible labels before a step,
// and for the other labels, the columns of those that are plausible after it.
void PrunedLattice::add_unlikely_cells(const float* marginals, float weight) {
  const float plausible = std::min(likely_, 10 * tolerance_);
  if (!row_sums_.data())
    row_sums_.assign((n_labels + 2) * stride, 0), column_sums_.assign(n_labels * stride, 0);
  const auto unless_above = [&](const float* x, const float* p, float bound) {
    for (Index j = 0; j < stride; j += kWidth)
      store(&row_[j], load(p + j) > bound ? Singles{} : load(x + j));
    return row_.data();
  };
  for (const auto& [t, row] : {std::pair{Index{0}, n_labels}, {length_ - 1, n_labels + 1}}) {
    const float* p = unless_above(marginals + t * stride, marginals + t * stride, likely_);
    for (Index j = 0; j < stride; j += kWidth)
      add_to(&row_sums_[row * stride + j], weight * load(p + j));
  }
  for (Index t = 1; t < length_; ++t) {
    const float *a = &alpha_[(t - 1) * stride], *w = &emission_[t * stride];
    const float *before = marginals + (t - 1) * stride, *after = marginals + t * stride;
    add_rows([&](Index i) { return load(before + i) > likely_; }, a, weight,
             unless_above(w, after, likely_), row_sums_.data());
    add_rows(
        [&](Index i) { return (load(before + i) > plausible) & (load(before + i) <= likely_); }, a,
        weight, w, row_sums_.data());
    add_rows([&](Index j) { return load(after + j) > plausible; }, w, weight,
             unless_above(a, before, plausible), column_sums_.data());

    // Between two implausible labels, only the sums over rows and over columns are kept.
    float *from = &tail_sums_[0], *to = &tail_sums_[stride];
    Singles sum_a{}, sum_w{};
    for (Index j = 0; j < stride; j += kWidth) {
      store(&values_[j], load(after + j) > plausible ? Singles{} : load(w + j));
      sum_a += load(&row_[j]), sum_w += load(&values_[j]);
    }
    const float times_a = weight * sum_lanes(sum_w), times_w = weight * sum_lanes(sum_a);
    for (Index j = 0; j < stride; j += kWidth)
      add_to(from + j, times_a * load(&row_[j])), add_to(to + j, times_w * load(&values_[j]));
  }
}

void PrunedLattice::write_unlikely_cells(float* block) const {
  const Index size = n_labels * stride;
  std::fill_n(block, size + 2 * stride, 0);
  if (!row_sums_.data()) return;
  for (Index j = 0; j < n_labels; j += 32)
    copy_block<true>(&column_sums_[j * stride], stride, std::min<Index>(32, n_labels - j), n_labels,
                     block + j, stride);
  const float *from = &tail_sums_[0], *to = &tail_sums_[stride];
  const float inverse = 1 / (std::accumulate(from, to, 0.0f) + 1e-20f);
  for (Index i = 0, k = 0; i < n_labels; ++i)
    for (Index j = 0; j < stride; ++j, ++k)
      block[k] = (block[k] + row_sums_[k] + from[i] * inverse * to[j]) * onward_.factors[k];
  std::copy_n(&row_sums_[size], 2 * stride, block + size);
}

}  // namespace loglin
