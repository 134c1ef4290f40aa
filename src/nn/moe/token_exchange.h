#pragma once

#include <vector>

#include "kernels/expert_kernels.h"
#include "nn/pass.h"

namespace keel {

/// The all-to-all that takes a micro-batch's tokens to the ranks that hold their experts, once to each rank, and brings
/// results back. A sender's buffer has room for any routing. A receiver's has a fixed capacity, and senders whose
/// tokens do not fit wait for a further round. Every rank knows what each sends to each, so all find the same rounds,
/// and only rows that hold a token travel.
class TokenExchange {
 public:
  /// It is a collective, and waits for the device. `experts` are the layer's, on all ranks.
  TokenExchange(const Pass& pass, const Tensor& routes, std::int64_t experts);

  std::int64_t rounds() const { return std::ssize(rounds_); }
  /// The most tokens that a round brings.
  std::int64_t capacity() const { return capacity_; }
  std::int64_t arrivals(std::int64_t round) const { return rounds_[round].arrivals; }

  /// A pair of buffers, for rows like those of a tensor.
  struct Buffers {
    Tensor own;      ///< This rank's tokens, sorted by the ranks to which they go.
    Tensor arrived;  ///< [capacity, width]: those of one round that have come here.
  };
  Buffers buffers_for(const Tensor& like) const;

  /// From x, with a row for each token, to `buffers.own`.
  void permute(const Tensor& x, const Buffers& buffers) const;
  Pending dispatch(std::int64_t round, const Buffers& buffers) const;
  /// The reverse. Each row of `arrived` takes the place in `own` from which that token came.
  Pending give_back(std::int64_t round, const Buffers& buffers) const;
  /// Sums each token's rows of `buffers.own` into `out`.
  void combine(const Buffers& buffers, const Tensor& out) const;

 private:
  struct Round {
    std::vector<Range> sent;  // to each rank
    std::vector<Range> received;
    std::int64_t arrivals = 0;
  };

  /// From the tokens that each rank sends to each, [sender, receiver].
  void find_rounds(const std::vector<std::int64_t>& counts);

  const Pass& pass_;
  Group& group_;
  Permutation sorted_;
  std::int64_t capacity_;
  std::vector<Round> rounds_;
};

}  // namespace keel
