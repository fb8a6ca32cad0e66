// What a Parser does with a refinement of its grammar.
#pragma once

#include "refinement_records.hpp"

namespace loglin {

class Grammar;
struct GrammarScores;

PrunedParser* new_pruned_parser(const Grammar& grammar, const GrammarScores& scores,
                                const Refinement& refinement);

void sum_given_trees(const Rules& rules, const LatentRules& latent, const GivenTrees& trees,
                     const GivenTreeOutputs& out, Threads threads);

}  // namespace loglin
