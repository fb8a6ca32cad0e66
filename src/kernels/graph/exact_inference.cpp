// Exact inference by junction tree. Messages go up as logarithms, so nothing underflows; marginals
// come down as probabilities:  p(clique) = exp(clique - its message) p(the message's variables).
//
// Only messages are kept, and a clique is built again on the way down.
#include <numeric>
#include <optional>

#include "kernels/graph/graph.hpp"
#include "kernels/graph/junction_tree.hpp"
#include "support/sums.hpp"
#include "support/vector_math.hpp"

namespace loglin {
namespace {

class MessagePassing {
 public:
  MessagePassing(const Factors& factors, Worker& worker)
      : factors_(factors),
        worker_(worker),
        positions_(factors.n_variables, -1),
        all_(factors.size) {
    std::iota(all_.begin(), all_.end(), 0);
  }

  // Sets the evidence, and rebuilds the tree if other variables are hidden than in the last row.
  // Returns false if the tree exceeds the budget.
  bool set_evidence(const std::int32_t* row, double budget) {
    std::vector<std::int32_t> hidden;
    row_.assign(row, row + factors_.n_variables);
    for (std::int32_t v = 0; v < factors_.n_variables; ++v) {
      if (factors_.sizes[v] == 1) row_[v] = 0;
      if (row_[v] < 0) hidden.push_back(v);
    }
    if (!tree_ || hidden != hidden_)
      tree_.emplace(factors_, hidden_ = hidden, all_, budget, positions_, worker_);
    return tree_->fits;
  }

  // The upward pass, by sum-product or with `best` by max-product. Returns log Z, or the best
  // score.
  double collect(bool best) {
    double total = 0;
    for (const Index f : tree_->constants) total += factors_.tables[factors_.cell(f, row_.data())];
    messages_.reserve(tree_->n_messages + kLanes);
    for (const Clique& clique : tree_->cliques) {
      const double* table = build(clique);
      const Index n = clique.message_size;
      for (Index i = 0; i < n; i += kLanes, worker_.tick(30 * kLanes * clique.n_states)) {
        const auto slab = [&](Index k) {
          return load_first(table + k * n + i, std::min<Index>(kLanes, n - i), 0);
        };
        Vec top = slab(0), sum{};
        for (Index k = 1; k < clique.n_states; ++k) top = max(top, slab(k));
        for (Index k = 0; !best && k < clique.n_states; ++k) sum += exp(slab(k) - top);
        store(&messages_[clique.message + i], best ? top : top > -kInfinity ? top + log(sum) : top);
      }
      if (n == 1) total += messages_[clique.message];
    }
    worker_.tick(10 * factors_.size);
    return total;
  }

  // The downward pass. Adds the weighted marginals of the variables and of the factors' cells.
  void distribute(double weight, double* marginals, double* counts) {
    for (Index v = 0; marginals && v < factors_.n_variables; ++v)
      if (row_[v] >= 0) marginals[factors_.state_starts[v] + row_[v]] += weight;
    for (const Index f : tree_->constants)
      if (counts) counts[factors_.cell(f, row_.data())] += weight;
    double* beliefs = beliefs_.assign(tree_->n_messages, 0.0);
    for (auto clique = tree_->cliques.rbegin(); clique != tree_->cliques.rend(); ++clique) {
      double* table = build(*clique);
      const Index n = clique->message_size, at = clique->message;
      if (n == 1) beliefs[at] = weight;
      for (Index k = 0; k < clique->n_states; ++k) {
        Vec sum{};
        for (Index i = 0; i < n; i += kLanes, worker_.tick(30 * kLanes)) {
          const Index m = std::min<Index>(kLanes, n - i);
          const Vec score = load_first(table + k * n + i, m, -kInfinity);
          const Vec p = exp(score - load_first(&messages_[at + i], m, 0)) *
                        load_first(beliefs + at + i, m, 0);
          const Vec kept = score > -kInfinity ? p : Vec{};
          m == kLanes ? store(table + k * n + i, kept) : store_first(table + k * n + i, m, kept);
          sum += kept;
        }
        if (marginals) marginals[factors_.state_starts[clique->variable] + k] += sum_lanes(sum);
      }
      Index size = clique->n_states * n;
      for (auto input = clique->inputs.rbegin(); input != clique->inputs.rend(); ++input) {
        if (!input->is_message && !counts) continue;
        const Index times = size / input->size;
        size = input->size;
        for (Index k = 0; times > 1 && k < size; ++k)
          table[k] = std::accumulate(table + k * times, table + (k + 1) * times, 0.0);
        double* to =
            (input->is_message ? beliefs : counts) + first(*input, input->n_fixed, row_.data());
        input->for_cells([&](Index cell, Index offset) { to[offset] += table[cell]; });
        worker_.tick(4 * size);
      }
    }
  }

