// Stochastic dual coordinate ascent (SDCA) for  sum_i c_i loss_i(F_i w) + l1 |w|_1 + l2 |w|^2.
//
// An epoch visits about every example once, those with large duality gaps more often. It is cut
// into rounds. In a round each thread visits its share of the examples (sdca_visits.hpp) and
// updates its own copy of the weights; then the copies are merged (sdca_weights.hpp). Nothing
// depends on the threads' timing, so one thread count always gives the same bits.
//
// SDCA loses to L-BFGS when |F|^2 / l2 is large next to the number of examples. In single
// precision, rounding lets the weights drift from the sum that they stand for. That moves the
// objective by l2 times the square of the drift, far below any tolerance that floats serve.
#include <numeric>

#include "solvers/online.hpp"
#include "solvers/sdca_visits.hpp"
#include "solvers/sdca_weights.hpp"

namespace loglin {
namespace {

// How an epoch is divided.
struct Plan {
  Plan(const Problem& problem, Index n_cells, int n_threads, int n_shards) {
    const auto work = static_cast<double>(problem.work.back());
    // Weights that all examples share swing with each visit. When each example is expensive, there
    // are few epochs, and the answer is the weights averaged over the last half epoch.
    averages = n_shards == 1 && !problem.diagonal_is_exact && !problem.has_sparse_counts &&
               work > 1e6 * problem.size() && work > 1024.0 * n_cells;
    // A thread's visits must outweigh its part in the merges, and its start.
    const double worth = std::min(work / (40.0 * n_cells + 1e7), problem.size() / 64.0);
    n_copies = static_cast<int>(std::clamp<double>(worth, 1, n_threads));
    // A classifier with very many classes has no memory for more than one.
    if (problem.diagonal_is_exact && n_cells > Index{1} << 26) n_copies = 1;
    n_rounds = n_copies <= 2 ? 3 : 4;
    if (averages) n_rounds = std::clamp<Index>(problem.size() / (4 * n_copies), 2, 128) / 2 * 2;
    // Slow rates and many copies both make the weights lag (sdca_weights.hpp), so the more copies
    // there are, the higher the least rate.
    least_rate = averages ? 1 : std::min(0.9, 0.2 * std::pow(n_copies, 0.7));
    // A classifier's visits are so short that slow rates would cost more than the epochs they save.
    is_plain = problem.diagonal_is_exact && n_copies * n_shards == 1;
    if (is_plain) n_rounds = 1, least_rate = 1;
    if (n_shards == 1) return;
    // Shards keep their examples, and so disagree on frequent weights until their dual variables
    // have absorbed the difference. Shorter steps and more rounds hasten that.
    n_rounds = n_shards <= 2 ? 4 : 6;
    least_rate = std::min(0.9, 0.15 * std::sqrt(n_copies * n_shards / 2.0));
  }

  int n_copies;
  Index n_rounds;
  double least_rate;
  bool averages, is_plain;
};

template <class Real>
class Sdca final : public Solver, public SdcaShard {
 public:
  // On a cluster, this is one of `n_shards` solvers.
  Sdca(const Problem& whole, Penalty penalty, Start start, int n_shards, Threads threads)
      : whole_(whole),
        visited_(whole.for_sdca(kPrecision)),
        problem_(visited_ ? *visited_ : whole),
        blocks_(problem_.blocks<Real>(Access::kByExample)),
        unit_(dual_step(problem_, penalty.l2)),
        plan_(problem_, blocks_.size, threads.count, n_shards),
        rates_(problem_, blocks_,
               {plan_.least_rate, 20 * penalty.l2 / problem_.mean_weight(), start.column_rates,
                !plan_.is_plain},
               threads),
        dual_(problem_, kPrecision, threads),
        weights_(blocks_, rates_, penalty, unit_.intercepts, start.inflation, plan_.n_copies,
                 threads),
        random_(start.seed),
        owners_(problem_.size(), -1) {
    for (int k = 0; k < plan_.n_copies; ++k)
      visitors_.emplace_back(problem_, dual_, unit_, weights_.threshold, rates_.of_shared);
    // A small change in a row still matters to a column of large values.
    for (SdcaVisitor<Real>& visitor : visitors_) visitor.drops_rows &= rates_.large_columns.empty();
    damping_ = visitors_[0].is_exact ? 1 : 0.7;
    for (Index i = 0; i < problem_.size(); ++i)
      if (problem_.weight(i) > 0) order_.push_back(i);
    fill_in_parallel(answer_, blocks_.size, Real{}, threads);
    weights_.catches_up = n_shards == 1;
    const double* end = start.weights + (start.weights ? whole.n_weights(false) : 0);
    if (std::any_of(start.weights, end, [](double w) { return w != 0; }))
      start_from(start.weights, threads);
    schedule();
  }

