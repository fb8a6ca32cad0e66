// The kernels on factor graphs.
#pragma once

#include "graph_records.hpp"

namespace loglin {

// False, with the outputs unfinished, if some row's junction tree needs more than `budget` numbers.
bool run_exact(const Factors& factors, const Rows& rows, const ExactOutputs& out, double budget,
               Threads threads);

// Returns about the operations that one replica spends on a sweep.
Index run_gibbs(const Factors& factors, const GibbsRun& run, Threads threads);

// Over the factors that a row observes in full: writes its score, and adds its weight to `counts`.
// Either may be null.
void score_rows(const Factors& factors, const Rows& rows, double* scores, double* counts,
                Threads threads);

// Gives -sum log p(variable | its neighbours), where those are all observed, and adds its gradient.
double pseudo_likelihood(const Factors& factors, const Rows& rows, double* gradient,
                         Threads threads);

void run_beliefs(const BeliefRun& run, Threads threads);

}  // namespace loglin
