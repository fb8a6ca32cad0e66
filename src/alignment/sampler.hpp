// The Bayesian HMM with fertility of Östling and Tiedemann (2016), by collapsed Gibbs sampling.
//
// Translations, jumps and fertilities have Dirichlet priors, and are integrated out. So a link is
// drawn from the counts of all the others:
//
//   p(i) ~ t(f | e_i) jump(i - before) jump(after - i) n(fertility_i + 1 | e_i) / n(fertility_i |
//   e_i) p(null) ~ null weight * t(f | null) jump(after - before)
//
// where `before` and `after` are the nearest links that are not null. Links are visited by target
// word, so the counts of t are only ever held for one word; see occurrences.hpp.
#pragma once

#include "alignment/diagonal.hpp"
#include "alignment/occurrences.hpp"
#include "support/random.hpp"
#include "support/vector_math.hpp"

namespace loglin {

// The sentence's own ends stand in where there is no such link.
template <class Link>
std::pair<Index, Index> neighbours(const Link* links, Index j, Index I, Index J) {
  Index left = j - 1, right = j + 1;
  while (left >= 0 && !links[left]) --left;
  while (right < J && !links[right]) ++right;
  return {left < 0 ? 0 : links[left], right < J ? links[right] : I + 1};
}

class LinkSampler {
 public:
  // A sweep weighs translations and the diagonal; or translations and jumps; or fertilities too.
  enum Stage { kWords, kJumps, kAll };
  static constexpr double kOwnPrior = 0.5;

  LinkSampler(const Bitext& text, double alpha, double null_weight, double tension,
              std::uint64_t seed)
      : text_(text),
        occurrences_(text_, pairs_by_shape(text).data(), text.size),
        alpha_(alpha),
        null_weight_(null_weight),
        diagonal_(tension),
        random_(seed),
        words_(text.n_source_words, {}),
        tallies_(text.n_source_words),
        links_(text.target_starts[text.size] + 1, 0),
        fertilities_(text.source_starts[text.size] + 1, 0) {}

  // Starts from the given links, or with null from random ones.
  void start(const std::int32_t* links, Threads threads) {
    for (Index s = 0; s < text_.size; ++s) {
      const Index I = text_.source_length(s), first = text_.source_starts[s];
      for (Index k = text_.target_starts[s]; k < text_.target_starts[s + 1]; ++k) {
        const Index i = links_[k] = links ? std::min<Index>(links[k], I) : random_.below(I + 1);
        ++tallies_[i ? text_.source[first + i - 1] : 0].total;
        if (i) ++fertilities_[first + i - 1];
      }
    }
    serial(threads, [&](Worker& worker) {
      for (Index word = 0; word < text_.n_target_words; ++word) {
        occurrences_.for_each(word, worker, [&](Occurrence at, const std::int32_t* source) {
          const Index i = links_[at.target + at.j];
          linked_.push_back(i ? source[i - 1] : 0);
        });
      }
    });
    recount();
  }

  // Gives the summed log of each word's weight given all other links. With `keep`, the counts at
  // the end of the sweep join the kept ones.
  double sweep(Stage stage, bool keep, Worker& worker) {
    LogProduct total;
    std::vector<std::int32_t> used;
    std::int32_t* linked = linked_.data();
    for (Index word = 0; word < text_.n_target_words; ++word) {
      used.clear();
      const auto fetch = [&](const Occurrence& at) {
        __builtin_prefetch(&links_[at.target + at.j]);
        __builtin_prefetch(&fertilities_[at.source]),
            __builtin_prefetch(&fertilities_[at.source] + 32);
      };
      const auto add = [&](Index e) {
        if (tallies_[e].pair++ == 0) used.push_back(e);
        weigh(e);
      };
      std::for_each(linked, linked + occurrences_.count(word), add);
      occurrences_.for_each(
          word, worker,
          [&](Occurrence at, const std::int32_t* source) {
            const double weight = stage == kWords   ? redraw<kWords>(at, source, add)
                                  : stage == kJumps ? redraw<kJumps>(at, source, add)
                                                    : redraw<kAll>(at, source, add);
            const Index i = links_[at.target + at.j];
            *linked++ = i ? source[i - 1] : 0;
            total.times(weight);
          },
          fetch);
      for (const Index e : used) {
        if (keep && tallies_[e].pair)
          kept_keys.push_back(word * text_.n_source_words + e),
              kept_counts.push_back(tallies_[e].pair);
        tallies_[e].pair = 0, weigh(e);
      }
    }
    if (stage != kAll) recount();
    return total.value();
  }

