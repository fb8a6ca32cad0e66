// Forward-backward on several chains at once, in double or single precision.
//
// The recurrences are those of chain.hpp. There each step waits for the one before, and reads the
// whole matrix for one row. Here the chains are assigned to four tracks that step together, so a
// step is a small matrix product that keeps the multipliers busy. It loses where one chain is
// longer than the rest together, and leaves chains whose mass may have underflowed to a Lattice.
//
// Floats have so little range that constraints make some mass underflow in most chains. That is
// harmless unless b is huge there, since a lost mass x changes Z by the share x b / c. So in single
// precision the backward pass keeps b above a floor, which makes it an upper bound, and checks it.
#pragma once

#include <numeric>

#include "kernels/chain.hpp"
#include "kernels/factor_table.hpp"

namespace loglin {

constexpr Index kBatchRows = 384;  // a batch of about so many fills the tracks evenly

// With one track, the four sums are quarters of one product.
template <class Real, int kTracks = 4>
class Lockstep {
 public:
  Lockstep(Index n_labels, Worker& worker)
      : stride(padded_for<Real>(n_labels)),
        n_(n_labels),
        depth_(kTracks == 1 ? (n_ + 3) / 4 * 4 : n_),
        worker_(worker),
        forward_(depth_ * stride, 0),
        backward_(depth_ * stride, 0),
        edges_(4 * stride, 0) {
    std::fill(&edges_[2 * stride + n_], &edges_[3 * stride],
              -std::numeric_limits<Real>::infinity());
  }

  // Takes a transition block of scores, and of their exponentials, shifted to at most 1. Log Z then
  // lacks those shifts. Rows are `step` apart.
  template <class From>
  void set(const From* scores, const From* factors, Index step);

  const Index stride;

  // Assigns to the tracks n chains, whose rows begin at `starts` and are at least 1 each. False if
  // the tracks would be too empty.
  bool plan(const Index* starts, Index n);

  // Writes each chain's log Z. False if any of them needs a Lattice.
  bool forward(Emissions<Real> emissions, double* log_z);

  // Whether that result stands only if `backward` confirms it.
  bool is_provisional() const { return is_provisional_; }

  // Writes each chain's weight times its marginals, with room for two more rows. It returns null if
  // the chains need a Lattice after all. Otherwise, if `counting`, it returns as much of their
  // transition block, whose matrix is still to be multiplied by M. At most once after each
  // `forward` that was true.
  const Real* backward(const double* weights, Real* marginals, bool counting);

 private:
  using Lanes = Wide<Real>;
  static constexpr int kWidth = kWide<Real>;
  // As chain.hpp's bound: its square, over the precision, must stay a normal number.
  static constexpr Real kLeast = std::is_same_v<Real, double> ? 1e-130 : 1e-14;
  static constexpr Real kFloor = 1e-18, kMostW = 1e16;  // for b and w, in single precision

  Index length(Index i) const { return starts_[i + 1] - starts_[i]; }

  // Calls f(stride), with a compile-time constant for rows of up to six vectors.
  template <class F>
  void with_width(F&& f) const {
    if (stride > 6 * kWidth) return f(stride);
    with_constant<6>(stride / kWidth, [&](auto n) { f(Constant<n * kWidth>{}); });
  }

  // out = x * y, and returns its sum.
  Real multiply(const Real* x, const Real* y, Real* out) const {
    Lanes sum{};
    for (Index j = 0; j < stride; j += kWidth) {
      store(out + j, load(x + j) * load(y + j));
      sum += load(out + j);
    }
    return sum_lanes(sum);
  }

  // Fills e, and writes each chain's sum of the rows' shifts.
  template <class Width>
  __attribute__((noinline)) void exponentiate(Width width, Emissions<Real> emissions,
                                              double* shifts);

  // Calls take(track, column, v) for each vector v of the product of each track's row and a matrix.
  template <class Width, class Take>
  void times(const Real* const (&rows)[kTracks], const Real* panels, Width stride,
             Take&& take) const;

  template <class Width>
  __attribute__((noinline)) bool step_forward(Width width);

  // Leaves a / c in a, and w in e. Returns b / c.
  Lanes take_backward(Index stride, Index r, Index j, Lanes b, Real* marginals);

  template <class Width>
  __attribute__((noinline)) Lanes step_backward(Width width, Real* marginals);

  const Index n_, depth_;
  Worker& worker_;
  bool starts_are_sound_ = true, is_provisional_ = false;
  Buffer<Real> forward_, backward_;  // M and its transpose
  Buffer<Real> edges_;               // rows: start, end, 0 or -inf for padding, and scratch
  std::vector<Index> starts_, order_;
  std::vector<Index> rows_;  // steps x tracks: the row that is reached
  Index n_steps_ = 0;
  Buffer<Real> emission_, alpha_;   // rows x stride: e and a
  Buffer<Real> inverses_, counts_;  // rows: 1 / c; a transition block
  std::vector<Real> finals_;        // for each chain, the mass that passes the end scores
};

extern template class Lockstep<double>;
extern template class Lockstep<float>;
extern template class Lockstep<float, 1>;

// The end of the batch of chains that begins with `first`, at the latest at `last`.
inline Index end_of_batch(const Index* starts, Index first, Index last) {
  Index end = first + 1;
  while (end < last && starts[end] < starts[end + 1] &&
         (starts[end] - starts[first] < kBatchRows ||
          (end - first < 8 && starts[end + 1] - starts[first] < 32 * kBatchRows)))
    ++end;
  return end;
}

}  // namespace loglin
