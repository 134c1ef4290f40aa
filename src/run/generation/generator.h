#pragma once

#include "methods/generation/sampler.h"
#include "run/generation/options.h"
#include "run/source/model_source.h"
#include "train/rank_context.h"

namespace keel {

struct Completion {
  std::string text;
  bool has_stopped = false;  ///< Otherwise it ran out of tokens.
};

/// A loaded model that continues one prompt at a time.
class Generator {
 public:
  /// `length` is about that of the prompts. An `answer_stops` of a chat template makes the new tokens an answer, a text
  /// of its own with any special tokens in it, instead of the rest of the prompt's text.
  Generator(const RankContext& context, ModelSource& model, const GenerationOptions& options, std::int64_t length,
            const std::vector<TokenId>& answer_stops);

  /// The observer gets the text as it grows, and a line break.
  Completion complete(const KeyedSample& prompt);

 private:
  const RankContext& context_;
  ModelSource& model_;
  const GenerationOptions& options_;
  bool gives_answers_;
  std::optional<Engine> engine_;
  std::optional<Sampler> sampler_;
};

}  // namespace keel
