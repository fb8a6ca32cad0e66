// Training examples joined to a kernel. This is all that a solver knows of a model.
//
// An outcome of example i is a vector of "parts": which label each row takes, how often each
// transition occurs. Its features are F_i' parts, and its score is parts . F_i w. Vectors of parts
// are padded with zeros to whole vectors.
#pragma once

#include "grammar_records.hpp"
#include "problems/design.hpp"

namespace loglin {

// How far to move the penalised weights, and the intercepts.
struct Step {
  double weights, intercepts;
};

// One thread's access to single examples: all that dual passes need.
template <class Real>
class ExampleCursor {
 public:
  virtual ~ExampleCursor() = default;

  // Hints that example i is next.
  virtual void expect(Index /*i*/) {}

  // F_i w, plus the task's fixed scores if `fixed`.
  virtual void score(Index i, BasicWeights<Real> w, bool fixed, Real* scores) = 0;

  // Writes the mean parts given the labels, and under the model.
  virtual void compare_parts(Index i, const Real* scores, Real* observed, Real* expected) = 0;

  // packed += step * F_i' parts
  virtual void add(Index i, const Real* parts, Step step, Real* packed) = 0;

  // The diagonal of F_i step F_i': how far a part's own score moves when `add` is given that part.
  virtual void diagonal(Index i, Step step, Real* out) = 0;
};

class SingleCursor;

// One thread's access to a Problem. Only `accumulate` and `add_hessian` apply example weights.
class Cursor : public ExampleCursor<double> {
 public:
  // Returns the loss of examples [first, last), and adds their terms to `sums` unless that is null.
  // `design` is the problem's own, or one that stands in for it.
  virtual double accumulate(const Design& design, Index first, Index last, const double* packed,
                            Terms terms, double* sums) = 0;

  void compare_parts(Index i, const double* scores, double* observed, double* expected) final {
    compare(i, scores, observed, expected);
  }

  // Writes the mean parts given the labels and under the model; returns the loss.
  virtual double compare(Index i, const double* scores, double* observed, double* expected) = 0;

  // The Hessian of the loss in the scores, times `direction`.
  virtual void curvature(Index i, const double* scores, const double* direction, double* out) = 0;

  // The parts of the gold outcome. This and `contest` need fully observed labels.
  virtual void truth(Index i, double* parts) = 0;

  // Writes the outcome with the highest score + cost * mistakes, and returns its mistakes.
  virtual Index contest(Index, const double* /*scores*/, double /*cost*/, double* /*parts*/) {
    throw std::invalid_argument("this structure is trained by likelihood only");
  }

  // Writes the Hessian in the packed weights over a square matrix of zeros; false if the problem
  // has no direct way.
  virtual bool add_hessian(Index, Index, const double*, double*) { return false; }
};

class Problem {
 public:
  Problem(const Examples& examples, Index stride, Index n_own)
      : examples(examples),
        layout(examples.pairs, examples.corpus, stride, n_own),
        design(examples.corpus, layout) {}
  virtual ~Problem() = default;

  virtual std::unique_ptr<Cursor> open(Worker& worker) const = 0;

  // Only if it `has_single`. The caller owns the cursor.
  virtual SingleCursor* open_single(const BasicDesign<float>&, Worker&) const { return nullptr; }

  // All parts of an example; those that belong to its rows come first.
  virtual Index n_parts(Index i) const = 0;
  virtual Index n_row_parts(Index i) const { return n_parts(i); }

  // A bound on the summed magnitudes of the features of any outcome.
  virtual double mass(Index i) const = 0;

  Index size() const { return examples.size; }
  double weight(Index i) const { return examples.weights[i]; }
  double mean_weight() const {
    return std::accumulate(examples.weights, examples.weights + size(), 0.0) / size();
  }
  Index first_row(Index i) const { return examples.starts ? examples.starts[i] : i; }
  Index n_rows(Index i) const { return first_row(i + 1) - first_row(i); }

  // Intercepts end both the flat and the packed weights.
  Index n_penalized() const { return layout.pairs.size() - intercept * layout.pairs.n_labels; }
  Index n_packed_penalized() const { return intercept ? layout.own_start() : layout.size; }

  // The sum of the magnitudes of a row's values.
  double row_mass(Index row) const;

  // The sum of their squares. The first call measures all rows, so it must not come from two
  // threads.
  double squared_norm(Index row) const {
    if (squared_norms_.empty()) measure_norms();
    return squared_norms_[row];
  }

  void prefetch_example(Index i) const {
    for (Index r = first_row(i); r < first_row(i + 1); r += 8) {
      prefetch(squared_norms_.data() + r);
      prefetch(examples.gold.codes + r);
    }
  }

  // Examples of one row take less time than a miss of the cache. So at visit k of a random order,
  // this asks for the data of some later ones.
  void look_ahead(const std::vector<Index>& order, std::size_t k) const {
    if (examples.starts || k + 8 >= order.size()) return;
    const Index i = order[k + 8];
    design.prefetch_bounds(i), design.prefetch_row(order[k + 4]);
    prefetch(&work[i]), prefetch(examples.weights + i), prefetch(examples.gold.codes + i);
    if (!squared_norms_.empty()) prefetch(&squared_norms_[i]);
  }

  // Over the rows, with the examples' weights.
  double mean_squared_norm() const {
    double sum = 0, total = 0;
    for (Index i = 0; i < size(); ++i) {
      for (Index r = first_row(i); r < first_row(i + 1); ++r) sum += weight(i) * squared_norm(r);
      total += weight(i) * n_rows(i);
    }
    return sum > 0 ? sum / total : 1;
  }

  const Examples examples;
  const Layout layout;
  const Design design;
  bool intercept = false;
  bool fully_observed = true;
  bool has_single = false;
  bool in_batches = false;  // whether `accumulate` takes whole examples and plain weights alone
  bool diagonal_is_exact = false;  // whether F_i F_i' has nothing off its diagonal
  Index most_parts = 0;
  std::vector<Index> work;  // size() + 1: running total of the multiply-adds of a pass

 protected:
  // For the constructors of subclasses, with their kernel's cost for one row.
  void measure(Index work_per_row) {
    for (Index i = 0; i <= size(); ++i) {
      work.push_back(2 * design.work_before(first_row(i)) + work_per_row * first_row(i));
      if (i < size()) most_parts = std::max(most_parts, n_parts(i));
    }
    if (most_parts >> 32) throw std::invalid_argument("an example has more than 2**32 scores");
  }

 private:
  void measure_norms() const;
  mutable std::vector<double> squared_norms_;
};

std::unique_ptr<Problem> make_problem(const ChainTask& task);
std::unique_ptr<Problem> make_problem(const ChoiceTask& task);
std::unique_ptr<Problem> make_problem(const TreeTask& task);

}  // namespace loglin
