#include "solvers/problem_objective.hpp"

#include <cmath>

namespace loglin {

const double* ProblemObjective::pack(const double* w, Buffer<double>& packed,
                                     Threads threads) const {
  if (!packed.data()) packed.assign(problem.layout.size, 0.0);
  problem.layout.pack(w, packed.data(), threads);
  return packed.data();
}

const Groups* ProblemObjective::groups(Threads threads) {
  if (!sought_groups_ && problem.layout.stride > 1) {
    serial(threads, [&](Worker& worker) {
      groups_ = Groups::find(problem.examples.corpus, problem.layout.pairs.n_attributes, worker);
    });
  }
  sought_groups_ = true;
  return groups_.get();
}

const double* ProblemObjective::resolve(Weights w, Threads threads) {
  if (w.scale == 1 && w.threshold == 0) return w.packed;
  const Index size = problem.layout.size, n = problem.n_packed_penalized();
  double* out = packed_.reserve(size);
  parallel(threads.for_work(2.0 * n), [&](Worker& worker) {
    const auto [first, last] = worker.share(n);
    for (Index k = first; k < last; ++k)
      out[k] = w.scale * (w.packed[k] - std::max(std::min(w.packed[k], w.threshold), -w.threshold));
  });
  std::copy(w.packed + n, w.packed + size, out + n);
  return out;
}

double ProblemObjective::penalty_of(const double* packed, Index n, const Worker& worker) const {
  const auto [first, last] = worker.share(n);
  Vec magnitudes{};
  for (Index k = first; penalty.l1 && k < last; k += kLanes)
    magnitudes += abs(load_first(packed + k, std::min<Index>(kLanes, last - k), 0));
  // Without a penalty, weights may be -inf.
  const double squares = penalty.l2 ? dot(packed + first, packed + first, last - first) : 0;
  return penalty.l1 * sum_lanes(magnitudes) + penalty.l2 * squares;
}

double ProblemObjective::value_of(const double* packed, Threads threads) {
  return for_shares(threads.for_work(work() / 2.0),
                    [&](Cursor& cursor, Index first, Index last, Worker& worker) {
                      return cursor.accumulate(problem.design, first, last, packed, {}, nullptr) +
                             penalty_of(packed, worker);
                    });
}

// A thread has to save more than it costs to clear and add its own vector of sums.
Threads ProblemObjective::prepare_sums(Threads threads, double work, Index size) {
  threads = threads.for_work(work);
  threads.count = static_cast<int>(std::clamp<double>(work / (8.0 * size + 1), 1, threads.count));
  if (sums_.size() < static_cast<std::size_t>(threads.count)) sums_.resize(threads.count);
  return threads;
}

// out = the threads' sums from `start` on, unpacked, plus the l2 gradient at w unless that is null.
template <class Real>
void ProblemObjective::reduce(const Layout& layout, const std::vector<Buffer<Real>>& sums,
                              int n_sums, Index start, const double* w, double* out,
                              Threads threads) const {
  const Real *first = sums[0].data() + start, *second = sums[n_sums > 1].data() + start;
  const double decay = 2 * penalty.l2;
  const Index n_decayed = w ? n_penalized : 0;
  parallel(threads.for_work(4.0 * n_weights * n_sums), [&](Worker& worker) {
    layout.for_weights(worker, [&](Index k, Index slot) LOGLIN_LAMBDA {
      double total = n_sums > 1 ? double{first[slot]} + second[slot] : first[slot];
      for (int t = 2; t < n_sums; ++t) total += sums[t][start + slot];
      out[k] = k < n_decayed ? total + decay * w[k] : total;
    });
  });
}

double ProblemObjective::sum_into(const double* w, Terms terms, const std::uint8_t* levels,
                                  int n_levels, bool penalized, double* out, Threads threads) {
  if (!grouped_)
    SetUp::run(threads, [&] {
      grouped_.emplace(problem.examples, problem.layout, groups(threads), &problem.design,
                       problem.in_batches);
    });
  const double* packed = grouped_->pack(w, threads);
  const Design& design = grouped_->rows();
  const Index size = grouped_->size();
  const Threads used = prepare_sums(threads, work(), size * n_levels);
  const double value =
      for_shares(used, [&](Cursor& cursor, Index first, Index last, Worker& worker) {
        double* sums = sums_[worker.index].assign(size * n_levels, 0.0);
        double total = penalty_of(w, n_penalized, worker);
        for (Index i = first, end; i < last; i = end) {
          const Index level = levels ? levels[i] : 0;
          for (end = levels ? i : last; end < last && levels[end] == level;) ++end;
          total += cursor.accumulate(design, i, end, packed, terms, sums + level * size);
        }
        for (Index level = 0; level < n_levels; ++level) grouped_->fold(sums + level * size);
        return total;
      });
  for (Index level = 0; level < n_levels; ++level)
    reduce(problem.layout, sums_, used.count, level * size, penalized ? w : nullptr,
           out + level * n_weights, threads);
  return value;
}

bool ProblemObjective::use_single(bool wanted) {
  return in_single_ = wanted && (single_ || SinglePass::suits(problem));
}

double ProblemObjective::evaluate_single(const double* w, double* gradient, Threads threads) {
  if (!single_) SetUp::run(threads, [&] { single_.emplace(problem, groups(threads)); });
  const float* packed = single_->design.pack(w, threads);
  const Index size = single_->design.size();
  const Threads used = prepare_sums(threads, work(), size);
  single_sums_.resize(sums_.size());
  const double value = parallel_sum(used, [&](Worker& worker) {
    const auto [first, last] = worker.share(problem.work.data(), problem.size());
    float* sums = single_sums_[worker.index].assign(size, 0);
    return single_->run(first, last, packed, sums, worker) + penalty_of(w, n_penalized, worker);
  });
  reduce(single_->design.layout, single_sums_, used.count, 0, w, gradient, threads);
  return value;
}

double ProblemObjective::evaluate(const double* w, double* gradient, Threads threads) {
  if (!gradient) return value_of(pack(w, packed_, threads), threads);
  if (in_single_) {
    if (const double value = evaluate_single(w, gradient, threads); std::isfinite(value))
      return value;
  }
  return sum_into(w, {1, -1, Terms::kSigned}, nullptr, 1, true, gradient, threads);
}

double ProblemObjective::sum(const double* w, Terms terms, const std::uint8_t* levels, int n_levels,
                             double* out, Threads threads) {
  return sum_into(w, terms, levels, n_levels, false, out, threads);
}

void ProblemObjective::hessian_vector(const double* w, const double* v, double* out,
                                      Threads threads) {
  const double *packed = pack(w, packed_, threads), *along = pack(v, direction_, threads);
  const Threads used = prepare_sums(threads, 2.0 * work(), problem.layout.size);
  for_shares(used, [&](Cursor& cursor, Index first, Index last, Worker& worker) {
    double* sums = sums_[worker.index].assign(problem.layout.size, 0.0);
    Buffer<double> parts(3 * problem.most_parts, 0.0);
    double *scores = parts.data(), *direction = scores + problem.most_parts,
           *change = direction + problem.most_parts;
    for (Index i = first; i < last; ++i) {
      const double weight = problem.weight(i);
      if (weight == 0) continue;
      cursor.score(i, {packed}, true, scores);
      cursor.score(i, {along}, false, direction);
      cursor.curvature(i, scores, direction, change);
      cursor.add(i, change, {weight, weight}, sums);
    }
    return 0.0;
  });
  reduce(problem.layout, sums_, used.count, 0, v, out, threads);
}

bool ProblemObjective::hessian(const double* w, double* out, Threads threads) {
  if (!problem.diagonal_is_exact) return false;
  const double* packed = pack(w, packed_, threads);
  const Index size = problem.layout.size;
  const Threads used = prepare_sums(threads, 8.0 * work(), size * size);
  for_shares(used, [&](Cursor& cursor, Index first, Index last, Worker& worker) {
    cursor.add_hessian(first, last, packed, sums_[worker.index].assign(size * size, 0.0));
    return 0.0;
  });
  serial(threads, [&](Worker& worker) {
    problem.layout.for_weights(worker, [&](Index k, Index slot) {
      reduce(problem.layout, sums_, used.count, slot * size, nullptr, out + k * n_weights,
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

bool ProblemObjective::any_negative() const {
  const Corpus& x = problem.examples.corpus;
  const auto negative = [](double value) { return value < 0; };
  return (x.values && std::any_of(x.values, x.values + x.offsets[x.n_rows], negative)) ||
         std::any_of(x.dense, x.dense + x.n_rows * x.n_dense, negative);
}

Index ProblemObjective::n_parts() const {
  Index total = 0;
  for (Index i = 0; i < problem.size(); ++i) total += problem.n_parts(i);
  return total;
}

}  // namespace loglin
