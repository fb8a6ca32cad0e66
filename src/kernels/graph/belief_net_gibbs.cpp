// Gibbs sampling of a sigmoid belief net's hidden units (Neal, 1992).
//
// With y = 2 s - 1 and activation a, a unit costs softplus(-y a). Flipping unit u has the log odds
// -y[u] a[u] plus the decrease in its children's costs, which are computed a vector at a time.
#include "kernels/graph/graph.hpp"
#include "support/random.hpp"
#include "support/vector_math.hpp"

namespace loglin {

void sample_belief_net(const BeliefNetRun& run, Threads threads) {
  const Index n = run.n_units, stride = padded(n), n_hidden = run.n_hidden;
  Buffer<double> weights((n + 1) * stride, 0.0);
  for (Index u = 0; u <= n; ++u) std::copy_n(run.weights + u * n, n, &weights[u * stride]);
  const auto cost = [](Vec x) { return max(x, Vec{}) + log(1 + exp(-abs(x))); };
  const Index work = 30 * n * (n_hidden + 1);
  parallel(threads.for_work(1.0 * work * run.n_rows * (run.n_sweeps + 1)), [&](Worker& worker) {
    Buffer<double> buffer(5 * stride, 0.0);
    double *a = buffer.data(), *y = a + stride, *costs = y + stride, *trial = costs + stride,
           *powers = trial + stride;
    for (auto [r, last] = worker.share(run.n_rows); r < last; ++r) {
      Random random(run.seed, r);
      const auto bernoulli = [&](double log_odds) {
        return random.uniform() * (1 + std::exp(-log_odds)) < 1;
      };
      std::int32_t* s = run.states + r * n;
      std::copy_n(&weights[n * stride], stride, a);
      for (Index u = 0; u < n; ++u) {
        if (run.initialize && u < n_hidden) s[u] = bernoulli(a[u]);
        if (s[u]) add_scaled(1, &weights[u * stride], stride, a);
        y[u] = 2 * s[u] - 1, powers[u] = u < n_hidden;
      }
      for (Index c = 0; c < stride; c += kLanes) store(costs + c, cost(-load(y + c) * load(a + c)));
      double log_weight = 0, beta = 0;
      for (Index t = 0; t < run.n_sweeps; ++t, worker.tick(work)) {
        for (Index c = n_hidden; c < n; ++c)
          log_weight -= (run.schedule[t] - beta) * costs[c], powers[c] = run.schedule[t];
        beta = run.schedule[t];
        for (Index u = 0; u < n_hidden; ++u) {
          const Index first = u / kLanes * kLanes;
          const double* row = &weights[u * stride];
          Vec decrease{};
          for (Index c = first; c < stride; c += kLanes) {
            store(trial + c, cost(-load(y + c) * (load(a + c) - y[u] * load(row + c))));
            decrease += load(powers + c) * (load(costs + c) - load(trial + c));
          }
          if (!bernoulli(sum_lanes(decrease) - y[u] * a[u])) continue;
          add_scaled(-y[u], row + first, stride - first, a + first);
          std::copy(trial + first, trial + stride, costs + first);
          costs[u] += y[u] * a[u], y[u] = -y[u], s[u] = !s[u];
        }
      }
      if (run.log_weights) run.log_weights[r] = log_weight;
    }
  });
}

}  // namespace loglin
