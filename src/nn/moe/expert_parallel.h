#pragma once

#include <vector>

#include "nn/moe/expert_work.h"
#include "nn/moe/token_exchange.h"

namespace keel {

/// Runs the experts of all the group's ranks on this rank's tokens. Every call is a collective. One piece of a round
/// travels while another is computed, and the tokens' gradients travel while the experts' own are.
class ExpertParallelWork {
 public:
  /// With `saves`, run() keeps the activations of the first round for pass_back().
  ExpertParallelWork(const Pass& pass, const HeldExperts& held, Tensor routes, bool saves);

  /// As those of ExpertWork.
  void run(const Tensor& x, const Tensor& out);
  void pass_back(const ExpertBackward& own);

 private:
  void sort(std::int64_t round, const TokenExchange::Buffers& choices, std::vector<Pending> arriving);

  Tensor routes_;
  TokenExchange exchange_;
  std::vector<ExpertWork> work_;  // for each piece
  bool keeps_tokens_;             // If not, they travel again in the backward pass.
  std::vector<Tensor> kept_tokens_;
};

}  // namespace keel
