// A diagonal preconditioner for solvers that update the weights after each example.
//
// An example's step is limited by the squared norm of its features, and most of that norm comes
// from attributes that are frequent or have large values. Yet their weights need the least help,
// since many other examples move them too. So each row of weights has a rate of at most 1, which
// multiplies every step that it is given. Listed weights are rare, and have a rate of 1.
#pragma once

#include "problems/feature_blocks.hpp"

namespace loglin {

class Problem;

template <class Real>
struct StepRates {
  struct Options {
    double least;    // the rate of the most frequent attributes, for values of size 1
    double half_at;  // the sum of an attribute's squared values at which its rate is halved
    const double* of_columns;  // null, or a further factor for each attribute of the first block
    bool needs_uses;           // whether the ranges must tell how often their cells are used
  };

  // Consecutive cells of packed vectors that are alike.
  struct Range {
    Index start, size;
    double rate;
    double value_rate;  // the part of the rate that is due to large values
    double uses;        // about how many rows of the corpus touch each cell
  };

  StepRates(const Problem& problem, const FeatureBlocks<Real>& blocks, Options options,
            Threads threads);

  const Real* of_block(Index b) const { return of_rows[b].empty() ? nullptr : of_rows[b].data(); }

  const bool are_all_one;                  // then nothing was measured, and there is one range
  const double of_shared;                  // the rate of a shared block that is penalised
  std::vector<std::vector<Real>> of_rows;  // by block, then by row of weights; empty if all are 1
  std::vector<LargeVector<Real>> norms;    // by block, then by corpus row: sum rate * value^2
  std::vector<Range> ranges;               // they cover the penalised weights, in order
  // Empty, or for each row of the first block its number among those whose value_rate is below 1.
  std::vector<std::int32_t> large_columns;  // -1 for the others

 private:
  void add_block(const Problem& problem, Index b, const FeatureBlock<Real>& block, Options options,
                 Threads threads);
  void add_range(Range range);
};

extern template struct StepRates<double>;
extern template struct StepRates<float>;

}  // namespace loglin
