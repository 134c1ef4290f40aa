#pragma once

#include <vector>

#include "data/chat/chat_template.h"
#include "data/dataset.h"

namespace keel {

/// What truncation took from a record.
struct Cut {
  std::int64_t tokens = 0;
  bool has_labels = false;
};

struct EncodedConversation {
  std::vector<TokenId> tokens;
  std::vector<bool> is_labelled;
  bool empty_answer = false;  ///< Whether an answer that would be trained on is blank.
  Cut cut;
  bool lost_system = false;
};

/// Turns conversations into labelled tokens, as the options say. Threads may call it at once.
class ConversationEncoder {
 public:
  /// Finds the template. `end_token` ends a text.
  ConversationEncoder(const DatasetOptions& options, const Tokenizer& tokenizer, TokenId end_token);

  /// For conversations whose tokens are not yet all there.
  void cut_only_at_the_end() { truncation_ = Truncation::end; }
  EncodedConversation encode(Conversation conversation) const;
  const ChatTemplate& chat_template() const { return template_; }
  /// A digest of all that it adds to the tokenizer in shaping the tokens.
  std::string fingerprint() const;

 private:
  Encoding encode_in_pieces(const RenderedConversation& rendered) const;

  const DatasetOptions& options_;
  Truncation truncation_;
  ChatTokens tokens_;
  ChatTemplate template_;
};

}  // namespace keel
