#pragma once

#include "nn/pass.h"

namespace keel {

/// A micro-batch's rows, cut into pieces that tensor ranks exchange one after another.
///
/// Under sequence parallelism a piece has an equal run of each rank's share, so that one collective moves it. A tensor
/// of all rows is then in "piece order": piece by piece, and within each, rank by rank. Otherwise, and with one piece,
/// that is the order of the tokens.
class RowPieces {
 public:
  explicit RowPieces(const Pass& pass);

  std::size_t size() const { return own_.size(); }
  /// The rows of a piece of a full micro-batch.
  std::int64_t capacity() const { return capacity_; }
  bool are_in_token_order() const { return sharers_ == 1 || pass_.overlap.row_pieces == 1; }
  /// That piece of a tensor of all rows.
  Tensor in(const Tensor& all, std::size_t piece) const;

  /// A tensor of all rows, each of whose pieces arrives with its own wait.
  struct Gathering {
    Tensor all;
    std::vector<Pending> pieces;
  };
  /// From this rank's rows between layers.
  Gathering gather(const Tensor& own) const;
  /// A place for the sum over the ranks of `all`, which is `all` itself unless they share out the rows.
  Tensor place_for_sum(const Tensor& all) const;
  Pending sum(const Tensor& all, const Tensor& place, std::size_t piece) const;

  Tensor to_token_order(const Tensor& all) const { return reordered(all, /*to_tokens=*/true); }
  Tensor to_piece_order(const Tensor& all) const { return reordered(all, /*to_tokens=*/false); }

 private:
  Tensor reordered(const Tensor& all, bool to_tokens) const;

  const Pass& pass_;
  std::int64_t sharers_;  // of the rows between layers
  std::int64_t capacity_;
  std::vector<Range> own_;  // of this rank's rows between layers
};

}  // namespace keel
