#include "kernels/chart/parser.hpp"

#include <optional>

#include "kernels/chart/bracket_decoder.hpp"
#include "kernels/chart/dense_chart.hpp"
#include "kernels/chart/generator.hpp"
#include "kernels/chart/prefixes.hpp"
#include "kernels/chart/refinement.hpp"
#include "kernels/chart/sentence_reader.hpp"
#include "kernels/chart/tree_decoding.hpp"
#include "support/sums.hpp"

namespace loglin {
namespace {

// Computes the requested outputs, one sentence at a time. Each thread has one.
class SentenceParser {
 public:
  SentenceParser(const Grammar& grammar, const GrammarScores& scores, const ChartOutputs& out,
                 Worker& worker, double* counts)
      : rules_(grammar.given),
        out_(out),
        sums_(grammar, worker),
        best_(grammar, worker),
        counts_(counts) {
    sums_.use(scores), best_.use(scores);
    if (out.prefixes) prefixes_.emplace(grammar, out.log_masses);
  }

  void parse(const Sentence& sentence, Index i, Index first_word) {
    const auto decodes = [&](Decoding decoding) {
      return out_.forests && out_.decoding == decoding;
    };
    if (decodes(Decoding::kBest)) {
      best_.prepare(sentence);
      if (best_.run_inside(best_.kNothing) > -kInfinity)
        BestTrees(ChartEdges(best_), out_.n_trees).write(out_.forests[i]);
    }
    if (out_.given_scores) out_.given_scores[i] = given_score(sentence, i);
    if (out_.inside) write_tables(sentence);
    if (!out_.log_z) return;
    auto need = prefixes_ ? sums_.kRelative : sums_.kInside;
    if (out_.marginals || decodes(Decoding::kBrackets)) need = sums_.kMarginals;
    if (out_.entropy || counts_) need = sums_.kOutside;
    out_.log_z[i] = sums_.run(sentence, need, [&](const auto& chart, double log_z) {
      if (prefixes_) prefixes_->run(chart, out_.prefixes + first_word);
      if (log_z == -kInfinity) return;
      if (counts_) add_counts(chart, out_.weights[i]);
      if (out_.entropy) out_.entropy[i] = std::max(log_z - mean_score(chart), 0.0);
      if (out_.marginals) write_marginals(chart);
      if (decodes(Decoding::kBrackets)) {
        const ChartPosteriors posteriors(chart);
        BracketDecoder decoder(posteriors, table_);
        decoder.write(out_.forests[i]);
      }
      if (decodes(Decoding::kSample))
        sample_trees(chart, out_.n_trees, Random(out_.seed, i), out_.forests[i]);
    });
  }

 private:
  double given_score(const Sentence& sentence, Index i) const {
    double total = out_.given.starts[i] < out_.given.starts[i + 1] ? 0 : -kInfinity;
    for (Index k = out_.given.starts[i]; k < out_.given.starts[i + 1]; ++k) {
      const std::int32_t* node = out_.given.nodes + 4 * k;
      total += node[1] < 0 ? sentence.leaf_score(node[0], node[2]) : rules_.scores[node[1]];
      total += sentence.span_score(node[0], node[2], node[3] - node[2]);
    }
    return total;
  }

  template <class Ring>
  void add_counts(const Chart<Ring>& chart, double weight) {
    add_scaled(weight, sums_.counts.data(), rules_.n_rules, counts_);
    const std::vector<Leaf>& leaves = chart.sentence->leaves;
    for (std::size_t k = 0; k < leaves.size(); ++k)
      counts_[rules_.n_rules + leaves[k].pair] += weight * chart.leaf_marginal(k);
  }

  template <class Ring>
  double mean_score(const Chart<Ring>& chart) {
    const Sentence& sentence = *chart.sentence;
    double total = 0;
    const auto add = [&](double count, double score) { total += count > 0 ? count * score : 0; };
    for (Index r = 0; r < rules_.n_rules; ++r) add(sums_.counts[r], rules_.scores[r]);
    for (std::size_t k = 0; k < sentence.leaves.size(); ++k)
      add(chart.leaf_marginal(k), sentence.leaves[k].score);
    if (!sentence.columns) return total;
    sum_marginals(chart, sentence.columns, sentence.spans.n_rows, table_);
    for (Index k = 0; k < table_.size(); ++k) add(table_.block(1)[k], sentence.spans.block(1)[k]);
    return total;
  }

  template <class Ring>
  void write_marginals(const Chart<Ring>& chart) {
    const Index n = chart.sentence->n, depth = rules_.n_labels;
    sum_marginals(chart, rules_.labels, depth, table_);
    for_spans(n, [&](Index start, Index width) {
      for (Index label = 0; label < depth; ++label)
        out_.marginals[span_cell(n, start, width, depth) + label] = table_.row(width, label)[start];
    });
  }

