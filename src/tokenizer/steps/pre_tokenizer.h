#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tokenizer/json_node.h"
#include "tokenizer/steps/aligned_text.h"

namespace keel::tokenizer {

/// The "pre_tokenizer" of a tokenizer.json: cuts text into the words that the model encodes one by one.
class PreTokenizer {
 public:
  /// Takes a piece of text that is not empty and lasts only for the call.
  using Sink = std::function<void(const TextView&)>;
  using Step = std::function<void(const TextView&, const Sink&)>;

  explicit PreTokenizer(const std::optional<JsonNode>& component);

  void split(const TextView& text, const Sink& take_word) const { run_from(0, text, take_word); }

  /// Whether words come as raw bytes that stand for their byte-level spelling. When that spelling is
  /// the last step it is left out, because the model can look bytes up directly.
  bool yields_bytes() const { return yields_bytes_; }

 private:
  void add_steps(const JsonNode& node);
  void run_from(std::size_t index, const TextView& text, const Sink& take_word) const;

  std::vector<Step> steps_;
  bool yields_bytes_ = false;
};

/// The settings that the Metaspace pre-tokenizer and decoder share.
struct Metaspace {
  enum class Prepend { always, first, never };

  explicit Metaspace(const JsonNode& node);

  std::string replacement;
  Prepend prepend = Prepend::always;
};

}  // namespace keel::tokenizer