  // Backtracks from the roots: writes the best state of each variable, or with `random` a sample.
  void backtrack(Random* random, std::int32_t* out) {
    std::copy(row_.begin(), row_.end(), out);
    for (auto clique = tree_->cliques.rbegin(); clique != tree_->cliques.rend(); ++clique) {
      const Index n = clique->n_states;
      double* scores = table_.assign(n, 0.0);
      for (const Input& input : clique->inputs) {
        const double* from = source(input) + first(input, input.terms.size(), out);
        for (Index k = 0; k < n; ++k) scores[k] += from[k * input.stride];
      }
      const Index best = std::max_element(scores, scores + n) - scores;
      const double top = scores[best];
      for (Index k = 0; random && k < n; ++k) scores[k] = std::exp(scores[k] - top);
      out[clique->variable] = random ? random->choose(scores, n) : best;
      worker_.tick(20 * n * (clique->inputs.size() + 1));
    }
  }

 private:
  const double* source(const Input& input) const {
    return input.is_message ? messages_.data() : factors_.tables;
  }

  static Index first(const Input& input, Index n_terms, const std::int32_t* row) {
    Index cell = input.first;
    for (Index k = 0; k < n_terms; ++k)
      cell += input.terms[k].stride * row[input.terms[k].variable];
    return cell;
  }

  double* build(const Clique& clique) {
    double* table = table_.reserve(tree_->largest);
    clique.build(table, [&](const Input& input) {
      const double* from = source(input) + first(input, input.n_fixed, row_.data());
      input.for_cells([&](Index cell, Index offset) { table[cell] += from[offset]; });
      worker_.tick(4 * input.size);
    });
    return table;
  }

  const Factors& factors_;
  Worker& worker_;
  std::vector<std::int32_t> positions_, row_, hidden_;
  std::vector<Index> all_;
  std::optional<JunctionTree> tree_;
  Buffer<double> table_, messages_, beliefs_;
};

}  // namespace

bool run_exact(const Factors& factors, const Rows& rows, const ExactOutputs& out, double budget,
               Threads threads) {
  const Index n = factors.n_variables, n_cells = factors.table_starts[factors.size];
  threads =
      threads.for_work(out.marginals ? 0 : std::min(100.0 * n_cells * rows.size, 4e5 * rows.size));
  std::atomic<bool> fits{true};
  parallel_sums(threads, n_cells, out.counts, [&](Worker& worker, double* counts) {
    MessagePassing inference(factors, worker);
    for (auto [r, last] = worker.share(rows.size); r < last && fits; ++r) {
      if (!inference.set_evidence(rows.states + r * n, budget)) {
        fits = false;
        break;
      }
      if (!out.log_z || (out.log_z[r] = inference.collect(out.best)) == -kInfinity) continue;
      if (out.marginals || counts) inference.distribute(rows.weights[r], out.marginals, counts);
      Random random(out.seed, r);
      for (Index k = 0; k < out.n_draws; ++k)
        inference.backtrack(out.best ? nullptr : &random, out.draws + (r * out.n_draws + k) * n);
    }
    return 0.0;
  });
  return fits;
}

}  // namespace loglin
