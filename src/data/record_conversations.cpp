#include "data/record_conversations.h"

#include "data/media/placeholders.h"

namespace keel::records {
namespace {

std::optional<std::string> system_column(const Fields& fields) {
  const std::string_view system = string_or_empty(fields.column("system", "system"));
  return system.empty() ? std::nullopt : std::optional<std::string>(system);
}

std::vector<Turn> history_of(const Field& history, dom::parser& cells) {
  std::vector<Turn> turns;
  if (!holds_something(history)) return turns;
  for (const dom::element item : list_of(history, "[prompt, answer] pairs", cells)) {
    dom::array pair;
    std::string_view prompt;
    std::string_view answer;
    if (item.get(pair) != simdjson::SUCCESS || pair.size() != 2 || pair.at(0).get(prompt) != simdjson::SUCCESS ||
        pair.at(1).get(answer) != simdjson::SUCCESS) {
      throw bad_input("{}[{}] is {}, not a [prompt, answer] pair of strings. Correct or remove the record.",
                      history.name, turns.size(), shown(item));
    }
    turns.push_back({std::string(prompt), std::string(answer)});
  }
  return turns;
}

enum class Role { system, user, assistant };

struct Message {
  Role role;
  std::string content;
  std::string reasoning;
  bool is_trained = true;
};

/// An image or a video among its parts becomes a placeholder, and joins `media`, with no path if the part has none.
std::string content_of(const Field& content, const std::string& where, std::vector<Medium>& media) {
  if (!content.is_given() || content.value->is_string()) return std::string(string_or_empty(content));
  dom::array parts;
  if (content.value->get(parts) != simdjson::SUCCESS) {
    throw bad_input(R"("{}" in {} is {}, not a string or a list of text parts. Correct or remove the record.)",
                    content.name, where, shown(*content.value));
  }
  std::string whole;
  for (const dom::element part : parts) {
    std::string_view type = "text";
    std::string_view text;
    if (part["type"].get(type) == simdjson::SUCCESS && type != "text") {
      if (type != "image" && type != "video") {
        throw bad_input(R"({} has a part of type "{}", not text, image or video. Remove the part or the record.)",
                        where, printable(type, 30));
      }
      const MediumKind kind = type == "image" ? MediumKind::image : MediumKind::video;
      Medium& medium = media.emplace_back(Medium{kind});
      for (const std::string_view key : {type, std::string_view("path"), std::string_view("url")}) {
        if (part[key].get(text) == simdjson::SUCCESS) medium.path = text;
      }
      whole += placeholder_of(kind) + "\n";
      continue;
    }
    if (part.get(text) != simdjson::SUCCESS && part["text"].get(text) != simdjson::SUCCESS)
      throw bad_input(R"({} has the part {}. Write it as {{"type": "text", "text": "..."}}.)", where, shown(part));
    whole += text;
  }
  return whole;
}

Role role_of(const Fields& fields, const std::string& where) {
  const Field field = fields.column("role_tag", "from", "role");
  if (!field.is_given())
    throw fields.lacks(fields.is_renamed("role_tag") ? field.name : R"(from" or "role)", rename_it, where);
  const std::string_view role = string_of(field);
  if (fields.is_tag(role, "user_tag", "human", "user")) return Role::user;
  if (fields.is_tag(role, "assistant_tag", "gpt", "assistant")) return Role::assistant;
  if (fields.is_tag(role, "system_tag", "system")) return Role::system;
  if (fields.is_tag(role, "observation_tag", "observation", "tool") ||
      fields.is_tag(role, "function_tag", "function_call", "function")) {
    throw bad_input(R"({} has the role "{}", and keel does not train tool calls. Remove the record.)", where,
                    printable(role, 30));
  }
  throw bad_input(
      R"({} has the unknown role "{}". Correct it, or name it as user_tag, assistant_tag or system_tag in the source's )"
      "`columns`.",
      where, printable(role, 30));
}

Message read_message(dom::element element, const std::string& where, const DataSource& source,
                     std::vector<Medium>& media) {
  dom::object object;
  if (element.get(object) != simdjson::SUCCESS)
    throw bad_input(R"({} is {}. Write it as {{"role": "...", "content": "..."}}.)", where, shown(element));
  const Fields fields(object, source);
  const Role role = role_of(fields, where);
  for (const char* name : {"tool_calls", "function_call"}) {
    if (holds_something(fields.find(name)))
      throw bad_input(R"({} has "{}", and keel does not train tool calls. Remove the record.)", where, name);
  }
  const Field content = fields.column("content_tag", fields.find("role").is_given() ? "content" : "value", "content");
  if (!content.value) throw fields.lacks(content.name, rename_it, where);
  const Field weight = fields.find("weight");
  const std::int64_t times =
      role == Role::assistant && weight.is_given() ? whole_number(*weight.value).value_or(-1) : 1;
  if (times != 0 && times != 1)
    throw bad_input("{} has the weight {}. Write 1 to train on it, or 0 not to.", where, shown(*weight.value));
  return {role, content_of(content, where, media), std::string(string_or_empty(fields.find("reasoning_content"))),
          times == 1};
}

}  // namespace

std::string joined_lines(std::string_view prompt, std::string_view query) {
  return std::string(prompt).append(prompt.empty() || query.empty() ? "" : "\n").append(query);
}

Conversation alpaca_conversation(const Fields& fields, dom::parser& cells) {
  const Field prompt = fields.column("prompt", "instruction");
  const Field query = fields.column("query", "input");
  const Field response = fields.column("response", "output");
  if (!prompt.value && !prompt.name.empty()) throw fields.lacks(prompt.name, rename_it);
  if (!response.value) {
    throw fields.lacks(response.name.empty() ? "output" : response.name,
                       fmt::format("{}, or for text without answers set its `format` to text", rename_it));
  }
  Conversation conversation{system_column(fields), history_of(fields.column("history", "history"), cells)};
  conversation.turns.push_back(
      {joined_lines(string_or_empty(prompt), string_or_empty(query)), std::string(string_or_empty(response))});
  return conversation;
}

Conversation listed_conversation(const Fields& fields, dom::parser& cells, std::vector<Medium>& media) {
  const Field list = fields.column("messages", "conversations", "messages");
  if (!list.value) throw fields.lacks(list.name, rename_it);
  Conversation conversation{system_column(fields)};
  Role next = Role::user;
  std::size_t index = 0;
  for (const dom::element element : list_of(list, "messages", cells)) {
    const std::string where = fmt::format("{}[{}]", list.name, index++);
    Message message = read_message(element, where, fields.source(), media);
    if (message.role == Role::system && index == 1) {
      // transformers prints an empty system message; to LLaMA-Factory it is none.
      const bool keeps_empty = list.name == "messages" && fields.source().format == RecordFormat::automatic;
      if (keeps_empty || !message.content.empty()) conversation.system = std::move(message.content);
    } else if (message.role != next) {
      throw bad_input(
          "{} is out of order: {} message must come here. After one optional system message, the user and the "
          "assistant "
          "take turns. Correct or remove the record.",
          where, next == Role::user ? "a user's" : "an assistant's");
    } else if (next == Role::user) {
      conversation.turns.push_back({std::move(message.content)});
      next = Role::assistant;
    } else {
      Turn& turn = conversation.turns.back();
      turn = {std::move(turn.prompt), std::move(message.content), std::move(message.reasoning), message.is_trained};
      next = Role::user;
    }
  }
  return conversation;
}

}  // namespace keel::records
