// The Bayesian HMM with fertility of Östling and Tiedemann (2016), by collapsed Gibbs sampling.
//
// Translations, jumps and fertilities have Dirichlet priors, and are integrated out. So a link is
// drawn from the counts of all the others:
//
//   p(i)    ~ t(f | e_i) jump(i - before) jump(after - i) n(phi_i + 1 | e_i) / n(phi_i | e_i)
//   p(null) ~ null weight * t(f | null) jump(after - before)
//
// where phi is the fertility, and `before` and `after` are the nearest links that are not null.
// Links are visited by target word, so the counts of t are only ever held for one word; see
// occurrences.hpp.
#pragma once

#include <stdexcept>
#include <utility>

#include "alignment/diagonal.hpp"
#include "alignment/occurrences.hpp"
#include "support/random.hpp"
#include "support/vector_math.hpp"

namespace loglin {

// The nearest links on each side of word j that are not null, or else the ends of the sentence.
template <class Link>
LOGLIN_INLINE std::pair<Index, Index> neighbours(const Link* links, Index j, Index I, Index J) {
  Index left = j - 1, right = j + 1;
  while (left >= 0 && !links[left]) --left;
  while (right < J && !links[right]) ++right;
  return {left < 0 ? 0 : links[left], right < J ? links[right] : I + 1};
}

class GibbsSampler {
 public:
  // What a sweep conditions on: translations and the diagonal prior; translations and jumps; or
  // those and fertilities.
  enum Stage { kWords, kJumps, kAll };
  static constexpr float kPseudoCount = 0.5;

  GibbsSampler(const Bitext& text, double alpha, double null_weight, double tension,
               std::uint64_t seed)
      : tokens_(tokens_of(text)),
        text_{text.size,          text.n_source_words, text.n_target_words, text.source_starts,
              text.target_starts, tokens_.data(),      text.target},
        occurrences_(text_, pairs_by_shape(text).data(), text.size),
        alpha_(alpha),
        prior_(alpha * text.n_target_words),
        null_weight_(null_weight),
        diagonal_(tension),
        random_(seed),
        translations_(text.n_source_words + 1),
        gains_((text.n_source_words + 1) * kFertilities, kExcessFertility),
        link_counts_(text.n_source_words),
        fertility_counts_(text.n_source_words * kFertilities),
        links_(text.target_starts[text.size] + 1, 0),
        fertilities_(text.source_starts[text.size] + 1, 0) {}

  // Starts from the given links, or with null from random ones.
  void start(const std::int32_t* links, Threads threads) {
    for (Index s = 0; s < text_.size; ++s) {
      const Index I = text_.source_length(s), first = text_.source_starts[s];
      for (Index k = text_.target_starts[s]; k < text_.target_starts[s + 1]; ++k) {
        const Index i = links_[k] = links ? std::min<Index>(links[k], I) : random_.below(I + 1);
        ++link_counts_[word_at(&tokens_[first], i)].total;
        if (i) change_fertility(kWords, first + i - 1, 1);
      }
    }
    serial(threads, [&](Worker& worker) {
      for (Index word = 0; word < text_.n_target_words; ++word) {
        occurrences_.for_each(word, worker, [&](Occurrence at, const std::int32_t* source) {
          linked_.push_back(word_at(source, links_[at.target + at.j]));
        });
      }
    });
    recount();
  }

  // Returns the log pseudo-likelihood. With `keep`, the translation counts at the end of the sweep
  // are appended to `kept_keys` and `kept_counts`.
  double sweep(Stage stage, bool keep, Worker& worker) {
    LogProduct total;
    std::vector<std::int32_t> used;
    std::int32_t* linked = linked_.data();
    for (Index word = 0; word < text_.n_target_words; ++word) {
      used.clear();
      const auto prefetch = [&](const Occurrence& at) {
        __builtin_prefetch(&links_[at.target + at.j]);
      };
      const auto add = [&](Index e) {
        if (!link_counts_[e].listed) used.push_back(e), link_counts_[e].listed = true;
        ++link_counts_[e].pair, update_translation(e);
      };
      const auto visit = [&](Occurrence at, const std::int32_t*) {
        total.times(stage == kWords   ? resample<kWords>(at, *linked, add)
                    : stage == kJumps ? resample<kJumps>(at, *linked, add)
                                      : resample<kAll>(at, *linked, add));
        ++linked;
      };
      std::for_each(linked, linked + occurrences_.count(word), add);
      occurrences_.for_each(word, worker, visit, prefetch);
      for (const Index e : used) {
        if (keep && link_counts_[e].pair)
          kept_keys.push_back(word * text_.n_source_words + e),
              kept_counts.push_back(link_counts_[e].pair);
        link_counts_[e].pair = 0, link_counts_[e].listed = false, update_translation(e);
      }
    }
    if (stage != kAll) recount();
    return total.value();
  }

