// Inside-outside on scaled probabilities where that is provably accurate, and otherwise in log
// space.
//
// The floating-point status flags record whether any product underflowed. If one did, a second pass
// that rounds every sum up bounds Z from above, and the scaled values are used if the two agree.
// That is the usual case late in EM, when many rules have probabilities near 0.
#pragma once

#include <cfenv>

#include "kernels/chart/chart.hpp"

namespace loglin {

class ChartSums {
 public:
  // `kRelative` lets no value underflow, however little it adds to Z. `kMarginals` is `kOutside`
  // without the rules' counts.
  enum Need { kInside, kRelative, kMarginals, kOutside };

  ChartSums(const Grammar& grammar, Worker& worker)
      : scaled_(grammar, worker), logs(grammar, worker), counts(grammar.given.n_rules) {}

  void use(const GrammarScores& scores) {
    scaled_.use(scores), logs.use(scores);
    in_range_ = scores.in_range;
  }

  // Returns log Z, and calls read(chart). With kOutside, `counts` are the rules' if Z is not 0.
  // With kRelative, `read` is called again if it underflows itself.
  template <class Read>
  double run(const Sentence& sentence, Need need, Read&& read) {
    if (in_range_ && scaled_.prepare(sentence)) {
      std::feclearexcept(FE_ALL_EXCEPT);
      double log_z = pass(scaled_, need);
      bool reliable = log_z == log_z && !std::fetestexcept(FE_OVERFLOW | FE_INVALID);
      if (reliable && underflowed_) {
        reliable = need != kRelative && scaled_.prepare(sentence) &&
                   scaled_.run_inside(scaled_.kNothing, 1e-300) - log_z < 1e-11;
        if (reliable) scaled_.prepare(sentence), log_z = pass(scaled_, need);
      }
      if (reliable) read(scaled_, log_z);
      if (reliable && !(need == kRelative && std::fetestexcept(FE_UNDERFLOW | FE_OVERFLOW)))
        return log_z;
    }
    logs.prepare(sentence);
    const double log_z = pass(logs, need);
    read(logs, log_z);
    return log_z;
  }

 private:
  template <class Ring>
  double pass(Chart<Ring>& chart, Need need) {
    const double log_z = chart.run_inside(need >= kMarginals ? chart.kOutside : chart.kNothing);
    underflowed_ = std::fetestexcept(FE_UNDERFLOW);
    if (need == kMarginals && log_z > -kInfinity) chart.run_outside(nullptr);
    if (need == kOutside && log_z > -kInfinity) {
      std::fill(counts.begin(), counts.end(), 0.0);
      chart.run_outside(counts.data());
    }
    return log_z;
  }

  Chart<SumProduct> scaled_;
  bool in_range_ = false, underflowed_ = false;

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
