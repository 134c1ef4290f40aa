#pragma once

#include <functional>

#include "engine/engine.h"
#include "nn/micro_batch.h"

namespace keel {

struct SamplingOptions {
  double temperature = 0;  ///< 0 always takes the likeliest token.
  std::int64_t seed = 0;
  std::vector<TokenId> stop_tokens;
  std::int64_t short_length = 0;  ///< The Architecture's.
};

/// Continues one prompt at a time, token by token.
class Sampler {
 public:
  /// `engine` has the whole model, on `device`, and must outlive it.
  Sampler(Engine& engine, at::Device device, SamplingOptions options);

  /// Hands on each new token but a stop token. Returns whether it met one among the first `max_tokens`.
  bool complete(const KeyedSample& prompt, std::int64_t max_tokens, const std::function<void(TokenId)>& on_token);

 private:
  Engine& engine_;
  at::Device device_;
  SamplingOptions options_;
  std::int64_t draws_ = 0;
};

}  // namespace keel
