// The native solvers. Each keeps a reference to its objective.
#pragma once

#include "solvers/problem_objective.hpp"

namespace loglin {

constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

std::unique_ptr<Solver> make_owlqn(Objective& objective, Start start);
std::unique_ptr<Solver> make_scaling(Likelihood& objective, Start start, bool improved);
std::unique_ptr<Solver> make_sdca(ProblemObjective& objective, Start start, Threads threads);
std::unique_ptr<SdcaShard> make_sdca_shard(ProblemObjective& objective, Penalty penalty,
                                           Start start, int n_shards, Threads threads);
std::unique_ptr<Solver> make_sgd(ProblemObjective& objective, Start start);
std::unique_ptr<Solver> make_perceptron(ProblemObjective& objective, Start start);
std::unique_ptr<Solver> make_margin(ProblemObjective& objective, Start start);

}  // namespace loglin
