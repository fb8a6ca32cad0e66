#include "problems/second_order_runner.hpp"

#include "kernels/candidates.hpp"
#include "problems/label_contexts.hpp"

namespace loglin {
namespace {

// Prunes and scores one chain at a time, and writes what is wanted of it. It serves one thread.
class Predictor {
 public:
  Predictor(const SecondOrderModel& model, const LinearChains& in, const ChainOutputs& out,
            Worker& worker)
      : model_(model),
        in_(in),
        out_(out),
        n_(in.n_labels),
        wants_counts_(out.marginals || out.edge_marginals || out.transition_counts),
        wants_log_z_(!out.best || wants_counts_ || out.entropy || out.span_probabilities ||
                     out.samples || out.given_log_z || out.top_paths),
        trellis_(n_),
        lattice_(trellis_, worker) {
    if (model.pruner.scorer) selector_.emplace(model.pruner, model.weights[0], n_, false, worker);
  }

  void run(Index i) {
    const Index first = in_.starts[i], length = in_.starts[i + 1] - first;
    if (!length) return write_empty_chain(out_, i);
    const double* scores = load_scores(first, length);
    std::int32_t* path = path_.reserve(length);
    double& log_z = out_.log_z[i];
    if (out_.best) {
      log_z = lattice_.best(scores, path);
      write_labels(path, out_.best + first);
    }
    if (out_.marginals) std::fill_n(out_.marginals + first * n_, length * n_, 0.0);
    if (out_.edge_marginals)
      std::fill_n(out_.edge_marginals + first * n_ * n_, length * n_ * n_, 0.0);
    if (!wants_log_z_ || (log_z = lattice_.forward(scores)) == -kInfinity) return;
    if (wants_counts_) write_counts(first);
    if (out_.entropy) out_.entropy[i] = lattice_.entropy();
    if (out_.span_probabilities)
      lattice_.spans(out_.best + first, out_.span_types, out_.span_continues,
                     out_.span_probabilities + first);
    Random random(out_.seed, i);
    for (Index k = 0; out_.samples && k < out_.n_samples; ++k) {
      lattice_.sample(random, path);
      write_labels(path, out_.samples + first * out_.n_samples + k * length);
    }
    if (out_.top_paths) {
      std::vector<std::int32_t>& paths = out_.top_paths[i];
      lattice_.top(scores, out_.k, paths);
      for (std::size_t at = 0; at < paths.size(); at += length) {
        out_.top_scores[i].push_back(trellis_.score_of(&paths[at], scores) - log_z);
        write_labels(&paths[at], &paths[at]);
      }
    }
    if (out_.given_log_z) {
      trellis_.restrict(out_.given, first, scores_.data());
      out_.given_log_z[i] = lattice_.forward(scores);
    }
  }

 private:
  const double* load_scores(Index first, Index length) {
    Candidates candidates{};
    if (selector_) {
      lists_.offsets.resize(1), lists_.labels.clear(), lists_.scores.clear();
      selector_->select(in_.labels.corpus, first, length, in_.allowed, out_.given, lists_);
      candidates = {lists_.offsets.data(), lists_.labels.data(), lists_.scores.data()};
    }
    trellis_.lay_out(candidates, 0, length, in_.edges.is_given());
    double* scores = scores_.assign(trellis_.size, 0.0);
    for (Index t = 0, r = first; t < length; ++t, ++r) {
      const Trellis::Step& step = trellis_.steps[t];
      double* nodes = scores + step.nodes;
      if (const Scorer* scorer = in_.labels.scorer; scorer && (step.n_j > 1 || wants_log_z_))
        scorer->score_labels(in_.labels.corpus, r, step.labels_j, step.n_j, nodes, row_);
      for (Index j = 0; in_.labels.scores && j < step.n_j; ++j)
        nodes[j] += in_.labels.scores[r * n_ + step.labels_j[j]];
      if (!in_.edges.scorer || t == 0) continue;
      in_.edges.scorer->score(in_.edges.corpus, r, 1, row_.reserve(padded(n_ * n_)));
      for_edges(trellis_, t, [&](Index cell, Index column) { scores[cell] += row_[column]; });
    }
    add_scaled(1, lists_.scores.data(), lists_.scores.size(), scores);
    for_weights([&](Index cell, int block, Index k)
                    LOGLIN_LAMBDA { scores[cell] += model_.weights[block][k]; });
    for (Index k = 0; model_.temperature != 1 && k < trellis_.size; ++k)
      scores[k] /= model_.temperature;
    if (in_.allowed.codes) trellis_.restrict(in_.allowed, first, scores);
    return scores;
  }

