#include "kernels/chain_batch.hpp"

#include <optional>

#include "kernels/chain_local.hpp"
#include "kernels/chain_posterior.hpp"
#include "kernels/lockstep.hpp"
#include "kernels/viterbi.hpp"

namespace loglin {
namespace {

bool wants_sums(const ChainOutputs& out) {
  return !out.best || out.entropy || out.marginals || out.transition_counts || out.given_log_z ||
         out.span_probabilities || out.samples || out.top_paths;
}

// One thread's workspace.
class Runner {
 public:
  Runner(const LinearChains& in, const ChainOutputs& out, const Transitions& transitions,
         Worker& worker)
      : in_(in),
        out_(out),
        m_(transitions),
        lattice_(m_, worker),
        posterior_(lattice_),
        viterbi_(m_, worker),
        local_(m_, worker) {}

  void run(Index first, Index last, TransitionCounts* counts) {
    const bool sums_alone = !out_.best && !out_.entropy && !out_.samples && !out_.top_paths &&
                            in_.normalization != Normalization::kLocal;
    for (Index end; first < last; first = end) {
      end = end_of_batch(in_.starts, first, last);
      if (sums_alone && run_together(first, end, counts)) continue;
      // Scorers are faster on many rows at once.
      const bool apart = in_.normalization == Normalization::kLocal;
      const Index row = in_.starts[first];
      double* scores = apart ? nullptr : load_scores(row, in_.starts[end] - row);
      for (Index i = first; i < end; ++i) {
        const Index start = in_.starts[i];
        run(i,
            apart ? load_scores(start, in_.starts[i + 1] - start)
                  : scores + (start - row) * m_.stride,
            counts);
      }
    }
  }

 private:
  bool run_together(Index first, Index last, TransitionCounts* counts) {
    const Index* starts = in_.starts;
    if (last - first < 3 || starts[first] == starts[first + 1]) return false;
    if (!lockstep_)
      lockstep_.emplace(m_.n_labels, lattice_.worker).set(m_.scores(), m_.factors(), m_.stride);
    if (!lockstep_->plan(starts + first, last - first)) return false;
    const Index n_rows = starts[last] - starts[first];
    // Given rows that need no padding and no change are read where they lie.
    const bool ready = in_.scores && !in_.scorer && !in_.allowed.codes && !out_.given_log_z &&
                       m_.stride == m_.n_labels;
    double* scores = ready ? nullptr : load_scores(starts[first], n_rows);
    if (!lockstep_->forward(ready ? in_.scores + starts[first] * m_.stride : scores,
                            out_.log_z + first))
      return false;
    for (Index i = first; i < last; ++i) out_.log_z[i] += m_.shifts(starts[i + 1] - starts[i]);
    if (out_.marginals || counts) {
      const std::vector<double> ones(last - first, 1.0);
      double* marginals = marginals_.reserve((n_rows + 2) * m_.stride);
      if (const double* own = lockstep_->backward(ones.data(), marginals, counts)) counts->add(own);
      write_marginals(starts[first], n_rows);
    }
    for (Index i = first; out_.given_log_z && i < last; ++i)
      out_.given_log_z[i] = given_log_z(scores + (starts[i] - starts[first]) * m_.stride, starts[i],
                                        starts[i + 1] - starts[i]);
    return true;
  }

  void write_marginals(Index first, Index n_rows) {
    for (Index t = 0; out_.marginals && t < n_rows; ++t)
      std::copy_n(&marginals_[t * m_.stride], m_.n_labels,
                  out_.marginals + (first + t) * m_.n_labels);
  }

  void run(Index sequence, double* scores, TransitionCounts* counts) {
    const Index first = in_.starts[sequence], length = in_.starts[sequence + 1] - first;
    if (length == 0) return run_empty(sequence);
    double& log_z = out_.log_z[sequence];
    if (out_.best) log_z = viterbi_.best(scores, length, out_.best + first);
    if (!wants_sums(out_)) return;
    log_z = lattice_.forward(scores, length);
    if (log_z == -kInfinity) return;
    if (out_.entropy) out_.entropy[sequence] = posterior_.entropy();
    if (out_.span_probabilities)
      posterior_.spans(out_.best + first, out_.span_types, out_.span_continues,
                       out_.span_probabilities + first);
    if (out_.samples) {
      Random random(out_.seed, sequence);
      for (Index k = 0; k < out_.n_samples; ++k)
        posterior_.sample(random, out_.samples + first * out_.n_samples + k * length);
    }
    if (out_.marginals || counts) {
      lattice_.backward(1, marginals_.reserve(length * m_.stride), counts);
      write_marginals(first, length);
    }
    if (out_.top_paths) {
      std::vector<std::int32_t>& paths = out_.top_paths[sequence];
      viterbi_.top(scores, length, out_.k, paths);
      for (std::size_t at = 0; at < paths.size(); at += length)
        out_.top_scores[sequence].push_back(m_.path_score(scores, &paths[at], length) - log_z);
    }
    if (out_.given_log_z) out_.given_log_z[sequence] = given_log_z(scores, first, length);
  }