  Progress step(Threads threads) override {
    typename SdcaWeights<Real>::Totals totals;
    if (plan_.averages) mean_.assign(blocks_.size, 0);
    for (Index round = 0, n = plan_.n_rounds; round < n; ++round) {
      const bool answers = round + 1 == n || (plan_.averages && 2 * round >= n);
      totals = run_round(answers ? answer_.data() : nullptr, threads);
      for (Index k = 0; plan_.averages && answers && k < blocks_.size; ++k)
        mean_[k] += answer_[k] * 2 / n;
    }
    if (plan_.averages) totals.penalty = take_mean();
    if (!rates_.large_columns.empty())
      totals.gap += weights_.catch_up_large_columns(sum_large_columns(
          problem_, blocks_[0], dual_, rates_.large_columns, for_copies(threads)));
    const double gap = end_epoch();
    const double value = loss(threads) + totals.penalty;
    return {value, gap + totals.gap + remainder_gap_, false};
  }

  void weights(double* out, Threads threads) override {
    blocks_.unpack(answer_.data(), out, threads);
  }

  void finish() override { weights_.release(), dual_.residuals = {}, mean_ = {}; }

  Index n_rounds() const override { return plan_.n_rounds; }

  void describe(double* rates, double* overlaps, Threads threads) override {
    const auto write = [&](double* out, auto&& value_of) {
      for (const auto& range : weights_.ranges)
        std::fill_n(&answer_[range.start], range.size, static_cast<Real>(value_of(range)));
      weights(out, threads);
    };
    write(rates, [&](const auto& range) { return range.rate ? range.rate : unit_.intercepts; });
    write(overlaps,
          [&](const auto& range) { return weights_.overlap(range, 1, 1.0 / n_rounds()); });
  }

  double round(const double* start, double* end, double* lead, Threads threads) override {
    blocks_.pack(start, weights_.copy(0), threads);
    weights_.restart(threads);
    run_round(nullptr, threads);
    blocks_.unpack(weights_.copy(0), end, threads);
    weights_.write_lead(answer_.data(), threads);
    weights(lead, threads);
    return round_ == plan_.n_rounds ? end_epoch() : kUnknown;
  }

  double loss_at(const double* w, Threads threads) override {
    blocks_.pack(w, answer_.data(), threads);
    return loss(threads);
  }

 private:
  static constexpr Precision kPrecision = precision_of<Real>;

  Threads for_copies(Threads threads) const { return {plan_.n_copies, threads.interrupted}; }

  std::unique_ptr<Workspace<Real>> open(Worker& worker) const {
    std::unique_ptr<Workspace<Real>> workspace = problem_.open(blocks_, worker);
    workspace->rates = rates_.are_all_one ? nullptr : &rates_;
    return workspace;
  }

