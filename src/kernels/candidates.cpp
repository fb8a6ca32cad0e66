#include "kernels/candidates.hpp"

#include "kernels/softmax.hpp"

namespace loglin {

CandidateSelector::CandidateSelector(const Pruner& pruner, const double* transitions,
                                     Index n_labels, bool is_training, Worker& worker)
    : pruner_(pruner),
      transitions_(transitions),
      n_(n_labels),
      stride_(padded(n_labels)),
      is_training_(is_training),
      worker_(worker),
      intercepts_(stride_, -kInfinity) {
  std::copy_n(pruner.intercepts, n_, intercepts_.data());
  if (!pruner.has_constraints) return;
  Buffer<double> block((n_ + 2) * stride_, -kInfinity);
  for (Index i = 0; i < n_ + 2; ++i)
    for (Index j = 0; j < n_; ++j)
      if (transitions[i * n_ + j] > -kInfinity) block[i * stride_ + j] = 0;
  driver_.emplace(n_, worker).set_transitions(block.data(), true);
}

void CandidateSelector::select(const Corpus& corpus, Index first, Index length, LabelSets allowed,
                               LabelSets given, CandidateLists& out) {
  if (!length) return;
  const auto is_open = [&](Index t) { return is_training_ && (first + t + 1) % kOpenEvery == 0; };
  double* scores = scores_.reserve(length * stride_);
  pruner_.scorer->score(corpus, first, length, scores);
  kept_.resize(std::max<Index>(kept_.size(), length));
  for (Index t = 0; t < length; ++t) {
    double* row = scores + t * stride_;
    add_scaled(1, intercepts_.data(), stride_, row);
    if (allowed.codes) allowed.restrict(first + t, n_, row);
    keep_best(row, is_open(t) ? kInfinity : pruner_.beam, kept_[t]);
    worker_.tick(20 * stride_);
  }
  if (!is_training_) add_successors(scores, length);
  if (driver_) ensure_path(scores, length);
  for (Index t = 0; given.codes && t < length; ++t) {
    const Index code = given.codes[first + t];
    if (code >= 0) insert(t, code);
    if (code >= 0 && !driver_) continue;
    double* row = agreeing_.reserve(length * stride_) + t * stride_;
    std::copy_n(scores + t * stride_, stride_, row);
    given.restrict(first + t, n_, row);
    keep_best(row, pruner_.beam, next_);
    for (const Index label : next_)
      if (row[label] > -kInfinity) insert(t, label);
  }
  if (driver_ && given.codes) ensure_path(agreeing_.data(), length);
  for (Index t = 0; t < length; ++t) {
    const double* row = scores + t * stride_;
    const double edge = is_training_ ? largest(row, stride_) - pruner_.beam : -kInfinity;
    for (const std::int32_t label : kept_[t]) {
      const bool is_lifted = given.codes && given.codes[first + t] != LabelSets::kAny &&
                             given.admits(first + t, n_, label);
      out.labels.push_back(label);
      out.scores.push_back(is_lifted ? std::max(row[label], edge) : row[label]);
    }
    out.offsets.push_back(out.labels.size());
  }
}

// A row in which every label is ruled out keeps one of them.
void CandidateSelector::keep_best(const double* row, double beam,
                                  std::vector<std::int32_t>& labels) {
  const double least = largest(row, stride_) - beam;
  labels.clear();
  for (Index j = 0; j < stride_; j += kLanes) {
    if (!any(load(row + j) > least)) continue;
    for (Index k = j; k < j + kLanes; ++k)
      if (row[k] > least) labels.push_back(static_cast<std::int32_t>(k));
  }
  if (labels.empty()) labels.push_back(static_cast<std::int32_t>(first_largest(row, n_)));
  if (static_cast<Index>(labels.size()) <= pruner_.most) return;
  const auto is_better = [row](Index a, Index b) {
    return row[a] > row[b] || (row[a] == row[b] && a < b);
  };
  std::nth_element(labels.begin(), labels.begin() + pruner_.most, labels.end(), is_better);
  labels.resize(pruner_.most);
  std::sort(labels.begin(), labels.end());
}

void CandidateSelector::add_successors(const double* scores, Index length) {
  double* row = following_.reserve(stride_);
  for (Index t = 0, previous = n_; t < length; ++t) {
    std::copy_n(scores + t * stride_, stride_, row);
    for (Index j = 0; j < n_; ++j) row[j] += transitions_[previous * n_ + j];
    keep_best(row, pruner_.beam, next_);
    for (const Index label : next_)
      if (row[label] > -kInfinity) insert(t, label);
    previous = first_largest(row, n_);
  }
}

void CandidateSelector::ensure_path(const double* scores, Index length) {
  if (has_path(scores, length)) return;
  path_.resize(length);
  if (driver_->best({scores}, length, path_.data()) == -kInfinity) return;
  for (Index t = 0; t < length; ++t) insert(t, path_[t]);
}

bool CandidateSelector::has_path(const double* scores, Index length) {
  const auto is_allowed = [&](Index i, Index j) { return transitions_[i * n_ + j] > -kInfinity; };
  reached_.assign(1, static_cast<std::int32_t>(n_));
  for (Index t = 0; t < length; ++t, std::swap(reached_, next_)) {
    next_.clear();
    for (const std::int32_t j : kept_[t])
      if (scores[t * stride_ + j] > -kInfinity &&
          std::any_of(reached_.begin(), reached_.end(), [&](Index i) { return is_allowed(i, j); }))
        next_.push_back(j);
  }
  return std::any_of(reached_.begin(), reached_.end(),
                     [&](Index j) { return is_allowed(n_ + 1, j); });
}

void CandidateSelector::insert(Index t, Index label) {
  const auto place = std::lower_bound(kept_[t].begin(), kept_[t].end(), label);
  if (place == kept_[t].end() || *place != label)
    kept_[t].insert(place, static_cast<std::int32_t>(label));
}

void select_candidates(const LinearChains& chains, const Pruner& pruner, const double* transitions,
                       LabelSets given, CandidateLists& out, Threads threads) {
  const Index* starts = chains.starts;
  threads = threads.for_work(20.0 * starts[chains.n_sequences] * chains.n_labels);
  std::vector<CandidateLists> shares(threads.count);
  parallel(threads, [&](Worker& worker) {
    CandidateSelector selector(pruner, transitions, chains.n_labels, true, worker);
    for (auto [i, last] = worker.share(starts, chains.n_sequences); i < last; ++i)
      selector.select(chains.labels.corpus, starts[i], starts[i + 1] - starts[i], chains.allowed,
                      given, shares[worker.index]);
  });
  for (const CandidateLists& share : shares) {
    for (std::size_t r = 1; r < share.offsets.size(); ++r)
      out.offsets.push_back(out.labels.size() + share.offsets[r]);
    out.labels.insert(out.labels.end(), share.labels.begin(), share.labels.end());
    out.scores.insert(out.scores.end(), share.scores.begin(), share.scores.end());
  }
}

}  // namespace loglin
