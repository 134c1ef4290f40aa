#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/bpe/flat_map.h"
#include "tokenizer/json_node.h"

namespace keel::tokenizer {

/// A model's tokens, by id and by spelling.
class Vocabulary {
 public:
  /// Reads an object of spellings and ids.
  explicit Vocabulary(const JsonNode& node);
  // The index points into the spellings, which stay in place when moved but not when copied.
  Vocabulary(Vocabulary&&) = default;

  std::optional<std::int32_t> find(std::string_view spelling) const {
    const std::int32_t* id = ids_.find(spelling);
    return id == nullptr ? std::nullopt : std::optional(*id);
  }

  /// Null if no token has this id.
  const std::string* spelling(std::int32_t id) const {
    return id >= 0 && id < id_limit() && spellings_[id] ? &*spellings_[id] : nullptr;
  }

  std::int32_t size() const { return size_; }
  /// One more than the largest id. It exceeds size() if ids have gaps.
  std::int32_t id_limit() const { return static_cast<std::int32_t>(spellings_.size()); }

 private:
  std::vector<std::optional<std::string>> spellings_;
  FlatMap<std::string_view, std::int32_t> ids_;
  std::int32_t size_ = 0;
};

}  // namespace keel::tokenizer
