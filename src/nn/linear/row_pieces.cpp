#include "nn/linear/row_pieces.h"

namespace keel {

RowPieces::RowPieces(const Pass& pass)
    : pass_(pass),
      sharers_(pass.mesh.layout().sequence ? pass.mesh.layout().tensor : 1),
      capacity_(sharers_ * divide_up(pass.batch.capacity / sharers_, pass.overlap.row_pieces)) {
  // No micro-batch has more pieces than a full one.
  const std::int64_t count = divide_up(pass.batch.capacity, capacity_);
  for (std::int64_t piece = 0; piece < count; ++piece) {
    // Tensor ranks have the same rows, so they all leave out the same pieces.
    const Range own = share_of({0, pass.batch.rows / sharers_}, piece, count);
    if (!own.empty()) own_.push_back(own);
  }
}

Tensor RowPieces::in(const Tensor& all, std::size_t piece) const {
  return all.defined() ? rows_in(all, {own_[piece].begin * sharers_, own_[piece].end * sharers_}) : all;
}

RowPieces::Gathering RowPieces::gather(const Tensor& own) const {
  Gathering gathering{own, std::vector<Pending>(size())};
  if (sharers_ == 1 || !own.defined()) return gathering;
  gathering.all = pass_.new_rows(pass_.batch.rows, own.size(1));
  for (std::size_t piece = 0; piece < size(); ++piece)
    gathering.pieces[piece] = pass_.mesh.tensor().all_gather({{in(gathering.all, piece), rows_in(own, own_[piece])}});
  return gathering;
}

Tensor RowPieces::place_for_sum(const Tensor& all) const {
  return sharers_ == 1 ? all : pass_.new_rows(all.size(0) / sharers_, all.size(1));
}

Pending RowPieces::sum(const Tensor& all, const Tensor& place, std::size_t piece) const {
  Group& group = pass_.mesh.tensor();
  if (sharers_ == 1) return group.all_reduce({in(all, piece)});
  return group.reduce_scatter({{in(all, piece), rows_in(place, own_[piece])}});
}

Tensor RowPieces::reordered(const Tensor& all, bool to_tokens) const {
  if (are_in_token_order()) return all;
  Tensor result = pass_.new_like(all);
  const Tensor by_rank = (to_tokens ? result : all).view({sharers_, -1, all.size(1)});
  for (std::size_t piece = 0; piece < size(); ++piece) {
    const Tensor of_tokens = by_rank.narrow(1, own_[piece].begin, own_[piece].size());
    const Tensor of_piece = in(to_tokens ? all : result, piece).view(of_tokens.sizes());
    to_tokens ? of_tokens.copy_(of_piece) : of_piece.copy_(of_tokens);
  }
  return result;
}

}  // namespace keel