  void add_own_counts(double* own) const {
    for (Index k = 0; k < kSteps; ++k) own[kJumpsAt + k] += jump_counts_[k];
    for (Index e = 0; e < text_.n_source_words; ++e)
      for (Index k = 0; k < kFertilities; ++k)
        own[kFertilitiesAt + e * kFertilities + k] += tallies_[e].fertilities[k];
  }

  std::vector<Index> kept_keys, kept_counts;  // a key is target word * source words + source word

 private:
  // All that a cell reads of a source word.
  struct Word {
    float translation;          // of the target word in hand
    float gains[kFertilities];  // for one more link, by fertility
  };
  struct Tally {
    Index pair, total, fertilities[kFertilities];
  };
  static Index capped(Index fertility) { return std::min(fertility, kFertilities - 1); }

  void weigh(Index e) {
    words_[e].translation =
        (tallies_[e].pair + alpha_) / (tallies_[e].total + alpha_ * text_.n_target_words);
  }

  // The token's own fertility is among the counts, and is left out.
  void weigh_fertilities(Index e) {
    const Index* n = tallies_[e].fertilities;
    for (Index k = 0; k + 1 < kFertilities; ++k)
      words_[e].gains[k] =
          float(n[k + 1] + kOwnPrior) / float(std::max<Index>(n[k], 1) - 1 + kOwnPrior);
    words_[e].gains[kFertilities - 1] = kBeyondFertilities;
  }

  void count_jump(Index step, Index by) {
    jumps_[kZeroStep + step] = (jump_counts_[kZeroStep + step] += by) + kOwnPrior, n_jumps_ += by;
  }

  // The counts that an early stage does not keep up.
  void recount() {
    jump_counts_.assign(kSteps, 0), jumps_.assign(kSteps, kOwnPrior), n_jumps_ = 0;
    for (Tally& tally : tallies_) std::fill_n(tally.fertilities, kFertilities, 0);
    for (Index s = 0; s < text_.size; ++s) {
      Index before = 0;
      for (Index k = text_.target_starts[s]; k < text_.target_starts[s + 1]; ++k)
        if (links_[k]) count_jump(links_[k] - before, 1), before = links_[k];
      if (text_.source_length(s)) count_jump(text_.source_length(s) + 1 - before, 1);
    }
    for (Index k = 0; k < text_.source_starts[text_.size]; ++k)
      ++tallies_[text_.source[k]].fertilities[capped(fertilities_[k])];
    for (Index e = 0; e < text_.n_source_words; ++e) weigh(e), weigh_fertilities(e);
  }

