#include "kernels/chain_batch.hpp"

#include "kernels/chain_driver.hpp"
#include "kernels/chain_posterior.hpp"

namespace loglin {
namespace {

bool wants_marginals(const ChainOutputs& out) {
  return out.marginals || out.edge_marginals || out.transition_counts;
}

bool wants_posterior(const ChainOutputs& out) {
  return out.entropy || out.span_probabilities || out.samples;
}

bool wants_log_z(const ChainOutputs& out) {
  return !out.best || wants_marginals(out) || wants_posterior(out) || out.given_log_z ||
         out.top_paths;
}

struct Tempering {
  double temperature;
  Transitions untempered;
};

// Scores chains batch by batch, and writes what is wanted of each. It serves one thread.
class Predictor {
 public:
  Predictor(const LinearChains& in, const ChainOutputs& out, const Transitions& transitions,
            const Tempering* tempering, Worker& worker)
      : in_(in), out_(out), n_(in.n_labels), driver_(transitions, worker), tempering_(tempering) {
    if (tempering) untempered_.emplace(tempering->untempered, worker);
  }

  // Writes the summed transition counts to `counts`, unless that is null.
  void run(Index piece, Index n_pieces, double* counts) {
    const Index last = Worker::cut(in_.starts, in_.n_sequences, piece + 1, n_pieces);
    Index first = Worker::cut(in_.starts, in_.n_sequences, piece, n_pieces);
    for (Index end; first < last; first = end) {
      // A matrix for each position would soon outgrow the cache.
      end = in_.edges.is_given() ? first + 1 : end_of_batch(in_.starts, first, last);
      run_batch(first, end);
    }
    if (counts) driver_.write_transition_counts(counts);
  }

 private:
  void run_batch(Index first, Index last) {
    const Index *starts = in_.starts, row = starts[first], n_rows = starts[last] - row;
    const ChainRows<const double> scores = load_scores(first, last);
    if (wants_marginals(out_)) {
      const ChainRows<double> marginals{
          marginals_.reserve((n_rows + 2) * driver_.stride),
          out_.edge_marginals ? edge_marginals_.reserve(n_rows * driver_.edge_stride) : nullptr};
      ones_.resize(last - first, 1.0);
      driver_.run(starts + first, last - first, scores, ones_.data(), out_.log_z + first, marginals,
                  out_.transition_counts);
      write_rows(marginals.labels, row, n_rows, n_, out_.marginals);
      write_rows(marginals.edges, row, n_rows, n_ * n_, out_.edge_marginals);
    } else if (wants_log_z(out_) && !wants_posterior(out_)) {
      driver_.run(starts + first, last - first, scores, nullptr, out_.log_z + first, {}, false);
    }
    for (Index i = first; i < last; ++i)
      starts[i] < starts[i + 1] ? run_chain(i, driver_.skip(scores, starts[i] - row))
                                : write_empty_chain(out_, i);
  }

  void run_chain(Index i, ChainRows<const double> scores) {
    const Index first = in_.starts[i], length = in_.starts[i + 1] - first;
    double& log_z = out_.log_z[i];
    if (out_.best) {
      const double score = driver_.best(scores, length, out_.best + first);
      if (!wants_log_z(out_)) log_z = score;
    }
    if (wants_posterior(out_)) log_z = driver_.forward(scores, length);
    if (log_z == -kInfinity) return;
    if (wants_posterior(out_)) read_posterior(i, first, length);
    if (out_.top_paths) {
      std::vector<std::int32_t>& paths = out_.top_paths[i];
      driver_.top(scores, length, out_.k, paths);
      for (std::size_t at = 0; at < paths.size(); at += length)
        out_.top_scores[i].push_back(driver_.path_score(scores, &paths[at], length) - log_z);
    }
    if (out_.given_log_z) out_.given_log_z[i] = given_log_z(scores, first, length);
  }

