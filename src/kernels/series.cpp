// The E-step scores a few sequences, runs the chain driver on them, and adds their moments while
// they are in the cache.
//
// A long sequence is cut into pieces, which threads and the tracks of a Lockstep then share like
// any others. Neighbours have the row c of their cut in common. A chain forgets, so filters that
// run over a margin on either side give its forward and backward messages there, a and b. The piece
// before c ends with the weights b, the one after it begins with a, and
//
//   log Z = sum over pieces of log Z - sum over cuts of log(a . b)
//
// Nothing is taken on trust: if both pieces have marginals at c in proportion to a * b, then each
// has reproduced the message that the other was given, and by induction all messages are exact.
#include "kernels/series.hpp"

#include "kernels/chain_driver.hpp"
#include "kernels/chain_filter.hpp"
#include "kernels/emissions.hpp"

namespace loglin {
namespace {

constexpr Index kMarginsInPiece = 16;
constexpr Index kMostBatchCells = Index{1} << 21;
constexpr double kCutTolerance = 1e-11;  // relative, for each state's marginal

struct Piece {
  Index first, length;  // rows of the series
  double weight;
  Index cut_before, cut_after;  // -1 at the ends of a sequence
};

// The rows of some pieces, end to end.
struct BatchRows {
  Buffer<double> scores, shares, marginals;
  std::vector<Index> starts;
  std::vector<double> weights, log_z;
};

// One thread's workspace and sums.
struct Counter {
  Counter(const EmissionTables& tables, bool has_missing, const Transitions& m, Worker& worker)
      : emissions(tables, has_missing, worker), driver(m, worker), first_states(m.stride, 0.0) {}

  EmissionKernel emissions;
  ChainDriver<double> driver;
  Buffer<double> first_states;
  double log_likelihood = 0;
};

class SeriesStep {
 public:
  SeriesStep(const EmissionTables& tables, const Series& series, const double* block, Index margin)
      : tables_(tables),
        series_(series),
        n_(tables.n_states),
        stride_(padded(n_)),
        share_stride_(tables.n_mixtures > 1 ? tables.n_mixtures * stride_ : 0),
        n_moments_(1 +
                   tables.width * (tables.family == EmissionFamily::kFull ? tables.width + 2 : 3)),
        margin_(margin),
        start_(block + n_ * n_),
        m_(n_) {
    // The start joins the first row's scores, where a tiny probability costs no pass in logarithms.
    std::vector<double> inner(block, block + n_ * n_);
    const auto [least, most] = std::minmax_element(inner.begin(), inner.end());
    // No message can be wrong by more than the ratio of the transitions, so lesser marginals are
    // safe.
    negligible_ = *least > -kInfinity ? 1e-13 * std::exp(2 * (*least - *most)) : 0;
    inner.resize((n_ + 2) * n_, 0.0);
    m_.set(inner.data(), n_);
    m_.prepare_sums();
    for (Index i = 0; i < series.n_sequences; ++i) add_pieces(i);
  }

  bool run(const SeriesCounts& out, Threads all) {
    const Index row_work = 2 * EmissionKernel::row_work(tables_) + 3 * m_.block_size;
    const Threads threads = all.for_work(0.25 * row_work * series_.starts[series_.n_sequences]);
    sums_.assign(threads.count, std::vector<double>(size_of_sums()));
    if (!cuts_.empty()) find_messages(threads);
    if (threads.count > 1) share_out_longest(threads);
    std::vector<Index> totals{0};
    for (const Piece& piece : pieces_) totals.push_back(totals.back() + piece.length);
    if (!pieces_.empty())
      parallel(threads, [&](Worker& worker) { count_pieces(totals.data(), worker); });
    for (const std::vector<double>& sums : sums_) {
      *out.log_likelihood += sums[0];
      add_scaled(1, &sums[1], (n_ + 1) * n_, out.transitions);
      add_scaled(1, &sums[1 + (n_ + 1) * n_], n_ * tables_.n_mixtures * n_moments_, out.moments);
    }
    return !failed_;
  }

