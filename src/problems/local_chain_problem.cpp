// Training for a locally normalised chain, the MEMM.
//
// Each position is a softmax decision given the previous label. With q[t][i] the probability of
// label i at t given the known labels, the gradient in the scores is
//
//   sum_t sum_i q[t-1][i] p(. at t | i) - the expected counts given the known labels.
#include "problems/chain_problem.hpp"

namespace loglin {
namespace {

class LocalChainWorkspace final : public DoubleChainWorkspace {
 public:
  using DoubleChainWorkspace::DoubleChainWorkspace;

  // Each decision's p changes as a softmax does. With hidden labels q changes too, along the
  // direction minus its mean within each decision.
  void hessian_vector(Index i, const double* scores, const double* direction,
                      double* out) override {
    const Index n_parts = p_.n_parts(i);
    driver_.set_transitions(transitions_of(i, scores));
    std::fill_n(out, n_parts, 0.0);
    if (find_posteriors(i, rows_of(i, scores)) == -kInfinity) return;
    double *centred = vectors_.assign(2 * n_parts, 0.0), *change = centred + n_parts;
    std::copy_n(direction, n_parts, centred);
    for_decisions(i, rows_of(i, scores), [&](Index t, Index previous, double share, double) {
      double* along = row_.data() + stride_;
      std::fill_n(along, stride_, 0.0);
      for_decision_rows(i, t, previous, rows_of(i, direction), transitions_of(i, direction),
                        [&](const double* cells) { add_scaled(1, cells, n_, along); });
      const double mean = dot(along, row_.data(), stride_);
      if (t) centred[(t - 1) * stride_ + previous] -= mean;
      for (Index j = 0; j < stride_; ++j) row_[j] *= along[j] - mean;
      add_decision(i, t, previous, share, rows_of(i, out), transitions_of(i, out));
    });
    if (p_.are_labelled(i, i + 1)) return;
    add_change(i, centred, 1, change);
    add_scaled(-1, change, n_parts, out);
    for_decisions(i, rows_of(i, scores), [&](Index t, Index previous, double, double) {
      if (t)
        add_decision(i, t, previous, change[(t - 1) * stride_ + previous], rows_of(i, out),
                     transitions_of(i, out));
    });
  }

 private:
  double infer(Index first, Index last, ChainRows<const double> scores, const double* weights,
               Terms terms, ChainRows<double> counts) override {
    double loss = 0;
    clear(counts, p_.first_row(last) - p_.first_row(first));
    for (Index i = first; i < last; ++i) {
      const Index at = p_.first_row(i) - p_.first_row(first);
      if (const double weight = weights[i - first]; weight != 0)
        loss += weight * infer_one(i, driver_.skip(scores, at), weight * terms.expected,
                                   weight * terms.observed, driver_.skip(counts, at));
    }
    return loss;
  }

  double infer_one(Index i, ChainRows<const double> scores, double expected, double observed,
                   ChainRows<double> counts) {
    const Index length = p_.n_rows(i), starts[] = {0, length};
    const bool is_labelled = p_.are_labelled(i, i + 1);
    double* transitions = driver_.transition_counts().block.data();
    double log_p;
    if (is_labelled) {
      find_posteriors(i, scores);
      log_p = driver_.path_score(scores, p_.gold(i), length);
      if (counts.labels) add_path(p_.gold(i), length, observed, counts, transitions);
    } else if (counts.labels && observed != 0) {
      driver_.run(starts, 1, constrained(i, scores), &observed, &log_p, counts, true);
      double* q = posteriors_.reserve(length * stride_);
      for (Index k = 0; k < length * stride_; ++k) q[k] = counts.labels[k] / observed;
    } else {
      log_p = find_posteriors(i, scores);
      if (!counts.labels) return -log_p;
    }
    if (log_p == -kInfinity) return kInfinity;
    for_decisions(i, scores, [&](Index t, Index previous, double share, double log_z) {
      if (is_labelled) log_p -= log_z;
      if (counts.labels) add_decision(i, t, previous, expected * share, counts, transitions);
    });
    return -log_p;
  }

  // Returns the normalised scores, in which only paths that agree with the labels are possible.
  ChainRows<const double> constrained(Index i, ChainRows<const double> scores) {
    double* labels = copy_scores(i, i + 1, scores.labels);
    LocalChain(driver_.transitions(), labels, p_.n_rows(i),
               driver_.matrices(scores.edges, p_.n_rows(i)))
        .normalize(labels, scratch_, worker_);
    clamp(i, i + 1, labels);
    return {labels, scores.edges};
  }

  // Fills q. If some labels are hidden, it returns the log probability of the others.
  double find_posteriors(Index i, ChainRows<const double> scores) {
    const Index length = p_.n_rows(i), starts[] = {0, length};
    double *q = posteriors_.assign(length * stride_, 0.0), weight = 1, log_p = 0;
    if (p_.are_labelled(i, i + 1)) {
      for (Index t = 0; t < length; ++t) q[t * stride_ + p_.gold(i)[t]] = 1;
    } else {
      driver_.run(starts, 1, constrained(i, scores), &weight, &log_p, {q}, false);
    }
    return log_p;
  }

  // Calls f(t, previous label, its q, log normaliser) for each decision that the labels allow, with
  // that decision's distribution in `row_`.
  template <class F>
  void for_decisions(Index i, ChainRows<const double> scores, F&& f) {
    const Index length = p_.n_rows(i);
    const LocalChain chain(driver_.transitions(), scores.labels, length,
                           driver_.matrices(scores.edges, length));
    for (Index t = 0; t < length; ++t) {
      for (Index previous = t ? 0 : n_; previous < (t ? n_ : n_ + 1); ++previous) {
        const double share = t ? posteriors_[(t - 1) * stride_ + previous] : 1;
        if (share == 0) continue;
        chain.decision(t, previous, row_.data());
        f(t, previous, share, softmax(row_.data(), stride_, row_.data()));
        worker_.tick(20 * stride_);
      }
    }
  }

  // Calls f with each row of L parts whose scores add up to those of a decision.
  template <class T, class F>
  void for_decision_rows(Index i, Index t, Index previous, ChainRows<T> rows, T* transitions,
                         F&& f) const {
    f(rows.labels + t * stride_);
    f(transitions + previous * stride_);
    if (t && rows.edges) f(rows.edges + t * driver_.edge_stride + previous * n_);
    if (t + 1 == p_.n_rows(i)) f(transitions + (n_ + 1) * stride_);
  }

  // Adds scale * row_ to the parts of one decision.
  void add_decision(Index i, Index t, Index previous, double scale, ChainRows<double> rows,
                    double* transitions) const {
    for_decision_rows(i, t, previous, rows, transitions,
                      [&](double* cells) { add_scaled(scale, row_.data(), n_, cells); });
  }

  const Index n_ = p_.n_labels, stride_ = driver_.stride;
  Buffer<double> posteriors_;             // length x stride: q
  Buffer<double> row_{2 * stride_, 0.0};  // a decision's distribution, and scratch
  Buffer<double> vectors_;                // two over the parts
};

}  // namespace

std::unique_ptr<Workspace<double>> open_local_chains(const ChainProblem& problem,
                                                     const FeatureBlocks<double>& blocks,
                                                     Worker& worker) {
  return std::make_unique<LocalChainWorkspace>(problem, blocks, worker);
}

}  // namespace loglin
