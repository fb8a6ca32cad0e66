// Sweeps where the free variables are binary, no factor has more than two of them, and none has a
// zero:
//
//   p(s[v] = 1 | the others) = sigmoid(beta * (bias[v] + sum over u of weight[v, u] s[u]))
//
// Variables are updated in the order of a graph colouring, so that one update never waits for the
// last. A single chain takes the variables of a colour across the lanes instead.
#pragma once

#include <cmath>
#include <numeric>

#include "kernels/graph/sweeps.hpp"

namespace loglin {

class BinarySweeps : public Sweeps {
 public:
  // Null if the graph is not of this kind.
  static std::unique_ptr<Sweeps> make(const Factors& factors, const std::int32_t* evidence) {
    for (Index v = 0; v < factors.n_variables; ++v)
      if (evidence[v] < 0 && factors.sizes[v] != 2) return nullptr;
    auto self = std::unique_ptr<BinarySweeps>(new BinarySweeps(factors));
    std::vector<double> biases(factors.n_variables);
    std::vector<Edge> edges;
    for (Index f = 0; f < factors.size; ++f) {
      const double* table = factors.tables + factors.table_starts[f];
      Index n = 0, steps[2] = {};
      std::int32_t free[2];
      factors.for_scope(f, [&](std::int32_t v, Index stride) {
        if (evidence[v] >= 0) return void(table += stride * evidence[v]);
        if (n < 2) free[n] = v, steps[n] = stride;
        ++n;
      });
      const double corners[] = {table[0], table[steps[0]], table[steps[1]],
                                table[steps[0] + steps[1]]};
      // Differences of large scores would lose the small ones beside them.
      if (n > 2 || !std::all_of(corners, corners + 4,
                                [&](double c) { return std::fabs(c - table[0]) < 100; }))
        return nullptr;
      self->constant_ += table[0];
      for (Index k = 0; k < n; ++k) biases[free[k]] += corners[k + 1] - table[0];
      const float weight = corners[3] - corners[2] - corners[1] + corners[0];
      if (n == 2 && weight)
        edges.push_back({free[0], free[1], weight}), edges.push_back({free[1], free[0], weight});
    }
    self->arrange(evidence, biases, edges);
    return self;
  }

  void sweep(Replicas& r, double* log_counts) const override {
    for (Index lane = 0; log_counts && lane < r.n_lanes; ++lane) {
      for (const Site& site : sites_) {
        const bool is_clamped =
            r.clamped &&
            r.clamped[site.variable * r.n_vectors + lane / kFloatLanes][lane % kFloatLanes];
        log_counts[lane] += is_clamped ? 0 : 0.6931471805599453;
      }
    }
    if (r.n_lanes == 1 && !r.clamped && !r.sums) return sweep_single_chain(r);
    with_constant<Replicas::kMostVectors>(r.n_vectors, [&](auto n) {
      r.clamped || r.sums ? sweep_lanes<n, true>(r) : sweep_lanes<n, false>(r);
    });
  }

  void score(const Replicas& r, double* scores) const override {
    with_constant<Replicas::kMostVectors>(r.n_vectors, [&](auto n) { score_lanes<n>(r, scores); });
    for (Index lane = 0; lane < r.n_lanes; ++lane) scores[lane] += constant_;
  }

 private:
  struct Edge {
    std::int32_t from, to;
    float weight;
  };
  struct Link {
    std::int32_t variable;
    float weight;
  };
  struct Site {
    std::int32_t variable, n_links;
    float bias;
  };

  explicit BinarySweeps(const Factors& factors) : factors_(factors) {}

  // Colours the free variables greedily, and stores their links in the order of a sweep.
  void arrange(const std::int32_t* evidence, const std::vector<double>& biases,
               const std::vector<Edge>& edges) {
    const Index n = factors_.n_variables;
    std::vector<Index> starts(n + 2), colours(n, n), seen(n + 1, -1);
    for (const Edge& edge : edges) ++starts[edge.from + 2];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<Link> links(edges.size());
    for (const Edge& edge : edges) links[starts[edge.from + 1]++] = {edge.to, edge.weight};
    std::vector<std::vector<std::int32_t>> classes;
    for (std::int32_t v = 0; v < n; ++v) {
      if (evidence[v] >= 0) continue;
      for (Index k = starts[v]; k < starts[v + 1]; ++k) seen[colours[links[k].variable]] = v;
      for (colours[v] = 0; seen[colours[v]] == v;) ++colours[v];
      classes.resize(std::max<Index>(classes.size(), colours[v] + 1));
      classes[colours[v]].push_back(v);
    }
    for (const std::vector<std::int32_t>& members : classes) {
      for (const std::int32_t v : members) {
        sites_.push_back({v, std::int32_t(starts[v + 1] - starts[v]), float(biases[v])});
        links_.insert(links_.end(), links.begin() + starts[v], links.begin() + starts[v + 1]);
      }
      colour_ends_.push_back(sites_.size());
    }
    work = links_.size() / 2 + 6 * sites_.size();
  }

