// The plain records of factor graphs; records.hpp says what holds for all records.
#pragma once

#include "records.hpp"

namespace loglin {

// Tables of log scores over a few variables each, with the last variable changing fastest.
struct Factors {
  Index n_variables, size;
  const std::int32_t* sizes;
  const Index* state_starts;  // n_variables + 1: the running total of the sizes
  const Index* scope_starts;  // size + 1
  const std::int32_t* scopes;
  const Index* table_starts;  // size + 1
  const double* tables;

  // Calls f(variable, stride) for a factor's variables, last first.
  template <class F>
  void for_scope(Index factor, F&& f) const {
    for (Index k = scope_starts[factor + 1] - 1, stride = 1; k >= scope_starts[factor]; --k)
      f(scopes[k], stride), stride *= sizes[scopes[k]];
  }

  // A factor's cell in `tables`, or -1 if one of its variables is hidden.
  Index cell(Index factor, const std::int32_t* row) const {
    Index cell = table_starts[factor], hidden = 0;
    for_scope(factor, [&](Index v, Index stride) { cell += stride * row[v], hidden |= row[v]; });
    return hidden < 0 ? -1 : cell;
  }
};

// Rows of a state for each variable, or -1 where it is hidden.
struct Rows {
  Index size;
  const std::int32_t* states;
  const double* weights;
};

// What to compute for each row; null means not wanted. An impossible row writes only `log_z`.
struct ExactOutputs {
  double* log_z;      // with `best`, the best score instead
  double* marginals;  // of the variables' states, summed with the rows' weights
  double* counts;     // the same for the cells of the tables
  bool best;
  Index n_draws;  // for each row: samples, or with `best` 1
  std::int32_t* draws;
  std::uint64_t seed;
};

// A run of Gibbs chains. For parallel tempering, each chain has a replica at every temperature.
struct GibbsRun {
  static constexpr Index kLanes = 32;  // replicas that move together; `n_temperatures` divides it

  const std::int32_t* evidence;  // for each variable, its state in all chains, or -1
  Index n_chains, n_temperatures, n_sweeps;
  const double* betas;     // the inverse temperatures, from 1 down
  const double* schedule;  // a factor on `betas` for each sweep; may be null
  std::int32_t* states;    // chain x temperature x variable, read unless `initialize`, and written
  bool initialize;         // start from the uniform distribution over the possible states
  const std::uint8_t* clamped;  // shaped like `states`: those that stay as they are; may be null
  std::uint64_t seed;

  double* scores;  // chain x temperature: of the last states
  double* sums;    // chain x state: the conditional probabilities at beta 1, summed over the sweeps
  double* log_weights;  // of annealed importance sampling along `schedule`; needs `initialize`
  double* rejections;   // chain x temperature: summed probabilities of rejecting a swap
  Index thinning;
  std::int32_t* trace;  // the states at beta 1 after every `thinning` sweeps
};

// A run of Gibbs sampling over the hidden units of a sigmoid belief net, which are its first
// `n_hidden`. Parents come before children.
struct BeliefNetRun {
  Index n_rows, n_units, n_hidden, n_sweeps;
  const double* weights;   // parent x child, and then a row of biases
  const double* schedule;  // the power of the visible units' likelihood in each sweep
  std::int32_t* states;    // row x unit
  bool initialize;         // draw the hidden units from their prior first
  std::uint64_t seed;
  double* log_weights;  // of annealed importance sampling; may be null
};

}  // namespace loglin
