// p(target | source) = product over j of  sum over i of  a(i | j, I, J) t(f_j | e_i)
//
// a is uniform in Model 1, a table in Model 2 (Brown et al., 1993), or a prior that decays away
// from the diagonal.
#include "alignment/align.hpp"
#include "alignment/diagonal.hpp"
#include "alignment/occurrences.hpp"
#include "kernels/sparse.hpp"
#include "support/vector_math.hpp"

namespace loglin {

double align_words(const AlignmentTask& task, const AlignmentOutputs& out, Threads threads) {
  const Bitext& text = task.text;
  const Occurrences occurrences(text, pairs_by_shape(text).data(), text.size);
  const std::vector<Index> starts = out.posteriors ? cell_starts(text) : std::vector<Index>();
  threads = threads.for_work(8.0 * occurrences.work.back());
  double* parameter_counts = task.model == AlignmentModel::kIbm2 ? out.parameter_counts : nullptr;
  return parallel_sums(
      threads, task.n_parameters, parameter_counts, [&](Worker& worker, double* counts) {
        Diagonal diagonal(task.tension);
        Buffer<double> buffer(2 * kLongestSentence + 2, 1.0);
        double *p = buffer.data(), *ones = p + kLongestSentence + 1;
        LogProduct total;
        const auto visit = [&](Cell* cells, Occurrence at, const std::int32_t* source) {
          const Index I = at.source_length;
          const bool tabled = task.model == AlignmentModel::kIbm2 && task.positions[at.pair] >= 0;
          const Index table = tabled ? task.positions[at.pair] + at.j * (I + 1) : -1;
          // The prior is `scale` times these.
          const double* prior = tabled ? task.parameters + table : p;
          double scale = 1;
          if (task.model == AlignmentModel::kIbm1) {
            prior = ones, scale = 1.0 / (I + 1);
          } else if (!tabled) {
            scale =
                (1 - task.null_probability) / diagonal.weights(I, at.j, at.target_length, p + 1);
            p[0] = task.null_probability / scale;
          }
          p[0] = prior[0] * cells[0].probability;
          for (Index i = 0; i < I; ++i) p[i + 1] = prior[i + 1] * cells[source[i]].probability;
          const double sum = std::max(dot(p, ones, I + 1), 1e-100), share = 1 / sum;
          total.times(std::max(sum * scale, 1e-140));
          if (out.translation_counts) {
            cells[0].count += share * p[0];
            add_each(
                I, [&](Index i) { return &cells[source[i]].count; },
                [&](Index i) { return share * p[i + 1]; });
          }
          if (counts && tabled) add_scaled(share, p, I + 1, counts + table);
          if (out.links) out.links[at.target + at.j] = std::max_element(p, p + I + 1) - p;
          if (out.posteriors)
            add_scaled(share, p, I + 1, out.posteriors + starts[at.pair] + at.j * (I + 1));
        };
        for_rows(text, task.t, occurrences, out.translation_counts, worker,
                 [&](Index word, Cell* cells) {
                   occurrences.for_each(word, worker,
                                        [&](Occurrence at, const std::int32_t* source) {
                                          visit(cells, at, source);
                                        });
                 });
        return total.value();
      });
}

double run_alignment(const AlignmentTask& task, const AlignmentOutputs& out, Threads threads) {
  return (task.model < AlignmentModel::kHmm ? align_words : align_pairs)(task, out, threads);
}

}  // namespace loglin
