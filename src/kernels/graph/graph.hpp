// The kernels on factor graphs.
#pragma once

#include "graph_records.hpp"

namespace loglin {

// Exact inference for each row. Returns false, with the outputs unfinished, if the junction tree of
// some row needs more than `budget` numbers.
bool run_exact(const Factors& factors, const Rows& rows, const ExactOutputs& out, double budget,
               Threads threads);

// Runs Gibbs chains. Returns the approximate number of operations in one sweep of one replica.
Index run_gibbs(const Factors& factors, const GibbsRun& run, Threads threads);

// Over the factors that a row observes in full: writes its score, and adds its weight to `counts`.
// Either may be null.
void score_rows(const Factors& factors, const Rows& rows, double* scores, double* counts,
                Threads threads);

// Returns -sum log p(variable | its neighbours), over the variables that are observed along with
// all their neighbours, and adds its gradient.
double pseudo_likelihood(const Factors& factors, const Rows& rows, double* gradient,
                         Threads threads);

// Runs one Gibbs chain for each row, over the hidden units of a sigmoid belief net.
void sample_belief_net(const BeliefNetRun& run, Threads threads);

}  // namespace loglin
