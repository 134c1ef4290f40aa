#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tokenizer/json_node.h"

namespace keel::tokenizer {

/// The "decoder" of a tokenizer.json: turns the tokens' spellings back into text.
class Decoder {
 public:
  using Tokens = std::vector<std::string>;
  using Step = std::function<void(Tokens&)>;

  explicit Decoder(const std::optional<JsonNode>& component);

  std::string decode(Tokens tokens) const;

 private:
  std::vector<Step> steps_;
  std::string separator_;
};

}  // namespace keel::tokenizer
