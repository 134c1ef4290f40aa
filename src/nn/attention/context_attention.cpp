#include "nn/attention/context_attention.h"

namespace keel {

ContextAttention::ContextAttention(const Pass& pass, Attention settings, std::int64_t head_size, Tensor key,
                                   Tensor value)
    : pass_(pass),
      settings_(std::move(settings)),
      head_size_(head_size),
      key_(std::move(key)),
      value_(std::move(value)) {
  const std::int64_t count = std::min<std::int64_t>(pass.overlap.head_pieces, key_.size(1) / head_size);
  pieces_.reserve(count);
  for (std::int64_t piece = 0; piece < count; ++piece)
    pieces_.push_back({even_part(key_.size(1), head_size, piece, count)});
}

void ContextAttention::prefetch() {
  if (pass_.overlap.is_on) gather(pieces_.front());
}

void ContextAttention::gather(const Piece& piece) {
  for (const Tensor* own : {&key_, &value_})
    gathers_.push_back(ops::gather_by_rank(pass_, columns_in(*own, piece.key_columns)));
}

QueryKeyValue ContextAttention::inputs_of(std::size_t piece) {
  if (gathers_.empty()) gather(pieces_[piece]);
  if (piece + 1 < pieces_.size()) gather(pieces_[piece + 1]);
  QueryKeyValue inputs{in_heads(columns_in(query_, query_columns(pieces_[piece])))};
  for (Tensor* all : {&inputs.key, &inputs.value}) {
    *all = in_heads(ops::in_key_order(pass_, gathers_.front().take()));
    gathers_.pop_front();
  }
  return inputs;
}

Range ContextAttention::query_columns(const Piece& piece) const {
  const std::int64_t group = query_.size(1) / key_.size(1);
  return {piece.key_columns.begin * group, piece.key_columns.end * group};
}

Attention ContextAttention::settings_of(const Piece& piece) const {
  Attention settings = settings_;
  settings.first_head += query_columns(piece).begin / head_size_;
  return settings;
}

Tensor ContextAttention::forward(const Tensor& query) {
  query_ = query;
  out_ = pass_.new_like(query);
  for (std::size_t index = 0; index < pieces_.size(); ++index) {
    Piece& piece = pieces_[index];
    const QueryKeyValue inputs = inputs_of(index);
    const Tensor place = columns_in(out_, query_columns(piece));
    // A kernel's result is contiguous.
    const Tensor out = pieces_.size() == 1 ? place : pass_.new_like(place);
    piece.log_sum = pass_.new_rows(out.size(0), inputs.query.size(1), at::kFloat);
    pass_.kernels.attend(settings_of(piece), inputs, in_heads(out), piece.log_sum);
    if (pieces_.size() > 1) place.copy_(out);
  }
  return out_;
}

void ContextAttention::backward(const Tensor& out_gradient, const std::array<Tensor, 3>& gradients,
                                const std::function<void()>& meanwhile) {
  std::vector<std::pair<Tensor, ops::Arriving>> sums;  // each with its place
  const auto finish_sums = [&sums] {
    for (auto& [place, sum] : sums) place.copy_(sum.take());
    sums.clear();
  };
  for (std::size_t index = 0; index < pieces_.size(); ++index) {
    const Piece& piece = pieces_[index];
    const auto own_heads = [&](const Tensor& x) {
      const Tensor own = columns_in(x, query_columns(piece));
      return in_heads(pieces_.size() == 1 ? own : pass_.new_like(own).copy_(own));
    };
    QueryKeyValue inputs = inputs_of(index);
    const auto of_all_ranks = [&] { return pass_.new_rows(inputs.key.size(0), piece.key_columns.size()); };
    std::array of_all{of_all_ranks(), of_all_ranks()};
    pass_.kernels.attend_backward(
        settings_of(piece), inputs, own_heads(out_), piece.log_sum, own_heads(out_gradient),
        {in_heads(columns_in(gradients[0], query_columns(piece))), in_heads(of_all[0]), in_heads(of_all[1])});
    inputs = {};
    finish_sums();
    for (std::size_t which = 0; which < of_all.size(); ++which) {
      sums.emplace_back(columns_in(gradients[1 + which], piece.key_columns),
                        ops::reduce_over_context(pass_, std::exchange(of_all[which], Tensor())));
    }
  }
  meanwhile();
  finish_sums();
}

}  // namespace keel
