// Rows joined to the softmax: one choice an example, with one part for each option.
//
//   loss = log Z - targets . scores,  or, when any marked option will do,  log Z - log Z(marked)
//
// The options are a row's labels, an example's rows, or a row's one label against a score of 0.
#include "kernels/softmax.hpp"
#include "problems/problem.hpp"

namespace loglin {
namespace {

class ChoiceProblem : public Problem {
 public:
  explicit ChoiceProblem(const ChoiceTask& task)
      : Problem(task.examples, row_stride(task.examples.pairs.n_labels), task.intercept),
        targets(task.targets),
        any_of(task.any_of),
        n_labels(examples.pairs.n_labels),
        binary(n_labels == 1 && !examples.starts) {
    intercept = task.intercept;
    diagonal_is_exact = !examples.starts && !examples.pairs.offsets;
    fully_observed = !any_of || std::none_of(any_of, any_of + size(), [](auto is) { return is; });
    measure(30 * layout.stride);
  }

  static Index row_stride(Index n_labels) { return n_labels == 1 ? 1 : padded(n_labels); }

  std::unique_ptr<Cursor> open(Worker& worker) const override;
  Index n_options(Index i) const { return binary ? 2 : n_rows(i) * n_labels; }
  Index n_parts(Index i) const override { return padded(n_options(i)); }

  double mass(Index i) const override {
    double most = 0;
    for (Index r = first_row(i); r < first_row(i + 1); ++r) most = std::max(most, row_mass(r));
    return most + intercept;
  }

  const double* const targets;
  const std::uint8_t* const any_of;
  const Index n_labels;
  const bool binary;
};

class ChoiceCursor : public Cursor {
 public:
  ChoiceCursor(const ChoiceProblem& problem, Worker& worker)
      : p_(problem),
        worker_(worker),
        stride_(problem.layout.stride),
        observed_(problem.most_parts, 0.0),
        expected_(problem.most_parts, 0.0) {}

  double accumulate(const Design& design, Index first, Index last, const double* packed,
                    Terms terms, double* sums) override {
    double loss = 0;
    for_blocks(design, first, last, packed, [&](Index i, Index end, double* cells) {
      loss +=
          p_.binary ? binary_terms(i, end - i, terms, cells) : option_terms(i, end, terms, cells);
      if (sums)
        add_rows(design, p_.first_row(i), p_.first_row(end), cells, {1, 1},
                 Target::sums(sums, terms.values));
    });
    return loss;
  }

  void score(Index i, Weights w, bool fixed, double* scores) override {
    store(scores + p_.n_parts(i) - kLanes, Vec{});
    score_rows(p_.design, p_.first_row(i), p_.first_row(i + 1), w, fixed, scores);
    worker_.tick(p_.work[i + 1] - p_.work[i]);
  }

  double compare(Index i, const double* scores, double* observed, double* expected) override {
    const Index n = p_.n_options(i);
    store(expected + padded(n) - kLanes, Vec{});
    const double log_z = softmax(scores, n, expected);
    truth(i, observed);
    if (!p_.targets) return log_z - scores[p_.examples.gold.codes[i]];
    if (p_.any_of && p_.any_of[i]) {
      for (Index j = 0; j < n; ++j) observed[j] = observed[j] > 0 ? scores[j] : -kInfinity;
      return log_z - softmax(observed, n, observed);
    }
    double loss = 0;
    for (Index j = 0; j < n; ++j) loss += observed[j] > 0 ? observed[j] * (log_z - scores[j]) : 0;
    return loss;
  }

  void curvature(Index i, const double* scores, const double* direction, double* out) override {
    const Index n = p_.n_parts(i);
    compare(i, scores, observed_.data(), expected_.data());
    std::fill_n(out, n, 0.0);
    const auto add_change = [&](const double* p, double sign) {
      const double mean = dot(p, direction, n);
      for (Index j = 0; j < n; j += kLanes)
        add_to(out + j, sign * load(p + j) * (load(direction + j) - mean));
    };
    add_change(expected_.data(), 1);
    if (p_.any_of && p_.any_of[i]) add_change(observed_.data(), -1);
  }

