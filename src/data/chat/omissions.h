#pragma once

#include "data/chat/chat_template.h"

namespace keel {

/// A long piece of the text that survives a template's trimming, splitting and escaping.
std::string_view phrase_of(std::string_view text);

/// What a conversation holds and its template does not print.
struct Omissions {
  bool system = false;
  bool call = false;  ///< Of an answer that is trained, which would teach the model to say nothing.
  std::string other;  ///< The first, such as "its documents".
};

/// `context` is all that was rendered of the first `count` messages, and `labelled` the trained answers in it.
Omissions find_omissions(const ChatTemplate& chat, const Conversation& conversation, std::size_t count,
                         std::string_view context, std::string_view labelled);

/// The messages' fields and the variables that the template never names, as paths such as "messages[].name".
std::vector<std::string> unread_fields(const ChatTemplate& chat, const Conversation& conversation);

}  // namespace keel
