// The weights and dual variables of some labels, which one thread trains: see multilabel_dual.cpp.
#pragma once

#include "kernels/logistic.hpp"
#include "kernels/sparse.hpp"
#include "problems/choice_problem.hpp"
#include "support/random.hpp"

namespace loglin {

// What all threads read: the problem, with its values in their precision.
template <class Real>
class MultilabelRows {
 public:
  MultilabelRows(const ChoiceProblem& problem, Penalty penalty, Step unit, bool is_hinge)
      : problem(problem),
        x(problem.examples.blocks[0].corpus),
        penalty(penalty),
        unit(unit),
        is_hinge(is_hinge),
        values_(converted(x.values, x.offsets[x.n_rows], copies_[0])),
        dense_(converted(x.dense, x.n_rows * x.n_dense, copies_[1])) {}

  const ChoiceProblem& problem;
  const Corpus& x;
  const Penalty penalty;
  const Step unit;
  const bool is_hinge;

  // Calls f for a row's sparse entries, and for any dense ones.
  template <class F>
  LOGLIN_INLINE void for_parts(Index i, F&& f) const {
    const Index first = x.offsets[i], size = x.offsets[i + 1] - first;
    const SparseRowOf<Real> parts[] = {{x.ids + first, values_ ? values_ + first : nullptr, size,
                                        std::min(size + 8, x.offsets[x.n_rows] - first)},
                                       {x.dense_ids, dense_ + i * x.n_dense, x.n_dense, 0}};
    for (int k = 0; k < 1 + (x.n_dense > 0); ++k) f(parts[k]);
  }

  void prefetch_row(Index i) const {
    const Index first = x.offsets[i], last = std::min(x.offsets[i + 1], first + 256);
    for (Index e = first; e < last; e += 16) prefetch(x.ids + e);
    for (Index e = first; values_ && e < last; e += 64 / sizeof(Real)) prefetch(values_ + e);
    problem.prefetch_rows(i, 1);
  }

  Index length(Index i) const { return x.offsets[i + 1] - x.offsets[i] + x.n_dense; }

 private:
  static const Real* converted(const double* values, Index n, Buffer<Real>& copy) {
    if constexpr (std::is_same_v<Real, double>) {
      return values;
    } else {
      return values ? std::copy_n(values, n, copy.reserve(n)) - n : nullptr;
    }
  }

  Buffer<Real> copies_[2];
  const Real *const values_, *const dense_;
};

template <class Real>
class LabelRange {
 public:
  // A group of labels, whose weights for one attribute fill a cache line.
  static constexpr Index kGroup = 64 / sizeof(Real);

  // It has the labels [first, first + n), where `first` begins a group.
  LabelRange(const MultilabelRows<Real>& rows, Index first, Index n)
      : rows_(rows),
        problem_(rows.problem),
        first_(first),
        n_(n),
        stride_(padded_for<Real>(n)),
        n_attributes_(problem_.examples.blocks[0].index.n_attributes),
        threshold_(static_cast<Real>(rows.penalty.l1 / (2 * rows.penalty.l2))) {}

  // Begins with dual variables of 0. Any `flat` weights become the centre of the penalty.
  void start(const double* flat) {
    const Index n_labels = problem_.n_labels;
    weights_.assign((n_attributes_ + 1) * stride_, 0);
    for (Index a = 0; flat && a < n_attributes_ + problem_.has_intercepts(); ++a)
      std::copy_n(flat + a * n_labels + first_, n_, &weights_[a * stride_]);
    duals_.assign(problem_.size() * stride_, rows_.is_hinge ? 0 : -kFarthest);
    gaps_.assign(problem_.size() * ((stride_ + kGroup - 1) / kGroup), 0);
    cells_.assign(stride_, 0), residuals_.assign(stride_, 0), scales_.assign(stride_, 0);
    std::fill_n(scales_.data(), n_, 1);
    Index n_sets = 0;
    for (Index i = 0; i < problem_.size(); ++i) n_sets = std::max(n_sets, problem_.set_of(i) + 1);
    signs_.assign(n_sets * stride_, 0);
    for (Index k = 0; k < n_sets; ++k)
      for (Index j = 0; j < n_; ++j)
        signs_[k * stride_ + j] = problem_.examples.gold.sets[k * n_labels + first_ + j] ? -1 : 1;
  }

