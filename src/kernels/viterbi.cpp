#include "kernels/viterbi.hpp"

#include <functional>
#include <map>

#include "kernels/dense.hpp"

namespace loglin {

template <class Width>
void Viterbi::forward(Width width, const double* scores) {
  const Index stride = width;
  double* d = best_.reserve(length_ * stride);
  for (Index j = 0; j < stride; j += kLanes)
    store(d + j, load(m_.start_scores() + j) + load(scores + j));
  for (Index t = 1; t < length_; ++t, d += stride) {
    const double* labels = scores + t * stride;
    vector_times_matrix<MaxSum>(
        d, m_.n_labels, m_.matrix(matrices_, t), width,
        [&](Index j, Vec top) LOGLIN_LAMBDA { store(d + stride + j, top + load(labels + j)); });
    worker_.tick(m_.block_size);
  }
}

void Viterbi::forward_with_bounds(const double* scores) {
  double* d = best_.reserve(length_ * stride_);
  std::int32_t* rows = rows_.reserve(stride_ + 4);
  std::copy_n(m_.start_scores(), stride_, d);
  for (Index t = 0; t < length_; ++t, d += stride_, scores += stride_) {
    if (t) worker_.tick((m_.bounds().multiply(d - stride_, d, rows) + 10) * stride_);
    for (Index j = 0; j < stride_; j += kLanes) add_to(d + j, load(scores + j));
  }
}

double Viterbi::best(const double* scores, Index length, std::int32_t* path,
                     const double* matrices) {
  length_ = length, matrices_ = matrices;
  if (m_.has_bounds() && !matrices) {
    forward_with_bounds(scores);
  } else {
    with_stride(stride_, [&](auto width) { forward(width, scores); });
  }
  complete(length, path);
  return reach(length - 1, path)[path[length - 1]];
}

// Any other path follows a better one back to some position, takes another label there, and is
// the best path to that label from there on. So each path found offers T L such detours.
void Viterbi::top(const double* scores, Index length, Index k, std::vector<std::int32_t>& paths,
                  const double* matrices) {
  struct Detour {
    Index parent, position;
    std::int32_t label;
  };
  std::multimap<double, Detour, std::greater<>> waiting;
  const Index base = paths.size();
  paths.resize(base + length);
  double score = best(scores, length, &paths[base], matrices);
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

void Viterbi::complete(Index end, std::int32_t* path) {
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

}  // namespace loglin