  // Calls f(cell, block, position in the block) for each weight of each pair and triple.
  template <class F>
  LOGLIN_INLINE void for_weights(F&& f) const {
    for_context_weights(trellis_, model_.contexts, !wants_log_z_,
                        [&](Index cell, ContextBlock block, Index row, Index column) LOGLIN_LAMBDA {
                          const bool of_parts = block == ContextBlock::kPartTransitions;
                          const Index width = of_parts ? model_.contexts.parts.n_labels : n_;
                          f(cell, static_cast<int>(block), row * width + column);
                        });
  }

  void write_counts(Index first) {
    double* counts = counts_.assign(trellis_.size, 0.0);
    lattice_.add_counts(1, counts);
    for (Index t = 0; out_.marginals && t < trellis_.length(); ++t) {
      const Trellis::Step& step = trellis_.steps[t];
      for (Index j = 0; j < step.n_j; ++j)
        out_.marginals[(first + t) * n_ + step.labels_j[j]] = counts[step.nodes + j];
    }
    for (Index t = 1; out_.edge_marginals && t < trellis_.length(); ++t) {
      double* row = out_.edge_marginals + (first + t) * n_ * n_;
      for_edges(trellis_, t, [&](Index cell, Index column) { row[column] = counts[cell]; });
    }
    if (!out_.transition_counts) return;
    double* const totals[4] = {out_.transition_counts, out_.trigram_counts};
    for_weights([&](Index cell, int block, Index k) {
      if (totals[block]) totals[block][k] += counts[cell];
    });
  }

  void write_labels(const std::int32_t* path, std::int32_t* labels) const {
    for (Index t = 0; t < trellis_.length(); ++t) labels[t] = trellis_.steps[t].labels_j[path[t]];
  }

  const SecondOrderModel& model_;
  const LinearChains& in_;
  const ChainOutputs& out_;
  const Index n_;
  const bool wants_counts_, wants_log_z_;
  std::optional<CandidateSelector> selector_;
  CandidateLists lists_;
  Trellis trellis_;
  SecondOrderLattice lattice_;
  Buffer<double> scores_, counts_, row_;
  Buffer<std::int32_t> path_;
};

class Runner final : public ChainRunner {
 public:
  explicit Runner(const SecondOrderModel& model) : model_(model) {}

  void run(const LinearChains& in, const ChainOutputs& out, Threads threads) override {
    const double n = static_cast<double>(in.n_labels);
    const double per_position = model_.pruner.scorer ? 30 * n + 2000 : n * n * n + 400;
    threads = threads.for_work(in.starts[in.n_sequences] * (per_position + 50 * out.n_samples));
    if (out.transition_counts) {
      threads.count = 1;  // so that the sums do not depend on the thread count
      std::fill_n(out.transition_counts, (in.n_labels + 2) * in.n_labels, 0.0);
      if (out.trigram_counts) std::fill_n(out.trigram_counts, model_.contexts.trigrams.size(), 0.0);
    }
    parallel(threads, [&](Worker& worker) {
      Predictor predictor(model_, in, out, worker);
      for (auto [i, last] = worker.share(in.starts, in.n_sequences); i < last; ++i)
        predictor.run(i);
    });
  }

 private:
  const SecondOrderModel model_;
};

}  // namespace

ChainRunner* new_second_order_runner(const SecondOrderModel& model) { return new Runner(model); }

}  // namespace loglin
