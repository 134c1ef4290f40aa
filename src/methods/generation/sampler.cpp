#include "methods/generation/sampler.h"

#include <cmath>

#include "base/random.h"

namespace keel {
namespace {

TokenId choose_token(const Tensor& logits, double temperature, std::uint64_t draw) {
  const Tensor scores = logits.cpu().to(at::kDouble);
  const auto best = scores.max().item<double>();
  if (!std::isfinite(best))
    throw Error(ExitStatus::diverged,
                "the model's output is not finite. Try --precision fp32, or an earlier checkpoint.");
  if (temperature == 0) return static_cast<TokenId>(scores.argmax().item<std::int64_t>());
  const Tensor cumulative = scores.sub(best).div_(temperature).exp_().cumsum_(0);
  const double threshold = unit_interval(draw) * cumulative[-1].item<double>();
  return static_cast<TokenId>(std::min(cumulative.le(threshold).sum().item<std::int64_t>(), scores.numel() - 1));
}

}  // namespace

Sampler::Sampler(Engine& engine, at::Device device, SamplingOptions options)
    : engine_(engine), device_(device), options_(std::move(options)) {}

bool Sampler::complete(const KeyedSample& prompt, std::int64_t max_tokens,
                       const std::function<void(TokenId)>& on_token) {
  const std::int64_t length = std::ssize(prompt.sample.tokens);
  const GenerationStates states = engine_.start_generating(1, length + max_tokens);
  KeyedSample text = prompt;
  MicroBatch fresh = make_micro_batch({text}, length, {}, 0, device_);
  const float shift = fresh.position_shifts.empty() ? 0 : fresh.position_shifts.back();
  for (std::int64_t made = 0; made < max_tokens; ++made) {
    const Tensor logits = engine_.next_logits(std::move(fresh));
    const TokenId token =
        choose_token(logits, options_.temperature, subkey(root_key(options_.seed, RandomUse::sampling), draws_++));
    if (std::ranges::count(options_.stop_tokens, token) > 0) return true;
    on_token(token);
    text.sample.tokens.push_back(token);
    text.sample.targets.push_back(no_target);
    fresh = length + made == options_.short_length ? make_micro_batch({text}, length + made + 1, {}, 0, device_)
                                                   : make_continuation(token, length + made, device_, shift);
  }
  return false;
}

}  // namespace keel
