#include "problems/chain_problem.hpp"

namespace loglin {
namespace {

// Whether each row's scores are one attribute's whole row of weights.
bool has_one_symbol_a_row(const BlockData& block) {
  const Corpus& x = block.corpus;
  if (block.index.offsets || block.label_columns.offsets || x.values || x.n_dense) return false;
  for (Index r = 0; r <= x.n_rows; ++r)
    if (x.offsets[r] != r) return false;
  return true;
}

}  // namespace

ChainProblem::ChainProblem(const ChainData& data)
    : Problem(data.examples, padded(data.examples.n_labels())),
      normalization(data.normalization),
      constraints(data.constraints),
      n_labels(examples.n_labels()),
      has_edges(examples.blocks.size() > kEdges) {
  fully_observed = are_labelled(0, size());
  emits_symbols = normalization == Normalization::kNone && !has_edges && !examples.fixed_scores &&
                  has_one_symbol_a_row(examples.blocks[kLabels]);
  has_single_kernel = normalization == Normalization::kGlobal && fully_observed;
  measure(kernel_work());
}

ChainProblem::ChainProblem(const ChainProblem& whole, const Examples& examples)
    : Problem(whole, examples),
      normalization(whole.normalization),
      constraints(whole.constraints),
      n_labels(whole.n_labels),
      has_edges(whole.has_edges) {}

std::unique_ptr<Problem> ChainProblem::for_sdca(Precision precision) const {
  if (normalization != Normalization::kGlobal || !fully_observed || has_edges) return nullptr;
  Index n_in_long = 0;  // positions
  for (Index i = 0; i < size(); ++i) n_in_long += n_rows(i) >= kLongSequence ? n_rows(i) : 0;
  // Pieces cannot be pruned, so they keep L^2 dual variables each. That is worth up to a gibibyte.
  const bool prefers_pieces =
      2 * n_in_long > examples.n_rows() &&
      examples.n_rows() * double(n_labels) * n_labels < 0x1p28 * kPieceLength;
  if (precision == Precision::kSingle && n_labels >= kManyLabels && !prefers_pieces)
    return prune_chains(*this);
  if (n_in_long) return split_chains(*this);
  return nullptr;
}

std::unique_ptr<Workspace<double>> ChainProblem::open(const FeatureBlocks<double>& blocks,
                                                      Worker& worker) const {
  if (normalization == Normalization::kLocal) return open_local_chains(*this, blocks, worker);
  return std::make_unique<DoubleChainWorkspace>(*this, blocks, worker);
}

std::unique_ptr<Workspace<float>> ChainProblem::open(const FeatureBlocks<float>& blocks,
                                                     Worker& worker) const {
  return std::make_unique<ChainWorkspace<float>>(*this, blocks, worker);
}

double ChainProblem::mass(Index i) const {
  double total = static_cast<double>(n_rows(i) + 1);  // the transitions
  for (Index r = first_row(i); r < first_row(i + 1); ++r) total += row_mass(r);
  return total;
}

bool ChainProblem::are_labelled(Index first, Index last) const {
  return std::all_of(gold(first), gold(last), [](std::int32_t code) { return code >= 0; });
}

bool ChainProblem::are_unlabelled(Index first, Index last) const {
  return std::all_of(gold(first), gold(last), [](auto code) { return code == LabelSets::kAny; });
}

std::unique_ptr<Problem> make_problem(const ChainData& data) {
  return std::make_unique<ChainProblem>(data);
}

template <class Real>
ChainWorkspace<Real>::ChainWorkspace(const ChainProblem& problem, const FeatureBlocks<Real>& blocks,
                                     Worker& worker)
    : Workspace<Real>(problem, blocks, worker),
      p_(problem),
      driver_(problem.n_labels, worker),
      block_size_((problem.n_labels + 2) * driver_.stride),
      constraints_(block_size_, Real(-kInfinity)) {
  for (Index i = 0, n = p_.n_labels; i < n + 2; ++i)
    std::copy_n(p_.constraints + i * n, n, &constraints_[i * driver_.stride]);
}

template <class Real>
double ChainWorkspace<Real>::accumulate(Index first, Index last, const Real* packed,
                                        FeatureSums<Real>* sums) {
  const FeatureBlocks<Real>& blocks = this->blocks_;
  Buffer<Real>& scratch = this->scratch_;
  blocks[p_.kTransitions].score(0, 0, {packed}, block_.reserve(block_size_), scratch);
  add_constraints(block_.data());
  driver_.set_transitions(block_.data());
  std::optional<FlushSubnormals> flushing;
  if (std::is_same_v<Real, float>) flushing.emplace();
  std::optional<FactorTable<Real>> table;
  if constexpr (std::is_same_v<Real, double>) {
    const WeightLayout& layout = blocks[p_.kLabels].layout;
    if (p_.emits_symbols && !p_.fully_observed &&
        p_.first_row(last) - p_.first_row(first) > 2 * layout.n_rows)
      table.emplace(packed + layout.rows_start, layout.n_rows, p_.n_labels, this->worker_);
  }
  double loss = 0;
  for (Index i = first, end; i < last; i = end) {
    // A matrix for each position would soon outgrow the cache.
    end = p_.has_edges ? i + 1 : end_of_batch(p_.examples.starts, i, last);
    const Index row = p_.first_row(i), n = p_.first_row(end) - row;
    const ChainRows<Real> counts = sums ? reserve(counts_, n) : ChainRows<Real>{};
    const Terms terms = sums ? sums->terms : Terms{};
    if (!table || !infer_from_table(i, end, *table, terms.observed, counts.labels, loss)) {
      const ChainRows<Real> scores = reserve(scores_, n);
      blocks[p_.kLabels].score(row, n, {packed}, scores.labels, scratch);
      if (p_.has_edges) blocks[p_.kEdges].score(row, n, {packed}, scores.edges, scratch);
      this->add_fixed_scores(row, n, scores.labels);
      loss += infer(i, end, scores, p_.examples.weights + i, terms, counts);
    }
    this->worker_.tick(p_.work[end] - p_.work[i]);
    if (!sums) continue;
    blocks[p_.kLabels].add(row, n, counts.labels, 1, sums->target, scratch);
    if (p_.has_edges) blocks[p_.kEdges].add(row, n, counts.edges, 1, sums->target, scratch);
    sums->note_rows(n);
  }
  if (!sums) return loss;
  driver_.write_transition_counts(block_.data());
  blocks[p_.kTransitions].add(0, 0, block_.data(), 1, sums->target, scratch);
  return loss;
}

template <class Real>
void ChainWorkspace<Real>::score(Index i, Weights<Real> w, bool with_fixed, Real* scores) {
  Workspace<Real>::score(i, w, with_fixed, scores);
  if (with_fixed) add_constraints(transitions_of(i, scores));
}

template <class Real>
void ChainWorkspace<Real>::expectations(Index i, const Real* scores, Real* observed,
                                        Real* expected) {
  const auto write_terms = [&](Terms terms, Real* counts) {
    const double weight = 1;
    driver_.set_transitions(transitions_of(i, scores));
    infer(i, i + 1, rows_of(i, scores), &weight, terms, rows_of(i, counts));
    driver_.write_transition_counts(transitions_of(i, counts));
  };
  if (p_.normalization == Normalization::kGlobal) {
    driver_.expect(rows_of(i, scores), transitions_of(i, scores), p_.n_rows(i),
                   rows_of(i, expected), transitions_of(i, expected));
  } else {
    write_terms({1, 0, Terms::kSigned}, expected);
  }
  if (p_.fully_observed || p_.are_labelled(i, i + 1)) return write_path(i, p_.gold(i), observed);
  write_terms({0, 1, Terms::kSigned}, observed);
}

// The divergence of two chains is that of their edges minus that of their inner positions. Where
// the edges' counts are not at hand, the positions' own divergence is a good estimate.
template <class Real>
double ChainWorkspace<Real>::divergence(Index i, const Real* p, const Real* difference) const {
  const double of_positions = Workspace<Real>::divergence(i, p, difference);
  if (!p_.has_edges) return of_positions;
  const double of_edges = this->chi_square(rows_of(i, p).edges, rows_of(i, difference).edges,
                                           p_.n_rows(i) * driver_.edge_stride);
  return std::max(of_positions, of_edges - of_positions);
}

template <class Real>
double ChainWorkspace<Real>::infer(Index first, Index last, ChainRows<const Real> scores,
                                   const double* weights, Terms terms, ChainRows<Real> counts) {
  const Index row = p_.first_row(first), n_rows = p_.first_row(last) - row;
  const bool is_global = p_.normalization == Normalization::kGlobal;
  const bool is_labelled = p_.fully_observed || p_.are_labelled(first, last);
  if (is_global) {
    run_weighted(first, last, scores, weights, terms.expected, log_z_, counts);
  } else {
    log_z_.assign(last - first, 0);
    if (is_labelled) clear(counts, n_rows);
  }

  if (is_labelled) {
    gold_log_z_.resize(last - first);
    for (Index i = first; i < last; ++i) {
      const Index at = p_.first_row(i) - row;
      gold_log_z_[i - first] =
          driver_.path_score(driver_.skip(scores, at), p_.gold(i), p_.n_rows(i));
      if (counts.labels)
        add_path(p_.gold(i), p_.n_rows(i), terms.observed * weights[i - first],
                 driver_.skip(counts, at), driver_.transition_counts().block.data());
    }
  } else {
    if (!p_.are_unlabelled(first, last)) {
      Real* clamped = copy_scores(first, last, scores.labels);
      clamp(first, last, clamped);
      scores.labels = clamped;
    }
    const bool adds = is_global && counts.labels;
    const ChainRows<Real> posteriors = adds ? reserve(posteriors_, n_rows) : counts;
    run_weighted(first, last, scores, weights, terms.observed, gold_log_z_, posteriors);
    for (Index k = 0; adds && k < n_rows * driver_.stride; ++k)
      counts.labels[k] += posteriors.labels[k];
    for (Index k = 0; adds && counts.edges && k < n_rows * driver_.edge_stride; ++k)
      counts.edges[k] += posteriors.edges[k];
  }

  double loss = 0;
  for (Index k = 0; k < last - first; ++k)
    if (weights[k] != 0)
      loss += log_z_[k] == -kInfinity ? kInfinity : weights[k] * (log_z_[k] - gold_log_z_[k]);
  return loss;
}

template <class Real>
bool ChainWorkspace<Real>::infer_from_table(Index first, Index last, const FactorTable<Real>& table,
                                            double share, Real* counts, double& loss) {
  if (table_credit_ <= 0 || !p_.are_unlabelled(first, last)) return false;
  const double* weights = p_.examples.weights + first;
  const Index n = last - first;
  log_z_.resize(n), scaled_weights_.resize(n);
  for (Index k = 0; k < n; ++k) scaled_weights_[k] = share * weights[k];
  const auto* symbols = this->blocks_[p_.kLabels].matrix().sparse_row(p_.first_row(first)).ids;
  const bool done =
      driver_.run_in_lockstep(p_.examples.starts + first, n, {nullptr, &table, symbols},
                              scaled_weights_.data(), log_z_.data(), counts, true);
  if (done) loss -= std::inner_product(weights, weights + n, log_z_.begin(), 0.0);
  table_credit_ += done ? 1 : -1;
  return done;
}

// Forward-backward, with each example's marginals multiplied by `share` of its weight.
template <class Real>
void ChainWorkspace<Real>::run_weighted(Index first, Index last, ChainRows<const Real> scores,
                                        const double* weights, double share,
                                        std::vector<double>& log_z, ChainRows<Real> counts) {
  log_z.resize(last - first), scaled_weights_.resize(last - first);
  for (Index k = 0; k < last - first; ++k) scaled_weights_[k] = share * weights[k];
  driver_.run(p_.examples.starts + first, last - first, scores, scaled_weights_.data(),
              log_z.data(), counts, true);
}

template <class Real>
void ChainWorkspace<Real>::write_path(Index i, const std::int32_t* path, Real* counts) const {
  clear(rows_of(i, counts), p_.n_rows(i));
  std::fill_n(transitions_of(i, counts), block_size_, 0);
  add_path(path, p_.n_rows(i), 1, rows_of(i, counts), transitions_of(i, counts));
}

template <class Real>
Real* ChainWorkspace<Real>::copy_scores(Index first, Index last, const Real* scores) {
  const Index size = (p_.first_row(last) - p_.first_row(first)) * driver_.stride;
  std::copy_n(scores, size, copied_.reserve(size));
  return copied_.data();
}

template <class Real>
void ChainWorkspace<Real>::clamp(Index first, Index last, Real* scores) const {
  for (Index r = p_.first_row(first); r < p_.first_row(last); ++r, scores += driver_.stride)
    p_.examples.gold.restrict(r, p_.n_labels, scores);
}

template <class Real>
void ChainWorkspace<Real>::clear(ChainRows<Real> rows, Index n) const {
  if (rows.labels) std::fill_n(rows.labels, n * driver_.stride, 0);
  if (rows.edges) std::fill_n(rows.edges, n * driver_.edge_stride, 0);
}

template <class Real>
ChainRows<Real> ChainWorkspace<Real>::reserve(Rows& rows, Index n) const {
  return {rows.labels.reserve((n + 2) * driver_.stride),
          p_.has_edges ? rows.edges.reserve(n * driver_.edge_stride) : nullptr};
}

template <class Real>
void ChainWorkspace<Real>::add_constraints(Real* block) const {
  for (Index k = 0; k < block_size_; k += kWide<Real>) add_to(block + k, load(&constraints_[k]));
}

template class ChainWorkspace<double>;
template class ChainWorkspace<float>;

void DoubleChainWorkspace::hessian_vector(Index i, const double* scores, const double* direction,
                                          double* out) {
  const Index length = p_.n_rows(i);
  const ChainRows<const double> rows = rows_of(i, scores);
  driver_.set_transitions(transitions_of(i, scores));
  std::fill_n(out, p_.n_parts(i), 0.0);
  if (p_.normalization == Normalization::kGlobal && driver_.forward(rows, length) > -kInfinity)
    add_change(i, direction, 1, out);
  if (p_.are_labelled(i, i + 1)) return;
  double* clamped = copy_scores(i, i + 1, scores);
  clamp(i, i + 1, clamped);
  if (driver_.forward({clamped, rows.edges}, length) > -kInfinity)
    add_change(i, direction, -1, out);
}

void DoubleChainWorkspace::add_change(Index i, const double* direction, double scale, double* out) {
  posterior_.add_change(direction, rows_of(i, direction).edges, scale, out, rows_of(i, out).edges);
}

Index DoubleChainWorkspace::decode(Index i, const double* scores, double cost, double* counts) {
  const Index length = p_.n_rows(i);
  const std::int32_t* gold = p_.gold(i);
  driver_.set_transitions(transitions_of(i, scores), true);
  double* augmented = copy_scores(i, i + 1, scores);
  for (Index t = 0; t < length; ++t) augmented[t * driver_.stride + gold[t]] -= cost;
  std::int32_t* path = path_.reserve(length);
  driver_.best({augmented, rows_of(i, scores).edges}, length, path);
  write_path(i, path, counts);
  Index mistakes = 0;
  for (Index t = 0; t < length; ++t) mistakes += path[t] != gold[t];
  return mistakes;
}

}  // namespace loglin
