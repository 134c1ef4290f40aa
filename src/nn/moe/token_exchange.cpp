#include "nn/moe/token_exchange.h"

#include <ATen/ops/empty.h>

#include "device/device.h"
#include "nn/moe/expert_work.h"

namespace keel {
namespace {

/// How many of a rank's tokens go to any one rank, if all sets of `top` experts are as likely.
std::int64_t balanced_count(std::int64_t tokens, std::int64_t top, std::int64_t experts, std::int64_t held) {
  double missing = 1;
  for (std::int64_t taken = 0; taken < top; ++taken)
    missing *=
        static_cast<double>(std::max<std::int64_t>(experts - held - taken, 0)) / static_cast<double>(experts - taken);
  return static_cast<std::int64_t>(static_cast<double>(tokens) * (1 - missing));
}

}  // namespace

TokenExchange::TokenExchange(const Pass& pass, const Tensor& routes, std::int64_t experts, std::int64_t pieces)
    : pass_(pass),
      group_(pass.mesh.experts()),
      sorted_(routes.size(0), routes.size(1) / 2, group_.size(), pass.options),
      pieces_(pieces),
      capacity_(divide_up(std::min(routes.size(0) * group_.size(), with_slack(sorted_.sources.size(0))), pieces)) {
  const std::int64_t ranks = group_.size();
  pass.kernels.experts().sort_tokens(routes, pass.batch.rows, {0, experts / ranks, ranks}, sorted_);
  const Tensor counts = at::empty({ranks * ranks}, sorted_.counts.options());
  group_.all_gather({{counts, sorted_.counts}}).wait();
  // No memory depends on the counts, so a rehearsal takes those that give the usual time.
  const std::int64_t usual = balanced_count(routes.size(0), routes.size(1) / 2, experts, experts / ranks);
  find_transfers(pass.device.read_counts(counts, std::vector<std::int64_t>(ranks * ranks, usual)));
}

void TokenExchange::find_transfers(std::vector<std::int64_t> counts) {
  const std::size_t ranks = group_.size();
  const std::size_t own = group_.rank();
  const Transfer blank{std::vector<Range>(ranks), std::vector<Range>(ranks)};
  transfers_.assign(pieces_, blank);
  std::int64_t sent = 0;
  for (std::size_t receiver = 0; receiver < ranks; ++receiver) {
    std::int64_t left = 0;
    for (std::size_t sender = 0; sender < ranks; ++sender) left += counts[sender * ranks + receiver];
    const std::int64_t most = std::min(capacity_, divide_up(left, pieces_));
    for (std::size_t number = 0; left > 0; ++number) {
      if (number == transfers_.size()) transfers_.resize(number + pieces_, blank);
      // Each sender gives the same share of what it has left, which keeps all their links busy.
      const std::int64_t size = std::min(most, left);
      std::int64_t seen = 0;
      Range rows;
      for (std::size_t sender = 0; sender < ranks; ++sender) {
        std::int64_t& count = counts[sender * ranks + receiver];
        seen += count;
        rows = {rows.end, seen * size / left};
        count -= rows.size();
        if (receiver == own) transfers_[number].received[sender] = rows;
        if (sender != own) continue;
        transfers_[number].sent[receiver] = {sent, sent + rows.size()};
        sent += rows.size();
      }
      left -= size;
    }
  }
}

Tensor TokenExchange::new_own(const Tensor& like) const {
  return at::empty({sorted_.sources.size(0), like.size(1)}, like.options());
}

std::vector<Tensor> TokenExchange::new_arrived(const Tensor& like) const {
  std::vector<Tensor> arrived(pieces_);
  for (Tensor& piece : arrived) piece = at::empty({capacity_, like.size(1)}, like.options());
  return arrived;
}

void TokenExchange::permute(const Tensor& x, const Buffers& buffers) const {
  pass_.kernels.experts().permute(x, sorted_.sources, buffers.own);
}

Pending TokenExchange::start(const RowExchange& exchange) const {
  Pending pending = group_.all_to_all(exchange);
  if (!pass_.overlap.is_on) pending.wait();
  return pending;
}

std::vector<Pending> TokenExchange::dispatch(std::int64_t round, const Buffers& buffers) const {
  std::vector<Pending> started(pieces_);
  for (std::int64_t piece = 0; piece < pieces_; ++piece) {
    const auto& [sent, received] = transfer(round, piece);
    started[piece] = start({buffers.own, sent, buffers.arrived[piece], received});
  }
  return started;
}

Pending TokenExchange::give_back(std::int64_t round, std::int64_t piece, const Buffers& buffers) const {
  const auto& [sent, received] = transfer(round, piece);
  return start({buffers.arrived[piece], received, buffers.own, sent});
}

void TokenExchange::combine(const Buffers& buffers, const Tensor& out) const {
  pass_.kernels.experts().combine(buffers.own, sorted_, 0, out, /*accumulate=*/false);
}

}  // namespace keel
