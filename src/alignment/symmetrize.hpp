// Merges the links of the two directions (Koehn, Och and Marcu, 2003).
#pragma once

#include "alignment_records.hpp"

namespace loglin {

enum class Symmetrization { kGrowDiagFinalAnd, kIntersection, kUnion, kForward, kReverse };

using Link = std::pair<std::int32_t, std::int32_t>;  // source and target position, from 0

// `forward` has a link for each of J target words, and `reverse` for each of I source words.
inline std::vector<Link> symmetrize(const std::int32_t* forward, Index J,
                                    const std::int32_t* reverse, Index I, Symmetrization method) {
  std::vector<Link> chosen, others;
  for (std::int32_t j = 0; j < J && method != Symmetrization::kReverse; ++j) {
    const std::int32_t i = forward[j] - 1;
    if (i >= 0 && i < I) (reverse[i] == j + 1 ? chosen : others).push_back({i, j});
  }
  std::sort(others.begin(), others.end());
  for (std::int32_t i = 0; i < I && method != Symmetrization::kForward; ++i) {
    const std::int32_t j = reverse[i] - 1;
    if (j >= 0 && j < J && (forward[j] != i + 1 || method == Symmetrization::kReverse))
      others.push_back({i, j});
  }
  if (method == Symmetrization::kGrowDiagFinalAnd) {
    std::vector<bool> has_source(I), has_target(J), by_target(J), by_source(I);
    const auto mark = [&](Link link) {
      const auto [i, j] = link;
      has_source[i] = has_target[j] = true;
      (forward[j] == i + 1 ? by_target[j] : by_source[i]) = true;
    };
    const auto holds = [&](Index i, Index j) {
      if (i < 0 || j < 0 || i >= I || j >= J) return false;
      return (forward[j] == i + 1 && by_target[j]) || (reverse[i] == j + 1 && by_source[i]);
    };
    std::for_each(chosen.begin(), chosen.end(), mark);
    std::vector<Link> candidates = others;
    std::sort(candidates.begin(), candidates.end());
    // Grow: a link beside a chosen one joins if either of its words has none.
    for (std::size_t before = 0; before < chosen.size();) {
      before = chosen.size();
      for (const auto& [i, j] : candidates) {
        bool beside = false;
        for (int k = 0; k < 9 && !(has_source[i] && has_target[j]); ++k)
          beside |= holds(i + k / 3 - 1, j + k % 3 - 1);
        if (beside) chosen.push_back({i, j}), mark({i, j});
      }
    }
    // Final-and: any other joins if both of its words have none.
    for (const Link& link : others)
      if (!has_source[link.first] && !has_target[link.second]) chosen.push_back(link), mark(link);
  } else if (method != Symmetrization::kIntersection) {
    chosen.insert(chosen.end(), others.begin(), others.end());
  }
  std::sort(chosen.begin(), chosen.end());
  return chosen;
}

}  // namespace loglin
