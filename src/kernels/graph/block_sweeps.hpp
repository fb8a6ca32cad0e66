// Sweeps over any factor graph.
//
// Variables that share a factor with a zero could trap a chain that moves one at a time. So each
// set of them is drawn whole, by a junction tree that runs in every lane. Then any possible state
// is one sweep from any other, and a first sweep finds a possible state wherever there is one.
#pragma once

#include <numeric>
#include <stdexcept>
#include <string>

#include "kernels/graph/junction_tree.hpp"
#include "kernels/graph/sweeps.hpp"

namespace loglin {

class BlockSweeps : public Sweeps {
 public:
  static constexpr double kBudget = 1 << 17;  // for one block, in each lane

  BlockSweeps(const Factors& factors, const std::int32_t* evidence, Worker& worker)
      : factors_(factors) {
    const Index n = factors.n_variables;
    std::vector<std::int32_t> parents(n), positions(n, -1);
    // Union-find joins the free variables that share a factor with a zero.
    std::iota(parents.begin(), parents.end(), 0);
    const auto root = [&](std::int32_t v) {
      while (parents[v] != v) v = parents[v] = parents[parents[v]];
      return v;
    };
    tables_.resize(factors.table_starts[factors.size]);
    for (Index f = 0; f < factors.size; ++f) {
      std::int32_t last = -1;
      if (!copy_table(f, evidence)) continue;
      factors.for_scope(f, [&](std::int32_t v, Index) {
        if (evidence[v] < 0) last = parents[root(v)] = last < 0 ? root(v) : last;
      });
    }
    std::vector<std::vector<std::int32_t>> blocks(n);
    std::vector<std::vector<Index>> factor_ids(n);
    for (std::int32_t v = 0; v < n; ++v)
      if (evidence[v] < 0) blocks[root(v)].push_back(v);
    for (Index f = 0; f < factors.size; ++f) {
      factors.for_scope(f, [&](std::int32_t v, Index) {
        std::vector<Index>& ids = factor_ids[root(v)];
        if (ids.empty() || ids.back() != f) ids.push_back(f);
      });
    }
    for (Index v = 0; v < n; ++v) {
      if (blocks[v].empty()) continue;
      const JunctionTree& tree =
          trees_.emplace_back(factors, blocks[v], factor_ids[v], kBudget, positions, worker);
      if (!tree.fits)
        throw std::invalid_argument(
            std::to_string(blocks[v].size()) +
            " variables are tied by zeros too tightly to be drawn together, and one at a time a "
            "chain could be trapped; add evidence, or replace the zeros by small numbers");
      n_scratch_ = std::max(n_scratch_, tree.n_messages + tree.largest);
      for (const Clique& clique : tree.cliques)
        work += clique.n_states * (8 * clique.message_size + 2 * clique.inputs.size());
    }
  }

  void sweep(Replicas& r, double* log_counts) const override {
    Reals* messages = r.scratch.reserve(n_scratch_);
    for (Index j = 0; j < r.n_vectors; ++j) {
      LaneTotal normalizers(log_counts ? log_counts + j * kFloatLanes : nullptr);
      // At a beta of 0, what is impossible stays so.
      const View view{r.states + j, r.clamped ? r.clamped + j : nullptr, r.n_vectors,
                      max(r.betas[j], reals(1e-30f))};
      for (const JunctionTree& tree : trees_) {
        Reals* table = messages + tree.n_messages;
        for (const Clique& clique : tree.cliques)
          if (!clique.is_root) collect(clique, view, table, messages);
        for (auto clique = tree.cliques.rbegin(); clique != tree.cliques.rend(); ++clique) {
          // A root's total counts the states of its whole block, even if its variable is clamped.
          const bool counts = log_counts && clique->is_root;
          if (view.clamped && !r.sums && !counts && all(view.clamped[clique->variable * view.step]))
            continue;
          const auto [top, total] = conditional(*clique, view, table, messages);
          if (counts) normalizers.add(top + log(max(total, reals(1))));
          const Reals drawn = r.random.uniform() * total;
          Reals below{};
          Ints state{};
          for (Index k = 0; k + 1 < clique->n_states; ++k) state += (below += table[k]) < drawn;
          Ints& current = view.states[clique->variable * view.step];
          current =
              view.clamped ? (view.clamped[clique->variable * view.step] ? current : state) : state;
          if (!r.sums) continue;
          Reals *sums = r.sums + factors_.state_starts[clique->variable] * view.step + j,
                share = r.counted[j] / total;
          for (Index k = 0; k < clique->n_states; ++k) sums[k * view.step] += share * table[k];
        }
      }
    }
  }

