// Forward-backward in single precision on one chain whose transitions depend on the input.
//
// The recurrences are those of chain.hpp, with M[t] = M * exp(the edge scores at t, minus their
// largest). The time goes to those L^2 exponentials a position, so they are taken in floats and on
// the rows as they lie, without padding each label's part. A vector that runs past the end of one
// part then reads the start of the next, into lanes where e and w are 0.
//
// As in Lockstep, a chain whose mass may have underflowed is left to a Lattice.
#pragma once

#include "kernels/chain.hpp"

namespace loglin {

// One thread's workspace. Rows of L and of L * L are padded for floats.
class EdgeChain {
 public:
  EdgeChain(const Transitions& transitions, Worker& worker)
      : m_(transitions),
        worker_(worker),
        n_(transitions.n_labels),
        stride_(padded_for<float>(n_)),
        edge_stride_(padded_for<float>(n_ * n_)) {}

  // Writes log Z. Returns false if the chain needs a Lattice.
  bool forward(const float* scores, const float* edges, Index length, double& log_z);

  // Writes weight times the marginals of the labels and of the edges, and adds as much of the
  // expected transitions to `counts` unless that is null. At most once after each `forward` that
  // was true.
  void backward(double weight, float* marginals, float* edges, TransitionCounts* counts);

 private:
  static constexpr float kLeastMass = 1e-14f;  // as Lockstep's
  static constexpr Index kRowsAtOnce = 64;     // so many are summed in floats

  // Copies the shared factors. Returns false if a first label that is possible has too little mass.
  bool read_transitions();

  // Writes M[t], and returns its shift.
  float exponentiate(const float* edges, float* factors) const;

  void count(const float* marginals, const float* edges, TransitionCounts& counts);

  const Transitions& m_;
  Worker& worker_;
  const Index n_, stride_, edge_stride_;
  Index length_ = 0;
  float final_ = 1;                   // the mass that passes the end scores
  Buffer<float> shared_, sums_;       // edge stride: M; the edges' summed marginals
  Buffer<float> start_, end_, beta_;  // stride: the factors of the first and last label; b
  Buffer<float> padding_;             // stride: 0 for labels, and then -inf
  Buffer<float> factors_;             // length x edge stride: M[t]
  Buffer<float> emission_, alpha_;    // length x stride: e and a
  Buffer<float> inverses_;            // length: 1 / c
};

}  // namespace loglin