  void add_parameter_counts(double* counts) const {
    for (Index k = 0; k < kSteps; ++k) counts[kJumpsAt + k] += jump_counts_[k];
    for (std::size_t k = 0; k < fertility_counts_.size(); ++k)
      counts[kFertilitiesAt + k] += fertility_counts_[k];
  }

  std::vector<Index> kept_keys, kept_counts;  // a key is target word * source words + source word

 private:
  struct LinkCounts {
    Index pair, total;  // a source word's links to the current target word, and to any
    bool listed;
  };

  // A token is its word * kFertilities + its fertility, which is all that a cell needs of it.
  static Buffer<std::int32_t> tokens_of(const Bitext& text) {
    if (text.n_source_words >= INT32_MAX / kFertilities)
      throw std::invalid_argument("too many words");
    Buffer<std::int32_t> tokens(text.source_starts[text.size] + 1, 0);
    for (Index k = 0; k < text.source_starts[text.size]; ++k)
      tokens[k] = text.source[k] * kFertilities;
    return tokens;
  }
  static Index word_of(std::uint32_t token) { return token / std::uint32_t{kFertilities}; }
  static Index word_at(const std::int32_t* tokens, Index link) {
    return link ? word_of(tokens[link - 1]) : 0;
  }

  void update_translation(Index e) {
    translations_[e] = (link_counts_[e].pair + alpha_) / (link_counts_[e].total + prior_);
  }

  // The ratios n(k + 1 | e) / n(k | e), leaving out the token itself, which is counted at k.
  void update_gains(Index e) {
    for (Index k = e * kFertilities; k + 1 < (e + 1) * kFertilities; ++k)
      gains_[k] = (fertility_counts_[k + 1] + kPseudoCount) /
                  (std::max<Index>(fertility_counts_[k] - 1, 0) + kPseudoCount);
  }

  void count_jump(Index step, Index by) {
    jumps_[kZeroStep + step] = (jump_counts_[kZeroStep + step] += by) + kPseudoCount,
                       n_jumps_ += by;
  }

  // Recomputes the counts that the early stages do not maintain.
  void recount() {
    jump_counts_.assign(kSteps, 0), jumps_.assign(kSteps, kPseudoCount), n_jumps_ = 0;
    std::fill(fertility_counts_.begin(), fertility_counts_.end(), 0);
    for (Index s = 0; s < text_.size; ++s) {
      Index before = 0;
      for (Index k = text_.target_starts[s]; k < text_.target_starts[s + 1]; ++k)
        if (links_[k]) count_jump(links_[k] - before, 1), before = links_[k];
      if (text_.source_length(s)) count_jump(text_.source_length(s) + 1 - before, 1);
    }
    for (Index k = 0; k < text_.source_starts[text_.size]; ++k) ++fertility_counts_[tokens_[k]];
    for (Index e = 0; e < text_.n_source_words; ++e) update_translation(e), update_gains(e);
  }

