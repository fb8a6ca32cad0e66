// Sequences joined to the second-order kernel. The loss is that of chain_problem.hpp, with both
// sums over the paths through each position's candidates.
//
// An example's parts are the cells of its Trellis. The first block scores the candidates, and no
// other label. Then come the transitions, any edges, and the blocks of label_contexts.hpp.
#include "problems/label_contexts.hpp"
#include "problems/problem.hpp"

namespace loglin {
namespace {

class SecondOrderProblem final : public Problem {
 public:
  explicit SecondOrderProblem(const SecondOrderData& data)
      : Problem(data.chains.examples, padded(data.chains.examples.n_labels())),
        contexts(data.contexts),
        candidates(data.candidates),
        constraints(data.chains.constraints),
        n_labels(examples.n_labels()),
        has_edges(!examples.blocks[2].is_shared()),
        has_constraints(std::any_of(constraints, constraints + (n_labels + 2) * n_labels,
                                    [](double score) { return score != 0; })) {
    has_single_kernel = fully_observed = are_labelled(0, examples.n_rows());
    Trellis trellis(n_labels);
    std::vector<Index> kernel_work{0};
    for (Index i = 0; i < size(); ++i) {
      lay_out(i, trellis);
      sizes_.push_back(trellis.size);
      kernel_work.push_back(kernel_work.back() + trellis.work);
    }
    measure(0);
    for (Index i = 0; i <= size(); ++i) work[i] += kernel_work[i];
  }

  std::unique_ptr<Workspace<double>> open(const FeatureBlocks<double>&, Worker&) const override;
  std::unique_ptr<Workspace<float>> open(const FeatureBlocks<float>&, Worker&) const override;

  Index n_parts(Index i, Precision = Precision::kDouble) const override { return sizes_[i]; }

  double mass(Index i) const override {
    const Index n_parts = contexts.parts.offsets ? most_columns() : 0;
    double total = (n_rows(i) + 1.0) * (3 + n_parts * n_parts);
    for (Index r = first_row(i); r < first_row(i + 1); ++r) total += row_mass(r);
    return total;
  }

  const float* label_rows(Index i, const float* counts, Index stride,
                          Buffer<float>& rows) const override {
    Trellis trellis(n_labels);
    lay_out(i, trellis);
    float* row = rows.assign(n_rows(i) * stride, 0);
    for (Index t = 0; t < n_rows(i); ++t, row += stride)
      for (Index j = 0; j < trellis.steps[t].n_j; ++j)
        row[trellis.steps[t].labels_j[j]] = *counts++;
    return rows.data();
  }

  void lay_out(Index i, Trellis& trellis) const {
    trellis.lay_out(candidates, first_row(i), n_rows(i), has_edges);
  }

  bool are_labelled(Index first, Index last) const {
    const std::int32_t* codes = examples.gold.codes;
    return std::all_of(codes + first, codes + last, [](std::int32_t code) { return code >= 0; });
  }

  const LabelContexts contexts;
  const Candidates candidates;
  const double* const constraints;
  const Index n_labels;
  const bool has_edges, has_constraints;

 private:
  std::vector<Index> sizes_;  // of each example's trellis
};

// The kernel runs in double precision, whatever that of the weights.
template <class Real>
class SecondOrderWorkspace final : public Workspace<Real> {
 public:
  SecondOrderWorkspace(const SecondOrderProblem& problem, const FeatureBlocks<Real>& blocks,
                       Worker& worker)
      : Workspace<Real>(problem, blocks, worker),
        p_(problem),
        trellis_(problem.n_labels),
        lattice_(trellis_, worker) {
    for (Index b = 1, k = 0; b < static_cast<Index>(problem.examples.blocks.size()); ++b)
      if (blocks[b].is_shared())
        starts_[k] = blocks[b].start, strides_[k++] = blocks[b].layout.stride;
  }

