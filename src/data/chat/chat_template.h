#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "data/chat/message_forms.h"
#include "data/chat/template_source.h"
#include "data/jinja/template.h"

namespace keel {

/// Bytes [begin, end) of a text.
struct TextSpan {
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct Rendering {
  std::string text;
  std::vector<TextSpan> marks;    ///< The template's `generation` blocks.
  std::vector<std::size_t> cuts;  ///< Where a named template has the text tokenised in pieces.
};

/// Writes conversations out as transformers' apply_chat_template does. Threads may call it at once.
class ChatTemplate {
 public:
  /// The template that the settings choose; empty if that is the model's own and it has none.
  static std::optional<ChatTemplate> find(const TemplateSettings& settings, const fs::path& tokenizer_path,
                                          const ChatTokens& tokens);

  /// For messages.
  const std::string& name() const { return name_; }
  const TemplateHabits& habits() const { return habits_; }
  const ChatTokens& tokens() const { return tokens_; }
  /// Whether it can read a variable or a field of that name.
  bool mentions(std::string_view name) const { return as_found_.mentions(name); }
  /// Whether the end token is every answer's last label, though only the conversation's last answer is followed by it.
  bool prints_one_end() const { return prints_one_end_; }
  /// The tokens that end an answer, a plain one's first.
  std::vector<TokenId> stop_tokens() const;
  /// What a trained model must carry in order to render the same; empty if that is the template that it came with.
  std::optional<std::string> source_to_export() const;
  std::string fingerprint() const;

  TemplateInput prepare(const Conversation& conversation) const {
    return in_accepted_forms(conversation, habits_.forms);
  }
  /// The first `count` messages, and if it `asks`, the generation prompt. It throws a clause if the template refuses.
  Rendering render(const TemplateInput& input, std::size_t count, bool asks) const;
  Encoding tokenise(const Rendering& rendering, const Tokenizer& tokenizer) const;

 private:
  /// `with_variables` is `jinja` with all the defaults of the settings but their system message.
  ChatTemplate(const std::string& jinja, std::string with_variables, const TemplateSettings& settings,
               ChatTokens tokens);

  std::string name_;
  std::string source_;
  jinja::Template as_found_;  ///< Without the defaults that the settings add.
  jinja::Template program_;
  ChatTokens tokens_;
  bool is_named_;
  bool is_as_found_;
  std::optional<DefaultOpening> dropped_opening_;
  bool prints_one_end_ = false;
  TemplateHabits habits_;
};

}  // namespace keel
