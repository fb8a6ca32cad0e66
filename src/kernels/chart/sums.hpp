// Sums over trees that are both fast and safe: scaled where that is shown to be right, and else in
// logarithms.
//
// The processor records whether any product underflowed. If one did, a second pass that rounds
// every sum up bounds Z from above, and the scaled values stand if the two agree. They nearly
// always do late in EM, when many rules are almost 0.
#pragma once

#include <cfenv>

#include "kernels/chart/chart.hpp"
#include "kernels/dense.hpp"

namespace loglin {

class ChartSums {
 public:
  // `kRelative` lets no value underflow, however little it adds to Z.
  // `kTotals` is `kOutside` for `add_counts`, and leaves `counts` unfinished.
  enum Need { kInside, kRelative, kOutside, kTotals };

  ChartSums(const Grammar& grammar, Worker& worker)
      : scaled_(grammar, worker),
        loose_(grammar.loose_rules),
        logs(grammar, worker),
        counts(grammar.given.n_rules) {}

  void use(const GrammarScores& scores) {
    scaled_.use(scores), logs.use(scores);
    moderate_ = scores.moderate;
  }

  // Gives log Z, and calls read(chart). With kOutside, `counts` are the rules' if Z is not 0.
  // With kRelative, `read` is called again if it underflows itself.
  template <class Read>
  double run(const Sentence& sentence, Need need, Read&& read) {
    if (moderate_ && scaled_.prepare(sentence)) {
      std::feclearexcept(FE_ALL_EXCEPT);
      double log_z = pass(scaled_, need);
      bool sound = log_z == log_z && !std::fetestexcept(FE_OVERFLOW | FE_INVALID);
      if (sound && underflowed_) {
        sound = need != kRelative && scaled_.prepare(sentence) &&
                scaled_.run_inside(scaled_.kNothing, 1e-300) - log_z < 1e-11;
        if (sound) scaled_.prepare(sentence), log_z = pass(scaled_, need);
      }
      if (sound) read(scaled_, log_z);
      if (sound && !(need == kRelative && std::fetestexcept(FE_UNDERFLOW | FE_OVERFLOW)))
        return log_z;
    }
    logs.prepare(sentence);
    const double log_z = pass(logs, need);
    read(logs, log_z);
    return log_z;
  }

  // From within `read`: adds weight times the rules' counts to `totals`. Those of blocks wait for
  // `flush`, or for a sentence of another weight.
  void add_counts(double weight, double* totals) {
    if (!deferred_) return add_scaled(weight, counts.data(), counts.size(), totals);
    for (const Index rule : loose_) totals[rule] += weight * counts[rule];
    if (weight != waiting_weight_) flush(totals);
    if (weight == 0) return;
    waiting_weight_ = weight;
    Index at = 0;
    scaled_.for_blocks([&](const RuleBlock& block, const std::vector<RuleSpans>& spans) {
      waiting_.resize(std::max<Index>(waiting_.size(), at + block.n_sums()));
      for (const RuleSpans& each : spans) block.add(each, &waiting_[at], scratch_);
      at += block.n_sums();
    });
  }

  void flush(double* totals) {
    Index at = 0;
    scaled_.for_blocks([&](const RuleBlock& block, const auto&) {
      if (waiting_weight_ == 0) return;
      block.move(&waiting_[at], scaled_.weights->by_rule.data(), waiting_weight_, totals);
      at += block.n_sums();
    });
    waiting_weight_ = 0;
  }

 private:
  template <class Ring>
  double pass(Chart<Ring>& chart, Need need) {
    const double log_z = chart.run_inside(need >= kOutside ? chart.kOutside : chart.kNothing);
    underflowed_ = std::fetestexcept(FE_UNDERFLOW);
    if (need < kOutside || !(log_z > -kInfinity)) return log_z;
    deferred_ = need == kTotals && chart.kScaled && loose_.size() < counts.size();
    for (std::size_t k = 0; deferred_ && k < loose_.size(); ++k) counts[loose_[k]] = 0;
    if (!deferred_) std::fill(counts.begin(), counts.end(), 0.0);
    chart.run_outside(counts.data(), !deferred_);
    return log_z;
  }

  Chart<SumProduct> scaled_;
  const std::vector<std::int32_t>& loose_;
  bool moderate_ = false, underflowed_ = false, deferred_ = false;
  std::vector<double> waiting_;  // the sums of every block
  double waiting_weight_ = 0;
  Buffer<double> scratch_;

 public:
  Chart<LogSum> logs;
  std::vector<double> counts;
};

// The expected number of nodes in each row of `table`, given each symbol's row or -1.
template <class Ring>
void sum_marginals(const Chart<Ring>& chart, const std::int32_t* rows, Index n_rows,
                   SpanTable& table) {
  const Index n = chart.sentence->n;
  table.shape(n, n_rows);
  std::fill_n(table.block(1), table.size(), 0.0);
  for (Index width = 1; width <= n; ++width) {
    for (Index symbol = 0; symbol < chart.grammar.n_symbols; ++symbol) {
      if (rows[symbol] < 0) continue;
      double* row = table.row(width, rows[symbol]);
      for (Index i = 0; i < table.stride(width); i += kLanes)
        add_to(row + i, chart.marginals(symbol, i, width));
    }
  }
}

}  // namespace loglin
