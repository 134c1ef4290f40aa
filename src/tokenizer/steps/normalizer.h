#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "tokenizer/json_node.h"
#include "tokenizer/steps/aligned_text.h"
#include "tokenizer/steps/pattern.h"

namespace keel::tokenizer {

/// The "normalizer" of a tokenizer.json: rewrites text before it is split.
class Normalizer {
 public:
  using Step = std::function<TextBuffer(const TextView&)>;

  Normalizer() = default;
  explicit Normalizer(const std::optional<JsonNode>& component);

  /// The result is `source` itself or lies in `storage`.
  TextView apply(TextView source, TextBuffer& storage) const;

 private:
  std::vector<Step> steps_;
};

/// The prefix takes the origin of the first character. An empty text stays empty.
TextBuffer with_prefix(std::string_view prefix, const TextView& source);

/// Each replacement takes the origin of the last character that it replaces.
TextBuffer replace_matches(const TextView& source, const Pattern& pattern, std::string_view replacement);

}  // namespace keel::tokenizer
