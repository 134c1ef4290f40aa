#include "data/chat/chat_template.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/text_stream.h"

namespace keel {
namespace {

constexpr std::string_view think_open = "<think>";
constexpr std::string_view think_close = "</think>";
constexpr std::size_t nowhere = std::string_view::npos;

std::string_view trimmed(std::string_view text, Trim trim) {
  if (trim.start) text = trim_start(text);
  return trim.end ? trim_end(text) : text;
}

std::string_view without_leading_lines(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

void append_thought_answer(std::string& text, const std::string& start, const Turn& turn, bool is_last) {
  std::string_view answer = turn.answer;
  std::string_view reasoning = turn.reasoning;
  if (const std::size_t close = answer.find(think_close); reasoning.empty() && close != nowhere) {
    reasoning = answer.substr(0, close);
    if (const std::size_t open = reasoning.rfind(think_open); open != nowhere)
      reasoning.remove_prefix(open + think_open.size());
    answer = without_leading_lines(answer.substr(answer.rfind(think_close) + think_close.size()));
  }
  if (!is_last) {
    text.append(start).append(answer);
    return;
  }
  reasoning = without_leading_lines(reasoning.substr(0, reasoning.find_last_not_of('\n') + 1));
  const std::size_t slot = std::min(start.find("\n</think>"), start.size());
  text.append(start, 0, slot).append(reasoning).append(start, slot).append(without_leading_lines(answer));
}

void refuse_special_texts(const ChatTemplate& chat, std::string_view message) {
  for (const std::string& special : chat.special_texts) {
    if (message.find(special) == nowhere) continue;
    throw bad_input(
        "a message holds `{}`, which {} treats in a way that keel does not follow. Remove it, or set data.template.",
        printable(special), chat.name);
  }
}

/// Returns whether there is a system message.
bool open_conversation(const ChatTemplate& chat, const Conversation& conversation, RenderedConversation& rendered) {
  using SystemUse = ChatTemplate::SystemUse;
  const bool is_empty = conversation.system && conversation.system->empty();
  const SystemUse use = is_empty ? chat.empty_system_use : chat.system_use;
  const bool has_own = conversation.system && use != SystemUse::dropped;
  if (has_own && use == SystemUse::refused) {
    throw bad_input(
        "the conversation has {} system message, for which {} has no place. Remove it, or change data.template.",
        is_empty ? "an empty" : "a", chat.name);
  }
  const std::optional<std::string>& system = has_own ? conversation.system : chat.default_system;
  if (!system || chat.system_use != SystemUse::kept) {
    rendered.text = chat.opening;
    return false;
  }
  if (has_own) refuse_special_texts(chat, *system);
  rendered.text.append(chat.before_system).append(trimmed(*system, chat.system_trim)).append(chat.after_system);
  rendered.system_end = rendered.text.size();
  rendered.text += chat.before_first_prompt;
  return true;
}

}  // namespace

RenderedConversation ChatTemplate::render(const Conversation& conversation) const {
  RenderedConversation rendered;
  std::string& text = rendered.text;
  const bool has_system = open_conversation(*this, conversation, rendered);
  for (const Turn& turn : conversation.turns) {
    const bool is_first = rendered.turns.empty();
    const bool is_last = &turn == &conversation.turns.back();
    if (!turn.reasoning.empty() && !has_think_block) {
      throw bad_input(
          R"(an answer has "reasoning_content", for which {} has no place. Put it in the answer, or remove it.)", name);
    }
    refuse_special_texts(*this, turn.prompt);
    refuse_special_texts(*this, turn.answer);
    const AnswerFrame& frame = is_last ? last_answer : earlier_answer;
    if (!is_first) text += before_later_prompt;
    text.append(trimmed(turn.prompt, is_first && has_system ? trim_after_system : prompt_trim)).append(frame.asking);
    const std::size_t answer_begin = text.size();
    if (has_think_block) {
      append_thought_answer(text, frame.start, turn, is_last);
    } else {
      text.append(frame.start).append(trimmed(turn.answer, answer_trim));
    }
    const std::size_t answer_end = text.append(frame.end).size();
    rendered.turns.push_back({answer_begin, answer_end, text.append(frame.after).size()});
  }
  return rendered;
}

std::string ChatTemplate::fingerprint() const {
  Hasher hasher;
  for (const std::string& text : {opening, before_system, after_system, before_first_prompt, before_later_prompt})
    hasher.add_field(text);
  for (const AnswerFrame& frame : {earlier_answer, last_answer})
    hasher.add_field(frame.asking).add_field(frame.start).add_field(frame.end).add_field(frame.after);
  for (const Trim trim : {system_trim, trim_after_system, prompt_trim, answer_trim})
    hasher.add_field(trim.start).add_field(trim.end);
  for (const bool flag : {default_system.has_value(), has_think_block, in_pieces}) hasher.add_field(flag);
  hasher.add_field(default_system.value_or(""));
  for (const SystemUse use : {system_use, empty_system_use}) hasher.add_field(static_cast<std::int64_t>(use));
  hasher.add_field(stop_token.value_or(-1));
  for (const std::string& text : special_texts) hasher.add_field(text);
  return hasher.digest();
}

std::optional<TokenId> ChatTokens::token_of(const std::string& text) const {
  if (text == end_text) return end;
  const std::vector<TokenId> ids = tokenizer->encode(text);
  return ids.size() == 1 ? std::optional(ids.front()) : std::nullopt;
}

std::string ChatTokens::first_stop_in(const std::string& text) const {
  for (const TokenId id : tokenizer->encode(text)) {
    const std::string spelling(trim_start(tokenizer->decode({&id, 1}, false)));
    // Not every tokenizer marks such tokens as special.
    const bool is_marker =
        tokenizer->decode({&id, 1}, true).empty() || (spelling.starts_with('<') && spelling.ends_with('>'));
    if (is_marker && !spelling.empty() && text.find(spelling) != nowhere) return spelling;
  }
  return text.find(end_text) == nowhere ? "" : end_text;
}

}  // namespace keel
