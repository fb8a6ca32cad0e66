// A CRF with long sequences, as SDCA visits it: cut into pieces, since its steps shrink with an
// example's length.
//
// A piece sees the rest of its sequence through two messages: the forward message at the position
// before it, and the backward message at its last position. Each visit renews the messages that
// its neighbours get. As the weights settle so do the messages, and the pieces' marginals become
// those of the whole sequence.
#include "problems/chain_problem.hpp"

namespace loglin {
namespace {

constexpr double kLeastMessage = 1e-25;  // a label that is merely unlikely must stay possible

struct Pieces {
  explicit Pieces(const ChainProblem& whole) {
    for (Index i = 0; i < whole.size(); ++i) {
      const Index length = whole.n_rows(i);
      const Index n =
          length < ChainProblem::kLongSequence ? 1 : length / ChainProblem::kPieceLength;
      for (Index k = 0; k < n; ++k) {
        piece_starts.push_back(whole.first_row(i) + length * k / n);
        piece_weights.push_back(whole.weight(i));
        continues.push_back(k > 0);
      }
    }
    piece_starts.push_back(whole.first_row(whole.size()));
    continues.push_back(false);
  }

  Examples of(Examples examples) const {
    examples.size = piece_weights.size();
    examples.starts = piece_starts.data(), examples.weights = piece_weights.data();
    return examples;
  }

  std::vector<Index> piece_starts;
  std::vector<double> piece_weights;
  std::vector<char> continues;  // whether each piece goes on from the one before
};

class SplitChainProblem final : public Pieces, public ChainProblem {
 public:
  explicit SplitChainProblem(const ChainProblem& whole)
      : Pieces(whole),
        ChainProblem(whole, of(whole.examples)),
        messages(2 * size() * n_labels),
        renewed(messages) {
    measure(kernel_work());
  }

  std::unique_ptr<Workspace<double>> open(const FeatureBlocks<double>&, Worker&) const override;
  std::unique_ptr<Workspace<float>> open(const FeatureBlocks<float>&, Worker&) const override;
  void end_round(double) const override { messages = renewed; }

  // The logarithms of the forward and then the backward message at the cut before each piece.
  // Visits read the first vector and write the second, so that their order among threads is moot.
  mutable std::vector<double> messages, renewed;
};

template <class Real>
class SplitChainWorkspace final : public ChainWorkspace<Real> {
 public:
  SplitChainWorkspace(const SplitChainProblem& problem, const FeatureBlocks<Real>& blocks,
                      Worker& worker)
      : ChainWorkspace<Real>(problem, blocks, worker), pieces_(problem) {}

  // The chain that is run has the position before the piece too, scored by its forward message.
  void expectations(Index i, const Real* scores, Real* observed, Real* expected) override {
    const Index n = pieces_.n_labels, stride = this->driver_.stride, block_size = this->block_size_;
    const bool has_before = pieces_.continues[i], has_after = pieces_.continues[i + 1];
    const Index size = pieces_.n_rows(i) * stride, lead = has_before * stride;
    Real *chain = buffer_.reserve(2 * (lead + size) + block_size), *block = chain + lead + size;
    Real* marginals = block + block_size;
    std::copy_n(scores, size + block_size, chain + lead);
    const double *forward = &pieces_.messages[2 * i * n], *backward = forward + 3 * n;
    if (has_before) {
      std::fill(std::copy_n(forward, n, chain), chain + stride, 0);
      std::fill_n(block + n * stride, n, 0);
    }
    if (has_after) std::copy_n(backward, n, block + (n + 1) * stride);
    Real* counts = expected + size;
    this->driver_.expect({chain}, block, pieces_.n_rows(i) + has_before, {marginals}, counts);
    std::copy_n(marginals + lead, size, expected);

    this->write_path(i, pieces_.gold(i), observed);
    Real* gold_counts = observed + size;
    if (has_before) {
      renew(marginals, forward, &pieces_.renewed[(2 * i + 1) * n]);
      for (Real* both : {counts, gold_counts}) std::fill_n(both + n * stride, n, 0);
      ++gold_counts[pieces_.gold(i)[-1] * stride + pieces_.gold(i)[0]];
    }
    if (has_after) {
      renew(expected + size - stride, backward, &pieces_.renewed[2 * (i + 1) * n]);
      for (Real* both : {counts, gold_counts}) std::fill_n(both + (n + 1) * stride, n, 0);
    }
  }

 private:
  // A marginal is the product of the two messages, so it gives the outgoing from the incoming.
  void renew(const Real* marginals, const double* incoming, double* outgoing) const {
    const Index n = pieces_.n_labels;
    for (Index j = 0; j < n; ++j) outgoing[j] = std::log(double{marginals[j]}) - incoming[j];
    const double top = largest(outgoing, n);
    for (Index j = 0; j < n; ++j)
      outgoing[j] = top > -kInfinity ? std::max(outgoing[j] - top, std::log(kLeastMessage)) : 0;
  }

  const SplitChainProblem& pieces_;
  Buffer<Real> buffer_;
};

std::unique_ptr<Workspace<double>> SplitChainProblem::open(const FeatureBlocks<double>& blocks,
                                                           Worker& worker) const {
  return std::make_unique<SplitChainWorkspace<double>>(*this, blocks, worker);
}

std::unique_ptr<Workspace<float>> SplitChainProblem::open(const FeatureBlocks<float>& blocks,
                                                          Worker& worker) const {
  return std::make_unique<SplitChainWorkspace<float>>(*this, blocks, worker);
}

}  // namespace

std::unique_ptr<Problem> split_chains(const ChainProblem& whole) {
  return std::make_unique<SplitChainProblem>(whole);
}

}  // namespace loglin