  // Visits some rows for all labels at once.
  void pass(const std::vector<Index>& order, Worker& worker) {
    visit_all(order, 0, stride_, worker);
  }

  // For each group of labels, makes a quarter as many visits as a pass, to the rows with large
  // gaps. Those are few, such as near copies that have different labels, and passes alone would
  // need ten times as long to settle them. Drawing by a lower power of the gap or a higher one is
  // slower.
  void revisit(const std::vector<Index>& order, std::uint64_t seed, Worker& worker) {
    for (Index j = 0; j < stride_; j += kGroup) {
      const float* gaps = &gaps_[j / kGroup * problem_.size()];
      const auto claim = [&](Index i) { return std::sqrt(gaps[i] * std::sqrt(double{gaps[i]})); };
      double total = 0;
      for (const Index i : order) total += claim(i);
      if (!(total > 0 && total < kInfinity)) continue;
      Random random(seed, first_ + j);
      const double scale = order.size() / (4 * total);
      double owed = random.uniform();
      visits_.clear();
      for (const Index i : order)
        for (owed += std::min(scale * claim(i), kMostVisits); owed >= 1; --owed)
          visits_.push_back(i);
      random.shuffle(visits_);
      visit_all(visits_, j, std::min(kGroup, stride_ - j), worker);
    }
  }

  // Writes each label's objective and duality gap.
  void measure(double* objectives, double* gaps, Worker& worker) {
    Buffer<double> totals(3 * stride_, 0.0);
    double *objective = totals.data(), *gap = objective + stride_, *residual = gap + stride_;
    for (Index i = 0; i < problem_.size(); ++i) {
      const double weight = problem_.weight(i);
      if (!(weight > 0)) continue;
      score(i, 0, stride_);
      for (Index j = 0; j < stride_; j += kWidth) {
        const Lanes sign = load(signs_of(i) + j), margin = sign * load(&cells_[j]);
        const Lanes dual = load(&duals_[i * stride_ + j]);
        Lanes loss, a = dual, slack;
        if (rows_.is_hinge) {
          loss = max(1 - margin, Lanes{}), slack = a * (margin - 1);
        } else {
          const Lanes decay = decay_of(dual);
          loss = softplus(-margin, decay_of(min(abs(margin), Lanes{} + kFarthest)));
          a = logistic(dual, decay);
          slack = a * (dual + margin) - softplus(dual, decay);
        }
        add_widened(objective + j, weight, loss), add_widened(gap + j, weight, loss + slack);
        add_widened(residual + j, weight, sign * a);
        note_gap(i, j, loss + slack);
      }
      worker.tick((rows_.length(i) + 30) * stride_);
    }
    for (Index a = 0; a < n_attributes_; ++a) {
      for (Index j = 0; j < stride_; j += kLanes) {
        const Vec weight = load_widened(&weights_[a * stride_ + j]);
        const Vec size = max(abs(weight) - double{threshold_}, Vec{});
        add_to(objective + j, size * (rows_.penalty.l1 + rows_.penalty.l2 * size));
      }
    }
    for (Index j = 0; j < n_; ++j) {
      residuals_[j] = static_cast<Real>(residual[j]);
      scales_[j] = static_cast<Real>(1 / std::max(1.0, objective[j]));
      objectives[first_ + j] = objective[j];
      gaps[first_ + j] = gap[j] + rows_.unit.intercepts * residual[j] * residual[j] / 2;
    }
  }

