#include "nn/recurrent/head_exchange.h"

#include <numeric>

#include "nn/tensor_parallel.h"

namespace keel {

HeadExchange::HeadExchange(const Pass& pass, std::int64_t heads)
    : pass_(pass), group_(pass.mesh.context()), heads_(heads), each_(divide_up(heads, group_.size())) {}

Range HeadExchange::taken_by(int rank) const { return shifted({0, each_}, std::min(rank * each_, heads_ - each_)); }

void HeadExchange::for_each_section(const Tensor& by_rank, const Tensor& whole, const Widths& widths, bool only_owned,
                                    const std::function<void(const Tensor&, const Tensor&)>& visit) const {
  for (int rank = 0; rank < group_.size(); ++rank) {
    const Range heads = only_owned ? owned_by(rank) : taken_by(rank);
    if (heads.empty()) continue;
    const Tensor own = by_rank.narrow(0, rank * whole.size(0), whole.size(0));
    for (std::int64_t before = 0; const std::int64_t width : widths) {
      visit(own.narrow(1, before * each_ + (heads.begin - taken_by(rank).begin) * width, heads.size() * width),
            whole.narrow(1, before * heads_ + heads.begin * width, heads.size() * width));
      before += width;
    }
  }
}

Tensor HeadExchange::exchanged(const Tensor& by_rank) const {
  std::vector<Range> rows(group_.size());
  for (int rank = 0; rank < group_.size(); ++rank) rows[rank] = share_of({0, by_rank.size(0)}, rank, group_.size());
  Tensor arrived = pass_.new_like(by_rank);
  group_.all_to_all({by_rank, rows, arrived, rows}).wait();
  return arrived;
}

Tensor HeadExchange::to_heads(const Tensor& x, const Widths& widths, bool is_gradient) const {
  if (is_alone()) return x;
  Tensor by_rank = pass_.new_rows(x.size(0) * group_.size(), each_ * std::reduce(widths.begin(), widths.end()));
  if (is_gradient) by_rank.zero_();
  for_each_section(by_rank, x, widths, is_gradient, [](const Tensor& own, const Tensor& whole) { own.copy_(whole); });
  by_rank = exchanged(by_rank);
  return ops::in_key_order(pass_, by_rank);
}

void HeadExchange::to_rows(const Tensor& x, const Widths& widths, const Tensor& into) const {
  const Tensor by_rank = exchanged(pass_.new_like(x).index_copy_(0, pass_.batch.key_order, x));
  for_each_section(by_rank, into, widths, /*only_owned=*/true,
                   [](const Tensor& own, const Tensor& whole) { whole.copy_(own); });
}

}  // namespace keel
