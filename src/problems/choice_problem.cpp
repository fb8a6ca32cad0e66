#include "problems/choice_problem.hpp"

#include <numeric>

#include "kernels/logistic.hpp"
#include "kernels/softmax.hpp"
#include "problems/dense_hessian.hpp"
#include "problems/single_choice_workspace.hpp"

namespace loglin {
namespace {

Index row_stride(Index n_labels) { return n_labels == 1 ? 1 : padded(n_labels); }

class ChoiceWorkspace final : public Workspace<double> {
 public:
  ChoiceWorkspace(const ChoiceProblem& problem, const FeatureBlocks<double>& blocks, Worker& worker)
      : Workspace(problem, blocks, worker),
        p_(problem),
        stride_(blocks[0].stride),
        has_intercepts_(problem.has_intercepts()),
        observed_(problem.most_parts, 0.0),
        expected_(problem.most_parts, 0.0) {}

  double accumulate(Index first, Index last, const double* packed,
                    FeatureSums<double>* sums) override {
    const Terms terms = sums ? sums->terms : Terms{};
    double loss = 0;
    for_batches(first, last, packed, [&](Index i, Index end, double* cells) {
      loss +=
          p_.binary ? binary_terms(i, end - i, terms, cells) : option_terms(i, end, terms, cells);
      if (sums) add_rows(p_.first_row(i), p_.first_row(end), cells, {1, 1}, sums->target);
    });
    return loss;
  }

  void score(Index i, Weights<double> w, bool with_fixed, double* scores) override {
    store(scores + p_.n_parts(i) - kLanes, Vec{});
    score_rows(p_.first_row(i), p_.first_row(i + 1), w, with_fixed, scores);
    worker_.tick(p_.work[i + 1] - p_.work[i]);
  }

  void expectations(Index i, const double* scores, double* observed, double* expected) override {
    infer(i, scores, observed, expected);
  }

  double divergence(Index i, const double* p, const double* difference) const override {
    const Index n = p_.n_parts(i);
    return p_.multilabel ? bernoulli_divergence(p, difference, n) : chi_square(p, difference, n);
  }

  // The same as `expectations`, and it returns the loss.
  double infer(Index i, const double* scores, double* observed, double* expected) {
    const Index n = p_.n_options(i);
    if (p_.multilabel) return independent_labels(scores, p_.labels_of(i), n, observed, expected);
    store(expected + padded(n) - kLanes, Vec{});
    const double log_z = softmax(scores, n, expected);
    gold_counts(i, observed);
    if (!p_.targets) return log_z - scores[p_.examples.gold.codes[i]];
    if (p_.any_of && p_.any_of[i]) {
      for (Index j = 0; j < n; ++j) observed[j] = observed[j] > 0 ? scores[j] : -kInfinity;
      return log_z - softmax(observed, n, observed);
    }
    double loss = 0;
    for (Index j = 0; j < n; ++j) loss += observed[j] > 0 ? observed[j] * (log_z - scores[j]) : 0;
    return loss;
  }

  void hessian_vector(Index i, const double* scores, const double* direction,
                      double* out) override {
    const Index n = p_.n_parts(i);
    infer(i, scores, observed_.data(), expected_.data());
    if (p_.multilabel) {
      for (Index j = 0; j < n; ++j) out[j] = expected_[j] * (1 - expected_[j]) * direction[j];
      return;
    }
    std::fill_n(out, n, 0.0);
    const auto add_change = [&](const double* p, double sign) {
      const double mean = dot(p, direction, n);
      for (Index j = 0; j < n; j += kLanes)
        add_to(out + j, sign * load(p + j) * (load(direction + j) - mean));
    };
    add_change(expected_.data(), 1);
    if (p_.any_of && p_.any_of[i]) add_change(observed_.data(), -1);
  }

  void gold_counts(Index i, double* counts) override {
    if (p_.multilabel) refuse();  // the hinge loss has a solver of its own there
    for (Index j = 0; j < p_.n_parts(i); j += kLanes) store(counts + j, Vec{});
    if (p_.targets) {
      std::copy_n(p_.targets + p_.first_row(i) * p_.n_labels, p_.n_options(i), counts);
    } else {
      counts[p_.examples.gold.codes[i]] = 1;
    }
  }

  Index decode(Index i, const double* scores, double cost, double* counts) override {
    const Index n = p_.n_options(i);
    gold_counts(i, counts);
    const Index gold = first_largest(counts, n);
    std::copy_n(scores, n, counts);
    counts[gold] = -kInfinity;
    const Index other = first_largest(counts, n);
    // A tie counts against the gold option, or a perceptron could stay at zero.
    const Index best = counts[other] + cost >= scores[gold] ? other : gold;
    std::fill_n(counts, n, 0.0);
    counts[best] = 1;
    return best != gold;
  }

