// A linear interpolation of language models, over the union of their vocabularies.
//
// A component shares its probability of <unk> equally among <unk> and the words that only others
// know. So each is a distribution over the whole vocabulary, and so is the mixture.
#pragma once

#include "ngrams/language_model.hpp"

namespace loglin {

class Mixture final : public LanguageModel {
 public:
  explicit Mixture(Index n_words) : n_words_(n_words) {}

  // `ids` has the component's number for each word. The caller keeps it and the model alive.
  void add(const LanguageModel& model, const std::int32_t* ids, double weight) {
    order_ = std::max(order_, model.order());
    if (weight == 0) return;
    const double n_sharing = std::max<Index>(std::count(ids, ids + n_words_, kUnknownWord), 1);
    components_.push_back({&model, ids, std::log(weight), std::log(weight / n_sharing)});
  }

  Index order() const override { return order_; }
  Index n_words() const override { return n_words_; }

 private:
  struct Component {
    const LanguageModel* model;
    const std::int32_t* ids;
    double log_weight, of_unknown_words;
  };

  void score_words(ScoredWords& text) const override {
    std::fill(text.scores.begin(), text.scores.end(), -kInfinity);
    ScoredWords own;
    own.words.resize(text.words.size());
    for (const Component& component : components_) {
      for (std::size_t t = 0; t < text.words.size(); ++t)
        own.words[t] = component.ids[text.words[t]];
      component.model->score(own);
      for (std::size_t t = 0; t < text.words.size(); ++t) {
        const double term =
            own.scores[t] +
            (own.words[t] == kUnknownWord ? component.of_unknown_words : component.log_weight);
        const double low = std::min(term, text.scores[t]), high = std::max(term, text.scores[t]);
        text.scores[t] = low == -kInfinity ? high : high + std::log1p(std::exp(low - high));
        text.lengths[t] = std::max(text.lengths[t], own.lengths[t]);
      }
    }
  }

  const Index n_words_;
  Index order_ = 1;
  std::vector<Component> components_;
};

}  // namespace loglin