  // Returns 1 / sigmoid(field).
  static LOGLIN_INLINE Reals inverse_sigmoid(Reals field) {
    return 1 + exp_within(min(max(-field, reals(-80)), reals(80)));
  }

  template <int N>
  static LOGLIN_INLINE void add_links(const Link*& link, Index n, const Ints* states,
                                      Reals* fields) {
    for (const Link* end = link + n; link < end; ++link) {
      const Ints* other = states + Index{link->variable} * N;
      LOGLIN_UNROLL
      for (int j = 0; j < N; ++j) fields[j] += masked(reals(link->weight), other[j]);
    }
  }

  template <int N, bool Extras>
  __attribute__((noinline)) void sweep_lanes(Replicas& r) const {
    LaneRandom random = r.random;
    const Link* link = links_.data();
    Ints* const states = r.states;
    for (const Site site : sites_) {
      const Index at = Index{site.variable} * N;
      if (Extras && r.clamped && !r.sums && std::all_of(r.clamped + at, r.clamped + at + N, all)) {
        link += site.n_links;
        continue;
      }
      Reals fields[N];
      LOGLIN_UNROLL
      for (int j = 0; j < N; ++j) fields[j] = reals(site.bias);
      add_links<N>(link, site.n_links, states, fields);
      LOGLIN_UNROLL
      for (int j = 0; j < N; ++j) {
        const Reals inverse = inverse_sigmoid(r.betas[j] * fields[j]);
        const Ints drawn = random.uniform() * inverse < 1;
        states[at + j] = Extras && r.clamped ? (r.clamped[at + j] ? states[at + j] : drawn) : drawn;
        if (!Extras || !r.sums) continue;
        Reals* sums = r.sums + factors_.state_starts[site.variable] * N + j;
        const Reals p = r.counted[j] / inverse;
        sums[0] += r.counted[j] - p, sums[N] += p;
      }
    }
    r.random = random;
  }

  __attribute__((noinline)) void sweep_single_chain(Replicas& r) const {
    constexpr Index kRun = 16 * kFloatLanes;
    LaneRandom random = r.random;
    const Link* link = links_.data();
    Reals fields[kRun / kFloatLanes] = {};
    Ints drawn[kRun / kFloatLanes];
    Index first = 0;
    for (const Index end : colour_ends_) {
      for (Index n; (n = std::min(kRun, end - first)); first += n) {
        for (Index k = 0; k < n; ++k) {
          float field = sites_[first + k].bias;
          for (const Link* last = link + sites_[first + k].n_links; link < last; ++link)
            field -= link->weight * r.states[link->variable][0];
          fields[k / kFloatLanes][k % kFloatLanes] = field;
        }
        for (Index j = 0; j * kFloatLanes < n; ++j)
          drawn[j] = random.uniform() * inverse_sigmoid(r.betas[0][0] * fields[j]) < 1;
        for (Index k = 0; k < n; ++k)
          r.states[sites_[first + k].variable][0] = drawn[k / kFloatLanes][k % kFloatLanes];
      }
    }
    r.random = random;
  }

  template <int N>
  void score_lanes(const Replicas& r, double* scores) const {
    const Link* link = links_.data();
    for (std::size_t first = 0; first < sites_.size(); first += 64) {
      Reals totals[N] = {};
      for (std::size_t k = first; k < std::min(first + 64, sites_.size()); ++k) {
        Reals fields[N] = {};
        add_links<N>(link, sites_[k].n_links, r.states, fields);
        LOGLIN_UNROLL
        for (int j = 0; j < N; ++j)
          totals[j] += masked(0.5f * fields[j] + sites_[k].bias,
                              r.states[Index{sites_[k].variable} * N + j]);
      }
      for (Index lane = 0; lane < r.n_lanes; ++lane)
        scores[lane] += totals[lane / kFloatLanes][lane % kFloatLanes];
    }
  }

  const Factors& factors_;
  double constant_ = 0;
  std::vector<Site> sites_;
  std::vector<Link> links_;
  std::vector<Index> colour_ends_;
};

}  // namespace loglin
