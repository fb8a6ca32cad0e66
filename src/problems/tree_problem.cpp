// Sentences joined to the chart kernel. The first feature block scores the words. The second is
// shared: its parts are how often each rule is used, and how many nodes of each phrase have each
// span type.
//
//   loss = log Z - the score of the gold tree
#include "kernels/chart/span_features.hpp"
#include "problems/problem.hpp"

namespace loglin {
namespace {

class TreeProblem : public Problem {
 public:
  explicit TreeProblem(const TreeData& data)
      : Problem(data.examples, padded(data.examples.n_labels())), data(data), grammar(data.rules) {
    measure(0);
    for (Index i = 0, total = 0; i < size(); ++i) work[i + 1] += total += grammar.work(n_rows(i));
    const FeatureIndex& shared = examples.blocks[1].index;
    if (shared.n_attributes * shared.n_labels <
        data.rules.n_rules + kSpanTypes * data.rules.columns.n_phrases)
      throw std::invalid_argument("the weights do not match the grammar");
  }

  using Problem::open;
  std::unique_ptr<Workspace<double>> open(const FeatureBlocks<double>&, Worker&) const override;

  // A tree has under 2n spans, and on each a chain of unary rules. A node takes a
  // rule, three types and two rows. With cycles there is no bound, and no solver asks for one.
  double mass(Index i) const override {
    double most = 0;
    for (Index r = first_row(i); r < first_row(i + 1); ++r) most = std::max(most, row_mass(r));
    return 2.0 * n_rows(i) * grammar.unary_up.longest_chain() * (4 + 2 * most);
  }

  const TreeData data;
  const Grammar grammar;
};

class TreeWorkspace final : public Workspace<double> {
 public:
  TreeWorkspace(const TreeProblem& problem, const FeatureBlocks<double>& blocks, Worker& worker)
      : Workspace(problem, blocks, worker),
        p_(problem),
        rules_(problem.data.rules),
        stride_(blocks[0].layout.stride),
        n_labels_(problem.examples.n_labels()),
        n_shared_rows_(blocks[1].layout.n_rows),
        sums_(problem.grammar, worker),
        features_(rules_.columns),
        shared_(n_shared_rows_ * n_labels_),
        counts_(shared_.size()) {}

  double accumulate(Index first, Index last, const double* packed,
                    FeatureSums<double>* sums) override {
    const FeatureBlock<double>&words = blocks_[0], &shared = blocks_[1];
    shared.score(0, 0, {packed}, scores_.reserve(shared.size()), scratch_);
    begin(scores_.data());
    double loss = 0;
    for (Index i = first; i < last && loss < kInfinity; ++i) {
      const double weight = p_.weight(i);
      if (weight == 0) continue;
      const Index row = p_.first_row(i), size = n_word_parts(i);
      words.score(row, p_.n_rows(i), {packed}, scores_.reserve(size), scratch_);
      double* rows = sums ? rows_.assign(size, 0.0) : nullptr;
      loss += weight * infer(i, scores_.data(), sums ? weight * sums->terms.expected : 0, rows);
      if (!sums) continue;
      add_gold(i, weight * sums->terms.observed, rows);
      words.add(row, p_.n_rows(i), rows, 1, sums->target, scratch_);
    }
    if (sums)
      shared.add(0, 0, take_counts(rows_.reserve(shared.size())), 1, sums->target, scratch_);
    return loss;
  }

  void expectations(Index i, const double* scores, double* observed, double* expected) override {
    gold_counts(i, observed);
    write_expected(i, scores, expected);
  }

  // By central differences of the expected counts, which is right to about nine digits.
  void hessian_vector(Index i, const double* scores, const double* direction,
                      double* out) override {
    const Index n = p_.n_parts(i);
    double largest = 1e-300;
    for (Index k = 0; k < n; ++k) largest = std::max(largest, std::fabs(direction[k]));
    const double step = 4e-6 / largest;
    double *moved = scores_.reserve(n), *parts = rows_.reserve(n);
    std::fill_n(out, n, 0.0);
    for (const double each : {step, -step}) {
      for (Index k = 0; k < n; ++k) moved[k] = scores[k] + each * direction[k];
      write_expected(i, moved, parts);
      add_scaled(0.5 / each, parts, n, out);
    }
  }

