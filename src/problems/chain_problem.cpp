// Sequences of rows joined to the chain kernel. Parts are the label rows, then a transition block.
//
//   loss = log Z - log (the summed weight of the paths that agree with the labels)
//
// Global normalisation is the CRF. Local normalisation (the MEMM) moves its normalisers into the
// scores, and has Z = 1. So has a joint model whose scores are log probabilities already (the HMM),
// for which "observed" parts are the counts of an EM step and nothing is "expected".
#include "kernels/chain_local.hpp"
#include "kernels/chain_posterior.hpp"
#include "kernels/viterbi.hpp"
#include "problems/chain_sums.hpp"
#include "problems/rows_cursor.hpp"
#include "problems/single.hpp"

namespace loglin {
namespace {

class ChainProblem : public Problem {
 public:
  explicit ChainProblem(const ChainTask& task)
      : Problem(task.examples, padded(task.examples.pairs.n_labels),
                task.examples.pairs.n_labels + 2),
        normalization(task.normalization),
        n_labels(examples.pairs.n_labels),
        block_size((n_labels + 2) * layout.stride),
        constraints(block_size, 0.0) {
    for (Index i = 0; i < n_labels + 2; ++i)
      std::copy_n(task.constraints + i * n_labels, n_labels, &constraints[i * layout.stride]);
    for (Index i = 0; i < size(); ++i) fully_observed &= labelled(i);
    const auto hidden = [](std::int32_t code) { return code == LabelSets::kAny; };
    has_single = normalization == Normalization::kGlobal && fully_observed;
    in_batches = has_single || (normalization == Normalization::kNone &&
                                std::all_of(gold(0), gold(size()), hidden));
    measure(3 * block_size + 40 * layout.stride);
  }

  std::unique_ptr<Cursor> open(Worker& worker) const override;
  SingleCursor* open_single(const BasicDesign<float>& design, Worker& worker) const override {
    return open_single_chains(*this, constraints.data(), design, worker).release();
  }
  Index n_row_parts(Index i) const override { return n_rows(i) * layout.stride; }
  Index n_parts(Index i) const override { return n_row_parts(i) + block_size; }

  double mass(Index i) const override {
    double total = static_cast<double>(n_rows(i) + 1);
    for (Index r = first_row(i); r < first_row(i + 1); ++r) total += row_mass(r);
    return total;
  }

  const std::int32_t* gold(Index i) const { return examples.gold.codes + first_row(i); }
  bool labelled(Index i) const {
    return std::all_of(gold(i), gold(i + 1), [](std::int32_t code) { return code >= 0; });
  }

  const Normalization normalization;
  const Index n_labels, block_size;
  Buffer<double> constraints;
};

class ChainCursor : public RowsCursor {
 public:
  ChainCursor(const ChainProblem& problem, Worker& worker)
      : RowsCursor(problem),
        p_(problem),
        n_(problem.n_labels),
        stride_(problem.layout.stride),
        m_(n_),
        lattice_(m_, worker),
        posterior_(lattice_),
        viterbi_(m_, worker),
        counts_(m_),
        row_(2 * stride_, 0.0) {}

  double accumulate(const Design& design, Index first, Index last, const double* packed,
                    Terms terms, double* sums) override {
    score_block({packed}, true, scores_.reserve(p_.block_size));
    if (p_.in_batches && (last - first >= 4 || &design != &p_.design)) {
      ChainSums<double> batches(p_, design, scores_.data(), lattice_.worker);
      const double loss = batches.run(first, last, packed, terms, sums);
      if (sums) p_.layout.add_own(batches.transition_sums(), 1, sums);
      return loss;
    }
    begin(scores_.data());
    double loss = 0;
    for (Index i = first; i < last; ++i) {
      const double weight = p_.weight(i);
      if (weight == 0) continue;
      const Index size = p_.n_row_parts(i);
      double* scores = scores_.reserve(size);
      score_rows(design, i, {packed}, true, scores);
      double* rows = sums ? rows_.reserve(size) : nullptr;
      loss += weight * infer(i, scores, weight * terms.expected, weight * terms.observed, rows);
      if (sums)
        design.add(p_.first_row(i), p_.n_rows(i), rows, 1, {sums, terms.values, false}, scratch_);
      lattice_.worker.tick(p_.work[i + 1] - p_.work[i]);
    }
    if (sums) p_.layout.add_own(counts_.finish(), 1, sums);
    return loss;
  }

  void score(Index i, Weights w, bool fixed, double* scores) override {
    score_rows(p_.design, i, w, fixed, scores);
    score_block(w, fixed, scores + p_.n_row_parts(i));
    lattice_.worker.tick(p_.work[i + 1] - p_.work[i]);
  }

  double compare(Index i, const double* scores, double* observed, double* expected) override {
    const Index size = p_.n_row_parts(i);
    begin(scores + size);
    const double loss = infer(i, scores, 1, 0, expected);
    std::copy_n(counts_.finish(), p_.block_size, expected + size);
    if (p_.labelled(i)) {
      truth(i, observed);
    } else {
      counts_.clear();
      infer(i, scores, 0, 1, observed);
      std::copy_n(counts_.finish(), p_.block_size, observed + size);
    }
    return loss;
  }

