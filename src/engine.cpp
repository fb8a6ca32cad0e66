#include "engine.hpp"

#include "alignment/align.hpp"
#include "kernels/candidates.hpp"
#include "kernels/chain_batch.hpp"
#include "kernels/chart/parser.hpp"
#include "kernels/exchange.hpp"
#include "kernels/graph/graph.hpp"
#include "kernels/rows.hpp"
#include "kernels/series.hpp"
#include "problems/linear_scorer.hpp"
#include "problems/second_order_runner.hpp"
#include "solvers/multilabel_dual.hpp"
#include "solvers/solvers.hpp"

namespace loglin {
namespace {

template <class Data>
Likelihood* new_likelihood(const Data& data, Penalty penalty, Threads threads) {
  return Interruptible::run(threads,
                            [&] { return new ProblemObjective(make_problem(data), penalty); });
}

Solver* make_solver(Method method, Objective* objective, Start start, Threads threads) {
  if (method == Method::kOwlqn) return make_owlqn(*objective, start).release();
  if (method == Method::kGis || method == Method::kIis)
    return make_scaling(static_cast<Likelihood&>(*objective), start, method == Method::kIis)
        .release();
  auto& of_problem = static_cast<ProblemObjective&>(*objective);
  if (auto solver = make_multilabel_dual(method, of_problem, start, threads))
    return solver.release();
  switch (method) {
    case Method::kSdca:
      return make_sdca(of_problem, start, threads).release();
    case Method::kSgd:
      return make_sgd(of_problem, start).release();
    case Method::kPerceptron:
      return make_perceptron(of_problem, start).release();
    default:
      return make_margin(of_problem, start).release();
  }
}

Solver* new_solver(Method method, Objective* objective, Start start, Threads threads) {
  return Interruptible::run(threads,
                            [&] { return make_solver(method, objective, start, threads); });
}

SdcaShard* new_sdca_shard(Likelihood* objective, Penalty penalty, Start start, int n_shards,
                          Threads threads) {
  return Interruptible::run(threads, [&] {
    return make_sdca_shard(static_cast<ProblemObjective&>(*objective), penalty, start, n_shards,
                           threads)
        .release();
  });
}

}  // namespace
}  // namespace loglin

extern "C" LOGLIN_EXPORT const loglin::Engine* loglin_engine() {
  using namespace loglin;
  static constexpr Engine kEngine{use_allocator,
                                  normalize_rows,
                                  take_logs,
                                  multiply_rows,
                                  new_chain_runner,
                                  new_second_order_runner,
                                  select_candidates,
                                  filter_chains,
                                  score_series,
                                  count_series,
                                  new_scorer,
                                  best_labels,
                                  new_likelihood<ChainData>,
                                  new_likelihood<SecondOrderData>,
                                  new_likelihood<ChoiceData>,
                                  new_parser,
                                  new_likelihood<TreeData>,
                                  run_alignment,
                                  run_exact,
                                  run_gibbs,
                                  score_rows,
                                  pseudo_likelihood,
                                  sample_belief_net,
                                  new_structure_search,
                                  new_span_charts,
                                  exchange_words,
                                  new_solver,
                                  new_sdca_shard};
  return &kEngine;
}