  void read_posterior(Index i, Index first, Index length) {
    Posterior& posterior = posterior_ ? *posterior_ : posterior_.emplace(driver_.lattice());
    if (out_.entropy) out_.entropy[i] = posterior.entropy();
    if (out_.span_probabilities)
      posterior.spans(out_.best + first, out_.span_types, out_.span_continues,
                      out_.span_probabilities + first);
    Random random(out_.seed, i);
    for (Index k = 0; out_.samples && k < out_.n_samples; ++k)
      posterior.sample(random, out_.samples + first * out_.n_samples + k * length);
  }

  // Returns the scores of some chains, normalised and restricted as the batch asks.
  ChainRows<const double> load_scores(Index first, Index last) {
    const Index row = in_.starts[first], n_rows = in_.starts[last] - row;
    const bool is_local = in_.normalization == Normalization::kLocal;
    double* edges =
        in_.edges.is_given() ? load_rows(in_.edges, row, n_rows, n_ * n_, edges_) : nullptr;
    // Given rows that need no padding and no change are read where they lie.
    if (in_.labels.scores && !in_.labels.scorer && !is_local && !in_.allowed.codes && !tempering_ &&
        driver_.stride == n_)
      return {in_.labels.scores + row * n_, edges};
    const ChainRows<double> scores{load_rows(in_.labels, row, n_rows, n_, scores_), edges};
    for (Index i = first; is_local && i < last; ++i)
      if (const Index length = in_.starts[i + 1] - in_.starts[i])
        (untempered_ ? *untempered_ : driver_)
            .normalize_locally(driver_.skip(scores, in_.starts[i] - row), length);
    if (tempering_) {
      const double scale = 1 / tempering_->temperature;
      for (Index k = 0; k < n_rows * driver_.stride; ++k) scores.labels[k] *= scale;
      for (Index k = 0; edges && k < n_rows * padded(n_ * n_); ++k) edges[k] *= scale;
    }
    for (Index t = 0; in_.allowed.codes && t < n_rows; ++t)
      in_.allowed.restrict(row + t, n_, scores.labels + t * driver_.stride);
    return scores;
  }

  static double* load_rows(const ScoreSource& source, Index first, Index n, Index width,
                           Buffer<double>& buffer) {
    const Index stride = padded(width);
    double* rows = source.scorer ? buffer.reserve(n * stride) : buffer.assign(n * stride, 0.0);
    if (source.scorer && n) source.scorer->score(source.corpus, first, n, rows);
    for (Index t = 0; source.scores && t < n; ++t)
      add_scaled(1, source.scores + (first + t) * width, width, rows + t * stride);
    return rows;
  }

  static void write_rows(const double* rows, Index first, Index n, Index width, double* out) {
    for (Index t = 0; out && t < n; ++t)
      std::copy_n(rows + t * padded(width), width, out + (first + t) * width);
  }

  double given_log_z(ChainRows<const double> scores, Index first, Index length) {
    const std::int32_t* codes = out_.given.codes + first;
    if (*std::min_element(codes, codes + length) >= 0)
      return driver_.path_score(scores, codes, length);
    double* clamped = clamped_.reserve(length * driver_.stride);
    std::copy_n(scores.labels, length * driver_.stride, clamped);
    for (Index t = 0; t < length; ++t)
      out_.given.restrict(first + t, n_, clamped + t * driver_.stride);
    return driver_.forward({clamped, scores.edges}, length);
  }

  const LinearChains& in_;
  const ChainOutputs& out_;
  const Index n_;
  ChainDriver<double> driver_;
  const Tempering* const tempering_;
  std::optional<ChainDriver<double>> untempered_;
  std::optional<Posterior> posterior_;
  Buffer<double> scores_, marginals_, clamped_;  // positions x stride
  Buffer<double> edges_, edge_marginals_;        // positions x edge stride
  std::vector<double> ones_;
};

// The pieces of work depend on the data alone, so that no result depends on the thread count.
Index count_pieces(const LinearChains& in, const ChainOutputs& out, Index block_size) {
  const double per_position =
      block_size * (in.edges.is_given() ? 20 : 1) + 400 + 50 * out.n_samples;
  const double work = in.starts[in.n_sequences] * per_position;
  Index n = std::min<Index>(Threads{256, nullptr}.for_work(work).count, in.n_sequences);
  // Lockstep needs many chains in a piece.
  if (!out.best) n = std::min(n, std::max<Index>(in.n_sequences / 96, work > 1e7 ? 8 : 1));
  return out.transition_counts ? std::min(n, 1 + (Index{1} << 23) / block_size) : n;
}

class Runner : public ChainRunner {
 public:
  Runner(const double* block, Index n_labels, double temperature, Threads threads)
      : transitions_(n_labels), worker_(0, {1, threads.interrupted}, stop_) {
    std::vector<double> scaled;
    if (temperature != 1) {
      tempering_.reset(new Tempering{temperature, Transitions(n_labels)});
      tempering_->untempered.set(block, n_labels), tempering_->untempered.prepare_sums();
      scaled.assign(block, block + (n_labels + 2) * n_labels);
      for (double& score : scaled) score /= temperature;
    }
    transitions_.set(tempering_ ? scaled.data() : block, n_labels);
  }