  void gold_counts(Index i, double* parts) override {
    std::fill_n(parts, n_word_parts(i), 0.0);
    add_gold(i, 1, parts);
    take_counts(parts + n_word_parts(i));
  }

 private:
  Index n_word_parts(Index i) const { return p_.n_rows(i) * stride_; }

  // Takes the shared block's scores, and adds the fixed scores of the rules.
  void begin(const double* block) {
    for (Index r = 0; r < n_shared_rows_; ++r)
      std::copy_n(block + r * stride_, n_labels_, &shared_[r * n_labels_]);
    add_scaled(1, rules_.scores, rules_.n_rules, shared_.data());
    rule_scores_.set(p_.grammar, shared_.data());
    sums_.use(rule_scores_);
  }

  // Moves the counts into a block with padded rows.
  const double* take_counts(double* block) {
    std::fill_n(block, n_shared_rows_ * stride_, 0.0);
    for (Index r = 0; r < n_shared_rows_; ++r)
      std::copy_n(&counts_[r * n_labels_], n_labels_, block + r * stride_);
    std::fill(counts_.begin(), counts_.end(), 0.0);
    return block;
  }

  double write_expected(Index i, const double* scores, double* parts) {
    const Index size = n_word_parts(i);
    begin(scores + size);
    std::fill_n(parts, size, 0.0);
    const double loss = infer(i, scores, 1, parts);
    take_counts(parts + size);
    return loss;
  }

  // Calls f(cell) for each use that the gold tree makes of a cell of the rows or of the shared
  // block.
  template <class Number, class F>
  void for_gold(Index i, Number* rows, Number* shared, F&& f) {
    features_.begin(p_.data.sentences.kinds + p_.first_row(i), p_.n_rows(i));
    for (Index k = p_.data.gold.starts[i]; k < p_.data.gold.starts[i + 1]; ++k) {
      const std::int32_t* node = p_.data.gold.nodes + 4 * k;
      if (node[1] >= 0) f(shared[node[1]]);
      features_.for_cells(node[0], node[1] < 0, node[2], node[3], rows, stride_,
                          shared + rules_.n_rules, f);
    }
  }

  void add_gold(Index i, double scale, double* rows) {
    for_gold(i, rows, counts_.data(), [&](double& cell) { cell += scale; });
  }

  // Returns the loss. Unless `rows` is null, adds scale times the expected counts to it and the
  // counts.
  double infer(Index i, const double* scores, double scale, double* rows) {
    const double* shared = shared_.data();
    double gold = 0;
    for_gold(i, scores, shared, [&](double cell) { gold += cell; });
    sentence_.read(rules_, p_.data.sentences, i);
    features_.score(p_.data.sentences.kinds + p_.first_row(i), scores, stride_,
                    shared + rules_.n_rules, sentence_);
    const bool expects = rows && scale != 0;
    try {
      const auto read = [&](const auto& chart, double log_z) {
        if (!expects || log_z == -kInfinity) return;
        add_scaled(scale, sums_.counts.data(), rules_.n_rules, counts_.data());
        features_.add_expected(chart, scale, rows, stride_, counts_.data() + rules_.n_rules);
      };
      return sums_.run(sentence_, expects ? sums_.kOutside : sums_.kInside, read) - gold;
    } catch (const Divergent&) {
      return kInfinity;
    }
  }

  const TreeProblem& p_;
  const Rules& rules_;
  const Index stride_, n_labels_, n_shared_rows_;
  GrammarScores rule_scores_;
  ChartSums sums_;
  SpanFeatures features_;
  Sentence sentence_;
  std::vector<double> shared_, counts_;  // the shared block without padding: scores, and counts
  Buffer<double> scores_, rows_;
};

std::unique_ptr<Workspace<double>> TreeProblem::open(const FeatureBlocks<double>& blocks,
                                                     Worker& worker) const {
  return std::make_unique<TreeWorkspace>(*this, blocks, worker);
}

}  // namespace

std::unique_ptr<Problem> make_problem(const TreeData& data) {
  return std::make_unique<TreeProblem>(data);
}

}  // namespace loglin
