// Sentences joined to the chart kernel. Parts are the words' rows, then the model's own block: how
// often each rule is used, and how many nodes of each phrase have each span type.
//
//   loss = log Z - the score of the gold tree
#include "kernels/chart/span_features.hpp"
#include "problems/problem.hpp"
#include "problems/rows_cursor.hpp"

namespace loglin {
namespace {

class TreeProblem : public Problem {
 public:
  explicit TreeProblem(const TreeTask& task)
      : Problem(task.examples, padded(task.examples.pairs.n_labels), task.n_own),
        task(task),
        grammar(task.rules),
        block_size(task.n_own * layout.stride) {
    measure(0);
    for (Index i = 0, total = 0; i < size(); ++i) work[i + 1] += total += grammar.work(n_rows(i));
    if (task.n_own * examples.pairs.n_labels <
        task.rules.n_rules + kSpanTypes * task.rules.columns.n_phrases)
      throw std::invalid_argument("the weights do not match the grammar");
  }

  std::unique_ptr<Cursor> open(Worker& worker) const override;
  Index n_row_parts(Index i) const override { return n_rows(i) * layout.stride; }
  Index n_parts(Index i) const override { return n_row_parts(i) + block_size; }

  // A tree has under 2n spans, and on each a chain of unary rules. A node takes a
  // rule, three types and two rows. With cycles there is no bound, and no solver asks for one.
  double mass(Index i) const override {
    double most = 0;
    for (Index r = first_row(i); r < first_row(i + 1); ++r) most = std::max(most, row_mass(r));
    return 2.0 * n_rows(i) * grammar.unary_up.longest_chain() * (4 + 2 * most);
  }

  const TreeTask task;
  const Grammar grammar;
  const Index block_size;
};

class TreeCursor : public RowsCursor {
 public:
  TreeCursor(const TreeProblem& problem, Worker& worker)
      : RowsCursor(problem),
        p_(problem),
        rules_(problem.task.rules),
        stride_(problem.layout.stride),
        n_labels_(problem.examples.pairs.n_labels),
        sums_(problem.grammar, worker),
        features_(rules_.columns),
        own_(problem.task.n_own * n_labels_),
        counts_(own_.size()) {}

  double accumulate(const Design& design, Index first, Index last, const double* packed,
                    Terms terms, double* sums) override {
    score_block({packed}, scores_.reserve(p_.block_size));
    begin(scores_.data());
    double loss = 0;
    for (Index i = first; i < last && loss < kInfinity; ++i) {
      const double weight = p_.weight(i);
      if (weight == 0) continue;
      const Index size = p_.n_row_parts(i);
      design.score(p_.first_row(i), p_.n_rows(i), {packed}, scores_.reserve(size), scratch_);
      double* rows = sums ? rows_.assign(size, 0.0) : nullptr;
      loss += weight * infer(i, scores_.data(), weight * terms.expected, rows);
      if (!sums) continue;
      add_truth(i, weight * terms.observed, rows);
      design.add(p_.first_row(i), p_.n_rows(i), rows, 1, Target::sums(sums, terms.values),
                 scratch_);
    }
    if (sums) p_.layout.add_own(take_counts(rows_.reserve(p_.block_size)), 1, sums);
    return loss;
  }

  // The fixed scores are the lexicon's and the rules', which `begin` and `infer` add.
  void score(Index i, Weights w, bool, double* scores) override {
    p_.design.score(p_.first_row(i), p_.n_rows(i), w, scores, scratch_);
    score_block(w, scores + p_.n_row_parts(i));
  }

  double compare(Index i, const double* scores, double* observed, double* expected) override {
    truth(i, observed);
    return write_expected(i, scores, expected);
  }

  // By central differences of the expected parts, which is right to about nine digits.
  void curvature(Index i, const double* scores, const double* direction, double* out) override {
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

  void truth(Index i, double* parts) override {
    std::fill_n(parts, p_.n_row_parts(i), 0.0);
    add_truth(i, 1, parts);
    take_counts(parts + p_.n_row_parts(i));
  }

 private:
  void score_block(Weights w, double* block) const {
    const double* own = w.packed + p_.layout.own_start();
    for (Index k = 0; k < p_.block_size; k += kLanes)
      store(block + k, w.scale * shrink(load(own + k), splat(w.threshold)));
  }

  void begin(const double* block) {
    for (Index r = 0; r < p_.task.n_own; ++r)
      std::copy_n(block + r * stride_, n_labels_, &own_[r * n_labels_]);
    add_scaled(1, rules_.scores, rules_.n_rules, own_.data());
    rule_scores_.set(p_.grammar, own_.data());
    sums_.use(rule_scores_);
  }

  // Moves the counts into a block with padded rows.
  const double* take_counts(double* block) {
    std::fill_n(block, p_.block_size, 0.0);
    for (Index r = 0; r < p_.task.n_own; ++r)
      std::copy_n(&counts_[r * n_labels_], n_labels_, block + r * stride_);
    std::fill(counts_.begin(), counts_.end(), 0.0);
    return block;
  }

  double write_expected(Index i, const double* scores, double* parts) {
    const Index size = p_.n_row_parts(i);
    begin(scores + size);
    std::fill_n(parts, size, 0.0);
    const double loss = infer(i, scores, 1, parts);
    take_counts(parts + size);
    return loss;
  }

  // Calls f(cell) for each use that the gold tree makes of a cell of the rows or of the own block.
  template <class Number, class F>
  void for_gold(Index i, Number* rows, Number* own, F&& f) {
    features_.begin(p_.task.sentences.kinds + p_.first_row(i), p_.n_rows(i));
    for (Index k = p_.task.gold.starts[i]; k < p_.task.gold.starts[i + 1]; ++k) {
      const std::int32_t* node = p_.task.gold.nodes + 4 * k;
      if (node[1] >= 0) f(own[node[1]]);
      features_.for_cells(node[0], node[1] < 0, node[2], node[3], rows, stride_,
                          own + rules_.n_rules, f);
    }
  }

  void add_truth(Index i, double scale, double* rows) {
    for_gold(i, rows, counts_.data(), [&](double& cell) { cell += scale; });
  }

  // Returns the loss. Unless `rows` is null, adds scale times the expected parts to it and the
  // counts.
  double infer(Index i, const double* scores, double scale, double* rows) {
    const double* own = own_.data();
    double gold = 0;
    for_gold(i, scores, own, [&](double cell) { gold += cell; });
    sentence_.read(rules_, p_.task.sentences, i);
    features_.score(p_.task.sentences.kinds + p_.first_row(i), scores, stride_,
                    own + rules_.n_rules, sentence_);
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
  const Index stride_, n_labels_;
  GrammarScores rule_scores_;
  ChartSums sums_;
  SpanFeatures features_;
  Sentence sentence_;
  std::vector<double> own_, counts_;  // the own block without padding: scores, and parts
  Buffer<double> scores_, rows_;
};

std::unique_ptr<Cursor> TreeProblem::open(Worker& worker) const {
  return std::make_unique<TreeCursor>(*this, worker);
}

}  // namespace

std::unique_ptr<Problem> make_problem(const TreeTask& task) {
  return std::make_unique<TreeProblem>(task);
}

}  // namespace loglin
