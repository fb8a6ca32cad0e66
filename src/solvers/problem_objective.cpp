#include "solvers/problem_objective.hpp"

#include <cmath>

namespace loglin {

template <class Real>
const Real* ProblemObjective::pack(const FeatureBlocks<Real>& blocks, const double* w,
                                   Buffer<Real>& packed, Threads threads) const {
  if (!packed.data()) packed.assign(blocks.size, 0);
  blocks.pack(w, packed.data(), threads);
  return packed.data();
}

double ProblemObjective::penalty_of(const double* weights, Index n, const Worker& worker) const {
  const auto [first, last] = worker.share(n);
  Vec magnitudes{};
  for (Index k = first; penalty.l1 && k < last; k += kLanes)
    magnitudes += abs(load_first(weights + k, std::min<Index>(kLanes, last - k), 0));
  // Without a penalty, weights may be -inf.
  const double squares = penalty.l2 ? dot(weights + first, weights + first, last - first) : 0;
  return penalty.l1 * sum_lanes(magnitudes) + penalty.l2 * squares;
}

double ProblemObjective::value_of(const double* packed, Threads threads) const {
  const auto& by_example = blocks<double>(Access::kByExample, threads);
  return for_shares(by_example, threads.for_work(work() / 2.0),
                    [&](Workspace<double>& workspace, Index first, Index last, Worker& worker) {
                      return workspace.accumulate(first, last, packed, nullptr) +
                             penalty_of(packed, by_example.n_penalized, worker);
                    });
}

// A thread has to save more than it costs to clear and add its own vector of sums.
template <class Real>
Threads ProblemObjective::threads_for_sums(Threads threads, double work, Index size) {
  threads = threads.for_work(work);
  threads.count = static_cast<int>(std::clamp<double>(work / (8.0 * size + 1), 1, threads.count));
  auto& sums = std::get<Vectors<Real>>(vectors_).sums;
  if (sums.size() < static_cast<std::size_t>(threads.count)) sums.resize(threads.count);
  return threads;
}

// out = the threads' sums from `start` on, unpacked, plus the l2 gradient at w unless that is null.
template <class Real>
void ProblemObjective::reduce(const FeatureBlocks<Real>& blocks, int n_sums, Index start,
                              const double* w, double* out, Threads threads) const {
  const auto& sums = std::get<Vectors<Real>>(vectors_).sums;
  const Real *first = sums[0].data() + start, *second = sums[n_sums > 1].data() + start;
  const double decay = 2 * penalty.l2;
  const Index n_decayed = w ? n_penalized : 0;
  parallel(threads.for_work(4.0 * n_weights * n_sums), [&](Worker& worker) {
    Index flat = 0;
    for (const FeatureBlock<Real>& block : blocks) {
      const Real *one = first + block.start, *other = second + block.start;
      const double* decayed = flat < n_decayed ? w + flat : nullptr;
      double* to = out + flat;
      // The usual case has a loop without branches, which the compiler vectorises.
      if (n_sums == 1 && decayed) {
        block.layout.for_weights(
            worker, [=](Index k, Index at) LOGLIN_LAMBDA { to[k] = one[at] + decay * decayed[k]; });
      } else {
        block.layout.for_weights(worker, [=, &sums, &block](Index k, Index at) LOGLIN_LAMBDA {
          double total = n_sums > 1 ? double{one[at]} + other[at] : one[at];
          for (int t = 2; t < n_sums; ++t) total += sums[t][start + block.start + at];
          to[k] = decayed ? total + decay * decayed[k] : total;
        });
      }
      flat += block.layout.index.size();
    }
  });
}

template <class Real>
double ProblemObjective::sum_into(const double* w, Terms terms, const std::uint8_t* levels,
                                  int n_levels, bool penalized, double* out, Threads threads) {
  const auto& for_passes = blocks<Real>(Access::kWholePass, threads);
  Vectors<Real>& vectors = std::get<Vectors<Real>>(vectors_);
  const Real* packed = pack(for_passes, w, vectors.weights, threads);
  const Index size = for_passes.size;
  const Threads used = threads_for_sums<Real>(threads, work(), size * n_levels);
  const double value = for_shares(
      for_passes, used, [&](Workspace<Real>& workspace, Index first, Index last, Worker& worker) {
        Real* zeros = vectors.sums[worker.index].assign(size * n_levels, 0);
        std::deque<FeatureSums<Real>> sums;
        for (Index level = 0; level < n_levels; ++level)
          sums.emplace_back(for_passes, terms, zeros + level * size);
        double total = penalty_of(w, n_penalized, worker);
        for (Index i = first, end; i < last; i = end) {
          const Index level = levels ? levels[i] : 0;
          for (end = levels ? i : last; end < last && levels[end] == level;) ++end;
          total += workspace.accumulate(i, end, packed, &sums[level]);
        }
        for (FeatureSums<Real>& of_level : sums) of_level.finish();
        return total;
      });
  for (Index level = 0; level < n_levels; ++level)
    reduce(for_passes, used.count, level * size, penalized ? w : nullptr, out + level * n_weights,
           threads);
  return value;
}

bool ProblemObjective::supports_single() const {
  return supports_single_ ? *supports_single_ : supports_single_.emplace(problem.supports_single());
}

double ProblemObjective::evaluate(const double* w, double* gradient, Precision precision,
                                  Threads threads) {
  if (!gradient) {
    Buffer<double> transient;  // a large vector is not kept, since a solver may need its room
    Buffer<double>& packed = n_weights > Index{1} << 26 && !weights_.data() ? transient : weights_;
    return value_of(pack(blocks<double>(Access::kByExample, threads), w, packed, threads), threads);
  }
  const Terms terms{1, -1, Terms::kSigned};
  if (precision == Precision::kSingle && supports_single()) {
    const double value = sum_into<float>(w, terms, nullptr, 1, true, gradient, threads);
    if (std::isfinite(value)) return value;
  }
  return sum_into<double>(w, terms, nullptr, 1, true, gradient, threads);
}

double ProblemObjective::sum(const double* w, Terms terms, const std::uint8_t* levels, int n_levels,
                             double* out, Threads threads) {
  return sum_into<double>(w, terms, levels, n_levels, false, out, threads);
}

void ProblemObjective::hessian_vector(const double* w, const double* v, double* out,
                                      Threads threads) {
  const auto& by_example = blocks<double>(Access::kByExample, threads);
  const double* packed = pack(by_example, w, weights_, threads);
  const double* along = pack(by_example, v, direction_, threads);
  const Threads used = threads_for_sums<double>(threads, 2.0 * work(), by_example.size);
  const Index n = problem.most_parts;
  for_shares(by_example, used,
             [&](Workspace<double>& workspace, Index i, Index last, Worker& worker) {
               double* sums = std::get<0>(vectors_).sums[worker.index].assign(by_example.size, 0.0);
               Buffer<double> parts(3 * n, 0.0);
               double *scores = parts.data(), *direction = scores + n, *change = direction + n;
               for (; i < last; ++i) {
                 const double weight = problem.weight(i);
                 if (weight == 0) continue;
                 workspace.score(i, {packed}, true, scores);
                 workspace.score(i, {along}, false, direction);
                 workspace.hessian_vector(i, scores, direction, change);
                 workspace.add(i, change, {weight, weight}, sums);
               }
               return 0.0;
             });
  reduce(by_example, used.count, 0, v, out, threads);
}

bool ProblemObjective::hessian(const double* w, double* out, Threads threads) {
  if (!problem.diagonal_is_exact) return false;
  const auto& by_example = blocks<double>(Access::kByExample, threads);
  const double* packed = pack(by_example, w, weights_, threads);
  const Index size = by_example.size;
  const Threads used = threads_for_sums<double>(threads, 8.0 * work(), size * size);
  for_shares(by_example, used,
             [&](Workspace<double>& workspace, Index first, Index last, Worker& worker) {
               double* sums = std::get<0>(vectors_).sums[worker.index].assign(size * size, 0.0);
               workspace.add_hessian(first, last, packed, sums);
               return 0.0;
             });
  serial(threads, [&](Worker& worker) {
    by_example.for_weights(worker, [&](Index k, Index at) {
      reduce(by_example, used.count, at * size, nullptr, out + k * n_weights,
             {1, threads.interrupted});
      if (k < n_penalized) out[k * n_weights + k] += 2 * penalty.l2;
    });
  });
  return true;
}

std::vector<double> ProblemObjective::masses() const {
  std::vector<double> masses(problem.size());
  for (Index i = 0; i < problem.size(); ++i) masses[i] = problem.weight(i) ? problem.mass(i) : 0;
  return masses;
}

Index ProblemObjective::n_dual_variables(Precision precision) const {
  const std::unique_ptr<Problem> other = problem.for_sdca(precision);
  const Problem& visited = other ? *other : problem;
  Index total = 0;
  for (Index i = 0; i < visited.size(); ++i) total += visited.n_parts(i, precision);
  return total;
}

}  // namespace loglin
