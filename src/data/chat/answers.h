#pragma once

#include <functional>

#include "data/chat/chat_template.h"

namespace keel {

/// What the model writes in one turn, up to and including its stop token.
struct Answer {
  TextSpan span;
  bool is_trained = true;
  /// Set if the template leaves the stop token out of the answer.
  std::optional<TokenId> missing_stop;
  bool follows_rewritten = false;  ///< Its prompt holds earlier answers, whose places are not known.
};

/// A text in which each answer, in order, follows the context that the model will see when it generates it.
struct AnswersInContext {
  Rendering rendering;
  std::vector<Answer> answers;
};

struct AnswerSearch {
  bool finds_untrained = false;
  /// Whether an answer that the whole conversation rewrites gets a text of its own. Otherwise it is passed over.
  bool splits = true;
  /// Whether truncation would leave nothing of an answer to that prompt. The search then ends.
  std::function<bool(const Rendering&)> is_too_long;
  std::size_t kept_bytes = std::string::npos;  ///< Of the whole conversation, likewise.
};

struct FoundAnswers {
  AnswersInContext whole;
  /// The conversation up to each of the answers that `whole` does not hold as they were generated.
  std::vector<AnswersInContext> rewritten;
  std::size_t searched = 0;  ///< How many of the messages, if the search ended early.
};

/// It follows the template's `generation` marks, or else compares the conversation before and after each answer.
/// An answer that the template cannot end a conversation with ceases to be trained.
FoundAnswers find_answers(const ChatTemplate& chat, std::vector<Message>& messages, const TemplateInput& input,
                          Rendering whole, const AnswerSearch& search);

}  // namespace keel
