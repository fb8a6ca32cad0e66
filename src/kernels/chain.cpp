#include "kernels/chain.hpp"
#include "kernels/dense.hpp"

namespace loglin {

LOGLIN_INLINE double Lattice::exponentiate(const Index stride, const double* scores) {
  double* e = emission_.reserve(length_ * stride);
  const double shifts = shift_rows(scores, length_, stride, transitions.padding(), e);
  for_exps(
      length_ * stride, [e](Index k) { return load(e + k); },
      [e](Index k, Vec value) { store(e + k, value); });
  return shifts;
}

double Lattice::exponentiate_matrices() {
  const Index size = transitions.matrix_size;
  const Mask is_label = first_lanes(n_labels - stride + kLanes);
  double *to = factors_.reserve(length_ * size), shifts = 0;
  for (const double* from = matrices_; from < matrices_ + (length_ - 1) * size;) {
    from += size, to += size;
    Vec tops[2] = {load(from), load(from + size - kLanes)};
    for (Index k = 0; k + 2 * kLanes <= size; k += 2 * kLanes)
      tops[0] = max(tops[0], load(from + k)), tops[1] = max(tops[1], load(from + k + kLanes));
    const double top = max_lanes(max(tops[0], tops[1]));
    if (top == -kInfinity) return top;
    for_exps(
        size, [&](Index k) { return load(from + k) - top; },
        [&](Index k, Vec factor) { store(to + k, factor); });
    // As in the shared M, padding lanes receive mass like any label.
    for (Index k = stride - kLanes; k < size; k += stride)
      store(to + k, is_label ? load(to + k) : splat(1));
    shifts += top;
    worker.tick(20 * size);
  }
  return shifts;
}

template <class Width>
bool Lattice::scaled_forward(Width width, const double* scores, double& log_z) {
  const Index stride = width;
  const double shifts =
      exponentiate(stride, scores) +
      (matrices_ ? transitions.shifts(1) + exponentiate_matrices() : transitions.shifts(length_));
  if (!(shifts > -kInfinity)) return false;
  double* a = alpha_.reserve(length_ * stride);
  double* inverses = inverses_.reserve(length_);
  double* incoming = row_.data();
  const double* e = emission_.data();
  LogProduct totals;
  double inverse = 1;
  checked_ = -2;
  for (Index t = 0; t < length_; ++t, a += stride, e += stride) {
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
      vector_times_matrix<SumProduct>(a - stride, n_labels, factors(t), width, take);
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
  log_z = shifts + totals.value();
  return true;
}

double Lattice::forward(const double* scores, Index length, const double* matrices) {
  length_ = length, matrices_ = matrices;
  double log_z = 0;
  with_stride(stride, [&](auto width) { scaled_ = scaled_forward(width, scores, log_z); });
  return scaled_ ? log_z : log_.run(scores, length, matrices);
}

bool Lattice::only_impossible_are_small(const double* scores, Index t) {
  char *dead = &dead_[t % 2 * n_labels], *dead_before = &dead_[(t + 1) % 2 * n_labels];
  const double *labels = scores + t * stride, *matrix = transitions.matrix(matrices_, t);
  if (t > 0 && checked_ != t - 1)
    for (Index i = 0; i < n_labels; ++i) dead_before[i] = labels[i - stride] == -kInfinity;
  for (Index j = 0; j < n_labels; ++j) {
    dead[j] = labels[j] == -kInfinity;
    if (dead[j] || row_[j] >= kLeastMass) continue;
    if (t == 0 && transitions.start_scores()[j] != -kInfinity) return false;
    for (Index i = 0; t > 0 && i < n_labels; ++i)
      if (!dead_before[i] && matrix[i * stride + j] != -kInfinity) return false;
    dead[j] = true;
    emission_[t * stride + j] = 0;
  }
  checked_ = t;
  return true;
}

template <class Width>
void Lattice::scaled_backward(Width width, double weight, double* marginals) {
  const Index stride = width;
  for (Index t = length_ - 1; t >= 0; --t) {
    double *a = &alpha_[t * stride], *e = &emission_[t * stride], *p = marginals + t * stride;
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
      vector_times_matrix<SumProduct>(e + stride, n_labels, transitions.factors_into(), width,
                                      take);
    }
    worker.tick(transitions.block_size);
  }
}

void Lattice::edge_backward(double weight, double* marginals, TransitionCounts* counts,
                            double* edges) {
  double* b = row_.data();
  for (Index j = 0; j < stride; ++j)
    b[j] = j < n_labels ? transitions.end_factors()[j] * (weight / final_) : 0;
  for (Index t = length_ - 1; t >= 0; --t) {
    double *a = &alpha_[t * stride], *w = &emission_[t * stride];
    for (Index j = 0; j < stride; j += kLanes) {
      store(w + j, load(w + j) * inverses_[t] * load(b + j));
      store(a + j, load(a + j) * inverses_[t]);
      store(marginals + t * stride + j, load(a + j) * load(b + j));
    }
    const double* m = factors(t);
    double* sums = counts ? counts->block.data() : nullptr;
    double* out = edges ? edges + t * transitions.matrix_size : nullptr;
    for (Index i = 0, k = 0; t > 0 && i < n_labels; ++i) {
      const double previous = a[i - stride] * inverses_[t - 1];
      Vec sum{};
      for (Index j = 0; j < stride; j += kLanes, k += kLanes) {
        const Vec term = load(m + k) * load(w + j);
        sum += term;
        if (sums) add_to(sums + k, previous * term);
        if (out) store(out + k, previous * term);
      }
      b[i] = sum_lanes(sum);
    }
    worker.tick(3 * transitions.block_size);
  }
}

void Lattice::backward(double weight, double* marginals, TransitionCounts* counts, double* edges) {
  if (!scaled_) {
    log_backward(weight, marginals, counts, edges);
  } else if (matrices_) {
    edge_backward(weight, marginals, counts, edges);
  } else {
    with_stride(stride, [&](auto width) { scaled_backward(width, weight, marginals); });
    if (counts) count_transitions(*counts);
  }
  if (!counts) return;
  add_scaled(1, marginals, stride, &counts->block[n_labels * stride]);
  add_scaled(1, marginals + (length_ - 1) * stride, stride,
             &counts->block[(n_labels + 1) * stride]);
}

void Lattice::count_transitions(TransitionCounts& counts) {
  for (Index t = 1; t < length_; t += 256) {
    const Index n = std::min<Index>(256, length_ - t);
    multiply_add({&alpha_[(t - 1) * stride], 1, stride}, &emission_[t * stride], n_labels, n,
                 stride, counts.unscaled.data());
    worker.tick(n * transitions.block_size);
  }
}

// p[t-1][i] = sum_j p(i | j) p[t][j]
void Lattice::log_backward(double weight, double* marginals, TransitionCounts* counts,
                           double* edges) {
  double* p = marginals + (length_ - 1) * stride;
  last(p);
  for (Index j = 0; j < stride; ++j) p[j] *= weight;
  for (Index t = length_ - 1; t > 0; --t, p -= stride) {
    const double* given = predecessors(t);
    std::fill_n(p - stride, stride, 0.0);
    for (Index i = 0; i < n_labels; ++i, given += stride) {
      p[i - stride] = dot(given, p, stride);
      for (Index j = 0; j < stride; j += kLanes) {
        const Vec pair = load(given + j) * load(p + j);
        if (counts) add_to(&counts->block[i * stride + j], pair);
        if (edges) store(edges + t * transitions.matrix_size + i * stride + j, pair);
      }
    }
  }
}

const double* Lattice::predecessors(Index t) {
  double* out = matrix_.reserve(n_labels * stride);
  if (!scaled_) return log_.predecessors(t, out), out;
  const double* a = &alpha_[(t - 1) * stride];
  write_vector_times_matrix<SumProduct>(a, n_labels, factors(t), stride, row_.data());
  for (Index j = 0; j < stride; j += kLanes) {
    const Vec m = load(&row_[j]);
    store(&row_[j], m > 1e-300 ? 1 / m : Vec{});
  }
  for (Index i = 0; i < n_labels; ++i)
    for (Index j = 0; j < stride; j += kLanes)
      store(out + i * stride + j, a[i] * load(factors(t) + i * stride + j) * load(&row_[j]));
  worker.tick(2 * transitions.block_size);
  return out;
}

void Lattice::last(double* out) const {
  if (!scaled_) return static_cast<void>(log_.last(out));
  const double *a = &alpha_[(length_ - 1) * stride], *end = transitions.end_factors();
  const double inverse = 1 / dot(a, end, stride);
  for (Index j = 0; j < stride; ++j) out[j] = a[j] * end[j] * inverse;
}

void Lattice::predecessors_of(Index t, Index j, double* out) const {
  if (!scaled_) return log_.predecessors_of(t, j, out);
  const double* a = &alpha_[(t - 1) * stride];
  for (Index i = 0; matrices_ && i < n_labels; ++i) out[i] = a[i] * factors(t)[i * stride + j];
  for (Index i = 0; !matrices_ && i < stride; i += kLanes)
    store(out + i, load(a + i) * load(transitions.factors_into(j) + i));
}

}  // namespace loglin