 private:
  Index size_of_sums() const { return 1 + (n_ + 1) * n_ + n_ * tables_.n_mixtures * n_moments_; }
  const double* values(Index row) const { return series_.values + row * tables_.width; }

  void add_pieces(Index i) {
    const Index first = series_.starts[i], length = series_.starts[i + 1] - first;
    if (length == 0 || series_.weights[i] == 0) return;
    // Pieces come in fours, for the tracks of a Lockstep, and hold 8 margins or more.
    const Index n = std::max<Index>(1, (length / (2 * kMarginsInPiece) / margin_ + 1) / 2 * 4);
    for (Index k = 0, from = first; k < n; ++k) {
      const Index last = k + 1 < n ? first + length / n * (k + 1) : first + length - 1;
      const Index cut = cuts_.size();
      pieces_.push_back(
          {from, last + 1 - from, series_.weights[i], k ? cut - 1 : -1, k + 1 < n ? cut : -1});
      if (k + 1 < n) cuts_.push_back(from = last);
    }
  }

  void reserve(BatchRows& rows, Index n) const {
    rows.scores.reserve(n * stride_), rows.shares.reserve(n * share_stride_);
    rows.marginals.reserve((n + 2) * stride_);
  }

  // Scores n rows of the series from `first` on, into the batch's rows from `at` on.
  void score(EmissionKernel& emissions, Index first, Index n, BatchRows& rows, Index at) const {
    double* scores = &rows.scores[at * stride_];
    emissions.score(values(first), n, scores, &rows.shares[at * share_stride_]);
    for (Index r = 0; series_.labels.codes && r < n; ++r)
      series_.labels.restrict(first + r, n_, scores + r * stride_);
  }

  void add_moments(EmissionKernel& emissions, Index first, Index n, BatchRows& rows, Index at) {
    emissions.add_moments(values(first), n, &rows.marginals[at * stride_],
                          &rows.shares[at * share_stride_]);
  }

  // Each cut has three rows: log a, log b, and the log of its marginals.
  double* messages(Index cut) { return &messages_[3 * cut * stride_]; }

  void find_messages(Threads threads) {
    messages_.assign(3 * cuts_.size() * stride_, 0.0), cut_log_z_.resize(cuts_.size());
    parallel(threads, [&](Worker& worker) {
      EmissionKernel emissions(tables_, series_.has_missing, worker);
      ChainFilter forward(m_, false), backward(m_, true);
      BatchRows rows;
      reserve(rows, 2 * margin_);
      for (auto [cut, end] = worker.share(cuts_.size()); cut < end; ++cut) {
        score(emissions, cuts_[cut] + 1 - margin_, 2 * margin_, rows, 0);
        forward.reset(), backward.reset();
        for (Index t = 0; t < margin_; ++t) {
          if (t) forward.advance();
          forward.observe(&rows.scores[t * stride_]);
          backward.observe(&rows.scores[(2 * margin_ - 1 - t) * stride_]);
          backward.advance();
          worker.tick(2 * m_.block_size + 100);
        }
        double *a = messages(cut), *b = a + stride_, *both = b + stride_;
        std::copy_n(forward.belief(), n_, a), std::copy_n(backward.belief(), n_, b);
        for (Index j = 0; j < n_; ++j) both[j] = a[j] + b[j];
        cut_log_z_[cut] = softmax(both, n_, rows.marginals.data());
        if (!(cut_log_z_[cut] > -kInfinity)) failed_ = true;
        for (Index j = 0; j < n_; ++j) both[j] -= cut_log_z_[cut];
      }
    });
  }

  void check_cut(Index cut, const double* marginals, double weight) {
    for (Index j = 0; j < n_; ++j) {
      const double log_expected = messages(cut)[2 * stride_ + j], expected = std::exp(log_expected);
      const bool is_lost = negligible_ < 1e-290 && expected < 1e-290 && log_expected > -kInfinity;
      const double error = std::abs(marginals[j] / weight - expected);
      if (is_lost || !(error <= kCutTolerance * expected + negligible_)) failed_ = true;
    }
  }

