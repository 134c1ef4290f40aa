#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "data/chat/conversation.h"
#include "tokenizer/tokenizer.h"

namespace keel {

/// Which sides of a message lose their white space.
struct Trim {
  bool start = false;
  bool end = false;
};

/// The text around an answer. The model learns `start` and `end`.
struct AnswerFrame {
  std::string asking;  ///< From the end of the user's message to where generation begins.
  std::string start;
  std::string end;  ///< Up to and including the stop token.
  std::string after;
};

struct RenderedTurn {
  std::size_t answer_begin = 0;
  std::size_t answer_end = 0;
  std::size_t end = 0;
};

struct RenderedConversation {
  std::string text;
  std::size_t system_end = 0;
  std::vector<RenderedTurn> turns;
};

/// The fixed texts between a conversation's messages. Named, custom and models' own templates all come to this.
struct ChatTemplate {
  enum class SystemUse { kept, dropped, refused };

  std::string name;     ///< For messages.
  std::string opening;  ///< Before the first prompt, if there is no system message.
  std::string before_system;
  std::string after_system;
  std::string before_first_prompt;  ///< Follows `after_system`.
  std::string before_later_prompt;
  AnswerFrame earlier_answer;
  AnswerFrame last_answer;

  std::optional<std::string> default_system;
  SystemUse system_use = SystemUse::kept;
  SystemUse empty_system_use = SystemUse::kept;  ///< If dropped, `default_system` takes its place.
  Trim system_trim;
  Trim trim_after_system;  ///< Of the prompt that follows a system message.
  Trim prompt_trim;
  Trim answer_trim;
  /// As in Qwen3: the last answer's reasoning goes in the frame's <think> block, and earlier answers lose theirs.
  bool has_think_block = false;
  /// Texts that the model's own template looks for in messages, to effects that the fields above do not describe.
  std::vector<std::string> special_texts;
  /// As in LLaMA-Factory: the system message, each prompt, each answer and each end token are tokenised apart.
  bool in_pieces = false;
  std::optional<TokenId> stop_token;

  /// It throws if the conversation holds something that the template has no place for.
  RenderedConversation render(const Conversation& conversation) const;
  std::string fingerprint() const;
};

/// The tokenizer, with the spellings of its begin and end tokens. The first may be empty.
struct ChatTokens {
  const Tokenizer* tokenizer = nullptr;
  std::string begin_text;
  std::string end_text;
  TokenId end = 0;

  /// The token that the text spells, if it is just one.
  std::optional<TokenId> token_of(const std::string& text) const;
  /// The spelling of the first token in the text that can end a turn, or "".
  std::string first_stop_in(const std::string& text) const;
};

}  // namespace keel
