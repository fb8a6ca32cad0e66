// A CRF whose labels are all known, in single precision.
#include "problems/chain_sums.hpp"
#include "problems/single.hpp"

namespace loglin {
namespace {

class SingleChainCursor : public SingleCursor {
 public:
  SingleChainCursor(const Problem& problem, const double* constraints,
                    const BasicDesign<float>& design, Worker& worker)
      : p_(problem),
        design_(design),
        layout_(design.layout()),
        worker_(worker),
        n_(layout_.pairs.n_labels),
        stride_(layout_.stride),
        block_size_((n_ + 2) * stride_),
        constraints_(block_size_, -std::numeric_limits<float>::infinity()),
        factors_(block_size_, 0),
        chain_(n_, worker) {
    for (Index i = 0; i < n_ + 2; ++i)
      std::copy_n(constraints + i * padded(n_), n_, &constraints_[i * stride_]);
  }

  double accumulate(Index first, Index last, const float* packed, float* sums,
                    const std::function<void()>& relieve) override {
    score_block({packed}, factors_.data());
    ChainSums<float> batches(p_, design_, widened(factors_.data()), worker_);
    const Index* starts = p_.examples.starts;
    double loss = 0;
    for (Index i = first, end; i < last; i = end, relieve()) {
      end = std::lower_bound(starts + i, starts + last, starts[i] + kRowsAtOnce) - starts;
      end = std::min(last, std::max(end, i + 16));
      const FlushSubnormals flushing;
      loss += batches.run(i, end, packed, {1, -1, Terms::kSigned}, sums);
    }
    if (sums) narrow_block(batches.transition_sums(), sums + layout_.own_start());
    return loss;
  }

  void expect(Index i) override {
    p_.prefetch_example(i);
    design_.prefetch(p_.first_row(i), p_.n_rows(i));
  }

  void score(Index i, BasicWeights<float> w, bool, float* scores) override {
    design_.score(p_.first_row(i), p_.n_rows(i), w, scores, scratch_);
    add_offsets(p_.examples, p_.first_row(i), p_.n_rows(i), scores);
    score_block(w, scores + p_.n_rows(i) * stride_);
    worker_.tick(p_.work[i + 1] - p_.work[i]);
  }

  void compare_parts(Index i, const float* scores, float* observed, float* expected) override {
    const Index length = p_.n_rows(i), size = length * stride_;
    std::fill_n(observed, size + block_size_, 0);
    const std::int32_t* gold = p_.examples.gold.codes + p_.first_row(i);
    count_path(gold, length, n_, 1, observed, observed + size);
    if (write_expected(length, scores, expected)) return;
    const Transitions m = ChainSums<double>::prepared(n_, widened(scores + size));
    TransitionCounts counts(m);
    Lattice lattice(m, worker_);
    run_alone(lattice, scores, length, 1, expected, counts, wide_);
    narrow_block(counts.finish(), expected + size);
  }

  // A cell that stands for no weight holds -0, which spares reading a mask beside each row.
  void add(Index i, const float* parts, Step step, float* packed) override {
    const auto scale = static_cast<float>(step.weights);
    design_.add(p_.first_row(i), p_.n_rows(i), parts, scale, BasicTarget<float>::weights(packed),
                scratch_);
    float* own = packed + layout_.own_start();
    parts += p_.n_rows(i) * stride_;
    for (Index k = 0; k < block_size_; k += kWide<float>)
      add_unless_marked(own + k, scale * load(parts + k));
  }

  void diagonal(Index i, Step step, float* out) override {
    const auto fill = [&](Index n, double value) {
      for (const float* end = out + n; out < end; out += kWide<float>)
        store(out, static_cast<float>(value) - Singles{});
    };
    for (Index r = p_.first_row(i); r < p_.first_row(i + 1); ++r)
      fill(stride_, step.weights * p_.squared_norm(r));
    fill(block_size_, step.weights);
  }

 private:
  static constexpr Index kRowsAtOnce = 4096;

  // Its padding holds -inf.
  void score_block(BasicWeights<float> w, float* block) const {
    const float* own = w.packed + layout_.own_start();
    for (Index k = 0; k < block_size_; k += kWide<float>)
      store(block + k, shrink(load(own + k), w.threshold - Singles{}) + load(&constraints_[k]));
  }

  // Writes the expected parts; false if floats have too little range for that.
  bool write_expected(Index length, const float* scores, float* parts) {
    const FlushSubnormals flushing;
    const float* block = scores + length * stride_;
    Singles top = load(block);
    for (Index k = 0; k < block_size_; k += kWide<float>) top = max(top, load(block + k));
    const float shift = max_lanes(top);
    for_exps(
        block_size_, [&](Index k) { return load(block + k) - shift; },
        [&](Index k, Singles factor) { store(&factors_[k], factor); });
    chain_.set(block, factors_.data(), stride_);
    const Index starts[] = {0, length};
    const double one = 1;
    double log_z;
    if (!chain_.plan(starts, 1) || !chain_.forward(scores, &log_z)) return false;
    const float* counts = chain_.backward(&one, parts, true);
    parts += length * stride_;
    for (Index k = 0; k < block_size_; k += kWide<float>)
      store(parts + k, k < n_ * stride_ ? load(counts + k) * load(&factors_[k]) : load(counts + k));
    return true;
  }

  const double* widened(const float* block) {
    double* wide = block_.assign((n_ + 2) * padded(n_), 0.0);
    for (Index i = 0; i < n_ + 2; ++i) std::copy_n(block + i * stride_, n_, wide + i * padded(n_));
    return wide;
  }

  void narrow_block(const double* wide, float* block) const {
    std::fill_n(block, block_size_, 0);
    for (Index i = 0; i < n_ + 2; ++i) std::copy_n(wide + i * padded(n_), n_, block + i * stride_);
  }

  const Problem& p_;
  const BasicDesign<float>& design_;
  const Layout& layout_;
  Worker& worker_;
  const Index n_, stride_, block_size_;
  Buffer<float> constraints_, factors_, scratch_;
  Buffer<double> block_, wide_;
  Lockstep<float, 1> chain_;
};

}  // namespace

std::unique_ptr<SingleCursor> open_single_chains(const Problem& problem, const double* constraints,
                                                 const BasicDesign<float>& design, Worker& worker) {
  return std::make_unique<SingleChainCursor>(problem, constraints, design, worker);
}

}  // namespace loglin