  template <Stage Which, class Add>
  double resample(Occurrence at, std::int32_t& word, Add&& add) {
    const Index I = at.source_length;
    std::int16_t* links = &links_[at.target];
    std::int32_t* tokens = &tokens_[at.source];
    const Index old = links[at.j];
    const auto [before, after] = neighbours(links, at.j, I, at.target_length);
    const auto count_jumps = [&, before = before, after = after](Index i, Index by) {
      if (Which == kWords) return;
      i ? (count_jump(i - before, by), count_jump(after - i, by)) : count_jump(after - before, by);
    };
    --link_counts_[word].pair, --link_counts_[word].total, update_translation(word);
    count_jumps(old, -1);

    float* p = p_;
    const float *into = &jumps_[kZeroStep + 1 - before], *out_of = &jumps_[kZeroStep + after - 1];
    const float scale = Which == kWords ? diagonal_.weights(I, at.j, at.target_length, p + 1)
                                        : n_jumps_ + kPseudoCount * kSteps;
    const float *translations = translations_.data(), *gains = gains_.data();
    const auto weight = [&](Index i) LOGLIN_LAMBDA {
      return translations[word_of(tokens[i])] * (Which == kWords ? p[i + 1] : into[i] * out_of[-i]);
    };
    // Most links stay, so the current one is scored separately. Meanwhile a word of weight 0 takes
    // its place.
    const float null = null_weight_ * translations[0] * scale *
                       (Which == kWords ? 1 : jumps_[kZeroStep + after - before]);
    const float current =
        !old ? null : weight(old - 1) * (Which == kAll ? linked_gain(at.source + old - 1) : 1);
    const std::int32_t token =
        old ? std::exchange(tokens[old - 1], text_.n_source_words * kFertilities) : 0;
    float sum = p[0] = old ? null : 0, other = 0;
    for (Index i = 0; i < I; ++i, std::swap(sum, other))
      sum += p[i + 1] = Which == kAll ? weight(i) * gains[tokens[i]] : weight(i);
    if (old) tokens[old - 1] = token;
    const float total = sum + other + current;
    Index chosen = old;
    float left = random_.uniform() * total - current;
    for (Index i = 0; left > 0 && i <= I; left -= p[i++]) chosen = p[i] > 0 ? i : chosen;

    if (chosen != old) {
      links[at.j] = chosen, word = word_at(tokens, chosen);
      if (old) change_fertility(Which, at.source + old - 1, -1);
      if (chosen) change_fertility(Which, at.source + chosen - 1, 1);
    }
    ++link_counts_[word].total, add(word), count_jumps(chosen, 1);
    return std::max<double>(total / (Which == kWords ? scale : scale * scale), 1e-100);
  }

  // For the token that has the link now, and is counted at the fertility that includes it.
  float linked_gain(Index k) const {
    const Index token = tokens_[k];
    if (token % kFertilities == kFertilities - 1 && fertilities_[k] >= kFertilities)
      return kExcessFertility;
    return (fertility_counts_[token] - 1 + kPseudoCount) /
           (fertility_counts_[token - 1] + kPseudoCount);
  }

  void change_fertility(Stage stage, Index k, Index by) {
    const Index before = tokens_[k], word = word_of(before);
    tokens_[k] = word * kFertilities + std::min<Index>(fertilities_[k] += by, kFertilities - 1);
    if (stage == kAll)
      --fertility_counts_[before], ++fertility_counts_[tokens_[k]], update_gains(word);
  }

  Buffer<std::int32_t> tokens_;
  const Bitext text_;  // with those as its source
  const Occurrences occurrences_;
  const float alpha_, prior_, null_weight_;
  Diagonal diagonal_;
  Random random_;
  std::vector<float> translations_;  // of the current target word, by source word
  std::vector<float> gains_;         // for one more link, by token
  std::vector<LinkCounts> link_counts_;
  std::vector<Index> fertility_counts_;  // how many there are of each token
  Buffer<std::int16_t> links_, fertilities_;
  std::vector<std::int32_t> linked_;  // the source word of each occurrence, in their order
  std::vector<Index> jump_counts_;
  std::vector<float> jumps_;  // the same, with the prior
  Index n_jumps_ = 0;
  float p_[kLongestSentence + 1];
};

// One sweep of each of several samplers, side by side.
inline double sweep_all(const std::vector<GibbsSampler*>& samplers, int stage, bool keep,
                        Threads threads) {
  std::vector<double> values(samplers.size());
  threads.count = std::clamp<int>(samplers.size(), 1, threads.count);
  parallel(threads, [&](Worker& worker) {
    for (auto [k, last] = worker.share(samplers.size()); k < last; ++k)
      values[k] = samplers[k]->sweep(GibbsSampler::Stage(stage), keep, worker);
  });
  return std::accumulate(values.begin(), values.end(), 0.0);
}

}  // namespace loglin