  void curvature(Index i, const double* scores, const double* direction, double* out) override {
    const Index length = p_.n_rows(i);
    begin(scores + p_.n_row_parts(i));
    std::fill_n(out, p_.n_parts(i), 0.0);
    if (p_.normalization == Normalization::kLocal)
      return local_curvature(i, scores, direction, out);
    if (p_.normalization == Normalization::kGlobal && lattice_.forward(scores, length) > -kInfinity)
      posterior_.add_change(direction, nullptr, 1, out, nullptr);
    if (!p_.labelled(i) && lattice_.forward(clamp(i, scores), length) > -kInfinity)
      posterior_.add_change(direction, nullptr, -1, out, nullptr);
  }

  void truth(Index i, double* parts) override { write_path(i, p_.gold(i), parts); }

  Index contest(Index i, const double* scores, double cost, double* parts) override {
    const Index length = p_.n_rows(i), size = p_.n_row_parts(i);
    const std::int32_t* gold = p_.gold(i);
    m_.set(scores + size, stride_);
    m_.prepare_search();
    double* costly = clamped_.reserve(size);
    std::copy_n(scores, size, costly);
    for (Index t = 0; t < length; ++t) costly[t * stride_ + gold[t]] -= cost;
    std::int32_t* path = path_.reserve(length);
    viterbi_.best(costly, length, path);
    write_path(i, path, parts);
    Index mistakes = 0;
    for (Index t = 0; t < length; ++t) mistakes += path[t] != gold[t];
    return mistakes;
  }

 private:
  void score_rows(const Design& design, Index i, Weights w, bool fixed, double* scores) {
    const Index first = p_.first_row(i), length = p_.n_rows(i);
    design.score(first, length, w, scores, scratch_);
    if (fixed) add_offsets(p_.examples, first, length, scores);
  }

  void score_block(Weights w, bool fixed, double* block) const {
    const double* own = w.packed + p_.layout.own_start();
    for (Index k = 0; k < p_.block_size; k += kLanes) {
      const Vec weight = w.scale * shrink(load(own + k), splat(w.threshold));
      store(block + k, fixed ? weight + load(&p_.constraints[k]) : weight);
    }
  }

  void begin(const double* block) {
    m_.set(block, stride_);
    m_.prepare_sums();
    counts_.clear();
  }

  void write_path(Index i, const std::int32_t* path, double* parts) const {
    std::fill_n(parts, p_.n_parts(i), 0.0);
    count_path(path, p_.n_rows(i), n_, 1, parts, parts + p_.n_row_parts(i));
  }

  // A copy of the scores, normalised if the model is local, in which only gold paths are possible.
  const double* clamp(Index i, const double* scores) {
    double* clamped = clamped_.reserve(p_.n_row_parts(i));
    std::copy_n(scores, p_.n_row_parts(i), clamped);
    if (p_.normalization == Normalization::kLocal)
      LocalChain(m_, clamped, p_.n_rows(i), nullptr).normalize(clamped, scratch_, lattice_.worker);
    for (Index t = 0; t < p_.n_rows(i); ++t)
      p_.examples.gold.restrict(p_.first_row(i) + t, n_, clamped + t * stride_);
    return clamped;
  }

  // Returns the loss. Unless `rows` is null, writes the label rows of the given combination of
  // expected and observed parts there, and adds its transitions to the counts.
  double infer(Index i, const double* scores, double expected, double observed, double* rows) {
    const Index length = p_.n_rows(i), size = p_.n_row_parts(i);
    if (p_.normalization == Normalization::kLocal)
      return infer_local(i, scores, expected, observed, rows);
    const double log_z =
        p_.normalization == Normalization::kGlobal ? lattice_.forward(scores, length) : 0;
    const bool free = p_.normalization == Normalization::kGlobal && log_z > -kInfinity;
    if (rows && free && expected != 0) {
      lattice_.backward(expected, rows, &counts_);
    } else if (rows) {
      std::fill_n(rows, size, 0.0);
    }
    if (log_z == -kInfinity) return kInfinity;
    if (p_.labelled(i)) {
      if (rows) count_path(p_.gold(i), length, n_, observed, rows, counts_.block.data());
      return log_z - m_.path_score(scores, p_.gold(i), length);
    }
    const auto hidden = [](std::int32_t code) { return code == LabelSets::kAny; };
    const bool unlabelled = std::all_of(p_.gold(i), p_.gold(i + 1), hidden);
    const double gold_z = lattice_.forward(unlabelled ? scores : clamp(i, scores), length);
    if (rows && observed != 0 && gold_z > -kInfinity) {
      lattice_.backward(observed, free ? posteriors_.reserve(size) : rows, &counts_);
      if (free) add_scaled(1, posteriors_.data(), size, rows);
    }
    return log_z - gold_z;
  }

