#include "nn/moe/expert_parallel.h"

#include "device/device.h"

namespace keel {
namespace {

/// A CPU's cores move the bytes themselves, so it gains nothing by pieces. And each piece reads and writes all the
/// experts' fp32 gradients, which on a GPU takes as long as multiplying about a thousand rows.
std::int64_t count_pieces(const Pass& pass, const HeldExperts& held, std::int64_t top) {
  constexpr std::int64_t least_rows = 2048;  // for an expert in a piece
  return pass.overlap.is_on && pass.device.copies_beside() &&
                 pass.batch.capacity * top >= 2 * least_rows * held.numbers.size()
             ? 2
             : 1;
}

}  // namespace

ExpertParallelWork::ExpertParallelWork(const Pass& pass, const HeldExperts& held, Tensor routes, bool saves)
    : routes_(std::move(routes)),
      exchange_(pass, routes_, held.all, count_pieces(pass, held, routes_.size(1) / 2)),
      keeps_tokens_(saves && !pass.rebuild_cheap_results) {
  const ExpertWork::Sizes sizes{exchange_.capacity(), divide_up(pass.batch.capacity, exchange_.pieces()),
                                routes_.size(1) / 2};
  work_.reserve(exchange_.pieces());
  for (std::int64_t piece = 0; piece < exchange_.pieces(); ++piece) work_.emplace_back(pass, held, sizes, saves);
}

void ExpertParallelWork::sort(std::int64_t round, const TokenExchange::Buffers& choices,
                              std::vector<Pending> arriving) {
  for (std::int64_t piece = 0; piece < exchange_.pieces(); ++piece) {
    arriving[piece].wait();
    work_[piece].sort(choices.arrived[piece], exchange_.arrivals(round, piece));
  }
}

void ExpertParallelWork::run(const Tensor& x, const Tensor& out) {
  const TokenExchange::Buffers choices = exchange_.buffers_for(routes_);
  const TokenExchange::Buffers tokens = exchange_.buffers_for(x);
  const TokenExchange::Buffers results{tokens.own, exchange_.new_arrived(x)};
  exchange_.permute(routes_, choices);
  exchange_.permute(x, tokens);
  // Round 0 comes last, so it is the one that is saved.
  for (std::int64_t round = exchange_.rounds() - 1; round >= 0; --round) {
    // The choices are sorted, and the host learns their counts, while the tokens travel.
    std::vector<Pending> of_choices = exchange_.dispatch(round, choices);
    std::vector<Pending> of_tokens = exchange_.dispatch(round, tokens);
    sort(round, choices, std::move(of_choices));
    std::vector<Pending> leaving(work_.size());
    for (std::int64_t piece = 0; piece < exchange_.pieces(); ++piece) {
      of_tokens[piece].wait();
      work_[piece].run(tokens.arrived[piece], results.arrived[piece]);
      leaving[piece] = exchange_.give_back(round, piece, results);
    }
    wait_for_all(leaving);
  }
  exchange_.combine(results, out);
  if (keeps_tokens_) kept_tokens_ = tokens.arrived;
}

void ExpertParallelWork::pass_back(const ExpertBackward& own) {
  // Those that only further rounds use are allocated too, so that no memory depends on the routing.
  const TokenExchange::Buffers choices = exchange_.buffers_for(routes_);
  const TokenExchange::Buffers tokens{
      exchange_.new_own(own.out_gradient),
      keeps_tokens_ ? std::exchange(kept_tokens_, {}) : exchange_.new_arrived(own.out_gradient)};
  const TokenExchange::Buffers gradients = exchange_.buffers_for(own.out_gradient);
  const TokenExchange::Buffers results{gradients.own, exchange_.new_arrived(own.out_gradient)};
  const TokenExchange::Buffers of_weights = exchange_.buffers_for(own.weight_gradients);
  const std::int64_t first_resent = keeps_tokens_ ? 1 : 0;
  if (exchange_.rounds() > 1) exchange_.permute(routes_, choices);
  exchange_.permute(own.out_gradient, gradients);
  for (std::int64_t round = 0; round < exchange_.rounds(); ++round) {
    if (round > 0) sort(round, choices, exchange_.dispatch(round, choices));
    std::vector<Pending> of_gradients = exchange_.dispatch(round, gradients);
    if (round == first_resent) exchange_.permute(own.x(), tokens);
    std::vector<Pending> of_tokens(work_.size());
    if (round >= first_resent) of_tokens = exchange_.dispatch(round, tokens);
    std::vector<Pending> leaving(work_.size());
    for (std::int64_t piece = 0; piece < exchange_.pieces(); ++piece) {
      const auto arrived_tokens = [&] {
        of_tokens[piece].wait();
        return tokens.arrived[piece];
      };
      const auto give_back = [&] {
        Pending first = exchange_.give_back(round, piece, results);
        leaving[piece] = std::move(first).then(exchange_.give_back(round, piece, of_weights));
      };
      of_gradients[piece].wait();
      work_[piece].pass_back(
          {arrived_tokens, gradients.arrived[piece], results.arrived[piece], of_weights.arrived[piece], give_back});
    }
    wait_for_all(of_tokens);
    wait_for_all(leaving);
  }
  exchange_.combine(results, own.x_gradient);
  exchange_.combine(of_weights, own.weight_gradients);
}

}  // namespace keel
