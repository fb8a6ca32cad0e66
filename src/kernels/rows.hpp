// The row-by-row kernels over whole matrices, on threads.
#pragma once

#include "records.hpp"

namespace loglin {

// Writes log Z for each of the rows of n scores, and their softmax unless `probabilities` is null.
// log Z is NaN for a row that holds NaN or +inf.
void normalize_rows(const double* scores, Index n_rows, Index n, double* log_z,
                    double* probabilities, Threads threads);

// Writes the logarithms of n finite numbers that are not negative.
void take_logs(const double* values, Index n, double* out, Threads threads);

// The sparse part of `x` times a matrix of n columns.
void multiply_rows(const Corpus& x, const double* matrix, Index n, double* out, Threads threads);

}  // namespace loglin
