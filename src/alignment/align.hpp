// One pass of an alignment model over a bitext. Each function returns the log-likelihood.
#pragma once

#include "alignment_records.hpp"
#include "support/sums.hpp"

namespace loglin {

double run_alignment(const AlignmentTask& task, const AlignmentOutputs& out, Threads threads);

// Models 1 and 2 and the diagonal model, in which links are independent.
double align_words(const AlignmentTask& task, const AlignmentOutputs& out, Threads threads);

// The HMM, Models 3 to 5 and the Bayesian HMM, which need a whole sentence pair at once.
double align_pairs(const AlignmentTask& task, const AlignmentOutputs& out, Threads threads);

// Where each pair's J x (I + 1) cells begin.
inline std::vector<Index> cell_starts(const Bitext& text) {
  std::vector<Index> starts(text.size + 1);
  for (Index s = 0; s < text.size; ++s) starts[s + 1] = starts[s] + text.n_cells(s);
  return starts;
}

}  // namespace loglin