  template <Stage Which, class Add>
  double redraw(Occurrence at, const std::int32_t* source, Add&& add) {
    const Index I = at.source_length;
    std::int16_t* links = &links_[at.target];
    std::int16_t* fertilities = &fertilities_[at.source];
    const Index old = links[at.j], old_word = old ? source[old - 1] : 0;
    const auto [before, after] = neighbours(links, at.j, I, at.target_length);
    const auto count_jumps = [&, before = before, after = after](Index i, Index by) {
      if (Which == kWords) return;
      i ? (count_jump(i - before, by), count_jump(after - i, by)) : count_jump(after - before, by);
    };
    --tallies_[old_word].pair, --tallies_[old_word].total, weigh(old_word);
    count_jumps(old, -1);

    float* p = p_;
    const float *into = &jumps_[kZeroStep + 1 - before], *out_of = &jumps_[kZeroStep + after - 1];
    const float scale = Which == kWords ? diagonal_.weights(I, at.j, at.target_length, p + 1)
                                        : float(n_jumps_ + kOwnPrior * kSteps);
    const Word* words = words_.data();
    const auto weight = [&](Index i) LOGLIN_LAMBDA {
      return words[source[i]].translation * (Which == kWords ? p[i + 1] : into[i] * out_of[-i]);
    };
    // Most links stay, so the present one is weighed apart. p holds running totals of the others.
    const float own =
        old ? weight(old - 1) * (Which == kAll ? own_gain(old_word, fertilities[old - 1]) : 1) : 0;
    float sum = null_weight_ * words[0].translation * scale;
    p[0] = sum *= Which == kWords ? 1 : jumps_[kZeroStep + after - before];
    if (old) mask_[old - 1] = 0;
    for (Index i = 0; i < I; ++i) {
      const float gain = Which == kAll ? words[source[i]].gains[capped(fertilities[i])] : 1;
      p[i + 1] = sum += weight(i) * (gain * mask_[i]);
    }
    if (old) mask_[old - 1] = 1;
    const float drawn = random_.uniform() * (sum + own);
    const auto passed = [&](float total) { return total <= drawn; };
    const Index chosen = drawn < sum ? std::count_if(p, p + I, passed) : old;

    const Index word = chosen ? source[chosen - 1] : 0;
    ++tallies_[word].total, add(word), count_jumps(chosen, 1);
    if (chosen != old) {
      links[at.j] = chosen;
      if (old) refertilize(Which, old_word, fertilities[old - 1], -1);
      if (chosen) refertilize(Which, word, fertilities[chosen - 1], 1);
    }
    return std::max<double>((sum + own) / (Which == kWords ? scale : scale * scale), 1e-100);
  }

  // For the position that has the link now, and is counted at the fertility that includes it.
  float own_gain(Index e, Index fertility) const {
    const Index* n = tallies_[e].fertilities;
    return fertility >= kFertilities
               ? kBeyondFertilities
               : float(n[fertility] - 1 + kOwnPrior) / float(n[fertility - 1] + kOwnPrior);
  }

  void refertilize(Stage stage, Index e, std::int16_t& fertility, Index by) {
    fertility += by;
    if (stage != kAll) return;
    --tallies_[e].fertilities[capped(fertility - by)], ++tallies_[e].fertilities[capped(fertility)];
    weigh_fertilities(e);
  }

  const Bitext text_;
  const Occurrences occurrences_;
  const double alpha_, null_weight_;
  Diagonal diagonal_;
  Random random_;
  Buffer<Word> words_;
  std::vector<Tally> tallies_;
  Buffer<std::int16_t> links_, fertilities_;
  std::vector<std::int32_t> linked_;  // the source word of each occurrence, in their order
  std::vector<Index> jump_counts_;
  std::vector<float> jumps_;  // the same, with the prior
  Index n_jumps_ = 0;
  float p_[kLongestSentence + 1];
  std::vector<float> mask_ = std::vector<float>(kLongestSentence, 1);
};

// One sweep of each of several samplers, side by side.
inline double sweep_all(const std::vector<LinkSampler*>& samplers, int stage, bool keep,
                        Threads threads) {
  std::vector<double> values(samplers.size());
  threads.count = std::clamp<int>(samplers.size(), 1, threads.count);
  parallel(threads, [&](Worker& worker) {
    for (auto [k, last] = worker.share(samplers.size()); k < last; ++k)
      values[k] = samplers[k]->sweep(LinkSampler::Stage(stage), keep, worker);
  });
  return std::accumulate(values.begin(), values.end(), 0.0);
}

}  // namespace loglin
