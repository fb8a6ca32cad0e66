// The plain records of grammars that refine a coarse one, by dividing each symbol into sub-symbols.
//
// An "entry" is a rule of the coarse grammar or, after those, a pair of its lexicon. The start
// symbol has one sub-symbol.
#pragma once

#include "grammar_records.hpp"

namespace loglin {

// Hidden sub-symbols, with a probability for every combination. That of A_a -> B_b C_c is
// weights[starts[entry] + a * strides[A] + b * sizes[C] + c], where missing children add nothing.
struct LatentRules {
  const std::int32_t* sizes;  // the number of sub-symbols of each symbol
  const Index *starts, *strides;
  const double* weights;
  Index n_weights;
};

// Sub-symbols that the trees determine, such as a phrase with its parent's label. Few combinations
// occur, so they are listed. A symbol that yields words has one sub-symbol.
struct AnnotatedRules {
  const std::int32_t* sizes;
  const Index* starts;        // where each coarse rule's list begins
  const std::int32_t* rules;  // the sub-symbols of the parent and the children; 0 for no child
  const double* scores;
};

struct Refinement {
  const LatentRules* levels;  // from coarse to fine
  Index n_levels;
  AnnotatedRules annotated;  // used if there are no levels
};

// Parses within the part of the coarse grammar's chart whose posteriors exceed a threshold.
class PrunedParser {
 public:
  virtual ~PrunedParser() = default;
  // Fills `out.forests` alone. With annotated rules, a sentence may be left for the full chart.
  virtual void run(const Sentences& sentences, const NodeScores& scores, const ChartOutputs& out,
                   double threshold, Threads threads) const = 0;
};

// Trees as their entries in postorder. One with no entries is impossible.
struct GivenTrees {
  Index size;
  const Index* starts;
  const std::int32_t* entries;
};

// What to compute by summing over the hidden sub-symbols of given trees; null means not wanted.
struct GivenTreeOutputs {
  double* log_probabilities;
  const double* weights;  // of the trees, for `counts` and `losses`; single precision is used then
  double* counts;         // shaped like LatentRules::weights
  // For each sub-symbol: its expected count, and the log-likelihood lost if it joined the next.
  const double* frequencies;
  double* losses;
};

}  // namespace loglin
