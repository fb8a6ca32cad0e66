// The search for the structure of a Bayesian network.
#pragma once

#include "graph_records.hpp"
#include "support/threads.hpp"

namespace loglin {

// A graph is a matrix of flags, with a row for each child and a column for each parent.
struct SearchSettings {
  double equivalent_sample_size;  // of BDeu; 0 means BIC
  Index max_parents;
  double max_cells;  // of one table, unless its required parents alone need more
  const std::uint8_t *required, *forbidden;
};

// It keeps a copy of the rows, which must be complete. Its results do not depend on the threads.
class StructureSearch {
 public:
  virtual ~StructureSearch() = default;

  // Returns the score of any graph.
  virtual double score(const std::uint8_t* graph, Threads threads) = 0;

  // Begins again from a graph that obeys the settings, and keeps the best so far.
  virtual void start(const std::uint8_t* graph, std::uint64_t seed, Threads threads) = 0;

  // Searches for one round after `start`. Returns whether another is worth its time.
  virtual bool improve(Threads threads) = 0;

  // Writes the best graph so far, and returns its score.
  virtual double best(std::uint8_t* graph) const = 0;

  // Whether that graph is known to be the best of all.
  virtual bool is_exact() const = 0;
};

// Of `variables`, only the sizes are read.
StructureSearch* new_structure_search(const Factors& variables, const Rows& rows,
                                      const SearchSettings& settings, Threads threads);

}  // namespace loglin
