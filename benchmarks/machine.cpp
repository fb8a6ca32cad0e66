// Prints this core's rate of fused multiply-adds on doubles, and the bytes a second that it reads.
#include <chrono>
#include <cstdio>

#include "support/simd.hpp"

using namespace loglin;

template <class F>
double best_rate(double amount, F&& f) {
  double best = 0;
  for (int round = 0; round < 15; ++round) {
    const auto began = std::chrono::steady_clock::now();
    f();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - began;
    best = std::max(best, amount / seconds.count());
  }
  return best;
}

volatile double one = 1, sink;

void multiply_and_add(Index n) {
  const Vec a = splat(one), b = splat(one * 1e-9);
  Vec sums[12];
  LOGLIN_UNROLL
  for (int k = 0; k < 12; ++k) sums[k] = splat(one * k);
  for (Index i = 0; i < n; ++i) {
    LOGLIN_UNROLL
    for (int k = 0; k < 12; ++k) sums[k] = sums[k] * a + b;
  }
  LOGLIN_UNROLL
  for (int k = 0; k < 12; ++k) sink = sum_lanes(sums[k]);
}

void read(const double* values, Index n) {
  Vec sums[8] = {};
  for (Index i = 0; i < n; i += 8 * kLanes) {
    LOGLIN_UNROLL
    for (int k = 0; k < 8; ++k) sums[k] += load(values + i + k * kLanes);
  }
  LOGLIN_UNROLL
  for (int k = 0; k < 8; ++k) sink = sum_lanes(sums[k]);
}

int main() {
  constexpr Index kSteps = 2'000'000, kValues = 1 << 26;
  const Buffer<double> values(kValues, 1.0);
  std::printf("%g %g\n", best_rate(12.0 * kLanes * kSteps, [] { multiply_and_add(kSteps); }),
              best_rate(8.0 * kValues, [&] { read(values.data(), kValues); }));
}
