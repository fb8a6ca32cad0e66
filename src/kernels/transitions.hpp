// The scores that join a chain's labels, in the forms that the recurrences read.
#pragma once

#include "kernels/max_plus.hpp"
#include "kernels/softmax.hpp"

namespace loglin {

// A "transition block" has L + 2 rows: row i scores the label after i, row L the first label and
// row L + 1 the last. Weights, scores and counts of transitions all have this shape.
//
// Where transitions depend on the input, the kernels also take `matrices`: for each position t > 0
// the whole L x stride matrix of scores for the step into t, with -inf in its padding.
class Transitions {
 public:
  explicit Transitions(Index n_labels)
      : n_labels(n_labels),
        stride(padded(n_labels)),
        matrix_size(n_labels * stride),
        block_size((n_labels + 2) * stride) {}

  const Index n_labels, stride, matrix_size, block_size;

  // Copies a block whose rows are `step` apart.
  void set(const double* block, Index step) {
    double* to = scores_.reserve(block_size);
    const Index last = stride - kLanes;
    for (Index i = 0; i < n_labels + 2; ++i, to += stride, block += step) {
      for (Index j = 0; j < last; j += kLanes) store(to + j, load(block + j));
      store(to + last, load_first(block + last, n_labels - last, -kInfinity));
    }
  }

  // Needed after `set` by a Lattice.
  void prepare_sums() {
    factors_.reserve(block_size);
    const Index firsts[] = {0, n_labels * stride, (n_labels + 1) * stride, block_size};
    for (int k = 0; k < 3; ++k) {
      const double top = largest(&scores_[firsts[k]], firsts[k + 1] - firsts[k]);
      shifts_[k] = top == -kInfinity ? 0 : top;
      sum_exp(&scores_[firsts[k]], firsts[k + 1] - firsts[k], shifts_[k], &factors_[firsts[k]]);
    }
    transpose(factors_, 0.0, factors_into_);
    // Padding lanes then receive mass like any label, and never look like an underflow.
    for (Index i = 0; i <= n_labels; ++i)
      for (Index j = n_labels; j < stride; ++j) factors_[i * stride + j] = 1;
  }

  // Needed after `set` by a Viterbi.
  void prepare_search() {
    transpose(scores_, -kInfinity, scores_into_);
    if (has_bounds()) bounds_.set(scores(), scores_into(0), n_labels);
  }

  bool has_bounds() const { return n_labels >= MaxPlusBounds::kLeastLabels; }
  const MaxPlusBounds& bounds() const { return bounds_; }

  // Padding holds -inf.
  const double* scores(Index from = 0) const { return &scores_[from * stride]; }
  const double* start_scores() const { return scores(n_labels); }
  const double* end_scores() const { return scores(n_labels + 1); }
  const double* scores_into(Index to) const { return &scores_into_[to * stride]; }

  // The scores of the step into position t. `matrices` may be null.
  const double* matrix(const double* matrices, Index t) const {
    return matrices ? matrices + t * matrix_size : scores();
  }

  // Writes `matrices`: the shared scores plus each position's padded row of L * L.
  template <class Real>
  void add_to_edges(const Real* edges, Index length, double* matrices) const {
    const Index last = stride - kLanes;
    const Mask is_label = first_lanes(n_labels - last);
    for (Index t = 1; t < length; ++t) {
      const Real* from = edges + t * padded_for<Real>(n_labels * n_labels);
      double* to = matrices + t * matrix_size;
      // The last load may reach into the spare end of a Buffer.
      for (Index k = 0; k < matrix_size; k += stride, from += n_labels) {
        for (Index j = 0; j < last; j += kLanes)
          store(to + k + j, load(&scores_[k + j]) + load_widened(from + j));
        store(to + k + last,
              load(&scores_[k + last]) + (is_label ? load_widened(from + last) : Vec{}));
      }
    }
  }

