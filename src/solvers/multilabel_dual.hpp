// Dual coordinate ascent for rows with several labels.
#pragma once

#include "solvers/problem_objective.hpp"

namespace loglin {

// Returns a solver for kSdca (the logistic loss) or kMargin (the hinge loss), or null if the
// problem has one label a row, or needs what only the general SDCA offers: a warm start, missing
// pairs, fixed scores, rates for large columns, or an order of visits that suits files.
std::unique_ptr<Solver> make_multilabel_dual(Method method, ProblemObjective& objective,
                                             Start start, Threads threads);

}  // namespace loglin
