#pragma once

#include <optional>

#include "tokenizer/json_node.h"
#include "tokenizer/tokenizer.h"

namespace keel::tokenizer {

/// The prefix and suffix that the "post_processor" of a tokenizer.json puts around a single text.
SpecialTokens read_post_processor(const std::optional<JsonNode>& component);

}  // namespace keel::tokenizer
