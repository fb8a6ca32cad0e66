// The HMM of Vogel, Ney and Tillmann (1996).
//
// A null link remembers the last position (Och and Ney, 2003), so each source position i has two
// states: a link to it, and a null link after that. From either, position k has probability
//
//   (1 - null probability) jump(k - i) / total(i),    total(i) = sum over k of jump(k - i).
//
// The two states have the same future, so the recursions need only their sum, or their maximum. A
// step is then a product with the Toeplitz matrix of the jumps. Cells are at least 1e-60 and jumps
// 1e-100, and every position can follow every other, so scaling each step rules out underflow.
#pragma once

#include "alignment/toeplitz.hpp"
#include "alignment_records.hpp"
#include "kernels/softmax.hpp"

namespace loglin {

// Adds to the M-step's denominators of the distances from `first` to `last`; see
// alignment_records.hpp.
inline void count_normalizer(double* counts, Index first, Index last,
                             double count_over_normalizer) {
  counts[kSteps + first] += count_over_normalizer,
      counts[kSteps + last + 1] -= count_over_normalizer;
}

// For source sentences of one length. A pair's cells are J x (I + 1) translation probabilities.
class JumpChain {
 public:
  JumpChain(const AlignmentTask& task, Index length, Worker& worker)
      : length(length),
        stride_(padded(length)),
        jumps_(task.parameters + kJumpsAt + kZeroStep),
        stay_(task.null_probability),
        move_(1 - stay_),
        worker_(worker),
        matrix_(jumps_, length),
        inverse_totals_(stride_, 0.0),
        first_(stride_, 0.0),
        departures_(stride_, 0.0),
        openings_(stride_, 0.0),
        scratch_(3 * stride_, 0.0) {
    double ahead = 0, behind = 0;
    for (Index i = length - 1; i >= 0; --i) inverse_totals_[i] = ahead += jumps_[length - 1 - i];
    for (Index i = 0; i < length; behind += jumps_[-++i]) {
      inverse_totals_[i] = 1 / (inverse_totals_[i] + behind);
      first_total_ += jumps_[i + 1];
    }
    for (Index i = 0; i < length; ++i) first_[i] = jumps_[i + 1] / first_total_;
    for (Index d = kNear + 1; d < length; ++d)
      largest_far_ = std::max({largest_far_, jumps_[d], jumps_[-d]});
  }

  const Index length;

  // Writes the likeliest links. Among equals, a link beats a null link, and then the first wins.
  // Paths count as equal if their ratio is at least `tie`.
  void best(const double* cells, Index J, double tie, std::int32_t* links) {
    const Index I = length;
    double *linked = linked_.reserve(J * stride_), *nulls = reached_.reserve(J * stride_);
    double *arrived = scratch_.data(), *state = arrived + stride_;
    std::copy_n(first_.data(), stride_, arrived), std::copy_n(first_.data(), stride_, state);
    for (Index j = 0; j < J; ++j, cells += I + 1, linked += stride_, nulls += stride_) {
      if (j) best_arrivals(state, arrived);
      const double scale = 1 / largest(state, I), move = scale * move_;
      const double stay = scale * stay_ * cells[0];
      for_cells(cells, [&](Index i, Vec t) LOGLIN_LAMBDA {
        const Vec link = move * t * load(arrived + i), null = stay * load(state + i);
        store(linked + i, link), store(nulls + i, null), store(state + i, max(link, null));
      });
    }
    for (Index j = J - 1, at = 0; j >= 0; --j) {
      linked -= stride_, nulls -= stride_;
      if (j + 1 < J && !links[j + 1]) {
        links[j] = linked[at] >= tie * nulls[at] ? at + 1 : 0;
        continue;
      }
      for (Index i = 0; i < I; ++i) {
        const double onward = j + 1 < J ? inverse_totals_[i] * jumps_[at - i] : 1;
        arrived[i] = linked[i] * onward, arrived[I + i] = nulls[i] * onward;
      }
      const Index top = first_largest(arrived, 2 * I);
      Index winner = tie < 1 ? 0 : top;
      while (arrived[winner] < tie * arrived[top]) ++winner;
      at = winner % I, links[j] = winner < I ? at + 1 : 0;
    }
  }

  // Returns the log-likelihood, and with `posteriors` writes those over the cells.
  double infer(double* cells, Index J, bool posteriors) {
    const double likelihood = forward(cells, J);
    if (posteriors) backward(cells, J);
    return likelihood;
  }

  // Once, after the last pair.
  void add_counts(double* counts) {
    const Index I = length;
    double *jump_counts = counts + kJumpsAt + kZeroStep, n_pairs = 0;
    const std::vector<double> sums = matrix_.sums_by_distance();
    for (Index d = 1 - I; d < I; ++d) jump_counts[d] += jumps_[d] * sums[I - 1 + d];
    for (Index i = 0; i < I; ++i) {
      jump_counts[i + 1] += openings_[i], n_pairs += openings_[i];
      count_normalizer(counts + kJumpsAt, kZeroStep - i, kZeroStep - i + I - 1,
                       departures_[i] * inverse_totals_[i]);
    }
    count_normalizer(counts + kJumpsAt, kZeroStep + 1, kZeroStep + I, n_pairs / first_total_);
  }

