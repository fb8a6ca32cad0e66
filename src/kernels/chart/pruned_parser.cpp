// Coarse-to-fine parsing (Charniak and Johnson, 2005; Petrov and Klein, 2007).
//
// The coarse grammar fills a whole chart, whose probable edges become a packed forest. Each finer
// grammar is summed over that forest alone, and prunes it further. So the time of the fine passes
// follows the number of edges that are left, and not the size of the grammar.
#include <optional>

#include "kernels/chart/bracket_decoder.hpp"
#include "kernels/chart/forest_builder.hpp"
#include "kernels/chart/forest_decoding.hpp"
#include "kernels/chart/refinement.hpp"
#include "kernels/chart/sentence_reader.hpp"

namespace loglin {
namespace {

// A finer grammar's posteriors are more accurate, so it prunes at this multiple of the threshold.
constexpr double kFinerThreshold = 4;

// What a threshold is multiplied by once it has lost a sentence, and where it becomes 0.
constexpr double kRetry = 0.01, kLeastThreshold = 1e-20;

struct Grammars {
  const Grammar& coarse;
  const GrammarScores& scores;
  RulesByChildren binary;
  std::vector<LatentTable<float>> levels;
  std::optional<AnnotatedTable> annotated;
};

// Parses one sentence at a time. Each thread has one.
class CoarseToFine {
 public:
  CoarseToFine(const Grammars& grammars, const ChartOutputs& out, Worker& worker)
      : grammars_(grammars),
        rules_(grammars.coarse.given),
        out_(out),
        worker_(worker),
        chart_(grammars.coarse, worker),
        builder_(grammars.coarse, grammars.binary),
        latent_(worker),
        annotated_(worker) {
    chart_.use(grammars.scores);
  }

  void parse(const Sentence& sentence, double first_threshold, Forest& trees) {
    chart_.run(sentence, chart_.kMarginals, [&](const auto& chart, double log_z) {
      if (log_z == -kInfinity) return;
      for (double threshold = first_threshold;; threshold *= kRetry) {
        if (threshold < kLeastThreshold) threshold = 0;
        if (builder_.build(chart, threshold, forest_) &&
            (grammars_.annotated ? parse_annotated(sentence, trees)
                                 : parse_latent(sentence, threshold, trees)))
          return;
        // After two attempts, an annotated grammar's full chart is likely to be the faster.
        if (threshold == 0 || (grammars_.annotated && threshold < first_threshold)) return;
      }
    });
  }

 private:
  bool parse_annotated(const Sentence& sentence, Forest& trees) {
    const AnnotatedTable& table = *grammars_.annotated;
    if (out_.decoding == Decoding::kBest) {
      if (annotated_.run_inside<true>(forest_, table, &sentence) == -kInfinity) return false;
      write_best_annotated(forest_, annotated_, table, rules_, trees);
      return true;
    }
    if (annotated_.run_inside(forest_, table, &sentence) == -kInfinity) return false;
    annotated_.run_outside();
    return decode({forest_, annotated_, rules_, worker_}, trees);
  }

  bool parse_latent(const Sentence& sentence, double threshold, Forest& trees) {
    const FlushSubnormals flushing;
    const double least = threshold * kFinerThreshold;
    const auto keeps = [&](std::int32_t edge) { return latent_.posterior(edge) >= least; };
    for (const LatentTable<float>& table : grammars_.levels) {
      if (&table != grammars_.levels.data() && !forest_.prune(forest_.root(), keeps)) return false;
      if (latent_.run_inside(forest_, table, &sentence) == -kInfinity) return false;
      latent_.run_outside();
    }
    return decode({forest_, latent_, rules_, worker_}, trees);
  }

  bool decode(ForestPosteriors posteriors, Forest& trees) {
    if (out_.decoding == Decoding::kBrackets) {
      BracketDecoder(posteriors, table_).write(trees);
    } else if (posteriors.maximize()) {
      BestTrees(posteriors, out_.n_trees).write(trees);
    }
    return !trees.ends.empty();
  }

  const Grammars& grammars_;
  const Rules& rules_;
  const ChartOutputs& out_;
  Worker& worker_;
  ChartSums chart_;
  ForestBuilder builder_;
  PackedForest forest_;
  ForestSums<LatentTable<float>> latent_;
  ForestSums<AnnotatedTable> annotated_;
  SpanTable table_;
};

class ForestParser : public PrunedParser {
 public:
  ForestParser(const Grammar& coarse, const GrammarScores& scores, const Refinement& fine)
      : grammars_{coarse, scores, RulesByChildren(coarse), {}, {}} {
    for (Index k = 0; k < fine.n_levels; ++k)
      grammars_.levels.emplace_back(coarse.given, fine.levels[k]);
    if (!fine.n_levels) grammars_.annotated.emplace(coarse.given, fine.annotated);
  }

  void run(const Sentences& sentences, const NodeScores& scores, const ChartOutputs& out,
           double threshold, Threads threads) const override {
    double work = 0;
    for (Index i = 0; i < sentences.size; ++i)
      work += grammars_.coarse.work(sentences.starts[i + 1] - sentences.starts[i]);
    std::atomic<Index> next{0};
    parallel(threads.for_work(std::min(work, 4e5 * sentences.size)), [&](Worker& worker) {
      SentenceReader reader(grammars_.coarse.given, sentences, scores);
      CoarseToFine parser(grammars_, out, worker);
      for (Index i; (i = next++) < sentences.size;) {
        if (sentences.starts[i] == sentences.starts[i + 1]) continue;
        try {
          parser.parse(reader.read(i), threshold, out.forests[i]);
        } catch (const std::invalid_argument&) {
          // The coarse sum diverges, or the forest is too large. Neither binds the full chart.
          if (!grammars_.annotated) throw;
        }
      }
    });
  }

 private:
  Grammars grammars_;
};

}  // namespace

PrunedParser* new_pruned_parser(const Grammar& grammar, const GrammarScores& scores,
                                const Refinement& refinement) {
  return new ForestParser(grammar, scores, refinement);
}

}  // namespace loglin