  // Gives each example the marginals that it has under some weights, and goes on from those.
  void start_from(const double* w, Threads threads) {
    blocks_.pack(w, weights_.copy(0), threads);
    blocks_.pack(w, answer_.data(), threads);
    const Real* intercepts = answer_.data() + blocks_.n_penalized;
    for (Real* cell = answer_.data(); cell < intercepts; ++cell)
      if (*cell) *cell += std::copysign(weights_.threshold, *cell);
    std::vector<Buffer<Real>> steps(plan_.n_copies);
    parallel(for_copies(threads), [&](Worker& worker) {
      const auto workspace = open(worker);
      steps[worker.index] = blocks_.zeros({1, threads.interrupted});
      for (auto [k, last] = worker.share(order_.size()); k < last; ++k)
        visitors_[worker.index].start_at(*workspace, order_[k], answer_.data(),
                                         steps[worker.index].data());
    });
    problem_.end_round(last_gap_);
    for (int t = 1; t < plan_.n_copies; ++t)
      for (Index k = 0; k < blocks_.size; ++k) steps[0][k] += steps[t][k];
    weights_.start_from(steps[0].data(), threads);
    // Until the weights catch up, every example would report a gap of zero, and then be neglected.
    weights_.merge(1.0 / (plan_.n_rounds * plan_.n_copies), nullptr, threads);
    blocks_.pack(w, answer_.data(), threads);
    if (problem_.has_sparse_counts) loss(threads, false);
  }

  // Draws an epoch's visits, which cost as much as one for each example. After the first, most of
  // them go by the root of the gap over the cost. The fraction of a visit that an example is owed
  // carries over, so no example's gap is more than a few epochs old.
  void schedule() {
    const auto cost = [&](Index i) { return static_cast<double>(dual_.n_parts(i)); };
    double total = 0, budget = 0;
    for (const Index i : order_) total += std::sqrt(dual_.gaps[i] * cost(i)), budget += cost(i);
    run_length_ ? shuffle_runs() : random_.shuffle(order_);
    visits_ = order_;
    if (n_epochs_ > 0 && total > 0 && total < kInfinity) {
      // In files, all of an example's visits fall close together, so further ones gain less.
      const double uniform = run_length_ ? 0.6 : 0.15, scale = (1 - uniform) * budget / total;
      visits_.clear();
      while (owed_.size() < dual_.gaps.size()) owed_.push_back(random_.uniform());
      for (const Index i : order_) {
        double& owed = owed_[i];
        for (owed += uniform + scale * std::sqrt(dual_.gaps[i] / cost(i)); owed >= 1; --owed)
          visits_.push_back(i);
      }
      if (!run_length_) random_.shuffle(visits_);
    }
    if (run_length_) shuffle_nearby_visits();
    round_ = 0;
    share_round();
  }

  // Where the examples lie in files, they are read in runs of about 256 KB, in random order. The
  // visits to a few dozen runs are then mixed, which is nearly as good as mixing all of them.
  Index choose_run_length() const {
    if (!is_out_of_core()) return 0;
    const Corpus& x = problem_.examples.blocks[0].corpus;
    const double bytes = 4.0 * (dual_.starts.back() + x.offsets[x.n_rows] + x.n_rows * x.n_dense);
    return std::max<Index>(1, problem_.size() / std::max(bytes / (1 << 18), 512.0));
  }

  void shuffle_runs() {
    std::vector<Index> runs((problem_.size() + run_length_ - 1) / run_length_);
    std::iota(runs.begin(), runs.end(), 0);
    random_.shuffle(runs);
    order_.clear();
    for (const Index run : runs)
      for (Index i = run * run_length_; i < std::min((run + 1) * run_length_, problem_.size()); ++i)
        if (problem_.weight(i) > 0) order_.push_back(i);
  }

  void shuffle_nearby_visits() {
    std::vector<Index> window;
    for (auto first = visits_.begin(); first < visits_.end(); first += window.size()) {
      window.assign(first, first + std::min<Index>(64 * run_length_, visits_.end() - first));
      random_.shuffle(window);
      std::copy(window.begin(), window.end(), first);
    }
  }