  void write(double* flat) const {
    for (Index a = 0; a < n_attributes_ + problem_.has_intercepts(); ++a) {
      const Real *row = &weights_[a * stride_], most = a < n_attributes_ ? threshold_ : 0;
      double* out = flat + a * problem_.n_labels + first_;
      for (Index j = 0; j < n_; ++j) out[j] = row[j] - std::max(std::min(row[j], most), -most);
    }
  }

  void release_duals() { duals_ = {}, gaps_ = {}; }

 private:
  using Lanes = Wide<Real>;
  static constexpr Index kWidth = kWide<Real>;
  // The bound on a logit, which keeps subnormal numbers out of the weights.
  static constexpr Real kFarthest = sizeof(Real) == 4 ? 30 : 200;
  static constexpr double kMostVisits = 100;  // to one row, by one call of `revisit`
  static constexpr int kTile = 6;             // vectors that are scored together

  Real* intercepts() { return &weights_[n_attributes_ * stride_]; }
  const Real* signs_of(Index i) const { return &signs_[problem_.set_of(i) * stride_]; }

  static LOGLIN_INLINE void add_widened(double* to, double scale, Lanes v) {
    Real values[kWidth];
    store(values, v);
    for (Index k = 0; k < kWidth; k += kLanes) add_to(to + k, scale * load_widened(values + k));
  }

  LOGLIN_INLINE void note_gap(Index i, Index j, Lanes gap) {
    const double sum = problem_.weight(i) * sum_lanes(abs(gap) * load(&scales_[j]));
    float& total = gaps_[j / kGroup * problem_.size() + i];
    total = (j % kGroup ? total : 0) + static_cast<float>(sum);
  }

  // Writes a row's scores to n cells from `first` on.
  void score(Index i, Index first, Index n) {
    std::copy_n(intercepts() + first, n, &cells_[first]);
    const Lanes threshold = Lanes{} + threshold_;
    const auto plain = [](const Real* w, Index, bool) LOGLIN_LAMBDA { return load(w); };
    const auto shrunk = [&](const Real* w, Index, bool)
                            LOGLIN_LAMBDA { return shrink(load(w), threshold); };
    const auto take = [&](Index j, Lanes sum) LOGLIN_LAMBDA { add_to(&cells_[j], sum); };
    rows_.for_parts(i, [&](SparseRowOf<Real> x) {
      for_tiles<kTile, Real>(n, [&](auto vectors, Index j) LOGLIN_LAMBDA {
        if (threshold_)
          return gather<vectors, Real>(x, weights_.data(), stride_, first + j, shrunk, take);
        gather<vectors, Real>(x, weights_.data(), stride_, first + j, plain, take);
      });
    });
  }

  // Adds a row times those cells to the weights.
  void add(Index i, Index first, Index n) {
    rows_.for_parts(i, [&](SparseRowOf<Real> x) {
      x.known = 0;  // scoring has just fetched them
      for_tiles<kTile, Real>(n, [&](auto vectors, Index j) LOGLIN_LAMBDA {
        scatter<vectors, false>(x, &cells_[first + j], Real{1}, &weights_[first + j], stride_);
      });
    });
  }

  // Visits rows for the n labels from `first` on.
  void visit_all(const std::vector<Index>& order, Index first, Index n, Worker& worker) {
    // The centre of the intercepts' penalty moves to where they are, and they move with it.
    for (Index j = first; j < first + n; j += kWidth)
      add_to(intercepts() + j, static_cast<Real>(rows_.unit.intercepts) * load(&residuals_[j]));
    for (std::size_t k = 0; k < order.size(); ++k) {
      if (k + 4 < order.size()) prefetch(rows_.x.offsets + order[k + 4]);
      if (k + 2 < order.size()) {
        rows_.prefetch_row(order[k + 2]);
        for (Index j = first; j < first + n; j += 64 / sizeof(Real))
          prefetch(&duals_[order[k + 2] * stride_ + j]);
      }
      visit(order[k], first, n);
      worker.tick((rows_.length(order[k]) + 30) * n);
    }
  }

