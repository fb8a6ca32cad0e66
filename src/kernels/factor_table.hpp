// The emissions of a hidden Markov model, exponentiated once for each symbol rather than for each
// position.
#pragma once

#include "kernels/transitions.hpp"

namespace loglin {

// Each row holds exp(scores minus their largest), with 0 in its padding.
template <class Real>
class FactorTable {
 public:
  // The rows of scores are padded.
  FactorTable(const Real* scores, Index n_rows, Index n_labels, Worker& worker)
      : stride_(padded_for<Real>(n_labels)) {
    Real* row = factors_.reserve(n_rows * stride_);
    Real padding[kWide<Real>];
    for (Index j = 0; j < kWide<Real>; ++j)
      padding[j] = stride_ - kWide<Real> + j < n_labels ? 0 : Real(-kInfinity);
    shifts_.reserve(n_rows);
    for (Index r = 0; r < n_rows; ++r, row += stride_) {
      shifts_[r] = shift_rows(scores + r * stride_, 1, stride_, load(padding), row);
      for_exps(
          stride_, [row](Index k) { return load(row + k); },
          [row](Index k, Wide<Real> factor) { store(row + k, factor); });
      worker.tick(20 * stride_);
    }
  }

  // Copies the rows of n symbols, and returns the sum of their shifts. `n_known` symbols may be
  // read.
  template <class Width>
  LOGLIN_INLINE double copy(Width width, const std::int32_t* symbols, Index n, Index n_known,
                            Real* out) const {
    constexpr Index kAhead = 8, kLine = 64 / sizeof(Real);
    const Index stride = width;
    double total = 0;
    for (Index t = 0; t < n; ++t, out += stride) {
      const Real* later = &factors_[symbols[std::min(t + kAhead, n_known - 1)] * stride];
      for (Index j = 0; j < stride; j += kLine) prefetch(later + j);
      const Real* row = &factors_[symbols[t] * stride];
      for (Index j = 0; j < stride; j += kWide<Real>) store(out + j, load(row + j));
      total += shifts_[symbols[t]];
    }
    return total;
  }

 private:
  const Index stride_;
  Buffer<Real> factors_;   // symbols x stride
  Buffer<double> shifts_;  // by symbol
};

// The label scores of consecutive positions: given as rows, or as symbols that name a table's rows.
template <class Real>
struct Emissions {
  const Real* scores;
  const FactorTable<Real>* table = nullptr;
  const std::int32_t* symbols = nullptr;
};

}  // namespace loglin
