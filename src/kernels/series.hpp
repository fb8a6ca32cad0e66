// Scoring, filtering and the E-step for hidden Markov models over numbers.
#pragma once

#include "series_records.hpp"

namespace loglin {

// Writes a row of L scores for each row of the series.
void score_series(const EmissionTables& tables, const Series& series, double* scores,
                  Threads threads);

// Adds the expected counts under a transition block that has no end scores. Long sequences are cut
// into pieces that each look `margin` rows past their ends. If that was too little for an exact
// result, it returns false, and the counts are void.
bool count_series(const EmissionTables& tables, const Series& series, const double* transitions,
                  Index margin, const SeriesCounts& out, Threads threads);

void filter_chains(const FilterTask& task, Threads threads);

}  // namespace loglin