  void add(Index i, const double* counts, Step step, double* packed) override {
    Target<double> target = Target<double>::weights(packed);
    if (rates) target.rates = rates->of_block(0);
    add_rows(p_.first_row(i), p_.first_row(i + 1), counts, step, target);
  }

  void diagonal(Index i, Step step, double* out) override {
    store(out + p_.n_parts(i) - kLanes, Vec{});
    for (Index r = p_.first_row(i); r < p_.first_row(i + 1); ++r, out += stride_) {
      std::fill_n(out, stride_,
                  step.weights * squared_norm(r, 0) + has_intercepts_ * step.intercepts);
    }
  }

  // Row (a, k) of the Hessian is the sum over the examples of x_a F'(row k of diag p - p p').
  void add_hessian(Index first, Index last, const double* packed, double* hessian) override {
    const Corpus& corpus = p_.examples.blocks[0].corpus;
    const Index size = blocks_.size;
    const bool halved = p_.binary && !corpus.n_dense, is_softmax = !p_.binary && !p_.multilabel;
    DenseHessian dense(corpus, has_intercepts_, p_.n_labels, is_softmax);
    for_batches(first, last, packed, [&](Index i, Index end, double* p) {
      const Index n = end - i;
      if (is_softmax) {
        for (Index r = 0; r < n; ++r) softmax(p + r * stride_, p_.n_labels, p + r * stride_);
      } else {
        for (Index j = 0; j < n * stride_; j += kLanes)
          store(p + j, logistic(load(p + j), decay_of(load(p + j))));
      }
      if (corpus.n_dense) dense.add(i, n, p_.examples.weights + i, p, stride_, worker_);
      if (corpus.n_dense && corpus.offsets[i] == corpus.offsets[end]) return;
      double* change = changes_.reserve(n * stride_);
      for (Index k = 0; k < p_.n_labels; ++k) {
        const auto row_of = [&](Index row) {
          return Target<double>::sums(hessian + (row * stride_ + k) * size, Terms::kSigned);
        };
        for (Index r = 0; r < n; ++r) {
          double* row = change + r * stride_;
          const double share = p_.weight(i + r) * p[r * stride_ + k];
          for (Index j = 0; j < stride_; ++j)
            row[j] = is_softmax || j == k ? share * ((j == k) - p[r * stride_ + j]) : 0;
          const SparseRow x = blocks_[0].matrix().sparse_row(i + r);
          if (halved) {
            add_half_square(x, *row, has_intercepts_ ? size - 1 : -1, hessian, size);
            continue;
          }
          for (Index e = 0; e < x.size; ++e) {
            const double value = x.values ? x.values[e] : 1;
            add_rows(i + r, i + r + 1, row, {value, value}, row_of(x.ids[e]));
            if (x.ids[e] < corpus.n_dense)
              dense.add_sparse_entry(i + r, x.ids[e], value, k, row, hessian, size, stride_);
          }
        }
        if (has_intercepts_ && !halved && !corpus.n_dense)
          add_rows(i, end, change, {1, 1}, row_of(size / stride_ - 1));
        worker_.tick(16 * (p_.work[end] - p_.work[i]));
      }
    });
    if (corpus.n_dense) dense.finish(hessian, size, stride_);
    for (Index a = 0; halved && a < size; ++a)
      for (Index b = 0; b <= a; ++b)
        hessian[a * size + b] = hessian[b * size + a] += hessian[a * size + b];
  }

 private:
  // Adds to `matrix` a half of scale * x x', such that its transpose is the other half. x has a 1
  // at `constant` too, unless that is -1.
  static void add_half_square(SparseRow x, double scale, Index constant, double* matrix,
                              Index size) {
    for (Index e = 0; e < x.size; ++e) {
      double* row = matrix + x.ids[e] * size;
      const double value = x.values ? x.values[e] : 1, term = scale * value;
      row[x.ids[e]] += term * value / 2;
      if (constant >= 0) row[constant] += term;
      add_each(
          e, [&](Index k) { return row + x.ids[k]; },
          [&](Index k) { return x.values ? term * x.values[k] : term; });
    }
    if (constant >= 0) matrix[constant * size + constant] += scale / 2;
  }

  // Calls f(first, end, scores) for batches of examples that are large enough to fill vectors and
  // dense tiles, and small enough that their weights are still cached when f adds to them.
  template <class F>
  void for_batches(Index first, Index last, const double* packed, F&& f) {
    for (Index i = first, end; i < last; i = end) {
      end = std::min(last, i + DenseHessian::kBatch);
      const Index n_cells = (p_.first_row(end) - p_.first_row(i)) * stride_;
      double* cells = cells_.reserve(n_cells + kLanes);
      store(cells + n_cells, Vec{});
      score_rows(p_.first_row(i), p_.first_row(end), {packed}, true, cells);
      f(i, end, cells);
      worker_.tick(p_.work[end] - p_.work[i]);
    }
  }

