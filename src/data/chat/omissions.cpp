#include "data/chat/omissions.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "base/text.h"
#include "data/formats/text_stream.h"

namespace keel {
namespace {

/// Where an answer's text goes on after the reasoning in it.
std::size_t end_of_thoughts(std::string_view text) {
  for (const ThoughtMarks& marks : thought_marks) {
    if (const std::size_t at = text.rfind(marks.closing); at != std::string_view::npos)
      return at + marks.closing.size();
  }
  return 0;
}

bool has_place_for_calls(const TemplateHabits& habits, const Message& answer) {
  return habits.prints_calls && (habits.prints_later_calls || answer.field("tool_calls").items().size() < 2) &&
         (habits.prints_calls_beside_text || answer.text().empty());
}

/// Looks for phrases that mostly come in order, so that a long conversation is read about once.
class PhraseFinder {
 public:
  explicit PhraseFinder(std::string_view text) : text_(text) {}

  bool lacks(std::string_view original) { return lacks_exactly(phrase_of(original)); }

  bool lacks_exactly(std::string_view phrase) {
    std::size_t found = text_.find(phrase, at_);
    if (found == std::string_view::npos) found = text_.find(phrase);
    if (found != std::string_view::npos) at_ = found;
    return found == std::string_view::npos;
  }

  bool lacks(const jinja::Value& value) { return value.is_text() && lacks(value.as_text()); }

 private:
  std::string_view text_;
  std::size_t at_ = 0;
};

std::string lost_reasoning(const ChatTemplate& chat, const Message& answer, std::string_view inline_reasoning,
                           PhraseFinder& labelled) {
  const auto is_lost = [&](const char* name) { return labelled.lacks(answer.field(name)); };
  const auto lost = std::ranges::find_if(reasoning_fields, is_lost);
  if (lost == reasoning_fields.end()) return labelled.lacks(inline_reasoning) ? "an answer's reasoning" : "";
  const auto read = std::ranges::find_if(reasoning_fields, [&](const char* name) { return chat.mentions(name); });
  const bool reads_another = read != reasoning_fields.end() && !chat.mentions(*lost);
  return fmt::format("an answer's \"{}\"{}", *lost, reads_another ? fmt::format(", as it reads \"{}\"", *read) : "");
}

}  // namespace

std::string_view phrase_of(std::string_view text) {
  constexpr std::size_t enough = 32;
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == ' ' || (c & 0x80) != 0;
  };
  std::string_view longest;
  for (auto at = text.begin(); at != text.end() && longest.size() < enough;) {
    const auto begin = std::find_if(at, text.end(), is_plain);
    at = std::find_if_not(begin, text.end(), is_plain);
    const std::string_view piece = trim_end(trim_start({begin, at})).substr(0, enough);
    if (piece.size() > longest.size() && piece != "think") longest = piece;
  }
  return longest;
}

Omissions find_omissions(const ChatTemplate& chat, const Conversation& conversation, std::size_t count,
                         std::string_view context, std::string_view labelled) {
  Omissions omitted;
  PhraseFinder in_context(context);
  PhraseFinder in_answers(labelled);
  if (conversation.tools.is_true() && !chat.mentions("tools")) omitted.other = "its tools";
  if (conversation.documents.is_true() && !chat.mentions("documents")) omitted.other = "its documents";
  for (const Message& message : std::span(conversation.messages).first(count)) {
    if (const jinja::Value calls = message.field("tool_calls"); message.is_trained && calls.is_list()) {
      for (const jinja::Value& call : calls.items())
        omitted.call = omitted.call || !has_place_for_calls(chat.habits(), message) ||
                       in_answers.lacks_exactly(call.find("function").find("name").as_text());
    }
    const bool is_system = message.role == "system";
    if (is_system ? omitted.system : !omitted.other.empty()) continue;
    const std::string text = message.text();
    // Templates commonly drop the reasoning of the answers that they give as context.
    const std::size_t start = message.is_answer() ? end_of_thoughts(text) : 0;
    if (message.is_trained)
      omitted.other = lost_reasoning(chat, message, std::string_view(text).substr(0, start), in_answers);
    if (!(message.is_trained ? in_answers : in_context).lacks(std::string_view(text).substr(start))) continue;
    if (is_system) omitted.system = true;
    if (!is_system) omitted.other = fmt::format("the text of a message with the role {}", message.role);
  }
  return omitted;
}

std::vector<std::string> unread_fields(const ChatTemplate& chat, const Conversation& conversation) {
  std::vector<std::string> unread;
  const auto note = [&](std::string_view owner, const jinja::Members& members) {
    for (const auto& [name, value] : members) {
      // The loss of these is a finding of its own, or of no account.
      if (name == "tool_calls" || name == "tool_call_id" || std::ranges::count(reasoning_fields, name) > 0) continue;
      const std::string path = fmt::format("{}.{}", owner, name);
      if (!chat.mentions(name) && std::ranges::count(unread, path) == 0) unread.push_back(path);
    }
  };
  for (const Message& message : conversation.messages) note("messages[]", message.fields);
  note("chat_template_kwargs", conversation.variables);
  return unread;
}

}  // namespace keel