  void score(const Replicas& r, double* scores) const override {
    for (Index j = 0; j < r.n_vectors; ++j) {
      LaneTotal total(scores + j * kFloatLanes);
      for (Index f = 0; f < factors_.size; ++f) {
        Ints cells{};
        factors_.for_scope(f, [&](Index v, std::int32_t stride) {
          cells -= stride * r.states[v * r.n_vectors + j];
        });
        total.add(gather(&tables_[factors_.table_starts[f]], cells));
      }
    }
    for (Index lane = 0; lane < r.n_lanes; ++lane) scores[lane] += constant_;
  }

 private:
  struct View {  // one vector of the replicas
    Ints* states;
    const Ints* clamped;
    Index step;
    Reals beta;

    Ints cells(const Input& input, Index n_terms) const {
      Ints cells{};
      for (Index k = 0; k < n_terms; ++k)
        cells -= std::int32_t(input.terms[k].stride) * states[input.terms[k].variable * step];
      return cells;
    }
    Reals unless_clamped(Index variable, std::int32_t state, Reals score) const {
      return !clamped                                                           ? score
             : (clamped[variable * step] & (states[variable * step] != -state)) ? reals(kNever)
                                                                                : score;
    }
  };

  // Copies a table, shifted so that the largest cell that the evidence allows is 0. Returns whether
  // one of those cells is impossible.
  bool copy_table(Index f, const std::int32_t* evidence) {
    const Index first = factors_.table_starts[f], size = factors_.table_starts[f + 1] - first;
    double top = -kInfinity, least = kInfinity;
    for (Index k = 0; k < size; ++k) {
      bool allowed = true;
      factors_.for_scope(f, [&](Index v, Index stride) {
        allowed &= evidence[v] < 0 || k / stride % factors_.sizes[v] == evidence[v];
      });
      if (allowed)
        top = std::max(top, factors_.tables[first + k]),
        least = std::min(least, factors_.tables[first + k]);
    }
    constant_ += top;
    for (Index k = first; k < first + size; ++k)
      tables_[k] = factors_.tables[k] == -kInfinity
                       ? kNever
                       : std::clamp(factors_.tables[k] - top, -1e20, 0.0);
    return least == -kInfinity;
  }

  // Computes a clique's message in every lane.
  void collect(const Clique& clique, const View& view, Reals* table, Reals* messages) const {
    clique.build(table, [&](const Input& input) {
      if (input.is_message)
        return input.for_cells(
            [&](Index cell, Index offset) { table[cell] += messages[input.first + offset]; });
      const float* from = &tables_[input.first];
      if (!input.n_fixed)
        return input.for_cells(
            [&](Index cell, Index offset) { table[cell] += view.beta * from[offset]; });
      const Ints fixed = view.cells(input, input.n_fixed);
      input.for_cells([&](Index cell, Index offset) {
        table[cell] += view.beta * gather(from + offset, fixed);
      });
    });
    const Index n = clique.message_size;
    for (Index i = 0; i < n; ++i) {
      Reals top = reals(kNever), sum{};
      for (Index k = 0; k < clique.n_states; ++k)
        top =
            max(top, table[k * n + i] = view.unless_clamped(clique.variable, k, table[k * n + i]));
      for (Index k = 0; k < clique.n_states; ++k) sum += exp(table[k * n + i] - top);
      messages[clique.message + i] = top + log(max(sum, reals(1)));
    }
  }

  // Writes exp(score - top) of a variable's states given the later ones. Returns top and their sum.
  std::pair<Reals, Reals> conditional(const Clique& clique, const View& view, Reals* weights,
                                      const Reals* messages) const {
    const Index n = clique.n_states;
    Ints lanes;
    for (int lane = 0; lane < kFloatLanes; ++lane) lanes[lane] = lane;
    for (Index k = 0; k < n; ++k) weights[k] = Reals{};
    for (const Input& input : clique.inputs) {
      const Ints cells = view.cells(input, input.terms.size());
      for (Index k = 0, first = input.first; k < n; ++k, first += input.stride) {
        weights[k] += input.is_message ? gather(reinterpret_cast<const float*>(messages + first),
                                                cells * kFloatLanes + lanes)
                                       : view.beta * gather(&tables_[first], cells);
      }
    }
    Reals top = reals(kNever), total{};
    for (Index k = 0; k < n; ++k)
      top = max(top, weights[k] = view.unless_clamped(clique.variable, k, weights[k]));
    for (Index k = 0; k < n; ++k) total += weights[k] = exp(weights[k] - top);
    return {top, total};
  }

  const Factors& factors_;
  std::vector<float> tables_;
  double constant_ = 0;
  std::vector<JunctionTree> trees_;
  Index n_scratch_ = 0;
};

}  // namespace loglin
