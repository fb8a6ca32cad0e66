// What solvers and bindings know of each other. Weights here are flat, in the order of the
// feature indexes.
#pragma once

#include "records.hpp"

namespace loglin {

// loss + l1 |w|_1 + l2 |w|^2, where the penalties cover the first n_penalized weights.
class Objective {
 public:
  Objective(Index n_weights, Index n_penalized, Penalty penalty)
      : n_weights(n_weights), n_penalized(n_penalized), penalty(penalty) {}
  virtual ~Objective() = default;

  // Returns the value, and writes the gradient of all but the l1 term unless `gradient` is null.
  // Single precision is a request, which an objective may ignore.
  virtual double evaluate(const double* w, double* gradient, Precision precision,
                          Threads threads) = 0;

  const Index n_weights, n_penalized;
  const Penalty penalty;
};

// An objective computed by the caller. `function` returns NaN to abandon the call.
class CallbackObjective : public Objective {
 public:
  using Function = double (*)(void* self, const double* w, double* gradient);

  CallbackObjective(Index n_weights, Index n_penalized, Penalty penalty, Function function,
                    void* self)
      : Objective(n_weights, n_penalized, penalty), function_(function), self_(self) {}

  double evaluate(const double* w, double* gradient, Precision, Threads) override {
    const double value = function_(self_, w, gradient);
    if (value != value) throw Interrupted();
    return value;
  }

 private:
  Function function_;
  void* self_;
};

// An objective whose loss is a sum over examples. It serves one call at a time.
class Likelihood : public Objective {
 public:
  using Objective::Objective;

  // Returns the value, and writes the sums of `terms`, without any penalty. With `levels`, a number
  // for each example, it writes one vector of sums for each level.
  virtual double sum(const double* w, Terms terms, const std::uint8_t* levels, int n_levels,
                     double* out, Threads threads) = 0;

  virtual bool supports_single() const { return false; }

  // Of all but the l1 term. `hessian` is false if there is no faster way than column by column.
  virtual void hessian_vector(const double* w, const double* v, double* out, Threads threads) = 0;
  virtual bool hessian(const double* w, double* out, Threads threads) = 0;

  // For each example, a bound on the summed magnitudes of an outcome's features.
  virtual std::vector<double> masses() const = 0;

  virtual bool any_negative() const = 0;  // among the values of the attributes
  virtual bool fully_observed() const = 0;
  virtual Index work() const = 0;  // about the multiply-adds of one pass
  virtual Index n_dual_variables(Precision precision) const = 0;  // that SDCA would keep
};

struct Progress {
  double objective;
  double remaining;  // the solver's estimate of the decrease still to come, or NaN
  bool stalled;      // no further step is possible
};

// A native solver advances one iteration a call. History and stopping belong to its caller.
class Solver {
 public:
  virtual ~Solver() = default;
  virtual Progress step(Threads threads) = 0;
  virtual void weights(double* out, Threads threads) = 0;
  // Frees what `weights` does not need, to make room for its result. No step may follow.
  virtual void finish() {}
};

// SDCA on one shard of a cluster, whose driver merges the shards' weights after each round as
// sdca_weights.hpp describes. Those weights are not yet shrunk by l1.
class SdcaShard {
 public:
  virtual ~SdcaShard() = default;
  virtual Index n_rounds() const = 0;  // of an epoch

  // Writes each weight's rate (an intercept's step), and the chance that a round touches it.
  virtual void describe(double* rates, double* overlaps, Threads threads) = 0;

  // Runs a round. It writes the weights that it ends at, and how much further than those its dual
  // variables have moved. After an epoch's last round it returns the gap, and otherwise NaN.
  virtual double round(const double* start, double* end, double* lead, Threads threads) = 0;

  // To be called once after each epoch, with the shrunk weights.
  virtual double loss_at(const double* w, Threads threads) = 0;
};

enum class Method { kOwlqn, kGis, kIis, kSdca, kSgd, kPerceptron, kMargin };

struct Start {
  const double* weights;
  const double* scales;  // for OWL-QN: the typical size of a step in each weight
  std::uint64_t seed;
  double examples_seen;  // for online solvers that go on from earlier batches
  Precision precision;   // for OWL-QN and SDCA
  // For SDCA: null, or a factor for the steps of each of the first block's attributes. The
  // Hessian's diagonal may overstate the curvature that such a column alone has by the factor
  // `inflation`.
  const double* column_rates;
  double inflation;
};

}  // namespace loglin