  void visit(Index i, Index first, Index n) {
    score(i, first, n);
    const Step unit = rows_.unit;
    const double norm = unit.weights * problem_.squared_norm(i, 0) + unit.intercepts;
    const auto weight = static_cast<Real>(problem_.weight(i)), q = weight * static_cast<Real>(norm);
    for (Index j = first; j < first + n; j += kWidth) {
      const Lanes sign = load(signs_of(i) + j), margin = sign * load(&cells_[j]);
      Real* dual = &duals_[i * stride_ + j];
      const Move move =
          rows_.is_hinge ? hinge_step(dual, margin, q) : logistic_step(dual, margin, q);
      const Lanes change = weight * sign * move.change;
      note_gap(i, j, move.gap);
      add_to(&residuals_[j], change);
      add_to(intercepts() + j, static_cast<Real>(unit.intercepts) * change);
      store(&cells_[j], static_cast<Real>(unit.weights) * change);
    }
    add(i, first, n);
  }

  // What a step did to a, and about how large the duality gap was before it.
  struct Move {
    Lanes change, gap;
  };

  static LOGLIN_INLINE Move hinge_step(Real* dual, Lanes margin, Real q) {
    const Lanes before = load(dual), target = before + (1 - margin) / (q + Real(1e-30));
    const Lanes after = max(min(target, Lanes{} + 1), Lanes{});
    store(dual, after);
    return {after - before, max(1 - margin, Lanes{}) + before * (margin - 1)};
  }

  // The dual variable is held as z = logit(a), and the step solves f(z) = z + c + q a(z) = 0. The
  // sign of f(0) tells on which side of 0 the root is. There f is convex or concave throughout, so
  // Newton's method approaches the root from one side after its first step.
  static LOGLIN_INLINE Move logistic_step(Real* dual, Lanes margin, Real q) {
    Lanes z = load(dual);
    const Lanes before = logistic(z, decay_of(z)), c = margin - q * before, miss = z + margin;
    const auto is_negative = c + q / 2 > 0;
    const Lanes limit = Lanes{} + kFarthest;
    const Lanes low = is_negative ? -limit : min(max(-c - q, Lanes{}), limit);
    const Lanes high = is_negative ? max(min(-c, Lanes{}), -limit) : limit;
    Lanes a = before;
    for (int round = 0; round < 200; ++round) {
      const Lanes step = (z + margin + q * (a - before)) / (1 + q * a * (1 - a));
      const Lanes next = max(min(z - step, high), low), moved = abs(next - z), earlier = a;
      z = next, a = logistic(z, decay_of(z));
      // Either the step was short, or f was nearly straight along it.
      if (!any((moved > Real(0.5)) & (q * abs(a - earlier) > Real(0.1)))) break;
    }
    store(dual, z);
    return {a - before, (a - before) * miss * (1 + q * a * (1 - a)) / 2};
  }

  const MultilabelRows<Real>& rows_;
  const ChoiceProblem& problem_;
  const Index first_, n_, stride_, n_attributes_;
  const Real threshold_;    // by which l1 shrinks the weights
  Buffer<Real> weights_;    // a row for each attribute, and then the intercepts
  Buffer<Real> duals_;      // a row for each example
  Buffer<Real> signs_;      // a row for each set of labels, with padding of 0
  Buffer<Real> residuals_;  // sum_i c_i s_i a_i, which is 0 at the optimum if there are intercepts
  Buffer<Real> scales_;     // 1 over each label's objective, with padding of 0
  Buffer<Real> cells_;      // one row's scores, and then its changes
  Buffer<float> gaps_;      // for each group of labels, each example's summed and scaled gaps
  std::vector<Index> visits_;
};

}  // namespace loglin