  double accumulate(Index first, Index last, const Real* packed, FeatureSums<Real>* sums) override {
    double loss = 0;
    for (Index i = first; i < last; ++i) {
      const double weight = p_.weight(i);
      if (weight == 0) continue;
      Real* parts = parts_.reserve(p_.n_parts(i));
      score(i, {packed}, true, parts);
      const double* scores = widened(parts);
      double* counts = sums ? counts_.assign(trellis_.size, 0) : nullptr;
      const double log_z = add_expected(scores, sums ? weight * sums->terms.expected : 0, counts);
      const double gold = add_observed(i, scores, sums ? weight * sums->terms.observed : 0, counts);
      loss += log_z == -kInfinity ? kInfinity : weight * (log_z - gold);
      if (!sums) continue;
      std::copy_n(counts, trellis_.size, parts);
      add_counts(i, parts, 1, 1, sums->target, sums->terms.expected + sums->terms.observed == 0);
      sums->note_rows(p_.n_rows(i));
    }
    return loss;
  }

  // What all the candidates of a position share is left out of their scores.
  void score(Index i, Weights<Real> w, bool with_fixed, Real* scores) override {
    move_to(i);
    std::fill_n(scores, trellis_.size, 0);
    const double* fixed = with_fixed ? p_.examples.fixed_scores : nullptr;
    for (Index t = 0, r = p_.first_row(i); t < trellis_.length(); ++t, ++r) {
      const Trellis::Step& step = trellis_.steps[t];
      Real* nodes = scores + step.nodes;
      if (step.n_j > 1) this->blocks_[0].score_labels(r, step.labels_j, step.n_j, w, nodes, rows_);
      for (Index j = 0; fixed && j < step.n_j; ++j)
        nodes[j] += static_cast<Real>(fixed[r * p_.n_labels + step.labels_j[j]]);
      if (!p_.has_edges || t == 0) continue;
      Real* row = edges_.reserve(this->blocks_[2].stride);
      this->blocks_[2].score(r, 1, w, row, this->scratch_);
      for_edges(trellis_, t, [&](Index cell, Index column) { scores[cell] += row[column]; });
    }
    if (w.threshold || w.scale != 1) {
      for (const auto& [cell, at] : context_weights(true))
        scores[cell] +=
            w.scale * (w.packed[at] - std::clamp(w.packed[at], -w.threshold, w.threshold));
    } else {
      for (const auto& [cell, at] : context_weights(true)) scores[cell] += w.packed[at];
    }
    if (const Candidates& listed = p_.candidates; with_fixed && listed.offsets) {
      const Index first = listed.offsets[p_.first_row(i)],
                  last = listed.offsets[p_.first_row(i + 1)];
      for (Index k = first; k < last; ++k) scores[k - first] += static_cast<Real>(listed.scores[k]);
    }
    if (with_fixed && p_.has_constraints) add_constraints(scores);
    this->worker_.tick(p_.work[i + 1] - p_.work[i]);
  }

  void expectations(Index i, const Real* parts, Real* observed, Real* expected) override {
    move_to(i);
    const double* scores = widened(parts);
    add_expected(scores, 1, counts_.assign(trellis_.size, 0));
    std::copy_n(counts_.data(), trellis_.size, expected);
    add_observed(i, scores, 1, counts_.assign(trellis_.size, 0));
    std::copy_n(counts_.data(), trellis_.size, observed);
  }

  // Solvers add only differences of two distributions' counts.
  void add(Index i, const Real* counts, Step step, Real* packed) override {
    move_to(i);
    const double shared = step.weights * (this->rates ? this->rates->of_shared : 1);
    add_counts(i, counts, static_cast<Real>(step.weights), static_cast<Real>(shared),
               Target<Real>::weights(packed), true);
  }