  // The one path of no labels has score 0.
  void run_empty(Index sequence) {
    for (double* values : {out_.log_z, out_.entropy, out_.given_log_z})
      if (values) values[sequence] = 0;
    if (out_.top_paths) out_.top_scores[sequence].push_back(0);
  }

  double* load_scores(Index first, Index length) {
    const Index n = m_.n_labels, stride = m_.stride;
    double* scores =
        in_.scorer ? scores_.reserve(length * stride) : scores_.assign(length * stride, 0.0);
    if (in_.scorer && length) in_.scorer->score(in_.corpus, first, length, scores);
    for (Index t = 0; in_.scores && t < length; ++t)
      add_scaled(1, in_.scores + (first + t) * n, n, scores + t * stride);
    if (in_.normalization == Normalization::kLocal && length) local_.normalize(scores, length);
    for (Index t = 0; in_.allowed.codes && t < length; ++t)
      in_.allowed.restrict(first + t, n, scores + t * stride);
    return scores;
  }

  double given_log_z(double* scores, Index first, Index length) {
    const std::int32_t* codes = out_.given.codes + first;
    if (*std::min_element(codes, codes + length) >= 0) return m_.path_score(scores, codes, length);
    for (Index t = 0; t < length; ++t)
      out_.given.restrict(first + t, m_.n_labels, scores + t * m_.stride);
    return lattice_.forward(scores, length);
  }

  const LinearChains& in_;
  const ChainOutputs& out_;
  const Transitions& m_;
  Lattice lattice_;
  std::optional<Lockstep<double>> lockstep_;
  Posterior posterior_;
  Viterbi viterbi_;
  LocalChain local_;
  Buffer<double> scores_, marginals_;  // length x stride
};

class ViterbiDecoder : public ChainDecoder {
 public:
  ViterbiDecoder(const double* block, Index n_labels, Threads threads)
      : worker_(0, threads, stop_), transitions_(n_labels), viterbi_(transitions_, worker_) {
    transitions_.set(block, n_labels);
    transitions_.prepare_search();
  }

  void best(const Scorer& scorer, const Corpus& corpus, std::int32_t* path) override {
    double* scores = scores_.reserve(corpus.n_rows * transitions_.stride);
    scorer.score(corpus, 0, corpus.n_rows, scores);
    stop_.store(false, std::memory_order_relaxed);  // an earlier call may have been interrupted
    viterbi_.best(scores, corpus.n_rows, path);
  }

 private:
  std::atomic<bool> stop_{false};
  Worker worker_;
  Transitions transitions_;
  Viterbi viterbi_;
  Buffer<double> scores_;  // length x stride
};

}  // namespace

ChainDecoder* new_chain_decoder(const double* transitions, Index n_labels, Threads threads) {
  return new ViterbiDecoder(transitions, n_labels, threads);
}

void run_chains(const LinearChains& in, const ChainOutputs& out, Threads threads) {
  Transitions transitions(in.n_labels);
  transitions.set(in.transitions, in.n_labels);
  if (wants_sums(out) || in.normalization == Normalization::kLocal) transitions.prepare_sums();
  if (out.best || out.top_paths) transitions.prepare_search();

  // The pieces depend on the data alone, so the summed counts do not depend on the thread count.
  const Index n_positions = in.starts[in.n_sequences], size = transitions.block_size;
  const double work = static_cast<double>(n_positions) * (size + 400 + 50 * out.n_samples);
  Index n_pieces = std::min<Index>(Threads{256, nullptr}.for_work(work).count, in.n_sequences);
  // Chains in lockstep need company.
  if (!out.best)
    n_pieces = std::min(n_pieces, std::max<Index>(in.n_sequences / 96, work > 1e7 ? 8 : 1));
  if (out.transition_counts) n_pieces = std::min(n_pieces, 1 + (Index{1} << 23) / size);
  threads.count = static_cast<int>(std::clamp<Index>(n_pieces, 1, threads.count));
  std::vector<std::optional<TransitionCounts>> counts(n_pieces);
  std::atomic<Index> next{0};
  parallel(threads, [&](Worker& worker) {
    Runner runner(in, out, transitions, worker);
    for (Index piece; (piece = next++) < n_pieces;) {
      TransitionCounts* sums =
          out.transition_counts ? &counts[piece].emplace(transitions) : nullptr;
      runner.run(Worker::cut(in.starts, in.n_sequences, piece, n_pieces),
                 Worker::cut(in.starts, in.n_sequences, piece + 1, n_pieces), sums);
    }
  });
  if (!out.transition_counts) return;
  std::fill_n(out.transition_counts, (in.n_labels + 2) * in.n_labels, 0.0);
  for (auto& piece : counts) {
    const double* block = piece->finish();
    for (Index i = 0; i < in.n_labels + 2; ++i)
      add_scaled(1, block + i * transitions.stride, in.n_labels,
                 out.transition_counts + i * in.n_labels);
  }
}

}  // namespace loglin
