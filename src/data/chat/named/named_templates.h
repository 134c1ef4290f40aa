#pragma once

#include <string>
#include <vector>

#include "config/run_config.h"
#include "data/chat/chat_tokens.h"

namespace keel {

/// A chat template of keel's own, in Jinja that transformers renders too. Where it prints `cut`, which is undefined
/// there, keel tokenises the text in pieces.
struct NamedTemplate {
  std::string source;
  std::string stop;                  ///< The token that ends an answer; empty for the tokenizer's end token.
  std::vector<std::string> markers;  ///< The special tokens that it prints, which the tokenizer needs.
  bool prints_one_end = false;       ///< See ChatTemplate.
};

/// The template that the run file names or gives the parts of. `config.name` is not "auto". With `tokens`, parts that
/// name no `stop` end at their first special token.
NamedTemplate named_template(const TemplateConfig& config, const ChatTokens* tokens = nullptr);

}  // namespace keel