  // Divides the next round's visits among the threads. All visits to one example go to one thread.
  void share_round() {
    const auto first = visits_.begin() + visits_.size() * round_ / plan_.n_rounds;
    const auto last = visits_.begin() + visits_.size() * (round_ + 1) / plan_.n_rounds;
    shares_.assign(plan_.n_copies, {});
    n_done_ = 0;
    if (plan_.n_copies == 1) return shares_[0].assign(first, last);
    std::vector<Index> loads(plan_.n_copies);
    int next = 0;
    for (auto i = first; i < last; ++i) {
      int& owner = owners_[*i];
      if (owner < 0) {
        // The less loaded of two neighbours, which balances about as well as a search of all.
        const int other = next;
        next = (next + 1) % plan_.n_copies;
        owner = loads[next] <= loads[other] ? next : other;
      }
      shares_[owner].push_back(*i);
      loads[owner] += problem_.work[*i + 1] - problem_.work[*i];
    }
    for (auto i = first; i < last; ++i) owners_[*i] = -1;
  }

  // Makes this worker's visits of the round, from number `from` on, for as long as they are wanted.
  template <class Condition>
  std::size_t visit_while(Worker& worker, std::size_t from, Condition&& wanted) {
    const auto workspace = open(worker);
    const std::vector<Index>& share = shares_[worker.index];
    for (; from < share.size() && wanted(); ++from) {
      workspace->prefetch(share, from);
      visitors_[worker.index].visit(*workspace, share[from], damping_, weights_.copy(worker.index));
    }
    return from;
  }

  typename SdcaWeights<Real>::Totals run_round(Real* answer, Threads threads) {
    parallel(for_copies(threads),
             [&](Worker& worker) { visit_while(worker, n_done_, [] { return true; }); });
    problem_.end_round(last_gap_);
    if (!remainder_change_.empty()) {
      weights_.add_lag(blocks_[1].start, remainder_change_.size(), remainder_change_.data());
      remainder_change_.clear();
    }
    if (++round_ < plan_.n_rounds) share_round();
    return weights_.merge(1.0 / (plan_.n_rounds * plan_.n_copies), answer, threads);
  }

  // Returns the duality gap. The examples' gaps are half an epoch old on average, so their sum is
  // continued for that long at its present rate.
  double end_epoch() {
    const double gap = std::accumulate(dual_.gaps.begin(), dual_.gaps.end(), 0.0);
    if (gap > last_gap_) damping_ = std::max(0.8 * damping_, 0.25);
    const double ratio = gap < last_gap_ && last_gap_ < kInfinity ? gap / last_gap_ : 1;
    last_gap_ = gap;
    ++n_epochs_;
    schedule();
    return gap * std::sqrt(ratio);
  }

  // Makes the mean the answer, and returns its penalty.
  double take_mean() {
    std::swap(answer_, mean_);
    return weights_.penalty_of(answer_.data(), blocks_.n_penalized);
  }

  // Returns the loss of the answer. With one copy of the weights, the first thread meanwhile goes
  // on with the next round. Where it pauses changes nothing.
  double loss(Threads threads, bool is_damped = true) {
    threads = threads.for_work(problem_.work.back() / 2.0);
    const bool overlaps = plan_.n_copies == 1 && threads.count > 1 && weights_.catches_up &&
                          n_epochs_ > 0 && !problem_.has_sparse_counts;
    const int n_helpers = threads.count - overlaps;
    const Problem& judged = problem_.has_sparse_counts ? problem_ : whole_;
    std::vector<Buffer<Real>> remainders(n_helpers);
    std::atomic<int> busy{n_helpers};
    const double total = parallel_sum(threads, [&](Worker& worker) {
      const int k = worker.index - overlaps;
      if (k < 0) return n_done_ = visit_while(worker, 0, [&] { return busy > 0; }), 0.0;
      const auto cut = [&](int part) {
        return Worker::cut(judged.work.data(), judged.size(), part, n_helpers);
      };
      const auto workspace = judged.open(blocks_, worker);
      const double share =
          problem_.has_sparse_counts
              ? workspace->sum_remainder(cut(k), cut(k + 1), answer_.data(), remainders[k])
              : workspace->accumulate(cut(k), cut(k + 1), answer_.data(), nullptr);
      return --busy, share;
    });
    if (problem_.has_sparse_counts) follow_remainder(remainders, is_damped);
    return total;
  }