  void truth(Index i, double* parts) override {
    for (Index j = 0; j < p_.n_parts(i); j += kLanes) store(parts + j, Vec{});
    if (p_.targets) {
      std::copy_n(p_.targets + p_.first_row(i) * p_.n_labels, p_.n_options(i), parts);
    } else {
      parts[p_.examples.gold.codes[i]] = 1;
    }
  }

  Index contest(Index i, const double* scores, double cost, double* parts) override {
    const Index n = p_.n_options(i);
    truth(i, parts);
    const Index gold = first_largest(parts, n);
    std::copy_n(scores, n, parts);
    parts[gold] = -kInfinity;
    const Index rival = first_largest(parts, n);
    // A tie counts against the gold option, or a perceptron could stay at zero.
    const Index best = parts[rival] + cost >= scores[gold] ? rival : gold;
    std::fill_n(parts, n, 0.0);
    parts[best] = 1;
    return best != gold;
  }

  void add(Index i, const double* parts, Step step, double* packed) override {
    add_rows(p_.design, p_.first_row(i), p_.first_row(i + 1), parts, step, Target::weights(packed));
  }

  void diagonal(Index i, Step step, double* out) override {
    store(out + p_.n_parts(i) - kLanes, Vec{});
    for (Index r = p_.first_row(i); r < p_.first_row(i + 1); ++r, out += stride_) {
      std::fill_n(out, stride_, step.weights * p_.squared_norm(r) + p_.intercept * step.intercepts);
    }
  }

  // Row (a, k) of the Hessian is the sum over the examples of x_a F'(row k of diag p - p p').
  bool add_hessian(Index first, Index last, const double* packed, double* hessian) override {
    if (!p_.diagonal_is_exact) return false;
    const Index n_dense = p_.examples.corpus.n_dense, size = p_.layout.size;
    const bool halved = p_.binary && !n_dense;
    for_blocks(p_.design, first, last, packed, [&](Index i, Index end, double* p) {
      const Index n = end - i;
      if (p_.binary) {
        for (Index r = 0; r < n; r += kLanes) store(p + r, logistic(load(p + r)).p);
      } else {
        for (Index r = 0; r < n; ++r) softmax(p + r * stride_, p_.n_labels, p + r * stride_);
      }
      double *change = changes_.reserve(2 * n * stride_), *scaled = change + n * stride_;
      for (Index k = 0; k < p_.n_labels; ++k) {
        const auto row_of = [&](Index row) {
          return Target::sums(hessian + (row * stride_ + k) * size, Terms::kSigned);
        };
        for (Index r = 0; r < n; ++r) {
          double* own = change + r * stride_;
          const double share = p_.weight(i + r) * p[r * stride_ + k];
          for (Index j = 0; j < stride_; ++j) own[j] = share * ((j == k) - p[r * stride_ + j]);
          const SparseRow x = p_.design.sparse_row(i + r);
          if (halved) {
            add_half_square(x, *own, p_.intercept ? size - 1 : -1, hessian, size);
            continue;
          }
          for (Index e = 0; e < x.size; ++e) {
            const double value = x.values ? x.values[e] : 1;
            add_rows(p_.design, i + r, i + r + 1, own, {value, value}, row_of(x.ids[e]));
          }
        }
        for (Index a = 0; a < n_dense; ++a) {
          const double* x = p_.examples.corpus.dense + i * n_dense + a;
          for (Index r = 0; r < n; ++r)
            for (Index j = r * stride_; j < (r + 1) * stride_; ++j)
              scaled[j] = x[r * n_dense] * change[j];
          add_rows(p_.design, i, end, scaled, {1, 1}, row_of(a));
        }
        if (p_.intercept && !halved)
          add_rows(p_.design, i, end, change, {1, 1}, row_of(size / stride_ - 1));
        worker_.tick((n_dense + 16) * (p_.work[end] - p_.work[i]));
      }
    });
    for (Index a = 0; halved && a < size; ++a)
      for (Index b = 0; b <= a; ++b)
        hessian[a * size + b] = hessian[b * size + a] += hessian[a * size + b];
    return true;
  }

