// Random streams: SplitMix64, started from a seed and a stream number.
//
// Giving each item its own stream makes samples independent of how items fall to threads.
#pragma once

#include <utility>
#include <vector>

#include "support/basics.hpp"

namespace loglin {

class Random {
 public:
  explicit Random(std::uint64_t seed, std::uint64_t stream = 0)
      : state_(mix(mix(seed + kStep) + stream)) {}

  // In [0, 1).
  double uniform() { return static_cast<double>(mix(state_ += kStep) >> 11) * 0x1p-53; }

  Index below(Index n) { return static_cast<Index>(uniform() * static_cast<double>(n)); }

  // An index drawn in proportion to n weights. One of weight 0 is never drawn.
  Index choose(const double* weights, Index n) {
    double total = 0;
    for (Index i = 0; i < n; ++i) total += weights[i];
    double left = uniform() * total;
    Index chosen = 0;
    for (Index i = 0; i < n && left >= 0; ++i) {
      if (weights[i] > 0) chosen = i;
      left -= weights[i];
    }
    return chosen;
  }

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (Index i = static_cast<Index>(items.size()); i > 1; --i)
      std::swap(items[i - 1], items[below(i)]);
  }

 private:
  static constexpr std::uint64_t kStep = 0x9e3779b97f4a7c15;
  static std::uint64_t mix(std::uint64_t z) {
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }
  std::uint64_t state_;
};

}  // namespace loglin