  void run(const LinearChains& in, const ChainOutputs& out, Threads threads) override {
    if (!has_sums_ && (wants_log_z(out) || in.normalization == Normalization::kLocal))
      transitions_.prepare_sums(), has_sums_ = true;
    if (!has_search_ && (out.best || out.top_paths))
      transitions_.prepare_search(), has_search_ = true;
    const Index n_pieces = count_pieces(in, out, transitions_.block_size);
    const Index width = in.edges.is_given() ? transitions_.block_size : transitions_.stride;
    const bool is_short = in.starts[in.n_sequences] * width <= kMostKept;
    if (is_short && !out.transition_counts && std::min<Index>(n_pieces, threads.count) <= 1) {
      run_short(in, out, n_pieces);
    } else {
      run_pieces(in, out, n_pieces, threads);
    }
  }

 private:
  static constexpr Index kMostKept = 1 << 18;  // scores in a call whose buffers outlive it

  void run_short(const LinearChains& in, const ChainOutputs& out, Index n_pieces) {
    in_ = in, out_ = out;
    std::unique_ptr<Predictor> predictor = std::move(kept_);  // an interrupted one is dropped
    if (!predictor)
      predictor = std::make_unique<Predictor>(in_, out_, transitions_, tempering_.get(), worker_);
    stop_.store(false, std::memory_order_relaxed);
    for (Index piece = 0; piece < n_pieces; ++piece) predictor->run(piece, n_pieces, nullptr);
    kept_ = std::move(predictor);
  }

  void run_pieces(const LinearChains& in, const ChainOutputs& out, Index n_pieces,
                  Threads threads) const {
    const Index size = transitions_.block_size;
    threads.count = static_cast<int>(std::clamp<Index>(n_pieces, 1, threads.count));
    Buffer<double> counts;  // a transition block for each piece
    if (out.transition_counts) counts.reserve(n_pieces * size);
    std::atomic<Index> next{0};
    parallel(threads, [&](Worker& worker) {
      Predictor predictor(in, out, transitions_, tempering_.get(), worker);
      for (Index piece; (piece = next++) < n_pieces;)
        predictor.run(piece, n_pieces, out.transition_counts ? &counts[piece * size] : nullptr);
    });
    if (!out.transition_counts) return;
    std::fill_n(out.transition_counts, (in.n_labels + 2) * in.n_labels, 0.0);
    for (Index piece = 0; piece < n_pieces; ++piece)
      for (Index i = 0; i < in.n_labels + 2; ++i)
        add_scaled(1, &counts[piece * size + i * transitions_.stride], in.n_labels,
                   out.transition_counts + i * in.n_labels);
  }

  Transitions transitions_;
  std::unique_ptr<Tempering> tempering_;  // null at a temperature of 1
  bool has_sums_ = false, has_search_ = false;
  // The predictor of short calls, and what it refers to.
  std::atomic<bool> stop_{false};
  Worker worker_;
  LinearChains in_{};
  ChainOutputs out_{};
  std::unique_ptr<Predictor> kept_;
};

}  // namespace

ChainRunner* new_chain_runner(const double* transitions, Index n_labels, double temperature,
                              Threads threads) {
  return new Runner(transitions, n_labels, temperature, threads);
}

}  // namespace loglin