 private:
  // Adds to `matrix` a half of scale * x x', such that its transpose is the other half. x has a 1
  // at `constant` too, unless that is -1.
  static void add_half_square(SparseRow x, double scale, Index constant, double* matrix,
                              Index size) {
    for (Index e = 0; e < x.size; ++e) {
      double* row = matrix + x.ids[e] * size;
      const double own = x.values ? x.values[e] : 1, term = scale * own;
      row[x.ids[e]] += term * own / 2;
      if (constant >= 0) row[constant] += term;
      add_each(
          e, [&](Index k) { return row + x.ids[k]; },
          [&](Index k) { return x.values ? term * x.values[k] : term; });
    }
    if (constant >= 0) matrix[constant * size + constant] += scale / 2;
  }

  struct Logistic {
    Vec p, log_z;
  };

  static LOGLIN_INLINE Logistic logistic(Vec score) {
    const Vec smaller = exp(-abs(score)), total = 1 + smaller;
    return {(score > 0 ? splat(1) : smaller) / total, max(score, Vec{}) + log(total)};
  }

  // Calls f(first, end, scores) for blocks of examples that are large enough to fill vectors and
  // dense tiles, and small enough that their weights are still cached when f adds to them.
  template <class F>
  void for_blocks(const Design& design, Index first, Index last, const double* packed, F&& f) {
    for (Index i = first, end; i < last; i = end) {
      end = std::min(last, i + 64);
      const Index n_cells = (p_.first_row(end) - p_.first_row(i)) * stride_;
      double* cells = cells_.reserve(n_cells + kLanes);
      store(cells + n_cells, Vec{});
      score_rows(design, p_.first_row(i), p_.first_row(end), {packed}, true, cells);
      f(i, end, cells);
      worker_.tick(p_.work[end] - p_.work[i]);
    }
  }

  void score_rows(const Design& design, Index first, Index last, Weights w, bool fixed,
                  double* scores) {
    design.score(first, last - first, w, scores, scratch_);
    const double* offsets = fixed ? p_.examples.offsets : nullptr;
    for (Index r = first; r < last; ++r, scores += stride_) {
      if (p_.intercept) add_scaled(1, w.packed + p_.layout.own_start(), stride_, scores);
      if (offsets) add_scaled(1, offsets + r * p_.n_labels, p_.n_labels, scores);
    }
  }

  void add_rows(const Design& design, Index first, Index last, const double* cells, Step step,
                Target to) {
    design.add(first, last - first, cells, step.weights, to, scratch_);
    for (Index r = first; p_.intercept && r < last; ++r, cells += stride_)
      add_scaled(step.intercepts, cells, stride_, to.packed + p_.layout.own_start());
  }

  // The next two replace a block's scores by its terms, and return its loss.
  double option_terms(Index first, Index last, Terms terms, double* cells) {
    double loss = 0;
    for (Index i = first; i < last; cells += p_.n_rows(i++) * stride_) {
      const Index n = p_.n_options(i);
      const double weight = p_.weight(i),
                   own = compare(i, cells, observed_.data(), expected_.data());
      if (weight != 0) loss += weight * own;
      for (Index j = 0; j < n; ++j)
        cells[j] = weight * (terms.expected * expected_[j] + terms.observed * observed_[j]);
    }
    return loss;
  }

  double binary_terms(Index first, Index n, Terms terms, double* cells) {
    double positive[64 + kLanes] = {};
    for (Index r = 0; r < n; ++r) positive[r] = p_.examples.gold.codes[first + r] == 0;
    Vec loss{};
    for (Index r = 0; r < n; r += kLanes) {
      const Vec score = load(cells + r), truth = load(positive + r);
      const Vec weight =
          load_first(p_.examples.weights + first + r, std::min<Index>(kLanes, n - r), 0);
      const Logistic fit = logistic(score);
      loss += weight * (fit.log_z - truth * score);
      store(cells + r, weight * (terms.expected * fit.p + terms.observed * truth));
    }
    return sum_lanes(loss);
  }

  const ChoiceProblem& p_;
  Worker& worker_;
  const Index stride_;
  Buffer<double> observed_, expected_;  // one example's parts
  Buffer<double> cells_, changes_;      // a block's rows
  Buffer<double> scratch_;
};

std::unique_ptr<Cursor> ChoiceProblem::open(Worker& worker) const {
  return std::make_unique<ChoiceCursor>(*this, worker);
}

}  // namespace

std::unique_ptr<Problem> make_problem(const ChoiceTask& task) {
  return std::make_unique<ChoiceProblem>(task);
}

}  // namespace loglin