 private:
  static constexpr Index kNear = 8;  // the distances within which most jumps fall

  // Calls f(i, cells from position i on) for the vectors of one word's row, padded with zeros.
  template <class F>
  LOGLIN_INLINE void for_cells(const double* row, F&& f) const {
    const Index n = length;
    Index i = 0;
    for (; i + kLanes <= n; i += kLanes) f(i, load(row + 1 + i));
    if (i < n) f(i, load_first(row + 1 + i, n - i, 0));
  }

  // out[k] = max over i of state[i] jump(k - i) / total(i). Near jumps are tried from all i, and
  // far ones only from those that could beat the least result so far.
  void best_arrivals(const double* state, double* out) {
    const Index I = length, near = std::min(kNear, I - 1);
    double* from = margined_.assign(stride_ + 2 * kNear, 0.0) + kNear;
    for (Index i = 0; i < stride_; i += kLanes)
      store(from + i, load(state + i) * load(&inverse_totals_[i]));
    for (Index k = 0; k < stride_; k += kLanes) {
      Vec ahead = load(from + k) * jumps_[0], behind{};
      for (Index d = 1; d <= near; ++d) {
        ahead = max(ahead, load(from + k - d) * jumps_[d]);
        behind = max(behind, load(from + k + d) * jumps_[-d]);
      }
      store(out + k, max(ahead, behind));
    }
    const auto try_all_from = [&](Index i) LOGLIN_LAMBDA {
      const double *row = jumps_ - i, factor = from[i];
      for (Index k = 0, end = stride_; k < end; k += kLanes)
        store(out + k, max(load(out + k), factor * load(row + k)));
    };
    try_all_from(first_largest(from, I));
    const double least = *std::min_element(out, out + I);
    for (Index i = 0; i < I; ++i)
      if (from[i] * largest_far_ > least) try_all_from(i);
    worker_.tick(I * I);
  }

  // Row j of `reached_` gets the probabilities of the positions before word j, row j of `linked_`
  // those of a link of word j, and `scales_` the factor that makes row j + 1 of the first sum to 1.
  double forward(const double* cells, Index J) {
    const Index stride = stride_;
    double *before = reached_.reserve((J + 1) * stride), *linked = linked_.reserve(J * stride);
    double *leaving = scratch_.data(), *scales = scales_.reserve(J);
    std::copy_n(first_.data(), stride, before), std::copy_n(first_.data(), stride, linked);
    matrix_.begin(J - 1);
    LogProduct likelihood;
    for (Index j = 0; j < J; ++j, cells += length + 1, before += stride, linked += stride) {
      if (j) matrix_.forward(j - 1, leaving, linked);
      Vec sum{};
      for_cells(cells, [&, move = move_](Index i, Vec t) LOGLIN_LAMBDA {
        const Vec link = move * t * load(linked + i);
        store(linked + i, link), sum += link;
      });
      const double stay = stay_ * cells[0], total = sum_lanes(sum) + stay, scale = 1 / total;
      for (Index i = 0; i < stride; i += kLanes) {
        const Vec after = scale * (load(linked + i) + stay * load(before + i));
        store(before + stride + i, after), store(leaving + i, after * load(&inverse_totals_[i]));
      }
      scales[j] = scale, likelihood.times(total);
      worker_.tick(200 * stride);
    }
    return likelihood.value();
  }

  void backward(double* cells, Index J) {
    const Index I = length, stride = stride_;
    double *future = scratch_.data(), *arriving = future + stride, *onward = arriving + stride;
    std::fill_n(future, stride, 1.0);
    for (Index j = J - 1; j >= 0; --j) {
      double* row = cells + j * (I + 1);
      const double *before = &reached_[j * stride], *linked = &linked_[j * stride];
      const double scale = scales_[j], stay = scale * stay_ * row[0], move = scale * move_;
      Vec null{};
      for_cells(row, [&](Index i, Vec t) LOGLIN_LAMBDA {
        const Vec beta = load(future + i), link = scale * load(linked + i) * beta;
        store(arriving + i, move * t * beta), null += load(before + i) * beta;
        i + kLanes <= I ? store(row + 1 + i, link) : store_first(row + 1 + i, I - i, link);
      });
      row[0] = stay * sum_lanes(null);
      if (!j) break;
      matrix_.backward(j - 1, arriving, onward);
      for (Index i = 0; i < stride; i += kLanes) {
        const Vec moving = load(onward + i) * load(&inverse_totals_[i]);
        add_to(&departures_[i], load(before + i) * moving);
        store(future + i, moving + stay * load(future + i));
      }
      worker_.tick(300 * stride);
    }
    for (Index i = 0; i < I; ++i) openings_[i] += reached_[stride + i] * future[i];
  }

  const Index stride_;
  const double* jumps_;
  const double stay_, move_;  // the probability of a null link, and of any other
  Worker& worker_;
  Toeplitz matrix_;
  double first_total_ = 0, largest_far_ = 0;
  // By position, padded with zeros. The last two are expected counts: of jumps from the position,
  // and of pairs that begin at it.
  Buffer<double> inverse_totals_, first_, departures_, openings_;
  Buffer<double> scratch_, margined_, reached_, linked_, scales_;
};

}  // namespace loglin
