// Runs chains in groups of 32 lanes, each group on its own random stream.
//
// For tempering, a chain's replicas stay in their lanes and swap their temperatures. Even and odd
// pairs take turns, which carries a replica steadily from one end to the other (Syed et al., 2022).
#include "kernels/graph/binary_sweeps.hpp"
#include "kernels/graph/block_sweeps.hpp"
#include "kernels/graph/graph.hpp"

namespace loglin {
namespace {

// The replicas that share one set of lanes.
class LaneGroup {
 public:
  LaneGroup(const Factors& factors, const Sweeps& sweeps, const GibbsRun& run, Index first,
            Worker& worker)
      : factors_(factors),
        sweeps_(sweeps),
        run_(run),
        worker_(worker),
        n_(factors.n_variables),
        first_(first),
        n_lanes_(std::min(GibbsRun::kLanes, run.n_chains * run.n_temperatures - first)),
        random_(run.seed, first),
        replicas_{n_lanes_, (n_lanes_ + kFloatLanes - 1) / kFloatLanes,
                  nullptr,  nullptr,
                  nullptr,  {},
                  {},       LaneRandom(random_),
                  {}} {
    std::iota(lanes_, lanes_ + GibbsRun::kLanes, 0);
    replicas_.states = states_.assign(n_ * replicas_.n_vectors, Ints{});
    if (run.clamped) replicas_.clamped = clamped_.assign(n_ * replicas_.n_vectors, ~Ints{});
    for (Index lane = 0; lane < n_lanes_; ++lane) {
      for (Index v = 0, at = (first + lane) * n_; v < n_; ++v, ++at) {
        const bool is_clamped = run.clamped && run.clamped[at];
        state(v, lane) = -(run.evidence[v] >= 0            ? run.evidence[v]
                           : is_clamped || !run.initialize ? run.states[at]
                                                           : 0);
        if (run.clamped)
          clamped_[v * replicas_.n_vectors + lane / kFloatLanes][lane % kFloatLanes] = -is_clamped;
      }
    }
  }

  void run() {
    double log_weights[GibbsRun::kLanes] = {}, last_scale = 0;
    if (run_.initialize) sweeps_.sweep(replicas_, run_.log_weights ? log_weights : nullptr);
    if (run_.sums)
      replicas_.sums = sums_.assign(factors_.state_starts[n_] * replicas_.n_vectors, Reals{});
    for (Index t = 0; t < run_.n_sweeps; ++t) {
      const double scale = run_.schedule ? run_.schedule[t] : 1;
      if (run_.log_weights && scale > last_scale) {
        score();
        for (Index lane = 0; lane < n_lanes_; ++lane)
          log_weights[lane] += (scale - last_scale) * scores_[lane];
        last_scale = scale;
      }
      for (Index k = 0; k < n_lanes_; ++k) {
        const Index j = lanes_[k] / kFloatLanes, lane = lanes_[k] % kFloatLanes,
                    level = k & (run_.n_temperatures - 1);
        replicas_.betas[j][lane] = scale * run_.betas[level],
        replicas_.counted[j][lane] = level == 0;
      }
      sweeps_.sweep(replicas_, nullptr);
      if (run_.n_temperatures > 1) swap(t % 2);
      if (run_.sums && (t % 256 == 255 || t + 1 == run_.n_sweeps)) flush_sums();
      for (Index k = 0; run_.trace && (t + 1) % run_.thinning == 0 && k < n_lanes_;
           k += run_.n_temperatures)
        write(k, run_.trace +
                     (t / run_.thinning * run_.n_chains + (first_ + k) / run_.n_temperatures) * n_);
      worker_.tick(200 + sweeps_.work * 4 * replicas_.n_vectors);
    }
    score();
    for (Index k = 0; k < n_lanes_; ++k) {
      write(k, run_.states + (first_ + k) * n_);
      run_.scores[first_ + k] = scores_[lanes_[k]];
      if (run_.log_weights) run_.log_weights[first_ + k] = log_weights[k];
    }
  }

 private:
  std::int32_t& state(Index v, Index lane) {
    return reinterpret_cast<std::int32_t*>(
        replicas_.states)[v * replicas_.n_vectors * kFloatLanes + lane];
  }

  void write(Index k, std::int32_t* row) {
    for (Index v = 0; v < n_; ++v) row[v] = -state(v, lanes_[k]);
  }

  void score() { std::fill_n(scores_, GibbsRun::kLanes, 0.0), sweeps_.score(replicas_, scores_); }

  void swap(Index parity) {
    score();
    for (Index k = parity; k < n_lanes_; k += 2) {
      const Index level = k & (run_.n_temperatures - 1);
      if (level + 1 == run_.n_temperatures) continue;
      const double log_ratio = (run_.betas[level] - run_.betas[level + 1]) *
                               (scores_[lanes_[k + 1]] - scores_[lanes_[k]]);
      const double accepted = log_ratio < 0 ? std::exp(log_ratio) : 1;
      if (run_.rejections) run_.rejections[first_ + k] += 1 - accepted;
      if (random_.uniform() < accepted) std::swap(lanes_[k], lanes_[k + 1]);
    }
  }

  void flush_sums() {
    const Index size = factors_.state_starts[n_];
    for (Index lane = 0; lane < n_lanes_; ++lane) {
      double* to = run_.sums + (first_ + lane) / run_.n_temperatures * size;
      for (Index k = 0; k < size; ++k)
        to[k] += sums_[k * replicas_.n_vectors + lane / kFloatLanes][lane % kFloatLanes];
    }
    sums_.assign(size * replicas_.n_vectors, Reals{});
  }

  const Factors& factors_;
  const Sweeps& sweeps_;
  const GibbsRun& run_;
  Worker& worker_;
  const Index n_, first_, n_lanes_;
  Random random_;
  Replicas replicas_;
  Buffer<Ints> states_, clamped_;
  Buffer<Reals> sums_;
  Index lanes_[GibbsRun::kLanes];  // of each chain's replica at each temperature
  double scores_[GibbsRun::kLanes];
};

}  // namespace

Index run_gibbs(const Factors& factors, const GibbsRun& run, Threads threads) {
  std::unique_ptr<Sweeps> sweeps = BinarySweeps::make(factors, run.evidence);
  if (!sweeps)
    serial(threads, [&](Worker& worker) {
      sweeps = std::make_unique<BlockSweeps>(factors, run.evidence, worker);
    });
  const Index n_groups =
      (run.n_chains * run.n_temperatures + GibbsRun::kLanes - 1) / GibbsRun::kLanes;
  const double work = 8.0 * sweeps->work * (run.n_sweeps + 2);
  parallel(threads.for_work(n_groups * std::min(work, 4e5)), [&](Worker& worker) {
    for (auto [k, last] = worker.share(n_groups); k < last; ++k) {
      LaneGroup(factors, *sweeps, run, k * GibbsRun::kLanes, worker).run();
      worker.tick(200 + 32 * sweeps->work);
    }
  });
  return sweeps->work;
}

}  // namespace loglin
