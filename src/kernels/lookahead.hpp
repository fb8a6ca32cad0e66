// Memory that is needed soon, to be fetched a little at a time while a kernel does arithmetic.
//
// Gathering weights waits for memory, and the chain's recurrences leave memory idle. Asking for the
// next rows from within the recurrences lets the two overlap.
#pragma once

#include "support/simd.hpp"

namespace loglin {

class Lookahead {
 public:
  static constexpr Index kWidest = 24;  // so much of each row is fetched

  // Indices into `base`: of rows, or, in every other place, of single numbers.
  struct Stream {
    const std::int32_t *next = nullptr, *end = nullptr;
    const double* base = nullptr;
    Index per_turn = 0;
  };

  Lookahead() = default;
  Lookahead(Stream rows, Index stride, Stream numbers)
      : rows_(rows), numbers_(numbers), stride_(stride) {}

  LOGLIN_INLINE void turn() {
    const Index n_rows = std::min<Index>(rows_.per_turn, rows_.end - rows_.next);
    for (Index i = 0; i < n_rows; ++i) {
      const double* row = rows_.base + rows_.next[i] * stride_;
      __builtin_prefetch(row);
      __builtin_prefetch(row + std::min<Index>(8, stride_ - 1));
      __builtin_prefetch(row + std::min<Index>(16, stride_ - 1));
    }
    rows_.next += n_rows;
    __builtin_prefetch(rows_.next + 512);  // the indices themselves come from memory too
    __builtin_prefetch(numbers_.next + 512);
    const Index n_numbers = std::min<Index>(numbers_.per_turn, numbers_.end - numbers_.next);
    for (Index i = 0; i < n_numbers; i += 2) __builtin_prefetch(numbers_.base + numbers_.next[i]);
    numbers_.next += n_numbers;
  }

 private:
  Stream rows_, numbers_;
  Index stride_ = 0;
};

}  // namespace loglin
