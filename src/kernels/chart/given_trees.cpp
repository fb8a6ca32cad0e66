// Sums over the hidden sub-symbols of given trees: their probabilities, the E-step, and the cost of
// merging two sub-symbols (Petrov and others, 2006). A tree is a packed forest with one edge to an
// item, so the time is linear in its size.
#include <stdexcept>

#include "kernels/chart/refined_rules.hpp"
#include "kernels/chart/refinement.hpp"
#include "support/sums.hpp"

namespace loglin {
namespace {

// Sums in floats move to doubles after so many nodes, which keeps about four digits at the worst.
constexpr Index kNodesPerSum = 1 << 19;

template <class Real>
class TreeSums {
 public:
  TreeSums(const Rules& rules, const LatentTable<Real>& table, Worker& worker)
      : sums(worker), rules_(rules), table_(table) {}

  double run_inside(const GivenTrees& trees, Index i) {
    if (trees.starts[i] == trees.starts[i + 1]) return -kInfinity;
    tree_.clear(), stack_.clear();
    for (Index k = trees.starts[i]; k < trees.starts[i + 1]; ++k) {
      const std::int32_t entry = trees.entries[k];
      const bool is_rule = entry < rules_.n_rules;
      const std::int32_t right = pop(is_rule ? rules_.rules[3 * Index{entry} + 2] : -1);
      const std::int32_t left = pop(is_rule ? rules_.rules[3 * Index{entry} + 1] : -1);
      tree_.edges.push_back({entry, left, right});
      stack_.push_back(tree_.add_item(table_.parent(entry), 0, 0));
    }
    pop(0);
    return sums.run_inside(tree_, table_, nullptr);
  }

  // If a and b were one at a node, their inside values would be averaged, by their frequencies, and
  // their outside values added. The loss is the fall in log-likelihood, summed over the nodes.
  void add_losses(const Index* firsts, const double* frequencies, double weight, double* losses) {
    for (Index k = 0; k <= tree_.root(); ++k) {
      const Index symbol = tree_.items[k].symbol;
      const Real *in = sums.inside(k), *out = sums.outside(k);
      const double* seen = frequencies + firsts[symbol];
      for (Index a = 0, b = 1; b < table_.sizes[symbol]; ++a, ++b) {
        const double share = seen[a] > 0 ? seen[a] / (seen[a] + seen[b]) : 0;
        const double change = (double{in[a]} - in[b]) * (share * out[b] - (1 - share) * out[a]);
        losses[firsts[symbol] + a] -= weight * std::log1p(std::max(change, -1 + 1e-6));
      }
    }
  }

  ForestSums<LatentTable<Real>> sums;

 private:
  // Takes the last item that has no parent, unless `symbol` is -1.
  std::int32_t pop(std::int32_t symbol) {
    if (symbol < 0) return PackedForest::kNone;
    if (stack_.empty() || tree_.items[stack_.back()].symbol != symbol)
      throw std::invalid_argument("the trees do not match the grammar");
    const std::int32_t item = stack_.back();
    stack_.pop_back();
    return item;
  }

  const Rules& rules_;
  const LatentTable<Real>& table_;
  PackedForest tree_;
  std::vector<std::int32_t> stack_;
};

void score(const Rules& rules, const LatentTable<double>& table, const GivenTrees& trees,
           double* log_probabilities, Threads threads) {
  parallel(threads, [&](Worker& worker) {
    TreeSums<double> tree(rules, table, worker);
    for (auto [i, last] = worker.share(trees.starts, trees.size); i < last; ++i)
      log_probabilities[i] = tree.run_inside(trees, i);
  });
}

void expect(const Rules& rules, const LatentRules& latent, const LatentTable<float>& table,
            const GivenTrees& trees, const GivenTreeOutputs& out, Threads threads) {
  std::vector<Index> firsts{0};
  for (Index symbol = 0; symbol < rules.n_symbols; ++symbol)
    firsts.push_back(firsts.back() + latent.sizes[symbol]);
  const double unit = *std::max_element(out.weights, out.weights + trees.size);
  const Index size = out.counts ? latent.n_weights : firsts.back();
  parallel_sums(
      threads, size, out.counts ? out.counts : out.losses, [&](Worker& worker, double* sums) {
        const FlushSubnormals flushing;
        TreeSums<float> tree(rules, table, worker);
        Buffer<float> gradients;
        for (auto [i, last] = worker.share(trees.starts, trees.size); i < last;) {
          if (out.counts) gradients.assign(table.size(), 0);
          for (const Index end = trees.starts[i] + kNodesPerSum; i < last && trees.starts[i] < end;
               ++i) {
            if ((out.log_probabilities[i] = tree.run_inside(trees, i)) == -kInfinity) continue;
            tree.sums.run_outside(gradients.data(), out.counts ? out.weights[i] / unit : 1);
            if (!out.counts) tree.add_losses(firsts.data(), out.frequencies, out.weights[i], sums);
          }
          if (out.counts) table.add_counts(latent, gradients.data(), unit, sums);
        }
        return 0.0;
      });
}

}  // namespace

void sum_given_trees(const Rules& rules, const LatentRules& latent, const GivenTrees& trees,
                     const GivenTreeOutputs& out, Threads threads) {
  if (!trees.size) return;
  std::vector<std::uint8_t> used(rules.n_rules + rules.lexicon.size());
  for (Index k = 0; k < trees.starts[trees.size]; ++k) used[trees.entries[k]] = true;
  threads = threads.for_work(100.0 * trees.starts[trees.size]);
  if (out.counts || out.losses)
    return expect(rules, latent, {rules, latent, used.data()}, trees, out, threads);
  score(rules, {rules, latent, used.data()}, trees, out.log_probabilities, threads);
}

}  // namespace loglin
