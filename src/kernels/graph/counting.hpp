// Learning a Bayesian network by counting: the mutual information of all pairs of variables, and
// conditional probability tables. None of it uses vectors, so the bindings compile it once.
//
// Only the pairs of states that occur are ever touched, so finding a Chow-Liu tree costs
// rows * variables^2 / 2 additions, however many states there are.
#pragma once

#include <cmath>
#include <numeric>
#include <stdexcept>

#include "graph_records.hpp"
#include "support/threads.hpp"

namespace loglin {

// Weighted counts of pairs of states. States are numbered through all variables, and the key of a
// pair is first * number of states + second.
struct PairCounts {
  std::vector<Index> keys;
  std::vector<double> sums;
};

// Adds a weight to n distinct cells. It finds several addresses before it stores to any, for the
// reason given at `add_each` in kernels/sparse.hpp.
inline void add_to_cells(const std::int32_t* cells, Index n, double weight, double* sums) {
  Index k = 0;
  for (; k + 6 <= n; k += 6) {
    const std::int32_t* at = cells + k;
    const Index a = at[0], b = at[1], c = at[2], d = at[3], e = at[4], f = at[5];
    sums[a] += weight, sums[b] += weight, sums[c] += weight;
    sums[d] += weight, sums[e] += weight, sums[f] += weight;
  }
  for (; k < n; ++k) sums[cells[k]] += weight;
}

// Appends the pairs of variable u and the later ones, ordered by u's state. `cells` holds the
// numbers of the rows' states, and for a hidden variable v the number of states + v. `sums` has a
// cell for each such number, and those of states are 0 between calls.
inline void count_pairs_of(const Factors& f, const Rows& rows, const std::int32_t* cells, Index u,
                           double* sums, PairCounts& out, Worker& worker) {
  const Index n = f.n_variables, *starts = f.state_starts, n_states = starts[n], later = n - u - 1;
  std::vector<Index> ends(f.sizes[u] + 2), order(rows.size);  // a counting sort; hidden rows first
  std::vector<std::int32_t> column(rows.size);
  for (Index r = 0; r < rows.size; ++r) column[r] = rows.states[r * n + u];
  for (const Index a : column) ++ends[a + 2];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (Index r = 0; r < rows.size; ++r) order[ends[column[r] + 1]++] = r;
  for (Index a = 0; a < f.sizes[u]; ++a) {
    const auto row = [&](Index k) { return cells + order[k] * n + u + 1; };
    for (Index k = ends[a]; k < ends[a + 1]; ++k, worker.tick(4 * later)) {
      for (Index v = 0; v < later && k + 2 < rows.size; v += 16) prefetch(row(k + 2) + v);
      add_to_cells(row(k), later, rows.weights[order[k]], sums);
    }
    const auto take = [&](Index b) {
      if (sums[b] > 0 && b < n_states)
        out.keys.push_back((starts[u] + a) * n_states + b), out.sums.push_back(sums[b]);
      sums[b] = 0;
    };
    if ((ends[a + 1] - ends[a]) * later < n_states - starts[u + 1]) {
      for (Index k = ends[a]; k < ends[a + 1]; ++k) std::for_each(row(k), row(k) + later, take);
    } else {
      for (Index b = starts[u + 1]; b < n_states; ++b) take(b);
    }
  }
}

// Returns those pairs for each variable from `first` to `last`.
inline std::vector<PairCounts> count_state_pairs(const Factors& f, const Rows& rows, Index first,
                                                 Index last, Threads threads) {
  const Index n = f.n_variables, n_states = f.state_starts[n];
  if (n_states + n > INT32_MAX) throw std::invalid_argument("too many states");
  Buffer<std::int32_t> buffer;
  std::int32_t* cells = buffer.reserve(rows.size * n);
  for (Index k = 0; k < rows.size * n;)
    for (Index v = 0; v < n; ++v, ++k)
      cells[k] = rows.states[k] < 0 ? n_states + v : f.state_starts[v] + rows.states[k];
  std::vector<PairCounts> counts(last - first);
  parallel(threads.for_work(2.0 * rows.size * (last - first) * (n - first)), [&](Worker& worker) {
    std::vector<double> sums(n_states + n);
    for (Index u = first + worker.index; u < last; u += worker.count)
      count_pairs_of(f, rows, cells, u, sums.data(), counts[u - first], worker);
  });
  return counts;
}

// Writes the mutual information of each variable v with another, given n counts of their pairs
// that are ordered by the other's state. Each pair of variables has its own margins, from the rows
// that observe both. With g(x) = x log x,
//
//   total * information = sum g(pair) - sum g(first margin) - sum g(second margin) + g(total).
inline void mutual_information(const Factors& f, const Index* keys, const double* sums, Index n,
                               double* out) {
  const Index n_variables = f.n_variables, *starts = f.state_starts, n_states = starts[n_variables];
  const auto g = [](double x) { return x > 0 && x != 1 ? x * std::log(x) : 0; };
  std::vector<std::int32_t> variable_of(n_states);
  for (Index v = 0; v < n_variables; ++v) std::fill_n(&variable_of[starts[v]], f.sizes[v], v);
  std::vector<double> firsts(n_variables), seconds(n_states), totals(n_variables);
  std::fill_n(out, n_variables, 0.0);
  for (Index k = 0; k < n;) {
    for (const Index base = keys[k] / n_states * n_states;
         k < n && keys[k] >= base && keys[k] < base + n_states; ++k) {
      const Index b = keys[k] - base, v = variable_of[b];
      out[v] += g(sums[k]), firsts[v] += sums[k], seconds[b] += sums[k];
    }
    for (Index v = 0; v < n_variables; ++v)
      out[v] -= g(firsts[v]), totals[v] += firsts[v], firsts[v] = 0;
  }
  for (Index b = 0; b < n_states; ++b) out[variable_of[b]] -= g(seconds[b]);
  for (Index v = 0; v < n_variables; ++v)
    out[v] = (out[v] + g(totals[v])) / std::max(totals[v], 1e-300);
}

// Normalises `f.tables` + alpha over each factor's last variable, and writes the probabilities and
// their logarithms. A row with no weight is uniform. The empty cells of a row share one logarithm.
inline void normalize_tables(const Factors& f, double alpha, double* probabilities, double* logs,
                             Threads threads) {
  parallel(threads.for_work(4.0 * f.table_starts[f.size]), [&](Worker& worker) {
    for (auto [k, last] = worker.share(f.table_starts, f.size); k < last; ++k) {
      const bool has_scope = f.scope_starts[k] < f.scope_starts[k + 1];
      const Index n = has_scope ? f.sizes[f.scopes[f.scope_starts[k + 1] - 1]] : 1;
      for (Index at = f.table_starts[k]; at < f.table_starts[k + 1]; at += n, worker.tick(20 * n)) {
        const double* weights = f.tables + at;
        double total = alpha * n;
        for (Index j = 0; j < n; ++j)
          if (weights[j] != 0) total += weights[j];
        const double empty = total > 0 ? alpha / total : 1.0 / n;
        std::fill_n(probabilities + at, n, empty), std::fill_n(logs + at, n, std::log(empty));
        for (Index j = 0; j < n; ++j)
          if (weights[j] > 0)
            logs[at + j] = std::log(probabilities[at + j] = (weights[j] + alpha) / total);
      }
    }
  });
}

}  // namespace loglin
