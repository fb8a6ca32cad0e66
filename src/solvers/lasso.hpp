// Coordinate descent on the Newton model of an l1-penalised objective:
//
//   g . (x - w) + (x - w)' H (x - w) / 2 + l1 |x[:n_penalized]|_1
//
// It needs no inverse, so H may be singular, as it is for one-hot columns without l2.
#pragma once

#include <cmath>

#include "support/threads.hpp"

namespace loglin {

// Starts from x = w, with `slope` = g. Stops when a sweep adds little to the gain so far.
inline void minimize_lasso(const double* hessian, double* slope, double* x, Index n,
                           Index n_penalized, double l1, Threads threads) {
  serial(threads, [&](Worker& worker) {
    double total = 0;
    // Where sweeps crawl, the caller's exact steps do better. Each costs about n / 3 of them.
    for (Index left = std::clamp<Index>(4 * n, 200, 2000); left > 0; --left) {
      double gain = 0;
      for (Index k = 0; k < n; ++k) {
        const double* row = hessian + k * n;
        const double pull = x[k] * row[k] - slope[k], limit = k < n_penalized ? l1 : 0;
        const double target = (pull - std::clamp(pull, -limit, limit)) / row[k];
        const double step = target - x[k];
        if (step == 0) continue;
        x[k] = target;
        gain += step * step * row[k];
        for (Index j = 0; j < n; ++j) slope[j] += step * row[j];
      }
      worker.tick(n * n);
      if (gain <= 1e-7 * (total += gain)) break;
    }
  });
}

}  // namespace loglin