  // Runs forward-backward on n pieces whose rows are scored.
  void infer(Counter& counter, const Piece* pieces, Index n, BatchRows& rows) {
    rows.weights.resize(n), rows.log_z.resize(n);
    for (Index i = 0; i < n; ++i) {
      const Piece& piece = pieces[i];
      double* first = &rows.scores[rows.starts[i] * stride_];
      for (Index j = 0; j < n_; ++j)
        first[j] = piece.cut_before < 0 ? first[j] + start_[j] : messages(piece.cut_before)[j];
      rows.weights[i] = piece.weight;
      if (piece.cut_after < 0) continue;
      double *last = first + (piece.length - 1) * stride_, top = largest(last, n_);
      for (Index j = 0; j < n_; ++j)
        last[j] = last[j] - top + messages(piece.cut_after)[stride_ + j];
      counter.log_likelihood += piece.weight * (top - cut_log_z_[piece.cut_after]);
    }
    counter.driver.run(rows.starts.data(), n, {rows.scores.data()}, rows.weights.data(),
                       rows.log_z.data(), {rows.marginals.data()}, true);
    for (Index i = 0; i < n; ++i) {
      const Piece& piece = pieces[i];
      const double* first = &rows.marginals[rows.starts[i] * stride_];
      counter.log_likelihood += piece.weight * rows.log_z[i];
      if (piece.cut_before < 0) add_scaled(1, first, n_, counter.first_states.data());
      if (piece.cut_before >= 0) check_cut(piece.cut_before, first, piece.weight);
      if (piece.cut_after >= 0)
        check_cut(piece.cut_after, first + (piece.length - 1) * stride_, piece.weight);
    }
  }

  void keep_sums(Counter& counter, const Worker& worker) {
    double* sums = sums_[worker.index].data();
    const double* counts = counter.driver.transition_counts().finish();
    *sums++ += counter.log_likelihood;
    for (Index i = 0; i <= n_; ++i, sums += n_)
      add_scaled(1, i < n_ ? counts + i * stride_ : counter.first_states.data(), n_, sums);
    counter.emissions.write_moments(sums);
  }

  void count_pieces(const Index* totals, Worker& worker) {
    const FlushSubnormals flushing;
    Counter counter(tables_, series_.has_missing, m_, worker);
    BatchRows rows;
    for (auto [next, end] = worker.share(totals, pieces_.size()); next < end && !failed_;) {
      // A batch grows until it fills four tracks about evenly.
      const Piece* pieces = &pieces_[next];
      Index n = 0, size = 0, longest = 0;
      rows.starts.assign(1, 0);
      do {
        longest = std::max(longest, pieces[n].length);
        rows.starts.push_back(size += pieces[n++].length);
      } while (++next < end && (size < kBatchRows || (n < 16 && 2 * size < 7 * longest)) &&
               (size + pieces[n].length) * (stride_ + share_stride_) <= kMostBatchCells);
      reserve(rows, size);
      for (Index i = 0; i < n; ++i)
        score(counter.emissions, pieces[i].first, pieces[i].length, rows, rows.starts[i]);
      infer(counter, pieces, n, rows);
      for (Index i = 0; i < n; ++i) {
        const Index shared = pieces[i].cut_before >= 0;  // the piece before has counted that row
        add_moments(counter.emissions, pieces[i].first + shared, pieces[i].length - shared, rows,
                    rows.starts[i] + shared);
      }
    }
    keep_sums(counter, worker);
  }

