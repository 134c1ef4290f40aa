#pragma once

#include "nn/pass.h"

namespace keel {

/// Brings all of a micro-batch's tokens, in order, to the context rank that holds a head's state, so that a recurrence
/// runs through each document unbroken. Every rank takes as many heads. If those do not divide, the last ranks repeat
/// some of the others', whose results are not used.
class HeadExchange {
 public:
  /// A tensor has sections side by side, each with so many columns for each head.
  using Widths = std::vector<std::int64_t>;

  HeadExchange(const Pass& pass, std::int64_t heads);

  /// Those that this rank takes.
  Range heads() const { return taken_by(group_.rank()); }
  /// From this rank's rows of all heads to all rows of its own. A head that it only repeats gets zeros, if
  /// `is_gradient`. With one context rank it is x itself.
  Tensor to_heads(const Tensor& x, const Widths& widths, bool is_gradient) const;
  /// The reverse, into the strided `into`.
  void to_rows(const Tensor& x, const Widths& widths, const Tensor& into) const;
  bool is_alone() const { return group_.size() == 1; }

 private:
  Range taken_by(int rank) const;
  Range owned_by(int rank) const { return overlap({rank * each_, (rank + 1) * each_}, {0, heads_}); }
  /// Visits each section of some heads of each rank: in `by_rank`, which has that rank's rows, and in `whole`.
  void for_each_section(const Tensor& by_rank, const Tensor& whole, const Widths& widths, bool only_owned,
                        const std::function<void(const Tensor&, const Tensor&)>& visit) const;
  Tensor exchanged(const Tensor& by_rank) const;

  const Pass& pass_;
  Group& group_;
  std::int64_t heads_;
  std::int64_t each_;
};

}  // namespace keel
