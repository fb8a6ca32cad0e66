// Forward-backward for many labels, whose work follows the mass. It is in single precision.
//
// The recurrences are those of chain.hpp. Most transitions have a small weight, so most rows of M
// are near one typical row U. With D[i] the furthest that row i strays from U,
//
//   m[j] = sum_i a[i] M[i][j]  is within  a[i] D[i]  of the same sum with row i taken as U.
//
// So only rows whose a[i] D[i] exceeds a tolerance are read, and likewise columns on the way back:
// k L multiply-adds a position for k such labels, in place of L^2. Every label still gets a
// marginal. The backward pass measures the mass that the forward pass missed, and a chain that
// missed too much is done again at a smaller tolerance, which in the end is 0.
#pragma once

#include "kernels/sparse.hpp"
#include "support/threads.hpp"

namespace loglin {

class PrunedLattice {
 public:
  PrunedLattice(Index n_labels, float tolerance, Worker& worker);

  const Index n_labels, stride;

  // Takes a transition block of scores, whose padding holds -inf.
  void set(const float* block);

  // Changes one cell of that block.
  void set_score(Index cell, float score);

  // Writes the marginals and returns log Z, or NaN if floats have too little range.
  double run(const float* scores, Index length, float* marginals);

  // What follows describes the chain that was last run, given its marginals. A label is "likely"
  // where its marginal exceeds 1%, and four times that of an even distribution.

  // Calls f(cell, probability) for each start, transition and end whose labels are all likely.
  template <class F>
  void for_likely_cells(const float* marginals, F&& f) {
    for (Index t = 0; t < length_; ++t, std::swap(ids_, other_ids_)) {
      const float* p = marginals + t * stride;
      const Index n_before = t ? n_ids_ : 0;
      n_ids_ = select([&](Index j) { return load(p + j) > likely_; }, ids_.data());
      for (const std::int32_t *j = ids_.data(), *end = j + n_ids_; j < end; ++j) {
        if (t == 0) f(n_labels * stride + *j, p[*j]);
        if (t == length_ - 1) f((n_labels + 1) * stride + *j, p[*j]);
        for (Index k = 0; k < n_before; ++k) {
          const Index i = other_ids_[k], cell = i * stride + *j;
          f(cell,
            alpha_[(t - 1) * stride + i] * onward_.factors[cell] * emission_[t * stride + *j]);
        }
      }
    }
  }

  // Adds `weight` times the expected counts of all other cells to a sum. Pairs of labels that are
  // both implausible get their sum as a matrix of rank one.
  void add_unlikely_cells(const float* marginals, float weight);

  // Writes that sum as a transition block.
  void write_unlikely_cells(float* block) const;

 private:
  // M or its transpose.
  struct Matrix {
    Buffer<float> factors;              // L x stride, and for M the start and the end
    Buffer<float> typical, deviations;  // stride: U, and upper bounds on D
  };

  void describe(Matrix& matrix);

  // Writes the labels for whose vector `holds(first label)` is true in their lane, and counts them.
  template <class Condition>
  LOGLIN_INLINE Index select(Condition&& holds, std::int32_t* ids) const {
    Index n = 0;
    for (Index j = 0; j < stride; j += kWide<float>)
      for (unsigned bits = lane_bits(holds(j)); bits; bits &= bits - 1)
        ids[n++] = static_cast<std::int32_t>(j + __builtin_ctz(bits));
    return n;
  }

  // out = x times the matrix, with the rows that matter less than the tolerance taken as U.
  void multiply(const float* x, const Matrix& matrix, float tolerance, float* out);

  // Adds values[i] * addend to row i of the matrix, for each label i that is selected.
  template <class Condition>
  void add_rows(Condition&& holds, const float* values, float weight, const float* addend,
                float* matrix);

  double forward(const float* scores, float tolerance);
  bool backward(float tolerance, float* marginals, double& log_z);

  const float tolerance_, likely_;
  Worker& worker_;
  Index length_ = 0, n_ids_ = 0;
  Matrix onward_, back_;
  Buffer<float> emission_, alpha_;         // length x stride: e / c and then w; a / c
  Buffer<float> row_, values_, is_label_;  // stride; the last is 1, and 0 in the padding
  Buffer<float> tail_sums_;                // 2 x stride
  Buffer<std::int32_t> ids_, other_ids_;   // stride
  Buffer<float> row_sums_, column_sums_;   // like the factors, and still without them
};

}  // namespace loglin
