// The weights that a second-order chain gives to its pairs and triples of labels.
//
// A pair has its transition's weight and, where labels have parts, one for each pair of their
// parts. A triple has a weight for its labels, and one for their first parts.
#pragma once

#include "kernels/second_order.hpp"
#include "support/simd.hpp"

namespace loglin {

enum class ContextBlock { kTransitions, kTrigrams, kPartTransitions, kPartTrigrams };

// Calls f(cell, weight) for each triple of a step that `index` lists under these codes of its
// labels.
template <class Code, class F>
LOGLIN_INLINE void for_trigrams(const Trellis::Step& step, const FeatureIndex& index, Code&& code,
                                F&& f) {
  for (Index h = 0, cell = step.triples; h < step.n_h; ++h) {
    const Index rows = code(step.labels_h[h]) * index.n_labels;
    for (Index i = 0; i < step.n_i; ++i, cell += step.n_j) {
      const Index row = rows + code(step.labels_i[i]);
      const Index first = index.offsets[row], n = index.offsets[row + 1] - first;
      const std::int32_t* listed = index.labels + first;
      for (Index j = 0; n && j < step.n_j; ++j) {
        const Index wanted = code(step.labels_j[j]);
        Index at = wanted;  // as in a row that lists every label
        if (at >= n || listed[at] != wanted) {
          at = 0;
          for (Index left = n; left > 1; left -= left / 2)
            at += listed[at + left / 2] <= wanted ? left / 2 : 0;
        }
        if (listed[at] == wanted) f(cell + j, first + at);
      }
    }
  }
}

// Calls f(cell, block, row, column) for each weight of each pair and triple of a trellis. The
// blocks of trigrams have one row. With `skips_certain`, it leaves out those that every path has.
template <class F>
LOGLIN_INLINE void for_context_weights(const Trellis& trellis, const LabelContexts& contexts,
                                       bool skips_certain, F&& f) {
  const Index n = trellis.n_labels, length = trellis.length();
  const FeatureIndex& parts = contexts.parts;
  for (Index t = 0; t <= length; ++t) {
    const Trellis::Step& step = trellis.steps[t];
    const Index n_pairs = step.n_i * step.n_j;
    if (skips_certain && step.n_h * n_pairs == 1) continue;
    const bool has_pairs = !step.repeats_pairs && !(skips_certain && n_pairs == 1);
    for (Index i = 0, cell = step.pairs; has_pairs && i < step.n_i; ++i) {
      const Index from = step.labels_i[i];
      for (Index j = 0; j < step.n_j; ++j, ++cell) {
        const Index to = step.labels_j[j];
        f(cell, ContextBlock::kTransitions, to < n ? from : n + 1, to < n ? to : from);
        if (!parts.offsets || from == n || to == n) continue;
        for (Index p = parts.offsets[from]; p < parts.offsets[from + 1]; ++p)
          for (Index q = parts.offsets[to]; q < parts.offsets[to + 1]; ++q)
            f(cell, ContextBlock::kPartTransitions, parts.labels[p], parts.labels[q]);
      }
    }
    if (t == 0 || step.repeats_triples) continue;
    for_trigrams(
        step, contexts.trigrams, [](Index label) { return label; },
        [&](Index cell, Index k) LOGLIN_LAMBDA { f(cell, ContextBlock::kTrigrams, 0, k); });
    if (!parts.offsets) continue;
    for_trigrams(
        step, contexts.part_trigrams, [&](Index label) { return contexts.first_parts[label]; },
        [&](Index cell, Index k) LOGLIN_LAMBDA { f(cell, ContextBlock::kPartTrigrams, 0, k); });
  }
}

// Calls f(cell, column) for each pair of the step into a position, where a row of edge scores has
// the column.
template <class F>
LOGLIN_INLINE void for_edges(const Trellis& trellis, Index t, F&& f) {
  const Trellis::Step& step = trellis.steps[t];
  for (Index i = 0, cell = step.pairs; i < step.n_i; ++i)
    for (Index j = 0; j < step.n_j; ++j)
      f(cell++, step.labels_i[i] * trellis.n_labels + step.labels_j[j]);
}

}  // namespace loglin