  // Fills `posteriors_` with the marginals of a local chain given its labels, adds `weight` times
  // its transitions to the counts, and gives the log probability of labels that are partly hidden.
  double local_posteriors(Index i, const double* scores, double weight) {
    double* posteriors = posteriors_.assign(p_.n_row_parts(i), 0.0);
    if (p_.labelled(i)) {
      count_path(p_.gold(i), p_.n_rows(i), n_, weight, posteriors, counts_.block.data());
      for (Index t = 0; t < p_.n_rows(i); ++t) posteriors[t * stride_ + p_.gold(i)[t]] = 1;
      return 0;
    }
    const double gold_z = lattice_.forward(clamp(i, scores), p_.n_rows(i));
    if (gold_z == -kInfinity) return gold_z;
    lattice_.backward(weight ? weight : 1, posteriors, weight ? &counts_ : nullptr);
    for (Index k = 0; weight && k < p_.n_row_parts(i); ++k) posteriors[k] /= weight;
    return gold_z;
  }

  // Calls f(t, label before, its probability, log normaliser) for each decision that the labels
  // allow, with that decision's distribution in `row_`.
  template <class F>
  void for_decisions(Index i, const double* scores, F&& f) {
    for (Index t = 0; t < p_.n_rows(i); ++t) {
      for (Index before = t ? 0 : n_; before < (t ? n_ : n_ + 1); ++before) {
        const double share = t ? posteriors_[(t - 1) * stride_ + before] : 1;
        if (share == 0) continue;
        LocalChain(m_, scores, p_.n_rows(i), nullptr).decision(t, before, row_.data());
        f(t, before, share, softmax(row_.data(), stride_, row_.data()));
        lattice_.worker.tick(20 * stride_);
      }
    }
  }

  // Adds scale * row_ to the parts of one decision.
  void add_decision(Index i, Index t, Index before, double scale, double* rows, double* block) {
    add_scaled(scale, row_.data(), stride_, rows + t * stride_);
    add_scaled(scale, row_.data(), stride_, block + before * stride_);
    if (t + 1 == p_.n_rows(i)) add_scaled(scale, row_.data(), stride_, block + (n_ + 1) * stride_);
  }

  double infer_local(Index i, const double* scores, double expected, double observed,
                     double* rows) {
    const bool labelled = p_.labelled(i);
    double gold_z = local_posteriors(i, scores, rows ? observed : 0);
    if (rows) {
      for (Index k = 0; k < p_.n_row_parts(i); ++k) rows[k] = observed * posteriors_[k];
    } else if (!labelled) {
      return -gold_z;
    }
    if (labelled) gold_z = m_.path_score(scores, p_.gold(i), p_.n_rows(i));
    if (gold_z == -kInfinity) return kInfinity;
    for_decisions(i, scores, [&](Index t, Index before, double share, double log_z) {
      if (labelled) gold_z -= log_z;
      if (rows) add_decision(i, t, before, expected * share, rows, counts_.block.data());
    });
    return -gold_z;
  }

  // The gradient is sum q(before) p(. | before) - posterior parts. Each p changes as a softmax
  // does. With hidden labels q and the posterior change too, along the direction less its local
  // means.
  void local_curvature(Index i, const double* scores, const double* direction, double* out) {
    const Index size = p_.n_row_parts(i), n_parts = p_.n_parts(i);
    if (local_posteriors(i, scores, 0) == -kInfinity) return;
    double *centred = rows_.assign(2 * n_parts, 0.0), *change = centred + n_parts;
    std::copy_n(direction, n_parts, centred);
    const double* block = direction + size;
    for_decisions(i, scores, [&](Index t, Index before, double share, double) {
      double* along = row_.data() + stride_;
      for (Index j = 0; j < stride_; ++j) {
        along[j] = direction[t * stride_ + j] + block[before * stride_ + j] +
                   (t + 1 == p_.n_rows(i) ? block[(n_ + 1) * stride_ + j] : 0);
      }
      const double mean = dot(along, row_.data(), stride_);
      if (t) centred[(t - 1) * stride_ + before] -= mean;
      for (Index j = 0; j < stride_; ++j) row_[j] *= along[j] - mean;
      add_decision(i, t, before, share, out, out + size);
    });
    if (p_.labelled(i)) return;
    posterior_.add_change(centred, nullptr, 1, change, nullptr);
    add_scaled(-1, change, n_parts, out);
    for_decisions(i, scores, [&](Index t, Index before, double, double) {
      if (t) add_decision(i, t, before, change[(t - 1) * stride_ + before], out, out + size);
    });
  }

  const ChainProblem& p_;
  const Index n_, stride_;
  Transitions m_;
  Lattice lattice_;
  Posterior posterior_;
  Viterbi viterbi_;
  TransitionCounts counts_;
  Buffer<double> scores_, rows_, clamped_, posteriors_;  // length x stride
  Buffer<double> row_;
  Buffer<std::int32_t> path_;
};

std::unique_ptr<Cursor> ChainProblem::open(Worker& worker) const {
  return std::make_unique<ChainCursor>(*this, worker);
}

}  // namespace

std::unique_ptr<Problem> make_problem(const ChainTask& task) {
  return std::make_unique<ChainProblem>(task);
}

}  // namespace loglin
