#pragma once

#include <vector>

#include "kernels/expert_kernels.h"
#include "nn/pass.h"

namespace keel {

/// The all-to-all that takes a micro-batch's tokens to the ranks that hold their experts, once to each rank, and brings
/// results back. A sender's buffer has room for any routing. A receiver's has a fixed capacity, and tokens that do not
/// fit wait for a further round. A round travels in one or more pieces. Every rank knows what each sends to each, so
/// all find the same rounds, and only rows that hold a token travel.
class TokenExchange {
 public:
  /// It is a collective, and waits for the device. `experts` are the layer's, on all ranks.
  TokenExchange(const Pass& pass, const Tensor& routes, std::int64_t experts, std::int64_t pieces);

  std::int64_t pieces() const { return pieces_; }
  std::int64_t rounds() const { return std::ssize(transfers_) / pieces_; }
  /// The most tokens that a piece brings.
  std::int64_t capacity() const { return capacity_; }
  std::int64_t arrivals(std::int64_t round, std::int64_t piece) const {
    return transfer(round, piece).received.back().end;
  }

  struct Buffers {
    Tensor own;                   ///< This rank's tokens, sorted by the ranks to which they go.
    std::vector<Tensor> arrived;  ///< [capacity, width] for each piece: those of one round that have come here.
  };
  /// For rows like those of a tensor.
  Buffers buffers_for(const Tensor& like) const { return {new_own(like), new_arrived(like)}; }
  Tensor new_own(const Tensor& like) const;
  std::vector<Tensor> new_arrived(const Tensor& like) const;

  /// From x, with a row for each token, to `buffers.own`.
  void permute(const Tensor& x, const Buffers& buffers) const;
  /// Starts each of the round's pieces.
  std::vector<Pending> dispatch(std::int64_t round, const Buffers& buffers) const;
  /// The reverse, for one piece. Each row of `arrived` takes the place in `own` from which that token came.
  Pending give_back(std::int64_t round, std::int64_t piece, const Buffers& buffers) const;
  /// Sums each token's rows of `buffers.own` into `out`.
  void combine(const Buffers& buffers, const Tensor& out) const;

 private:
  struct Transfer {
    std::vector<Range> sent;  // to each rank
    std::vector<Range> received;
  };

  /// From the tokens that each rank sends to each, [sender, receiver].
  void find_transfers(std::vector<std::int64_t> counts);
  Pending start(const RowExchange& exchange) const;
  const Transfer& transfer(std::int64_t round, std::int64_t piece) const { return transfers_[round * pieces_ + piece]; }

  const Pass& pass_;
  Group& group_;
  Permutation sorted_;
  std::int64_t pieces_;
  std::int64_t capacity_;
  std::vector<Transfer> transfers_;
};

}  // namespace keel
