// A junction tree over some of a graph's variables, with the others fixed at their states.
//
// There is a clique for each variable, in the order of elimination. It adds up its inputs, which
// are factors and earlier cliques' messages, and sums its variable out into its own message. That
// variable changes slowest, so the sum is over whole slabs. A table grows one variable at a time,
// and takes each input as soon as it has all its variables: so many small inputs cost about two
// passes in all.
#pragma once

#include "graph_records.hpp"
#include "kernels/graph/min_fill.hpp"

namespace loglin {

// A variable of a table, and the distance between the cells of its successive states.
struct Term {
  std::int32_t variable;
  Index stride;
};

// A factor, or an earlier clique's message, as one clique reads it.
struct Input {
  bool is_message;
  Index first;              // its first cell, among the tables or among the messages
  Index stride;             // of the variable that the clique eliminates
  std::vector<Term> terms;  // its other variables; the first `n_fixed` are not in the tree
  Index n_fixed, size;      // `size` is that of the growing table when it is added
  std::vector<std::int32_t> outer, inner;  // each cell of that table reads outer + inner

  // Calls f(cell of the growing table, cell of the input).
  template <class F>
  void for_cells(F&& f) const {
    Index cell = 0;
    for (const Index base : outer)
      for (const Index offset : inner) f(cell++, base + offset);
  }
};

struct Clique {
  std::int32_t variable;
  Index n_states, message, message_size;
  bool is_root;  // no clique takes its message. Others can have a message of size 1 too
  std::vector<Input> inputs;

  // Fills a table: add(input) must add that input to its first input.size cells.
  template <class T, class Add>
  void build(T* table, Add&& add) const {
    Index size = 1;
    const auto grow = [&](Index to) {
      const Index times = to / size;
      for (Index k = size - 1; times > 1 && k >= 0; --k)
        std::fill_n(table + k * times, times, T(table[k]));
      size = to;
    };
    table[0] = T{};
    for (const Input& input : inputs) grow(input.size), add(input);
    grow(n_states * message_size);
  }
};

class JunctionTree {
 public:
  // Covers `variables` and the factors in `factor_ids`. `positions` is a workspace with an entry
  // for each variable of the graph, which must be all -1 and is left so.
  JunctionTree(const Factors& factors, const std::vector<std::int32_t>& variables,
               const std::vector<Index>& factor_ids, double budget,
               std::vector<std::int32_t>& positions, Worker& worker);

  bool fits;  // within `budget` numbers; otherwise the tree is empty
  std::vector<Clique> cliques;
  std::vector<Index> constants;       // the factors that have none of the variables
  Index n_messages = 0, largest = 1;  // in cells
};

}  // namespace loglin
