// The records of hidden Markov models over numbers, and of filtering. As in records.hpp, they own
// nothing, and the bindings have checked their sizes.
#pragma once

#include "records.hpp"

namespace loglin {

enum class EmissionFamily { kDiagonal, kFull, kPoisson };

// Each of L states emits a row x of D numbers from a mixture of M components. The tables have a row
// for each component, state by state. A component's score is its log weight, plus the offsets of
// the columns that are not missing, plus
//
//   diagonal Gaussian   -sum_d factor[d] (x[d] - mean[d])^2
//   full Gaussian       -|F (x - mean)|^2 / 2, where F is lower triangular and F'F is the precision
//   Poisson             sum_d factor[d] x[d] - log x[d]!
struct EmissionTables {
  EmissionFamily family;
  Index n_states, n_mixtures, width;
  const double* log_weights;
  const double* offsets;  // rows of D
  const double* means;    // rows of D
  const double* factors;  // rows of D, or for kFull of D * D
};

// Sequences of rows that lie end to end. NaN is a missing value.
struct Series {
  Index n_sequences;
  const Index* starts;   // n_sequences + 1
  const double* values;  // rows of D
  bool has_missing;
  LabelSets labels;
  const double* weights;  // for each sequence; the E-step alone reads these and the labels
};

// What an E-step adds to. A component's row of moments holds its expected count, then for each
// column the count of the rows that inform it, then the sums of x - mean, then the sums of their
// squares. For kFull the last part is D * D, with the products in its lower triangle.
struct SeriesCounts {
  double* log_likelihood;
  double* transitions;  // L + 1 rows of L: the matrix, then the start
  double* moments;
};

// Chains to filter. Each starts from `log_belief` if that is given, and else from the start scores.
struct FilterTask {
  Index n_sequences, n_labels;
  const Index* starts;
  const double* scores;       // rows of L
  const double* transitions;  // a transition block. The end scores weigh each result
  const double* log_belief;   // L, for the position before the first
  double* probabilities;      // rows of L; zeros from where a chain has become impossible
  double* last_beliefs;       // for each chain that is not empty, L log weights
  double* log_z;              // for each chain, the log of its weight without the end scores
};

}  // namespace loglin