  // Runs in log space, so that even the smallest values are accurate.
  void write_tables(const Sentence& sentence) {
    Chart<LogSum>& chart = sums_.logs;
    chart.prepare(sentence);
    const double log_z = chart.run_inside(out_.outside ? chart.kEveryOutside : chart.kNothing);
    if (out_.outside) chart.run_outside(nullptr);
    for_spans(sentence.n, [&](Index start, Index width) {
      const Index cell = span_cell(sentence.n, start, width, rules_.n_symbols);
      for (Index symbol = 0; symbol < rules_.n_symbols; ++symbol) {
        out_.inside[cell + symbol] = chart.inside(symbol, start, width);
        const double span_score = sentence.span_score(symbol, start, width);
        if (!out_.outside || span_score == -kInfinity) continue;
        out_.outside[cell + symbol] =
            chart.outside(symbol, start, width) - span_score + (log_z > -kInfinity ? log_z : 0);
      }
    });
  }

  const Rules& rules_;
  const ChartOutputs& out_;
  ChartSums sums_;
  Chart<MaxSum> best_;
  std::optional<Prefixes> prefixes_;
  SpanTable table_;
  double* counts_;
};

// Whether the outputs are ones that DenseChart can compute.
bool only_log_z_and_counts(const NodeScores& scores, const ChartOutputs& out) {
  return out.log_z && !scores.scorer && !scores.spans && !out.entropy && !out.marginals &&
         !out.inside && !out.prefixes && !out.given_scores && !out.forests;
}

class ChartParser : public Parser {
 public:
  explicit ChartParser(const Rules& rules) : grammar_(rules) {
    scores_.set(grammar_, rules.scores);
    dense_ = DenseGrammar::of(grammar_, scores_.exps.by_rule.data());
  }

  double chart_bytes(Index n) const override { return grammar_.bytes(n); }
  bool has_cycles() const override { return grammar_.unary_up.has_cycles(); }

  // Counts are summed over a fixed partition of the sentences, so that they are reproducible.
  // Without counts, each thread takes the next sentence that is free.
  void run(const Sentences& sentences, const NodeScores& scores, const ChartOutputs& out,
           Threads threads) const override {
    std::vector<Index> work{0};
    for (Index i = 0; i < sentences.size; ++i)
      work.push_back(work.back() + grammar_.work(sentences.starts[i + 1] - sentences.starts[i]));
    threads = threads.for_work(std::min(work.back() / 2.0, 4e5 * sentences.size));
    const Index n_counts = grammar_.given.n_rules + grammar_.given.lexicon.size();
    std::atomic<Index> next{0};
    parallel_sums(threads, n_counts, out.counts, [&](Worker& worker, double* counts) {
      SentenceReader reader(grammar_.given, sentences, scores);
      SentenceParser parser(grammar_, scores_, out, worker, counts);
      const auto visit = [&](Index i) {
        if (sentences.starts[i] < sentences.starts[i + 1]) {
          parser.parse(reader.read(i), i, sentences.starts[i]);
        } else if (out.log_z) {
          out.log_z[i] = -kInfinity;
        }
      };
      if (dense_ && only_log_z_and_counts(scores, out)) {
        const auto [first, last] = worker.share(work.data(), sentences.size);
        DenseChart chart(*dense_, worker);
        for (const Index i : chart.run(sentences, scores, first, last, out, counts)) visit(i);
      } else if (out.counts) {
        for (auto [i, last] = worker.share(work.data(), sentences.size); i < last; ++i) visit(i);
      } else {
        for (Index i; (i = next++) < sentences.size;) visit(i);
      }
      return 0.0;
    });
  }

  void generate(Index n, Index longest, std::uint64_t seed, Forest& trees,
                std::vector<std::int32_t>& words, std::vector<Index>& word_ends,
                Threads threads) const override {
    const Generator generator(grammar_);
    serial(threads, [&](Worker& worker) {
      for (Index i = 0, failures = 0; i < n; ++i) {
        Random random(seed, i);
        while (!generator.draw(longest, random, trees, words, worker)) {
          if (++failures > 1000 * (i + 1))
            throw std::invalid_argument(
                "nearly every sentence is longer than max_length; raise it");
        }
        word_ends.push_back(words.size());
      }
    });
  }

  PrunedParser* refined(const Refinement& refinement) const override {
    return new_pruned_parser(grammar_, scores_, refinement);
  }

  void sum_trees(const LatentRules& latent, const GivenTrees& trees, const GivenTreeOutputs& out,
                 Threads threads) const override {
    sum_given_trees(grammar_.given, latent, trees, out, threads);
  }

 private:
  const Grammar grammar_;
  GrammarScores scores_;
  std::unique_ptr<DenseGrammar> dense_;
};

}  // namespace

Parser* new_parser(const Rules& rules) { return new ChartParser(rules); }

}  // namespace loglin
