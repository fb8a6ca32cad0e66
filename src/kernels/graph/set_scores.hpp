// BIC and BDeu, as differences of one function of sets of variables.
//
// With n the counts of the C joint states of a set, N their sum and a = equivalent sample size / C,
//
//   BIC:   F(set) = sum n log n - C log(N) / 2,
//   BDeu:  F(set) = sum lgamma(n + a) - lgamma(a),
//
// and a variable with its parents scores F(both) - F(parents). Equivalent graphs share their sets.
//
// One pass over the rows gives F of a set and of all its extensions by one variable. The rows are
// sorted into groups by their state of the set, and each group is counted for all other variables
// at once, from rows that have a bit for each state. Only groups that occur are visited, so no
// table is ever allocated.
#pragma once

#include <unordered_map>

#include "graph_records.hpp"
#include "support/threads.hpp"

namespace loglin {

using VariableSet = std::vector<std::int32_t>;  // in rising order

struct VariableSetHash {
  std::size_t operator()(const VariableSet& set) const {
    std::uint64_t hash = 0;
    for (const std::int32_t v : set) hash = (hash + v + 1) * 0x9e3779b97f4a7c15, hash ^= hash >> 32;
    return hash;
  }
};

inline VariableSet with(VariableSet set, std::int32_t v) {
  set.insert(std::lower_bound(set.begin(), set.end(), v), v);
  return set;
}

inline VariableSet without(VariableSet set, std::int32_t v) {
  set.erase(std::lower_bound(set.begin(), set.end(), v));
  return set;
}

class SetScores {
 public:
  SetScores(const Factors& variables, const Rows& rows, double equivalent_sample_size,
            Worker& worker);

  // Returns for each of some different sets n + 1 scores: those of the set with each variable that
  // it lacks, and last its own. They stay valid until the next call.
  std::vector<const double*> of(const std::vector<VariableSet>& sets, Threads threads,
                                Worker& worker);

  double cells(const VariableSet& set) const {
    double product = 1;
    for (const std::int32_t v : set) product *= sizes[v];
    return product;
  }

  // The passes over the rows so far.
  Index n_passes() const { return n_passes_; }

  const Index n;
  const std::vector<std::int32_t> sizes;
  double total_weight = 0;

 private:
  struct Workspace {
    Buffer<std::int32_t> order, other_order;  // the rows, by group and then by number
    Buffer<std::uint32_t> keys;
    std::vector<std::int32_t> ends, places;  // of each group in `order`; of each key
    std::vector<double> sums, counts;
  };

  template <class F>
  void with_column(Index v, F&& f) const;
  void group(const VariableSet& set, Workspace& work) const;
  void sort_by(const std::int32_t* variables, Index count, bool is_first, Workspace& work) const;
  void count_blocks(Index first, Index last, double n_cells, Workspace& work, double* out,
                    Worker& worker) const;
  Index run_length(const std::int32_t* rows, Index most) const;
  double count_variable(Index v, double n_cells, Workspace& work) const;
  double count_groups(double n_cells, Workspace& work) const;
  double score(std::vector<double>& counts, double n_cells) const;

  const Index n_rows_;
  const double sample_size_;
  double cell_penalty_ = 0;
  std::vector<double> weights_;         // rising
  std::vector<std::int32_t> run_ends_;  // for each row, the first with another weight
  // A variable has a column of one of these two kinds. The wide ones are in no block.
  std::vector<std::vector<std::uint8_t>> narrow_;
  std::vector<std::vector<std::int32_t>> wide_;
  std::vector<std::int32_t> wide_variables_;
  std::vector<std::vector<std::int32_t>> blocks_;  // the variable of each bit of a vector
  Buffer<std::uint8_t> bits_;          // row x block: a bit for each state of the narrow variables
  std::vector<double> terms_;          // n log n, if BIC's counts are small whole numbers
  std::vector<Workspace> workspaces_;  // of each thread
  std::unordered_map<VariableSet, std::vector<double>, VariableSetHash> cache_;
  Index n_passes_ = 0;
};

}  // namespace loglin