  // The expected counts that the examples' sparse counts leave out act as one more dual variable.
  // It follows them by the Newton step (count - remainder) / (1 + step * count). That curvature is
  // capped, since other weights take most of it over: at -w, its value where a weight w is on its
  // own, plus 2, for the two transitions that pull on a label against its one bias.
  void follow_remainder(const std::vector<Buffer<Real>>& shares, bool is_damped) {
    remainder_.resize(blocks_[1].size()), remainder_change_.resize(remainder_.size());
    remainder_gap_ = 0;
    const auto step = static_cast<Real>(unit_.weights), rate = static_cast<Real>(rates_.of_shared);
    for (std::size_t k = 0; k < remainder_.size(); ++k) {
      Real count = 0;
      for (const Buffer<Real>& share : shares) count += share[k];
      const Real most = 2 + std::max<Real>(-answer_[blocks_[1].start + k], 0);
      const Real change = (count - remainder_[k]) / (1 + is_damped * std::min(step * count, most));
      remainder_gap_ += step * change * change / (2 + 2 * step * count);
      remainder_[k] += change;
      remainder_change_[k] = -rate * step * change;
    }
  }

  const Problem& whole_;
  const std::unique_ptr<Problem> visited_;  // null if that is the whole problem itself
  const Problem& problem_;
  const FeatureBlocks<Real>& blocks_;
  const Step unit_;
  const Plan plan_;
  const StepRates<Real> rates_;
  DualVariables dual_;
  SdcaWeights<Real> weights_;
  std::deque<SdcaVisitor<Real>> visitors_;
  Buffer<Real> answer_, mean_;
  std::vector<Real> remainder_, remainder_change_;  // the second is for the next merge

  Random random_;
  const Index run_length_ = choose_run_length();  // in examples; 0 if they are all in memory
  std::vector<Index> order_;                      // the examples that have any weight
  std::vector<Index> visits_;                     // of this epoch
  std::vector<std::vector<Index>> shares_;        // of this round, by thread
  LargeVector<int> owners_;                       // by example: -1, except while a round is divided
  LargeVector<double> owed_;                      // by example: a fraction of a visit
  Index n_epochs_ = 0, round_ = 0;
  std::size_t n_done_ = 0;  // visits of this round that were made during `loss`
  double damping_;          // shortens steps, the more after an epoch that widens the gap
  double remainder_gap_ = 0;
  double last_gap_ = kInfinity;
};

template <class Interface>
std::unique_ptr<Interface> make(ProblemObjective& objective, Penalty penalty, Start start,
                                int n_shards, Threads threads) {
  if (start.precision == Precision::kSingle && objective.supports_single())
    return std::make_unique<Sdca<float>>(objective.problem, penalty, start, n_shards, threads);
  return std::make_unique<Sdca<double>>(objective.problem, penalty, start, n_shards, threads);
}

}  // namespace

std::unique_ptr<Solver> make_sdca(ProblemObjective& objective, Start start, Threads threads) {
  return make<Solver>(objective, objective.penalty, start, 1, threads);
}

std::unique_ptr<SdcaShard> make_sdca_shard(ProblemObjective& objective, Penalty penalty,
                                           Start start, int n_shards, Threads threads) {
  return make<SdcaShard>(objective, penalty, start, std::max(n_shards, 2), threads);
}

}  // namespace loglin
