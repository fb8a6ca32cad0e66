// All that is compiled once for each CPU variant, as one table of functions.
//
// Each variant is a library of its own that exports only `loglin_engine`. Linked together, the
// variants' inline functions would be merged by name, and baseline code would run AVX instructions.
// The caller owns what a `new_` function returns, and keeps alive the arrays that it was made from.
#pragma once

#include "alignment_records.hpp"
#include "grammar_records.hpp"
#include "graph_records.hpp"
#include "kernels/chain_batch.hpp"
#include "kernels/graph/structure_search.hpp"
#include "kernels/span_chart.hpp"
#include "records.hpp"
#include "series_records.hpp"
#include "solvers/objective.hpp"

namespace loglin {

struct Engine {
  void (*use_allocator)(const LargeAllocator* allocator);
  void (*normalize_rows)(const double* scores, Index n_rows, Index n, double* log_z,
                         double* probabilities, Threads threads);
  void (*take_logs)(const double* values, Index n, double* out, Threads threads);
  void (*multiply_rows)(const Corpus& x, const double* matrix, Index n, double* out,
                        Threads threads);
  ChainRunner* (*new_chain_runner)(const double* transitions, Index n_labels, double temperature,
                                   Threads threads);
  ChainRunner* (*new_second_order_runner)(const SecondOrderModel& model);
  void (*select_candidates)(const LinearChains& chains, const Pruner& pruner,
                            const double* transitions, LabelSets given, CandidateLists& out,
                            Threads threads);
  void (*filter_chains)(const FilterTask& task, Threads threads);
  void (*score_series)(const EmissionTables& tables, const Series& series, double* scores,
                       Threads threads);
  bool (*count_series)(const EmissionTables& tables, const Series& series,
                       const double* transitions, Index margin, const SeriesCounts& out,
                       Threads threads);
  Scorer* (*new_scorer)(const FeatureIndex& pairs, const StoredWeights& weights,
                        const FeatureIndex& label_columns);
  void (*best_labels)(const Scorer& scorer, const Corpus& corpus, const double* intercepts,
                      const ScoreSource& forbidden, std::int32_t* out, Threads threads);
  Likelihood* (*new_chain_likelihood)(const ChainData& data, Penalty penalty, Threads threads);
  Likelihood* (*new_second_order_likelihood)(const SecondOrderData& data, Penalty penalty,
                                             Threads threads);
  Likelihood* (*new_choice_likelihood)(const ChoiceData& data, Penalty penalty, Threads threads);
  Parser* (*new_parser)(const Rules& rules);
  Likelihood* (*new_tree_likelihood)(const TreeData& data, Penalty penalty, Threads threads);
  double (*run_alignment)(const AlignmentTask& task, const AlignmentOutputs& out, Threads threads);
  bool (*run_exact)(const Factors& factors, const Rows& rows, const ExactOutputs& out,
                    double budget, Threads threads);
  Index (*run_gibbs)(const Factors& factors, const GibbsRun& run, Threads threads);
  void (*score_rows)(const Factors& factors, const Rows& rows, double* scores, double* counts,
                     Threads threads);
  double (*pseudo_likelihood)(const Factors& factors, const Rows& rows, double* gradient,
                              Threads threads);
  void (*sample_belief_net)(const BeliefNetRun& run, Threads threads);
  StructureSearch* (*new_structure_search)(const Factors& variables, const Rows& rows,
                                           const SearchSettings& settings, Threads threads);
  SpanCharts* (*new_span_charts)(const SpanScores& scores, Threads threads);
  double (*exchange_words)(const Corpus& next, const Corpus& previous, Index n_classes,
                           std::int32_t* classes, Threads threads);
  // Only OWL-QN and iterative scaling take an objective that was not made here.
  Solver* (*new_solver)(Method method, Objective* objective, Start start, Threads threads);
  SdcaShard* (*new_sdca_shard)(Likelihood* objective, Penalty penalty, Start start, int n_shards,
                               Threads threads);
};

}  // namespace loglin