  void diagonal(Index i, Step step, Real* out) override {
    move_to(i);
    const double shared = step.weights * (this->rates ? this->rates->of_shared : 1);
    std::fill_n(out, trellis_.size, static_cast<Real>(shared));
    for (Index t = 0, r = p_.first_row(i); t < trellis_.length(); ++t, ++r) {
      const Trellis::Step& at = trellis_.steps[t];
      std::fill_n(out + at.nodes, at.n_j,
                  static_cast<Real>(step.weights * this->squared_norm(r, 0)));
      for (Index k = 0; p_.has_edges && k < at.n_i * at.n_j; ++k)
        out[at.pairs + k] += static_cast<Real>(step.weights * this->squared_norm(r, 2));
    }
  }

  double divergence(Index, const Real* p, const Real* difference) const override {
    return this->chi_square(p, difference, trellis_.n_nodes);
  }

  void drop_small_rows(Index, Real* direction) const override {
    const auto largest = [&](Index first, Index n) {
      Real top = 0;
      for (Index k = first; k < first + n; ++k) top = std::max(top, std::fabs(direction[k]));
      return top;
    };
    const Real least = this->kSmallRow * largest(0, trellis_.n_nodes);
    for (const Trellis::Step& step : trellis_.steps)
      if (largest(step.nodes, step.n_j) < least) std::fill_n(direction + step.nodes, step.n_j, 0);
  }

  void hessian_vector(Index i, const double* scores, const double* direction,
                      double* out) override {
    move_to(i);
    std::fill_n(out, trellis_.size, 0.0);
    if (lattice_.forward(scores) > -kInfinity) lattice_.add_change(direction, 1, out);
    if (!is_labelled(i) && lattice_.forward(clamped(i, scores)) > -kInfinity)
      lattice_.add_change(direction, -1, out);
  }

  void gold_counts(Index i, double* counts) override {
    move_to(i);
    write_path(gold_path(i), counts);
  }

  Index decode(Index i, const double* scores, double cost, double* counts) override {
    move_to(i);
    const std::int32_t* gold = gold_path(i);
    double* augmented = copied_.reserve(trellis_.size);
    std::copy_n(scores, trellis_.size, augmented);
    for (Index t = 0; t < trellis_.length(); ++t)
      augmented[trellis_.steps[t].nodes + gold[t]] -= cost;
    std::int32_t* path = path_.reserve(trellis_.length());
    lattice_.best(augmented, path);
    write_path(path, counts);
    Index mistakes = 0;
    for (Index t = 0; t < trellis_.length(); ++t) mistakes += path[t] != gold[t];
    return mistakes;
  }

 private:
  void move_to(Index i) {
    if (std::exchange(current_, i) != i) p_.lay_out(i, trellis_), listed_skip_certain_.reset();
  }

  // Returns (cell, packed position) for each weight of each pair and triple. A visit needs them
  // twice, and a plain list lets the weights' cache misses overlap.
  const std::vector<std::pair<Index, Index>>& context_weights(bool skips_certain) {
    if (std::exchange(listed_skip_certain_, skips_certain) == skips_certain) return listed_;
    listed_.clear();
    for_context_weights(trellis_, p_.contexts, skips_certain,
                        [&](Index cell, ContextBlock block, Index row, Index column) LOGLIN_LAMBDA {
                          const auto b = static_cast<int>(block);
                          listed_.emplace_back(cell, starts_[b] + row * strides_[b] + column);
                        });
    return listed_;
  }

  void add_constraints(Real* scores) const {
    const Index n = p_.n_labels;
    for (const Trellis::Step& step : trellis_.steps) {
      for (Index i = 0, cell = step.pairs; !step.repeats_pairs && i < step.n_i; ++i) {
        for (Index j = 0; j < step.n_j; ++j) {
          const Index from = step.labels_i[i], to = step.labels_j[j];
          scores[cell++] +=
              static_cast<Real>(p_.constraints[to < n ? from * n + to : (n + 1) * n + from]);
        }
      }
    }
  }

