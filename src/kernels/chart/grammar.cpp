#include "kernels/chart/grammar.hpp"

#include <unordered_map>

namespace loglin {
namespace {

// Numbers the distinct keys in increasing order, and puts each cell's number in its `field`.
std::vector<Index> number_keys(const std::vector<Index>& keys, std::vector<RuleCell>& cells,
                               std::int32_t RuleCell::* field) {
  std::unordered_map<Index, std::int32_t> numbers;
  std::vector<Index> distinct;
  for (const Index key : keys)
    if (numbers.emplace(key, 0).second) distinct.push_back(key);
  std::sort(distinct.begin(), distinct.end());
  for (std::size_t k = 0; k < distinct.size(); ++k) numbers[distinct[k]] = k;
  for (std::size_t k = 0; k < keys.size(); ++k) cells[k].*field = numbers[keys[k]];
  return distinct;
}

}  // namespace

Grammar::Grammar(const Rules& rules)
    : given(rules), n_symbols(rules.n_symbols), rules_of(n_symbols) {
  const std::vector<bool> usable = usable_rules();
  for (const bool unary : {false, true})
    for (Index r = 0; r < rules.n_rules; ++r)
      if (usable[r] && (rule(r).right < 0) == unary) rules_of[rule(r).parent].push_back(r);
  find_tags();

  std::vector<RuleCell> unary, paired, hooked;
  std::vector<Index> pair_keys, hook_keys;
  for (std::int32_t r = 0; r < rules.n_rules; ++r) {
    if (!usable[r]) continue;
    const auto [parent, left, right] = rule(r);
    if (right < 0) {
      unary.push_back({parent, left, r});
    } else if (is_tag[left] || is_tag[right]) {
      const Index child = is_tag[left] ? right : left;
      hooked.push_back({0, is_tag[left] ? left : right, r});
      hook_keys.push_back((is_tag[left] * n_symbols + child) * n_symbols + parent);
    } else {
      paired.push_back({parent, 0, r});
      pair_keys.push_back(right * n_symbols + left);
    }
  }
  const auto symbol = [&](Index key) { return static_cast<std::int32_t>(key % n_symbols); };
  std::vector<std::int32_t> places(n_symbols, -1);
  for (const Index key : number_keys(pair_keys, paired, &RuleCell::column)) {
    const auto left = symbol(key), right = symbol(key / n_symbols), p = std::int32_t(n_pairs());
    if (runs.empty() || runs.back().right != right) runs.push_back({right, p, p});
    if (places[left] < 0) places[left] = lefts.size(), lefts.push_back(left);
    pairs.push_back(places[left]), ++runs.back().last;
  }
  std::stable_sort(runs.begin(), runs.end(),
                   [](Run a, Run b) { return a.last - a.first < b.last - b.first; });
  for (const Index key : number_keys(hook_keys, hooked, &RuleCell::row))
    hooks.push_back({symbol(key), symbol(key / n_symbols), key / n_symbols >= n_symbols});
  pairs_up = RuleMatrix(paired), pairs_down = RuleMatrix(transposed(paired));
  hooks_up = RuleMatrix(hooked), hooks_down = RuleMatrix(transposed(hooked));
  unary_up = Closure(n_symbols, unary), unary_down = Closure(n_symbols, transposed(unary));
}

// Finds the productive rules, whose children all derive words. Leaving the others out keeps a
// useless cycle such as X -> X from being reported as a divergent sum.
std::vector<bool> Grammar::usable_rules() const {
  std::vector<std::vector<Index>> uses(n_symbols);
  std::vector<int> waiting(given.n_rules);
  for (Index r = 0; r < given.n_rules; ++r) {
    if (given.scores[r] == -kInfinity) continue;
    for (const Index child : {rule(r).left, rule(r).right})
      if (child >= 0) uses[child].push_back(r), ++waiting[r];
  }
  std::vector<bool> usable(given.n_rules), reached(n_symbols);
  std::vector<Index> agenda;
  const auto reach = [&](Index symbol) {
    if (!reached[symbol]) reached[symbol] = true, agenda.push_back(symbol);
  };
  for (Index k = 0; k < given.lexicon.size(); ++k)
    if (given.word_scores[k] > -kInfinity) reach(given.lexicon.label(k));
  for (std::size_t next = 0; next < agenda.size(); ++next)
    for (const Index r : uses[agenda[next]])
      if (--waiting[r] == 0) usable[r] = true, reach(rule(r).parent);
  return usable;
}

void Grammar::find_tags() {
  is_tag.assign(n_symbols, true);
  std::vector<std::vector<Index>> parents(n_symbols);
  std::vector<Index> agenda;
  const auto widen = [&](Index symbol) {
    if (is_tag[symbol]) is_tag[symbol] = false, agenda.push_back(symbol);
  };
  for (Index symbol = 0; symbol < n_symbols; ++symbol)
    for (const Index r : rules_of[symbol])
      rule(r).right < 0 ? parents[rule(r).left].push_back(symbol) : widen(symbol);
  for (std::size_t next = 0; next < agenda.size(); ++next)
    for (const Index parent : parents[agenda[next]]) widen(parent);
}

double Grammar::bytes(Index n) const {
  const double words = n + 8.0;  // with the padding of any CPU variant
  const double columns = given.n_labels + given.columns.n_phrases;
  return 8 * (words * words / 2 * (2.0 * n_symbols + n_pairs() + 3 * columns) +
              words * (2.0 * n_hooks() + n_pairs() + 16.0 * lefts.size()));
}

}  // namespace loglin
