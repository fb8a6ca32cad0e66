// The best paths of a chain.
//
//   d[t][j] = s[t][j] + max_i (d[t-1][i] + M[i][j])
//
// The forward pass keeps no back pointers: finding the best predecessor again costs L a position,
// against L * L comparisons for recording them all. Ties go to the lowest label.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "kernels/dense.hpp"
#include "kernels/transitions.hpp"
#include "support/threads.hpp"

namespace loglin {

class Viterbi {
 public:
  Viterbi(const Transitions& transitions, Worker& worker)
      : m_(transitions), worker_(worker), stride_(transitions.stride), row_(stride_, 0.0) {}

  // Writes the best path and gives its score, which is -inf if there is none.
  double best(const double* scores, Index length, std::int32_t* path) {
    length_ = length;
    with_stride(stride_, [&](auto width) { forward(width, scores); });
    complete(length, path);
    return reach(length - 1, path)[path[length - 1]];
  }

  // Appends up to k paths to `paths`, best first.
  //
  // Any other path follows a better one back to some position, takes another label there, and is
  // the best path to that label from there on. So each path found offers T L such detours.
  void top(const double* scores, Index length, Index k, std::vector<std::int32_t>& paths) {
    struct Detour {
      Index parent, position;
      std::int32_t label;
    };
    std::multimap<double, Detour, std::greater<>> waiting;
    const Index base = paths.size();
    paths.resize(base + length);
    double score = best(scores, length, &paths[base]);
    if (score == -kInfinity) return paths.resize(base);
    for (Index found = 1, free = length; found < k; ++found) {
      const Index parent = base + (found - 1) * length;
      const auto room = static_cast<std::size_t>(k - found);
      for (Index t = 0; t < free; ++t) {
        const std::int32_t taken = paths[parent + t];
        const double* options = reach(t, &paths[parent]);
        for (std::int32_t j = 0; j < m_.n_labels; ++j) {
          const double other = score + (options[j] - options[taken]);
          if (j == taken || !(other > -kInfinity)) continue;
          if (waiting.size() == room && other <= waiting.rbegin()->first) continue;
          waiting.emplace(other, Detour{parent, t, j});
          if (waiting.size() > room) waiting.erase(std::prev(waiting.end()));
        }
        worker_.tick(20 * stride_ + 200);
      }
      if (waiting.empty()) return;
      const Detour next = waiting.begin()->second;
      score = waiting.begin()->first;
      waiting.erase(waiting.begin());
      paths.resize(paths.size() + length);
      std::int32_t* path = &paths[parent + length];
      std::copy_n(&paths[next.parent], length, path);
      path[next.position] = next.label;
      complete(free = next.position, path);
    }
  }

 private:
  template <class Width>
  void forward(Width width, const double* scores) {
    const Index stride = width;
    double* d = best_.reserve(length_ * stride);
    for (Index j = 0; j < stride; j += kLanes)
      store(d + j, load(m_.start_scores() + j) + load(scores + j));
    for (Index t = 1; t < length_; ++t, d += stride) {
      const double* own = scores + t * stride;
      vector_times_matrix<MaxSum>(
          d, m_.n_labels, m_.scores(), stride,
          [&](Index j, Vec top) LOGLIN_LAMBDA { store(d + stride + j, top + load(own + j)); });
      worker_.tick(m_.block_size);
    }
  }

  // The scores of the step from each label at t into the path's next label.
  const double* step(Index t, const std::int32_t* path) const {
    return t + 1 == length_ ? m_.end_scores() : m_.scores_into(path[t + 1]);
  }

  // For each label at t, the best score up to and including that step.
  const double* reach(Index t, const std::int32_t* path) {
    for (Index j = 0; j < stride_; j += kLanes)
      store(&row_[j], load(&best_[t * stride_ + j]) + load(step(t, path) + j));
    return row_.data();
  }

  // Fills the positions before `end` with the best labels that lead to it. Which label wins cannot
  // be predicted, so it is found without a branch, among 64 at a time.
  void complete(Index end, std::int32_t* path) {
    for (Index t = end - 1; t >= 0; --t) {
      const double *d = &best_[t * stride_], *into = step(t, path);
      Vec top = load(d) + load(into);
      for (Index j = kLanes; j < stride_; j += kLanes) top = max(top, load(d + j) + load(into + j));
      top = across_lanes(top, [](Vec a, Vec b) { return max(a, b); });
      std::uint64_t winners = 0;
      Index first = -64;
      while (!winners && (first += 64) < stride_) {
        for (Index j = first; j < std::min(stride_, first + 64); j += kLanes)
          winners |= equal_lanes(load(d + j) + load(into + j), top) << (j - first);
      }
      path[t] = std::min(winners ? first + __builtin_ctzll(winners) : 0, m_.n_labels - 1);
    }
  }

  // A bit for each.
  static LOGLIN_INLINE std::uint64_t equal_lanes(Vec a, Vec b) {
#if defined(__AVX512F__)
    return _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ);
#elif defined(__AVX2__)
    return _mm256_movemask_pd((__m256d)(a == b));
#else
    return (a[0] == b[0]) | (a[1] == b[1]) << 1;
#endif
  }

  const Transitions& m_;
  Worker& worker_;
  const Index stride_;
  Index length_ = 0;
  Buffer<double> best_, row_;  // length x stride: d; stride
};

}  // namespace loglin
