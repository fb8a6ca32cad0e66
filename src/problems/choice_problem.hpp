// Rows joined to the softmax: one choice an example, with one part for each option.
//
//   loss = log Z - targets . scores,  or, when any marked option will do,  log Z - log Z(marked)
//
// The options are a row's labels, an example's rows, or a row's one label against a score of 0.
// A row whose gold entry is a set has all the labels of that set, and no others. Each of its labels
// is then a choice of its own against a score of 0, and their losses add up.
//
// The intercepts are not separate parts: they add to each row's scores.
#pragma once

#include "problems/problem.hpp"

namespace loglin {

class ChoiceProblem : public Problem {
 public:
  explicit ChoiceProblem(const ChoiceData& data);

  std::unique_ptr<Workspace<double>> open(const FeatureBlocks<double>&, Worker&) const override;
  std::unique_ptr<Workspace<float>> open(const FeatureBlocks<float>&, Worker&) const override;

  Index n_options(Index i) const { return binary ? 2 : n_rows(i) * n_labels; }
  Index n_parts(Index i, Precision precision = Precision::kDouble) const override {
    return precision == Precision::kSingle ? padded_for<float>(n_options(i)) : padded(n_options(i));
  }
  double mass(Index i) const override;

  // With several labels a row: the number of row i's set, and a 0 for each label that it has.
  Index set_of(Index i) const { return -2 - examples.gold.codes[i]; }
  const double* labels_of(Index i) const { return examples.gold.sets + set_of(i) * n_labels; }

  const double* const targets;
  const std::uint8_t* const any_of;
  const Index n_labels;
  const bool multilabel, binary;
};

}  // namespace loglin