  // A sequence that could not be cut may be most of the data. Then all threads score it and add its
  // moments, and only the recursion between them runs on one.
  void share_out_longest(Threads threads) {
    const auto longest = std::find_if(pieces_.begin(), pieces_.end(), [&](const Piece& piece) {
      return 3 * piece.length > 2 * series_.starts[series_.n_sequences];
    });
    if (longest == pieces_.end()) return;
    const Piece piece = *longest;
    pieces_.erase(longest);
    BatchRows rows;
    reserve(rows, piece.length), rows.starts = {0, piece.length};
    for (const int phase : {0, 1, 2}) {
      parallel({phase == 1 ? 1 : threads.count, threads.interrupted}, [&](Worker& worker) {
        const FlushSubnormals flushing;
        Counter counter(tables_, series_.has_missing, m_, worker);
        const auto [from, to] = worker.share(piece.length);
        if (phase == 0) score(counter.emissions, piece.first + from, to - from, rows, from);
        if (phase == 1) infer(counter, &piece, 1, rows);
        if (phase == 2) add_moments(counter.emissions, piece.first + from, to - from, rows, from);
        keep_sums(counter, worker);
      });
    }
  }

  const EmissionTables& tables_;
  const Series& series_;
  const Index n_, stride_, share_stride_, n_moments_, margin_;
  const double* start_;
  Transitions m_;
  double negligible_;
  std::vector<Piece> pieces_;
  std::vector<Index> cuts_;  // rows of the series
  Buffer<double> messages_;
  std::vector<double> cut_log_z_;          // log(a . b)
  std::vector<std::vector<double>> sums_;  // for each thread, the parts of SeriesCounts
  std::atomic<bool> failed_{false};
};

}  // namespace

bool count_series(const EmissionTables& tables, const Series& series, const double* transitions,
                  Index margin, const SeriesCounts& out, Threads threads) {
  return SeriesStep(tables, series, transitions, margin).run(out, threads);
}

void score_series(const EmissionTables& tables, const Series& series, double* scores,
                  Threads threads) {
  constexpr Index kRows = 64;
  const Index n_rows = series.starts[series.n_sequences], n = tables.n_states;
  const double work = static_cast<double>(n_rows) * EmissionKernel::row_work(tables);
  parallel(threads.for_work(work), [&](Worker& worker) {
    EmissionKernel emissions(tables, series.has_missing, worker);
    Buffer<double> rows, shares;
    rows.reserve(kRows * emissions.stride), shares.reserve(kRows * emissions.share_stride);
    for (auto [k, end] = worker.share((n_rows + kRows - 1) / kRows); k < end; ++k) {
      const Index first = k * kRows, count = std::min(kRows, n_rows - first);
      emissions.score(series.values + first * tables.width, count, rows.data(), shares.data());
      copy_block<false>(rows.data(), emissions.stride, count, n, scores + first * n, n);
    }
  });
}

void filter_chains(const FilterTask& task, Threads threads) {
  const Index n = task.n_labels;
  Transitions m(n);
  m.set(task.transitions, n);
  m.prepare_sums();
  const double work = (m.block_size + 100.0) * task.starts[task.n_sequences];
  parallel(threads.for_work(work), [&](Worker& worker) {
    ChainFilter filter(m, false);
    Buffer<double> row(m.stride, 0.0);
    for (auto [i, end] = worker.share(task.starts, task.n_sequences); i < end; ++i) {
      double log_z = 0;
      filter.reset(task.log_belief ? task.log_belief : m.start_scores());
      for (Index t = task.starts[i]; t < task.starts[i + 1]; ++t) {
        if (t > task.starts[i] || task.log_belief) log_z += filter.advance();
        log_z += filter.observe(task.scores + t * n);
        for (Index j = 0; j < n; ++j) row[j] = filter.belief()[j] + m.end_scores()[j];
        if (!(softmax(row.data(), n, row.data()) > -kInfinity)) std::fill_n(row.data(), n, 0.0);
        std::copy_n(row.data(), n, task.probabilities + t * n);
        worker.tick(m.block_size + 100);
      }
      const double rest = softmax(filter.belief(), n, row.data());
      for (Index j = 0; j < n; ++j) task.last_beliefs[i * n + j] = filter.belief()[j] - rest;
      task.log_z[i] = log_z + rest;
    }
  });
}

}  // namespace loglin