  // With `is_difference`, each position's counts sum to 0.
  void add_counts(Index i, const Real* counts, Real scale, Real shared_scale, Target<Real> target,
                  bool is_difference) {
    const auto for_block = [&](Index b) {
      Target<Real> of_block = target;
      if (this->rates) of_block.rates = this->rates->of_block(b);
      return of_block;
    };
    for (Index t = 0, r = p_.first_row(i); t < trellis_.length(); ++t, ++r) {
      const Trellis::Step& step = trellis_.steps[t];
      const Real* nodes = counts + step.nodes;
      if (std::any_of(nodes, nodes + step.n_j, [](Real count) { return count != 0; }))
        this->blocks_[0].add_labels(r, step.labels_j, step.n_j, nodes, is_difference, scale,
                                    for_block(0), rows_);
      if (!p_.has_edges || t == 0) continue;
      Real* row = edges_.assign(this->blocks_[2].stride, 0);
      for_edges(trellis_, t, [&](Index cell, Index column) { row[column] = counts[cell]; });
      this->blocks_[2].add(r, 1, row, scale, for_block(2), this->scratch_);
    }
    for (const auto& [cell, at] : context_weights(is_difference))
      target.packed[at] = add_unless_marked(target.packed[at], shared_scale * counts[cell]);
  }

  const double* widened(const Real* parts) {
    if constexpr (std::is_same_v<Real, double>) {
      return parts;
    } else {
      std::copy_n(parts, trellis_.size, widened_.reserve(trellis_.size));
      return widened_.data();
    }
  }

  // These two return the log of the summed weight of their paths. `counts` may be null.
  double add_expected(const double* scores, double weight, double* counts) {
    const double log_z = lattice_.forward(scores);
    if (counts && log_z > -kInfinity) lattice_.add_counts(weight, counts);
    return log_z;
  }

  double add_observed(Index i, const double* scores, double weight, double* counts) {
    if (!is_labelled(i)) return add_expected(clamped(i, scores), weight, counts);
    const std::int32_t* path = gold_path(i);
    if (counts) trellis_.for_path(path, [&](Index cell) { counts[cell] += weight; });
    return trellis_.score_of(path, scores);
  }

  bool is_labelled(Index i) const {
    return p_.fully_observed || p_.are_labelled(p_.first_row(i), p_.first_row(i + 1));
  }

  const double* clamped(Index i, const double* scores) {
    std::copy_n(scores, trellis_.size, copied_.reserve(trellis_.size));
    trellis_.restrict(p_.examples.gold, p_.first_row(i), copied_.data());
    return copied_.data();
  }

  const std::int32_t* gold_path(Index i) {
    trellis_.find(p_.examples.gold.codes + p_.first_row(i), gold_.reserve(trellis_.length()));
    return gold_.data();
  }

  void write_path(const std::int32_t* path, double* counts) const {
    std::fill_n(counts, trellis_.size, 0.0);
    trellis_.for_path(path, [&](Index cell) { ++counts[cell]; });
  }

  const SecondOrderProblem& p_;
  Trellis trellis_;  // of example `current_`
  Index current_ = -1;
  SecondOrderLattice lattice_;
  Index starts_[4] = {}, strides_[4] = {};  // by ContextBlock, in packed vectors
  std::vector<std::pair<Index, Index>> listed_;
  std::optional<bool> listed_skip_certain_;  // empty until they are listed
  LabelScratch<Real> rows_;
  Buffer<Real> parts_, edges_;
  Buffer<double> widened_, copied_, counts_;
  Buffer<std::int32_t> gold_, path_;
};

std::unique_ptr<Workspace<double>> SecondOrderProblem::open(const FeatureBlocks<double>& blocks,
                                                            Worker& worker) const {
  return std::make_unique<SecondOrderWorkspace<double>>(*this, blocks, worker);
}

std::unique_ptr<Workspace<float>> SecondOrderProblem::open(const FeatureBlocks<float>& blocks,
                                                           Worker& worker) const {
  return std::make_unique<SecondOrderWorkspace<float>>(*this, blocks, worker);
}

}  // namespace

std::unique_ptr<Problem> make_problem(const SecondOrderData& data) {
  return std::make_unique<SecondOrderProblem>(data);
}

}  // namespace loglin
