#include "kernels/graph/plan.hpp"

namespace loglin {
namespace {

// Empty if none is found within the budget. A dear order is worth a few more tries.
std::vector<std::int32_t> find_order(const Factors& factors,
                                     const std::vector<std::int32_t>& variables,
                                     const std::vector<Index>& members, double budget,
                                     const std::vector<std::int32_t>& places, Worker& worker) {
  if (variables.size() == 1) return {0};
  std::vector<double> log_sizes;
  for (const Index v : variables) log_sizes.push_back(std::log(factors.sizes[v]));
  Ordering graph(std::move(log_sizes));
  for (const Index f : members) {
    factors.for_scope(f, [&](Index a, Index) {
      factors.for_scope(f, [&](Index b, Index) {
        if (places[a] > places[b] && places[b] >= 0) graph.join(places[a], places[b]);
      });
    });
  }
  std::vector<std::int32_t> best;
  double least = kInfinity;
  Random random(0);
  for (int attempt = 0; attempt < (variables.size() <= 1000 ? 24 : 1); ++attempt) {
    Ordering trial = graph;
    const double cost = trial.eliminate(budget, attempt ? &random : nullptr, worker);
    if (cost < least) least = cost, best = std::move(trial.order);
    if (least < 2000.0 * (attempt + 1) * (variables.size() + members.size())) break;
  }
  return best;
}

// `scope` lists a clique's variables, slowest first.
void map_cells(const Factors& factors, const std::vector<std::int32_t>& scope, Input& input) {
  std::vector<Index> strides{input.stride};
  for (auto term = input.terms.begin() + input.n_held; term != input.terms.end(); ++term) {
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

Plan::Plan(const Factors& factors, const std::vector<std::int32_t>& variables,
           const std::vector<Index>& members, double budget, std::vector<std::int32_t>& places,
           Worker& worker) {
  for (std::size_t k = 0; k < variables.size(); ++k) places[variables[k]] = k;
  const auto order = find_order(factors, variables, members, budget, places, worker);
  fits = order.size() == variables.size();
  cliques.resize(order.size());
  for (std::size_t k = 0; k < order.size(); ++k)
    places[cliques[k].variable = variables[order[k]]] = k;

  // Hands a table to the clique of its first variable; false if it has none.
  const auto deliver = [&](bool is_message, Index first, std::vector<Term> terms) {
    std::sort(terms.begin(), terms.end(),
              [&](Term a, Term b) { return places[a.variable] < places[b.variable]; });
    const auto own =
        std::find_if(terms.begin(), terms.end(), [&](Term t) { return places[t.variable] >= 0; });
    if (own == terms.end()) return false;
    const Term term = *own;
    const Index n_held = own - terms.begin();
    terms.erase(own);
    cliques[places[term.variable]].inputs.push_back(
        {is_message, first, term.stride, std::move(terms), n_held, 0, {}, {}});
    return true;
  };
  for (std::size_t k = 0; fits && k < members.size(); ++k) {
    std::vector<Term> terms;
    factors.for_scope(members[k],
                      [&](std::int32_t v, Index stride) { terms.push_back({v, stride}); });
    if (!deliver(false, factors.table_starts[members[k]], std::move(terms)))
      constants.push_back(members[k]);
  }
  std::vector<std::int32_t> scope;
  for (Clique& clique : cliques) {
    scope.assign(1, clique.variable);
    for (const Input& input : clique.inputs)
      for (std::size_t k = input.n_held; k < input.terms.size(); ++k)
        scope.push_back(input.terms[k].variable);
    std::sort(scope.begin(), scope.end(), [&](Index a, Index b) { return places[a] < places[b]; });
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
    clique.is_root = !deliver(true, clique.message, std::move(terms));
    n_messages += clique.message_size,
        largest = std::max(largest, clique.n_states * clique.message_size);
  }
  for (const Index v : variables) places[v] = -1;
}

}  // namespace loglin
