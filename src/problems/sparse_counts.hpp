// Counts of the few cells of a large shared block that one example has any mass on.
#pragma once

#include <cmath>

#include "support/basics.hpp"

namespace loglin {

struct SparseCounts {
  struct Entry {
    std::int32_t cell;
    float count;
  };

  std::vector<Entry> entries;  // by rising cell, with no repeats

  // Sorts entries that were appended in any order, and adds up the repeats.
  void consolidate() {
    std::sort(entries.begin(), entries.end(), [](Entry a, Entry b) { return a.cell < b.cell; });
    std::size_t n = 0;
    for (const Entry entry : entries) {
      if (n && entries[n - 1].cell == entry.cell) {
        entries[n - 1].count += entry.count;
      } else {
        entries[n++] = entry;
      }
    }
    entries.resize(n);
  }

  // this = a + scale * b
  void assign_sum(const SparseCounts& a, float scale, const SparseCounts& b) {
    entries.clear();
    auto next = a.entries.begin();
    for (const auto [cell, count] : b.entries) {
      while (next != a.entries.end() && next->cell < cell) entries.push_back(*next++);
      const bool is_in_both = next != a.entries.end() && next->cell == cell;
      entries.push_back({cell, (is_in_both ? next++->count : 0) + scale * count});
    }
    entries.insert(entries.end(), next, a.entries.end());
  }

  void drop_below(float least) {
    const auto is_small = [least](Entry entry) { return std::fabs(entry.count) < least; };
    entries.erase(std::remove_if(entries.begin(), entries.end(), is_small), entries.end());
  }

  double squared_norm() const {
    double sum = 0;
    for (const Entry entry : entries) sum += entry.count * entry.count;
    return sum;
  }
};

}  // namespace loglin
