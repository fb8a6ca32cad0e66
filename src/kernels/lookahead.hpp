// Memory that is needed soon, to be fetched a little at a time while a kernel does arithmetic.
//
// Gathering weights waits for memory, and the chain's recurrences leave memory idle. Asking for the
// next rows from within the recurrences lets the two overlap.
#pragma once

#include "support/simd.hpp"

namespace loglin {

class Lookahead {
 public:
  static constexpr std::size_t kMostBytes = 192;  // so much of each row is fetched

  // Indices of things that are `size` bytes apart: of rows, or, in every other place, of numbers.
  struct Stream {
    const std::int32_t *next = nullptr, *end = nullptr;
    const void* base = nullptr;
    Index size = 0, per_turn = 0;

    const char* at(Index i) const { return static_cast<const char*>(base) + next[i] * size; }
  };

  Lookahead() = default;
  Lookahead(Stream rows, Stream numbers) : rows_(rows), numbers_(numbers) {}

  LOGLIN_INLINE void turn() {
    const Index n_rows = std::min<Index>(rows_.per_turn, rows_.end - rows_.next);
    for (Index i = 0; i < n_rows; ++i) {
      const char* row = rows_.at(i);
      __builtin_prefetch(row);
      if (rows_.size > 128) __builtin_prefetch(row + 64);
      __builtin_prefetch(row + std::min<Index>(kMostBytes, rows_.size) - 1);
    }
    rows_.next += n_rows;
    __builtin_prefetch(rows_.next + 512);  // the indices themselves come from memory too
    __builtin_prefetch(numbers_.next + 512);
    const Index n_numbers = std::min<Index>(numbers_.per_turn, numbers_.end - numbers_.next);
    for (Index i = 0; i < n_numbers; i += 2) __builtin_prefetch(numbers_.at(i));
    numbers_.next += n_numbers;
  }

 private:
  Stream rows_, numbers_;
};

}  // namespace loglin
