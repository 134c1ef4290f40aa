#pragma once

#include <span>
#include <string_view>

#include "data/chat/conversation.h"

namespace keel {

/// data.template names one of these with this before its name.
constexpr std::string_view llama_factory_prefix = "llama_factory.";

/// One of LLaMA-Factory's templates. Its parts are written as a run file's are. An empty `call` is as `answer`, and an
/// empty `result` is as `user`.
struct LlamaFactoryTemplate {
  std::string_view name;
  std::string_view prefix;
  std::string_view system = "{content}";
  std::string_view user = "{content}";
  std::string_view asking;  ///< Follows a user's message or a tool's result, in the same piece.
  std::string_view answer = "{content}{eos}";
  std::string_view call;
  std::string_view result;
  std::string_view tool_format = "default";
  std::string_view tools;  ///< Takes the place of the format's description, with the bare tools' JSON as content.
  std::string_view default_system;
  std::string_view stop;
  std::string_view other_stops;  ///< With spaces between. The tokenizer gets them, but keel does not stop at them.
  bool stop_replaces_eos = false;
  bool system_is_in_prompt = false;
  bool prints_one_end = false;  ///< Its `efficient_eos`.
  bool thinks = false;
  ThoughtMarks thought{"<think>\n", "\n</think>\n\n"};
  bool opens_empty_thought = true;
};

std::span<const LlamaFactoryTemplate> llama_factory_templates();
/// Null if keel does not have it.
const LlamaFactoryTemplate* find_llama_factory_template(std::string_view name);

/// The values of its `tool_format` that keel has, with spaces between.
constexpr std::string_view llama_factory_tool_formats = "default gemma4 glm4_moe llama3 mistral qwen qwen3_5";

}  // namespace keel
