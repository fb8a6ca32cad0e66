// Gibbs sweeps over up to 32 replicas at once, one in each lane.
#pragma once

#include "graph_records.hpp"
#include "support/float_lanes.hpp"

namespace loglin {

// Arrays by variable have `n_vectors` vectors for each. A state is kept negated, which makes a
// binary one its own mask.
struct Replicas {
  static constexpr int kMostVectors = GibbsRun::kLanes / kFloatLanes;

  Index n_lanes, n_vectors;
  Ints* states;
  const Ints* clamped;                               // may be null
  Reals* sums;                                       // by state of a variable; may be null
  Reals betas[kMostVectors], counted[kMostVectors];  // `counted` is each lane's weight in the sums
  LaneRandom random;
  Buffer<Reals> scratch;
};

// The Gibbs updates of one graph under some evidence.
class Sweeps {
 public:
  virtual ~Sweeps() = default;

  // Draws each free variable once. Unless it is null, adds to `log_counts` the logs of the
  // normalisers: at a beta of 0, the log of the number of possible states.
  virtual void sweep(Replicas& replicas, double* log_counts) const = 0;

  // Adds each lane's score.
  virtual void score(const Replicas& replicas, double* scores) const = 0;

  Index work = 0;  // the approximate number of operations in a sweep, for each lane
};

// Sums many floats in each lane, moving the partial sums to doubles before they lose digits.
class LaneTotal {
 public:
  explicit LaneTotal(double* totals) : totals_(totals) {}
  ~LaneTotal() { flush(); }
  LOGLIN_INLINE void add(Reals terms) {
    sum_ += terms;
    if (++n_ % 64 == 0) flush();
  }

 private:
  void flush() {
    for (int lane = 0; totals_ && lane < kFloatLanes; ++lane) totals_[lane] += sum_[lane];
    sum_ = Reals{};
  }
  double* totals_;
  Reals sum_{};
  Index n_ = 0;
};

}  // namespace loglin