  void score_rows(Index first, Index last, Weights<double> w, bool with_fixed, double* scores) {
    blocks_[0].score(first, last - first, w, scores, scratch_);
    const double* intercepts = w.packed + blocks_.n_penalized;  // never scaled or shrunk
    if (has_intercepts_ && stride_ == 1) {
      std::for_each(scores, scores + (last - first), [b = *intercepts](double& x) { x += b; });
    } else if (has_intercepts_) {
      for (Index r = 0; r < last - first; ++r)
        add_scaled(1, intercepts, stride_, scores + r * stride_);
    }
    if (with_fixed && p_.examples.fixed_scores) add_fixed_scores(first, last - first, scores);
  }

  void add_rows(Index first, Index last, const double* cells, Step step, Target<double> target) {
    blocks_[0].add(first, last - first, cells, step.weights, target, scratch_);
    double* intercepts = target.packed + blocks_.n_penalized;
    if (has_intercepts_ && stride_ == 1) {
      *intercepts += step.intercepts * std::accumulate(cells + 1, cells + (last - first), *cells);
    } else if (has_intercepts_) {
      for (Index r = first; r < last; ++r, cells += stride_)
        add_scaled(step.intercepts, cells, stride_, intercepts);
    }
  }

  // The next two replace a batch's scores by its terms, and return its loss.
  double option_terms(Index first, Index last, Terms terms, double* cells) {
    double loss = 0;
    for (Index i = first; i < last; cells += p_.n_rows(i++) * stride_) {
      const Index n = p_.n_options(i);
      const double weight = p_.weight(i),
                   unweighted = infer(i, cells, observed_.data(), expected_.data());
      if (weight != 0) loss += weight * unweighted;
      for (Index j = 0; j < n; ++j)
        cells[j] = weight * (terms.expected * expected_[j] + terms.observed * observed_[j]);
    }
    return loss;
  }

  double binary_terms(Index first, Index n, Terms terms, double* cells) {
    double positive[DenseHessian::kBatch + kLanes] = {};
    for (Index r = 0; r < n; ++r) positive[r] = p_.examples.gold.codes[first + r] == 0;
    Vec loss{};
    for (Index r = 0; r < n; r += kLanes) {
      const Vec score = load(cells + r), gold = load(positive + r);
      const Vec weight =
          load_first(p_.examples.weights + first + r, std::min<Index>(kLanes, n - r), 0);
      const Vec decay = decay_of(score);
      loss += weight * (max(score, Vec{}) + log(1 + decay) - gold * score);
      store(cells + r, weight * (terms.expected * logistic(score, decay) + terms.observed * gold));
    }
    return sum_lanes(loss);
  }

  const ChoiceProblem& p_;
  const Index stride_;
  const bool has_intercepts_;
  Buffer<double> observed_, expected_;  // one example's counts
  Buffer<double> cells_, changes_;      // a batch's rows
};

}  // namespace

ChoiceProblem::ChoiceProblem(const ChoiceData& data)
    : Problem(data.examples, row_stride(data.examples.n_labels())),
      targets(data.targets),
      any_of(data.any_of),
      n_labels(examples.n_labels()),
      multilabel(!targets && examples.gold.codes[0] < 0),
      binary(n_labels == 1 && !examples.starts && !multilabel) {
  diagonal_is_exact = !examples.starts && !examples.blocks[0].index.offsets &&
                      !examples.blocks[0].label_columns.offsets;
  fully_observed = !any_of || std::none_of(any_of, any_of + size(), [](auto is) { return is; });
  // With few labels the rows of weights are too short for floats to pay.
  has_single_kernel =
      n_labels >= (multilabel ? 5 : 128) && !examples.starts && !targets && !examples.fixed_scores;
  measure(30 * row_stride(n_labels));
}

double ChoiceProblem::mass(Index i) const {
  double most = 0;
  for (Index r = first_row(i); r < first_row(i + 1); ++r) most = std::max(most, row_mass(r));
  return most + has_intercepts();
}

std::unique_ptr<Workspace<double>> ChoiceProblem::open(const FeatureBlocks<double>& blocks,
                                                       Worker& worker) const {
  return std::make_unique<ChoiceWorkspace>(*this, blocks, worker);
}

std::unique_ptr<Workspace<float>> ChoiceProblem::open(const FeatureBlocks<float>& blocks,
                                                      Worker& worker) const {
  return std::make_unique<SingleChoiceWorkspace>(*this, blocks, worker);
}

std::unique_ptr<Problem> make_problem(const ChoiceData& data) {
  return std::make_unique<ChoiceProblem>(data);
}

}  // namespace loglin
