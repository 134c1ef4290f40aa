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

TokenExchange::TokenExchange(const Pass& pass, const Tensor& routes, std::int64_t experts)
    : pass_(pass),
      group_(pass.mesh.experts()),
      sorted_(routes.size(0), routes.size(1) / 2, group_.size(), pass.options),
      capacity_(std::min(routes.size(0) * group_.size(), with_slack(sorted_.sources.size(0)))) {
  const std::int64_t ranks = group_.size();
  pass.kernels.experts().sort_tokens(routes, pass.batch.rows, {0, experts / ranks, ranks}, sorted_);
  const Tensor counts = at::empty({ranks * ranks}, sorted_.counts.options());
  group_.all_gather({{counts, sorted_.counts}}).wait();
  // No memory depends on the counts, so a rehearsal takes those that give the usual time.
  const std::int64_t usual = balanced_count(routes.size(0), routes.size(1) / 2, experts, experts / ranks);
  find_rounds(pass.device.read_counts(counts, std::vector<std::int64_t>(ranks * ranks, usual)));
}

void TokenExchange::find_rounds(const std::vector<std::int64_t>& counts) {
  const std::size_t ranks = group_.size();
  const std::size_t own = group_.rank();
  std::int64_t sent = 0;
  for (std::size_t receiver = 0; receiver < ranks; ++receiver) {
    std::size_t number = 0;
    std::int64_t filled = 0;
    for (std::size_t sender = 0; sender < ranks; ++sender) {
      // The capacity is at least a micro-batch, so no message need be cut.
      const std::int64_t count = counts[sender * ranks + receiver];
      if (filled + count > capacity_) {
        ++number;
        filled = 0;
      }
      if (number == rounds_.size()) rounds_.push_back({std::vector<Range>(ranks), std::vector<Range>(ranks)});
      Round& round = rounds_[number];
      if (sender == own) {
        round.sent[receiver] = {sent, sent + count};
        sent += count;
      }
      if (receiver == own) {
        round.received[sender] = {filled, filled + count};
        round.arrivals += count;
      }
      filled += count;
    }
  }
}

TokenExchange::Buffers TokenExchange::buffers_for(const Tensor& like) const {
  return {at::empty({sorted_.sources.size(0), like.size(1)}, like.options()),
          at::empty({capacity_, like.size(1)}, like.options())};
}

void TokenExchange::permute(const Tensor& x, const Buffers& buffers) const {
  pass_.kernels.experts().permute(x, sorted_.sources, buffers.own);
}

Pending TokenExchange::dispatch(std::int64_t round, const Buffers& buffers) const {
  return group_.all_to_all({buffers.own, rounds_[round].sent, buffers.arrived, rounds_[round].received});
}

Pending TokenExchange::give_back(std::int64_t round, const Buffers& buffers) const {
  return group_.all_to_all({buffers.arrived, rounds_[round].received, buffers.own, rounds_[round].sent});
}

void TokenExchange::combine(const Buffers& buffers, const Tensor& out) const {
  pass_.kernels.experts().combine(buffers.own, sorted_, 0, out, /*accumulate=*/false);
}

}  // namespace keel
