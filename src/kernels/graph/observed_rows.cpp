// The statistics of observed rows that need no Z: their scores, their counts, and their
// pseudo-likelihood (Besag, 1975),
//
//   loss = -sum over rows and variables v of weight * log p(row[v] | the rest of the row).
#include <type_traits>

#include "kernels/graph/graph.hpp"
#include "support/sums.hpp"
#include "support/vector_math.hpp"

namespace loglin {
namespace {

// The unary and pairwise factors' part in the conditional scores of all states of all variables:
//
//   scores = base + sum over the variables v with row[v] != reference[v] of line(v, row[v])
//
// A line holds what one state of v adds to the score of every state, less what v's reference state
// adds. `base` holds the unary factors and all the reference states. The reference is the most
// frequent state, so a row costs a line only where it departs from the typical row.
//
// The pairwise factors are included only where they fill a good part of the matrix of lines.
class DenseFactors {
 public:
  DenseFactors(const Factors& factors, const Rows& rows)
      : stride(padded(factors.state_starts[factors.n_variables])),
        base(stride, 0.0),
        factors_(factors),
        references_(factors.n_variables, -1) {
    const Index n_states = factors.state_starts[factors.n_variables];
    Index n_pair_cells = 0;
    for (Index f = 0; f < factors.size; ++f)
      n_pair_cells += (arity(f) == 2) * (factors.table_starts[f + 1] - factors.table_starts[f]);
    size = n_states <= 4096 && 32 * n_pair_cells >= n_states * n_states ? n_states * stride : 0;
    for (Index f = 0; f < factors.size; ++f)
      if (!includes(f)) others.push_back(f);
    lines.assign(size, 0.0);
    for_cells([&](Index cell, Index state) { base[state] += factors.tables[cell]; },
              [&](Index cell, Index a, Index b) {
                lines[a] += factors.tables[cell], lines[b] += factors.tables[cell];
              });
    for (Index v = 0; size && v < factors.n_variables; ++v) choose_reference(v, rows);
  }

  // Calls f(offset) for each line that a row adds. A hidden variable adds the line in the place of
  // its reference state, which takes that state out of `base` again.
  template <class F>
  void for_lines(const std::int32_t* row, F&& f) const {
    for (Index v = 0; size && v < factors_.n_variables; ++v)
      if (row[v] != references_[v]) f(line(v, row[v] < 0 ? references_[v] : row[v]));
  }

  // Turns the gradients in `base` and in `lines` into that in the tables' cells, and adds it.
  void add_gradient(const double* of_base, double* of_lines, double* gradient) const {
    for (Index v = 0; v < factors_.n_variables; ++v) {
      if (references_[v] < 0) continue;
      double* reference = of_lines + line(v, references_[v]);
      for (Index k = 0; k < stride; ++k) reference[k] = of_base[k] - reference[k];
      for (Index s = 0; s < factors_.sizes[v]; ++s)
        if (s != references_[v]) add_scaled(-1, of_lines + line(v, s), stride, reference);
    }
    for_cells([&](Index cell, Index state) { gradient[cell] += of_base[state]; },
              [&](Index cell, Index a, Index b) { gradient[cell] += of_lines[a] + of_lines[b]; });
  }

  const Index stride;
  Index size;  // of `lines`; 0 if the pairwise factors are among `others`
  Buffer<double> base, lines;
  std::vector<Index> others;  // the factors that are not included

 private:
  Index arity(Index f) const { return factors_.scope_starts[f + 1] - factors_.scope_starts[f]; }
  bool includes(Index f) const { return arity(f) == 1 || (arity(f) == 2 && size); }
  Index line(Index v, Index state) const { return (factors_.state_starts[v] + state) * stride; }

  // Calls unary(cell, its state) and pair(cell, its two offsets in `lines`) for the included cells.
  template <class Unary, class Pair>
  void for_cells(Unary&& unary, Pair&& pair) const {
    const Index* starts = factors_.state_starts;
    for (Index f = 0; f < factors_.size; ++f) {
      if (!includes(f)) continue;
      const std::int32_t* scope = factors_.scopes + factors_.scope_starts[f];
      Index cell = factors_.table_starts[f];
      for (Index a = starts[scope[0]]; a < starts[scope[0] + 1]; ++a) {
        if (arity(f) == 1) {
          unary(cell++, a);
          continue;
        }
        for (Index b = starts[scope[1]]; b < starts[scope[1] + 1]; ++b)
          pair(cell++, a * stride + b, b * stride + a);
      }
    }
  }

