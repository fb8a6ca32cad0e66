// What can be said of rows of data without Z: their scores and counts, and their pseudo-likelihood.
#include "kernels/graph/graph.hpp"
#include "support/sums.hpp"
#include "support/vector_math.hpp"

namespace loglin {
namespace {

// Where most pairs of variables share a factor, those factors become one matrix over all states. A
// row then adds one line of it for each variable.
class PairMatrix {
 public:
  explicit PairMatrix(const Factors& factors)
      : factors_(factors), n_(factors.state_starts[factors.n_variables]), stride(padded(n_)) {
    Index n_cells = 0;
    for (Index f = 0; f < factors.size; ++f)
      n_cells += is_pair(f) * (factors.table_starts[f + 1] - factors.table_starts[f]);
    size = n_ <= 4096 && 32 * n_cells >= n_ * n_ ? n_ * stride : 0;
    for (Index f = 0; f < factors.size; ++f)
      if (!size || !is_pair(f)) others.push_back(f);
    scores.resize(size);
    for_cells([&](Index cell, Index a, Index b) {
      scores[a] += factors.tables[cell], scores[b] += factors.tables[cell];
    });
  }

  // Calls f(cell of the tables, its two places in the matrix).
  template <class F>
  void for_cells(F&& f) const {
    for (Index k = 0; size && k < factors_.size; ++k) {
      if (!is_pair(k)) continue;
      const std::int32_t* scope = factors_.scopes + factors_.scope_starts[k];
      const Index* starts = factors_.state_starts;
      for (Index a = starts[scope[0]], cell = factors_.table_starts[k]; a < starts[scope[0] + 1];
           ++a)
        for (Index b = starts[scope[1]]; b < starts[scope[1] + 1]; ++b)
          f(cell++, a * stride + b, b * stride + a);
    }
  }

 private:
  bool is_pair(Index f) const {
    return factors_.scope_starts[f + 1] - factors_.scope_starts[f] == 2;
  }
  const Factors& factors_;
  const Index n_;

 public:
  const Index stride;
  Index size;
  std::vector<double> scores;
  std::vector<Index> others;  // the factors that are not in it
};

// Turns each counted variable's scores into weight * (probabilities - truth), and returns the loss.
double compare(const Factors& factors, const std::int32_t* row, const std::vector<bool>& counted,
               double weight, Index stride, double* scores) {
  const Index* starts = factors.state_starts;
  double loss = 0;
  for (Index v = 0; v < factors.n_variables; ++v) {
    const double top = *std::max_element(scores + starts[v], scores + starts[v + 1]);
    for (Index k = starts[v]; k < starts[v + 1]; ++k)
      scores[k] = counted[v] ? scores[k] - top : -kInfinity;
    if (counted[v]) loss -= scores[starts[v] + row[v]];
  }
  for_exps(
      stride, [&](Index k) { return load(scores + k); },
      [&](Index k, Vec p) { store(scores + k, p); });
  LogProduct normalizers;
  for (Index v = 0; v < factors.n_variables; ++v) {
    if (!counted[v]) continue;
    double total = 0;
    for (Index k = starts[v]; k < starts[v + 1]; ++k) total += scores[k];
    for (Index k = starts[v]; k < starts[v + 1]; ++k) scores[k] *= weight / total;
    normalizers.times(total), scores[starts[v] + row[v]] -= weight;
  }
  return weight * (loss + normalizers.value());
}

}  // namespace

void score_rows(const Factors& factors, const Rows& rows, double* scores, double* counts,
                Threads threads) {
  threads = threads.for_work(4.0 * rows.size * factors.size);
  parallel_sums(threads, factors.table_starts[factors.size], counts,
                [&](Worker& worker, double* own) {
                  for (auto [r, last] = worker.share(rows.size); r < last;
                       ++r, worker.tick(8 * factors.size + 1)) {
                    double total = 0;
                    for (Index f = 0; f < factors.size; ++f) {
                      const Index cell = factors.cell(f, rows.states + r * factors.n_variables);
                      if (cell >= 0 && scores) total += factors.tables[cell];
                      if (cell >= 0 && own) own[cell] += rows.weights[r];
                    }
                    if (scores) scores[r] = total;
                  }
                  return 0.0;
                });
}

double pseudo_likelihood(const Factors& factors, const Rows& rows, double* gradient,
                         Threads threads) {
  const PairMatrix pairs(factors);
  const Index n = factors.n_variables, stride = pairs.stride, *starts = factors.state_starts;
  threads = threads.for_work(4.0 * rows.size * factors.size);
  return parallel_sums(
      threads, factors.table_starts[factors.size], gradient, [&](Worker& worker, double* own) {
        Buffer<double> buffer, slopes(pairs.size, 0.0);
        std::vector<bool> counted;
        double loss = 0;
        for (auto [r, last] = worker.share(rows.size); r < last;
             ++r, worker.tick(8 * factors.size + 30 * n)) {
          const std::int32_t* row = rows.states + r * n;
          counted.assign(n, true);
          for (Index v = 0; v < n; ++v) counted[v] = row[v] >= 0;
          const bool whole = std::find(counted.begin(), counted.end(), false) == counted.end();
          for (Index f = 0; !whole && f < factors.size; ++f)
            if (factors.cell(f, row) < 0)
              factors.for_scope(f, [&](Index v, Index) { counted[v] = false; });
          // Calls line(offset in the matrix) and cell(state, cell of the tables) for all that adds
          // to a score.
          const auto for_terms = [&](auto&& line, auto&& cell) {
            for (Index v = 0; pairs.size && v < n; ++v)
              if (row[v] >= 0) line((starts[v] + row[v]) * stride);
            for (const Index f : pairs.others) {
              const Index at = factors.cell(f, row);
              factors.for_scope(f, [&](Index v, Index step) {
                for (Index k = 0; at >= 0 && k < factors.sizes[v]; ++k)
                  cell(starts[v] + k, at + (k - row[v]) * step);
              });
            }
          };
          double* scores = buffer.assign(stride, 0.0);
          for_terms([&](Index at) { add_scaled(1, &pairs.scores[at], stride, scores); },
                    [&](Index state, Index at) { scores[state] += factors.tables[at]; });
          loss += compare(factors, row, counted, rows.weights[r], stride, scores);
          for_terms([&](Index at) { add_scaled(1, scores, stride, &slopes[at]); },
                    [&](Index state, Index at) { own[at] += scores[state]; });
        }
        pairs.for_cells([&](Index cell, Index a, Index b) { own[cell] += slopes[a] + slopes[b]; });
        return loss;
      });
}

}  // namespace loglin
