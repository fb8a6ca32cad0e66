// Sentence pairs are processed in blocks of similar lengths. A pass by target word fills a block's
// cells with translation probabilities, each pair's model turns them into posteriors, and a second
// pass by target word adds those to the counts.
#include <optional>

#include "alignment/align.hpp"
#include "alignment/gibbs_decoder.hpp"
#include "alignment/hill_climbing.hpp"

namespace loglin {
namespace {

constexpr Index kBlockCells = 1 << 23;

// Returns the log-likelihood of some pairs, whose cells begin at `starts`.
double align_range(const AlignmentTask& task, const AlignmentOutputs& out,
                   const std::int32_t* first, const std::int32_t* last, double* block,
                   const Index* starts, double* counts, Worker& worker) {
  const bool hmm = task.model == AlignmentModel::kHmm;
  const bool counts_jumps = counts && task.counted == AlignmentModel::kHmm;
  // Repeated words let paths make the same jumps in another order. If rounding chose among those,
  // training would depend on the order of the pairs, and on how they are divided.
  const double tie = out.links || out.posteriors ? 1 : 1 - 1e-9;
  std::optional<JumpChain> chain;
  HillClimber search(task, worker);
  GibbsDecoder decoder(task, worker);
  std::vector<std::int32_t> spare(kLongestSentence);
  double likelihood = 0;
  for (const std::int32_t* s = first; s < last; ++s) {
    const Index I = task.text.source_length(*s), J = task.text.target_length(*s);
    if (!I || !J) continue;
    if (!chain || chain->length != I) {
      if (chain && counts_jumps) chain->add_counts(counts);
      chain.emplace(task, I, worker);
    }
    double* cells = block + starts[*s];
    std::int32_t* links = out.links ? out.links + task.text.target_starts[*s] : spare.data();
    if (!hmm || out.links || (counts && !counts_jumps)) chain->best(cells, J, tie, links);
    if (task.model == AlignmentModel::kGibbs) {
      decoder.run(*s, cells, links);
    } else if (hmm && (!counts || counts_jumps)) {
      if (!out.links) likelihood += chain->infer(cells, J, counts || out.posteriors);
    } else {  // from the HMM, Model 3 is counted on the best links alone
      search.start(*s, cells, links);
      if (!hmm) likelihood += search.hill_climb();
      search.finish(cells, counts);
    }
  }
  if (chain && counts_jumps) chain->add_counts(counts);
  return likelihood;
}

}  // namespace

double align_pairs(const AlignmentTask& task, const AlignmentOutputs& out, Threads threads) {
  const Bitext& text = task.text;
  const std::vector<std::int32_t> order = pairs_by_shape(text);
  std::vector<Index> starts = cell_starts(text);
  threads = threads.for_work(200.0 * starts.back());
  const bool hmm = task.model == AlignmentModel::kHmm;
  Buffer<double> buffer;
  double likelihood = 0;
  for (Index first = 0, last; first < text.size; first = last) {
    std::vector<Index> work{0};
    Index size = 0;
    for (last = first; last < text.size && size < kBlockCells; ++last) {
      const Index s = order[last];
      if (!out.posteriors) starts[s] = size;
      size += text.n_cells(s);
      work.push_back(work.back() + text.n_cells(s) * (hmm ? 1 : text.source_length(s) + 20));
    }
    double* block = out.posteriors ? out.posteriors : buffer.reserve(size);
    const Occurrences occurrences(text, &order[first], last - first);
    const auto by_word = [&](double* counts, auto&& f) {
      const auto row = [&](const Occurrence& at) {
        return block + starts[at.pair] + at.j * (at.source_length + 1);
      };
      parallel(threads, [&](Worker& worker) {
        for_rows(text, task.t, occurrences, counts, worker, [&](Index word, Cell* cells) {
          const auto visit = [&](Occurrence at, const std::int32_t* source) {
            double* values = row(at);
            f(cells[0], values[0]);
            for (Index i = 0; i < at.source_length; ++i) f(cells[source[i]], values[i + 1]);
          };
          occurrences.for_each(word, worker, visit, [&](const Occurrence& at) {
            for (Index i = 0; i < 32; i += 8) __builtin_prefetch(row(at) + i);
          });
        });
      });
    };
    by_word(nullptr, [](Cell cell, double& value) { value = std::max(cell.probability, 1e-60); });
    likelihood += parallel_sums(
        threads, task.n_parameters, out.parameter_counts, [&](Worker& worker, double* counts) {
          const auto [from, to] = worker.share(work.data(), last - first);
          return align_range(task, out, &order[first] + from, &order[first] + to, block,
                             starts.data(), counts, worker);
        });
    if (out.translation_counts)
      by_word(out.translation_counts,
              [](Cell& cell, double value) { cell.count += std::max(value, 0.0); });
  }
  return likelihood;
}

}  // namespace loglin
