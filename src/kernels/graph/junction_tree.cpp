#include "kernels/graph/junction_tree.hpp"

namespace loglin {
namespace {

// Returns an elimination order, or an empty one if none is found within the budget. The more an
// order would cost, the more attempts with random tie-breaking it is worth.
std::vector<std::int32_t> find_order(const Factors& factors,
                                     const std::vector<std::int32_t>& variables,
                                     const std::vector<Index>& factor_ids, double budget,
                                     const std::vector<std::int32_t>& positions, Worker& worker) {
  if (variables.size() == 1) return {0};
  std::vector<double> log_sizes;
  for (const Index v : variables) log_sizes.push_back(std::log(factors.sizes[v]));
  MinFill graph(std::move(log_sizes));
  for (const Index f : factor_ids) {
    factors.for_scope(f, [&](Index a, Index) {
      factors.for_scope(f, [&](Index b, Index) {
        if (positions[a] > positions[b] && positions[b] >= 0)
          graph.join(positions[a], positions[b]);
      });
    });
  }
  std::vector<std::int32_t> best;
  double least_cost = kInfinity;
  Random random(0);
  for (int attempt = 0; attempt < (variables.size() <= 1000 ? 24 : 1); ++attempt) {
    MinFill trial = graph;
    const double cost = trial.eliminate(budget, attempt ? &random : nullptr, worker);
    if (cost < least_cost) least_cost = cost, best = std::move(trial.order);
    if (least_cost < 2000.0 * (attempt + 1) * (variables.size() + factor_ids.size())) break;
  }
  return best;
}

// Fills the offsets by which a clique's cells index one input. `scope` lists a clique's variables,
// slowest first.
void map_cells(const Factors& factors, const std::vector<std::int32_t>& scope, Input& input) {
  std::vector<Index> strides{input.stride};
  for (auto term = input.terms.begin() + input.n_fixed; term != input.terms.end(); ++term) {
    const std::size_t depth = std::find(scope.begin(), scope.end(), term->variable) - scope.begin();
    strides.resize(std::max(strides.size(), depth + 1));
    strides[depth] = term->stride;
  }
  input.outer = input.inner = {0};
  for (Index depth = strides.size() - 1; depth >= 0; --depth) {
    std::vector<std::int32_t>& cells = input.inner.size() < 128 ? input.inner : input.outer;
    const Index n = cells.size();
    cells.resize(n * factors.sizes[scope[depth]]);
    for (std::size_t k = n; k < cells.size(); ++k) cells[k] = cells[k - n] + strides[depth];
  }
  input.size = input.outer.size() * input.inner.size();
}

}  // namespace

JunctionTree::JunctionTree(const Factors& factors, const std::vector<std::int32_t>& variables,
                           const std::vector<Index>& factor_ids, double budget,
                           std::vector<std::int32_t>& positions, Worker& worker) {
  for (std::size_t k = 0; k < variables.size(); ++k) positions[variables[k]] = k;
  const auto order = find_order(factors, variables, factor_ids, budget, positions, worker);
  fits = order.size() == variables.size();
  cliques.resize(order.size());
  for (std::size_t k = 0; k < order.size(); ++k)
    positions[cliques[k].variable = variables[order[k]]] = k;

  // Makes a table an input of the clique that eliminates the first of its variables. Returns false
  // if all its variables are fixed.
  const auto assign_to_clique = [&](bool is_message, Index first, std::vector<Term> terms) {
    std::sort(terms.begin(), terms.end(),
              [&](Term a, Term b) { return positions[a.variable] < positions[b.variable]; });
    const auto eliminated = std::find_if(terms.begin(), terms.end(),
                                         [&](Term t) { return positions[t.variable] >= 0; });
    if (eliminated == terms.end()) return false;
    const Term term = *eliminated;
    const Index n_fixed = eliminated - terms.begin();
    terms.erase(eliminated);
    cliques[positions[term.variable]].inputs.push_back(
        {is_message, first, term.stride, std::move(terms), n_fixed, 0, {}, {}});
    return true;
  };
  for (std::size_t k = 0; fits && k < factor_ids.size(); ++k) {
    std::vector<Term> terms;
    factors.for_scope(factor_ids[k],
                      [&](std::int32_t v, Index stride) { terms.push_back({v, stride}); });
    if (!assign_to_clique(false, factors.table_starts[factor_ids[k]], std::move(terms)))
      constants.push_back(factor_ids[k]);
  }
  std::vector<std::int32_t> scope;
  for (Clique& clique : cliques) {
    scope.assign(1, clique.variable);
    for (const Input& input : clique.inputs)
      for (std::size_t k = input.n_fixed; k < input.terms.size(); ++k)
        scope.push_back(input.terms[k].variable);
    std::sort(scope.begin(), scope.end(),
              [&](Index a, Index b) { return positions[a] < positions[b]; });
    scope.erase(std::unique(scope.begin(), scope.end()), scope.end());
    for (Input& input : clique.inputs) map_cells(factors, scope, input), worker.tick(500);
    std::stable_sort(clique.inputs.begin(), clique.inputs.end(),
                     [](const Input& a, const Input& b) { return a.size < b.size; });
    std::vector<Term> terms;
    clique.n_states = factors.sizes[clique.variable], clique.message = n_messages,
    clique.message_size = 1;
    for (Index k = scope.size() - 1; k > 0; --k)
      terms.push_back({scope[k], clique.message_size}),
          clique.message_size *= factors.sizes[scope[k]];
    clique.is_root = !assign_to_clique(true, clique.message, std::move(terms));
    n_messages += clique.message_size,
        largest = std::max(largest, clique.n_states * clique.message_size);
  }
  for (const Index v : variables) positions[v] = -1;
}

}  // namespace loglin
