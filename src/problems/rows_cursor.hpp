// What chains and trees share: an example's parts are a padded row for each of its rows, and then
// the model's own rows.
#pragma once

#include "problems/problem.hpp"

namespace loglin {

class RowsCursor : public Cursor {
 public:
  explicit RowsCursor(const Problem& problem) : problem_(problem) {}

  void add(Index i, const double* parts, Step step, double* packed) final {
    problem_.design.add(problem_.first_row(i), problem_.n_rows(i), parts, step.weights,
                        Target::weights(packed), scratch_);
    problem_.layout.add_own(parts + problem_.n_row_parts(i), step.weights, packed);
  }

  void diagonal(Index i, Step step, double* out) final {
    const Index stride = problem_.layout.stride;
    for (Index r = problem_.first_row(i); r < problem_.first_row(i + 1); ++r, out += stride)
      std::fill_n(out, stride, step.weights * problem_.squared_norm(r));
    std::fill_n(out, problem_.layout.n_own * stride, step.weights);
  }

 protected:
  Buffer<double> scratch_;

 private:
  const Problem& problem_;
};

}  // namespace loglin