  // The way back, for counts, whose padding is 0. The first position gets zeros.
  template <class Real>
  void write_edges(const double* matrices, Index length, Real* edges) const {
    const Index size = n_labels * n_labels, step = padded_for<Real>(size);
    std::fill_n(edges, step, 0);
    for (Index t = 1; t < length; ++t) {
      const double* from = matrices + t * matrix_size;
      Real* to = edges + t * step;
      Index k = 0;
      for (; k + stride <= step && k < size; k += n_labels, from += stride)
        for (Index j = 0; j < stride; j += kLanes) store_narrowed(to + k + j, load(from + j));
      for (; k < size; k += n_labels, from += stride) std::copy_n(from, n_labels, to + k);
      std::fill(to + size, to + step, 0);
    }
  }

  // exp(score - shift), with one shift for the matrix and one for each boundary.
  const double* factors(Index from = 0) const { return &factors_[from * stride]; }
  const double* start_factors() const { return factors(n_labels); }
  const double* end_factors() const { return factors(n_labels + 1); }
  const double* factors_into(Index to = 0) const { return &factors_into_[to * stride]; }

  double shift() const { return shifts_[0]; }

  // What a chain's log Z has lost to the shifts.
  double shifts(Index length) const {
    return shifts_[1] + shifts_[2] + shifts_[0] * (length - 1.0);
  }

  // 0 for labels and -inf for padding: added to the last vector of a row of scores.
  Vec padding() const {
    return first_lanes(n_labels - stride + kLanes) ? Vec{} : splat(-kInfinity);
  }

  // The score of a whole path, given its padded rows of label scores.
  template <class Real>
  double path_score(const Real* label_scores, const std::int32_t* path, Index length) const {
    const Index step = padded_for<Real>(n_labels);
    double total = end_scores()[path[length - 1]];
    for (Index t = 0; t < length; ++t)
      total += label_scores[t * step + path[t]] + scores(t ? path[t - 1] : n_labels)[path[t]];
    return total;
  }

 private:
  void transpose(const Buffer<double>& from, double fill, Buffer<double>& into) const {
    double* to = into.reserve(n_labels * stride);
    for (Index j = 0; j < n_labels; ++j, to += stride) {
      store(to + stride - kLanes, splat(fill));
      for (Index i = 0; i < n_labels; ++i) to[i] = from[i * stride + j];
    }
  }

  Buffer<double> scores_, scores_into_, factors_, factors_into_;
  MaxPlusBounds bounds_;
  double shifts_[3] = {};
};

// Writes n padded rows of scores minus each row's largest, and returns the sum of those. `padding`
// is added to a row's last vector.
template <class Real>
LOGLIN_INLINE double shift_rows(const Real* scores, Index n, Index stride, Wide<Real> padding,
                                Real* out) {
  const Index last = stride - kWide<Real>;
  double total = 0;
  for (; n > 0; --n, scores += stride, out += stride) {
    const Wide<Real> tail = load(scores + last) + padding;
    Wide<Real> top = tail;
    for (Index j = 0; j < last; j += kWide<Real>) top = max(top, load(scores + j));
    const Real shift = max_lanes(top);
    for (Index j = 0; j < last; j += kWide<Real>) store(out + j, load(scores + j) - shift);
    store(out + last, tail - shift);
    total += shift;
  }
  return total;
}

// Adds `weight` to each label and transition of a path, in padded rows.
template <class Real, class Count>
void count_path(const std::int32_t* path, Index length, Index n_labels, double weight, Real* labels,
                Count* block) {
  const Index step = padded_for<Real>(n_labels), stride = padded_for<Count>(n_labels);
  for (Index t = 0; t < length; ++t) {
    labels[t * step + path[t]] += static_cast<Real>(weight);
    block[(t ? path[t - 1] : n_labels) * stride + path[t]] += static_cast<Count>(weight);
  }
  block[(n_labels + 1) * stride + path[length - 1]] += static_cast<Count>(weight);
}

}  // namespace loglin