  // Moves the line of v's most frequent state, in a sample of the rows, into `base`. A line with
  // large or infinite scores stays, since subtracting it would lose digits or make NaN.
  void choose_reference(Index v, const Rows& rows) {
    std::vector<Index> counts(factors_.sizes[v]);
    for (Index r = 0; r < rows.size; r += rows.size / 256 + 1)
      if (const Index state = rows.states[r * factors_.n_variables + v]; state >= 0)
        ++counts[state];
    const Index mode = std::max_element(counts.begin(), counts.end()) - counts.begin();
    double* reference = &lines[line(v, mode)];
    if (!std::all_of(reference, reference + stride, [](double x) { return std::fabs(x) < 100; }))
      return;
    references_[v] = mode;
    add_scaled(1, reference, stride, base.data());
    for (Index s = 0; s < factors_.sizes[v]; ++s)
      if (s != mode) add_scaled(-1, reference, stride, &lines[line(v, s)]);
    for (Index k = 0; k < stride; ++k) reference[k] = -reference[k];
  }

  const Factors& factors_;
  std::vector<std::int32_t> references_;  // -1 for a variable that has none
};

// Turns each counted variable's scores into their gradient, weight * (probabilities - indicator of
// the observed state), and those of the other variables into 0. Returns the row's loss.
double softmax_loss(const Factors& factors, const std::int32_t* row, const char* counted,
                    double weight, Index stride, double* scores) {
  const Index* starts = factors.state_starts;
  double loss = 0;
  for (Index v = 0; v < factors.n_variables; ++v) {
    double *first = scores + starts[v], *last = scores + starts[v + 1];
    if (!counted[v]) {
      std::fill(first, last, -kInfinity);
    } else if (last - first == 2) {
      const double top = std::max(first[0], first[1]);
      first[0] -= top, first[1] -= top, loss -= first[row[v]];
    } else {
      const double top = *std::max_element(first, last);
      for (double* score = first; score < last; ++score) *score -= top;
      loss -= first[row[v]];
    }
  }
  for_exps(
      stride, [&](Index k) { return load(scores + k); },
      [&](Index k, Vec p) { store(scores + k, p); });
  LogProduct normalizers;
  for (Index v = 0; v < factors.n_variables; ++v) {
    if (!counted[v]) continue;
    double* p = scores + starts[v];
    const auto normalize = [&](auto n_states) {
      double total = 0;
      for (Index k = 0; k < n_states; ++k) total += p[k];
      for (Index k = 0; k < n_states; ++k) p[k] *= weight / total;
      normalizers.times(total), p[row[v]] -= weight;
    };
    factors.sizes[v] == 2 ? normalize(std::integral_constant<Index, 2>())
                          : normalize(factors.sizes[v]);
  }
  return weight * (loss + normalizers.value());
}

constexpr Index kBlock = 32;  // rows that `score_rows` takes together

// Scores and counts one row. `score` and `counts` may be null.
void score_row(const Factors& factors, const std::int32_t* row, double weight, double* score,
               double* counts) {
  double total = 0;
  for (Index f = 0; f < factors.size; ++f) {
    const Index cell = factors.cell(f, row);
    if (cell >= 0 && score) total += factors.tables[cell];
    if (cell >= 0 && counts) counts[cell] += weight;
  }
  if (score) *score = total;
}

// The same for a block of complete rows. `columns` is the block transposed, so that a factor finds
// its cell in all the rows at once.
void score_block(const Factors& factors, const std::int32_t* columns, const double* weights,
                 double* scores, double* counts) {
  double totals[kBlock] = {};
  for (Index f = 0; f < factors.size; ++f) {
    std::int32_t cells[kBlock] = {};
    factors.for_scope(f, [&](Index v, std::int32_t stride) {
      for (Index r = 0; r < kBlock; ++r) cells[r] += stride * columns[v * kBlock + r];
    });
    const Index first = factors.table_starts[f];
    for (Index r = 0; scores && r < kBlock; ++r) totals[r] += factors.tables[first + cells[r]];
    for (Index r = 0; counts && r < kBlock; ++r) counts[first + cells[r]] += weights[r];
  }
  if (scores) std::copy_n(totals, kBlock, scores);
}

}  // namespace

void score_rows(const Factors& factors, const Rows& rows, double* scores, double* counts,
                Threads threads) {
  const Index n = factors.n_variables;
  const auto job = [&](Worker& worker, double* sums) {
    Buffer<std::int32_t> buffer;
    for (auto [r, last] = worker.share(rows.size); r < last;) {
      const std::int32_t* row = rows.states + r * n;
      const bool is_block =
          r + kBlock <= last && std::none_of(row, row + kBlock * n, [](Index s) { return s < 0; });
      const Index end = std::min<Index>(r + kBlock, last);
      if (is_block) {
        std::int32_t* columns = buffer.reserve(kBlock * n);
        for (Index k = 0; k < kBlock; ++k)
          for (Index v = 0; v < n; ++v) columns[v * kBlock + k] = row[k * n + v];
        score_block(factors, columns, sums ? rows.weights + r : nullptr,
                    scores ? scores + r : nullptr, sums);
      }
      for (Index k = r; !is_block && k < end; ++k)
        score_row(factors, rows.states + k * n, sums ? rows.weights[k] : 0,
                  scores ? scores + k : nullptr, sums);
      worker.tick((end - r) * (4 * factors.size + n));
      r = end;
    }
    return 0.0;
  };
  parallel_sums(threads.for_work(4.0 * rows.size * factors.size),
                factors.table_starts[factors.size], counts, job);
}

double pseudo_likelihood(const Factors& factors, const Rows& rows, double* gradient,
                         Threads threads) {
  const DenseFactors dense(factors, rows);
  const Index n = factors.n_variables, stride = dense.stride, *starts = factors.state_starts;
  const auto job = [&](Worker& worker, double* sums) {
    Buffer<double> buffer(stride, 0.0), of_base(stride, 0.0), of_lines(dense.size, 0.0);
    double *scores = buffer.data(), loss = 0;
    std::vector<char> counted(n);  // whether a variable and all its neighbours are observed
    for (auto [r, last] = worker.share(rows.size); r < last;
         ++r, worker.tick(8 * factors.size + 30 * n)) {
      const std::int32_t* row = rows.states + r * n;
      for (Index v = 0; v < n; ++v) counted[v] = row[v] >= 0;
      const bool complete = std::find(counted.begin(), counted.end(), 0) == counted.end();
      for (Index f = 0; !complete && f < factors.size; ++f)
        if (factors.cell(f, row) < 0)
          factors.for_scope(f, [&](Index v, Index) { counted[v] = false; });
      // Calls f(state, cell) for each cell of the other factors that adds to a state's score.
      const auto for_other_cells = [&](auto&& f) {
        for (const Index factor : dense.others) {
          const Index cell = factors.cell(factor, row);
          factors.for_scope(factor, [&](Index v, Index step) {
            for (Index k = 0; cell >= 0 && k < factors.sizes[v]; ++k)
              f(starts[v] + k, cell + (k - row[v]) * step);
          });
        }
      };
      std::copy_n(dense.base.data(), stride, scores);
      dense.for_lines(row, [&](Index at) { add_scaled(1, &dense.lines[at], stride, scores); });
      for_other_cells([&](Index state, Index cell) { scores[state] += factors.tables[cell]; });
      loss += softmax_loss(factors, row, counted.data(), rows.weights[r], stride, scores);
      add_scaled(1, scores, stride, of_base.data());
      dense.for_lines(row, [&](Index at) { add_scaled(1, scores, stride, &of_lines[at]); });
      for_other_cells([&](Index state, Index cell) { sums[cell] += scores[state]; });
    }
    dense.add_gradient(of_base.data(), of_lines.data(), sums);
    return loss;
  };
  return parallel_sums(threads.for_work(4.0 * rows.size * factors.size),
                       factors.table_starts[factors.size], gradient, job);
}

}  // namespace loglin
