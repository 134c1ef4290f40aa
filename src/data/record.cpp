#include "data/record.h"

#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "config/scalars.h"
#include "data/media/placeholders.h"

namespace keel {
namespace {

namespace dom = simdjson::dom;

struct Field {
  std::string_view name;
  std::optional<dom::element> value;

  /// A table has every column in every row, so null means that the field is absent.
  bool is_given() const { return value && !value->is_null(); }
};

std::string shown(dom::element value) { return printable(simdjson::minify(value), 40); }

Error syntax_error(simdjson::error_code code, std::string_view json) {
  std::string_view cause = "a comma, colon, quote or bracket is missing or extra";
  switch (code) {
    case simdjson::UTF8_ERROR:
      return bad_input("the record is not valid UTF-8 at `{}`. Save the file as UTF-8.",
                       printable(json.substr(valid_utf8_length(json)), 20));
    case simdjson::MEMALLOC:
      return failure("there is not enough memory to read the record.");
    case simdjson::UNCLOSED_STRING:
    case simdjson::UNESCAPED_CHARS:
      cause = R"(a string is not closed, or holds a quote, line break or tab that is not written as \", \n or \t)";
      break;
    case simdjson::STRING_ERROR:
      cause = R"(a string holds a backslash that is not written as \\, or half of a surrogate pair)";
      break;
    case simdjson::NUMBER_ERROR:
    case simdjson::BIGINT_ERROR:
      cause = "a number is malformed or too large";
      break;
    default:
      if (json.find("NaN") != std::string_view::npos || json.find("Infinity") != std::string_view::npos) {
        cause = "it is malformed, or holds NaN or Infinity where JSON needs null";
      }
  }
  return bad_input("the record is not valid JSON: {}. Correct or remove it. It starts `{}`.", cause,
                   printable(json, 60));
}

/// The fields of a record or a message, under the names that the source's `columns` give them.
class Fields {
 public:
  Fields(dom::object object, const DataSource& source, bool ignores_case = false)
      : object_(object), source_(source), ignores_case_(ignores_case) {}

  Field find(std::string_view name) const {
    Field field{name};
    if (name.empty()) return field;
    for (const auto [key, value] : object_) {
      if (ignores_case_ ? !differ_in_case_at_most(key, name) : key != name) continue;
      if (field.value) throw bad_input("the record has \"{}\" twice. Keep one.", printable(key));
      field.value = value;
    }
    return field;
  }

  /// Passing over "Prompt" as metadata would silently change what is trained.
  Field optional(std::string_view name) const {
    const Field field = find(name);
    if (field.value || name.empty()) return field;
    for (const auto [key, value] : object_) {
      if (!differ_in_case_at_most(key, name)) continue;
      throw bad_input(R"(the record has "{}" but no "{}". Write the name {}.)", key, name,
                      lower_case(std::string(name)) == name ? "in lower case" : "as `columns` does");
    }
    return field;
  }

  bool is_renamed(const std::string& column) const { return source_.columns.contains(column); }

  /// The column's name in this source, or else the first of its usual names that the record has.
  std::string_view name_of(const std::string& column, std::string_view usual, std::string_view other = "") const {
    if (is_renamed(column)) return source_.columns.at(column);
    return !find(usual).is_given() && find(other).is_given() ? other : usual;
  }

  Field column(const std::string& column, std::string_view usual, std::string_view other = "") const {
    return optional(name_of(column, usual, other));
  }

  /// Whether a message's role is the tag's name in this source, or else one of its usual names.
  bool is_tag(std::string_view role, const std::string& tag, std::string_view usual,
              std::string_view other = "") const {
    return !role.empty() && (is_renamed(tag) ? role == source_.columns.at(tag) : role == usual || role == other);
  }

  Error lacks(std::string_view wanted, std::string_view remedy, std::string_view owner = "the record") const {
    std::vector<std::string> keys;
    for (const auto [key, value] : object_) {
      if (keys.size() < 8) keys.push_back('"' + printable(key, 30) + '"');
    }
    return bad_input(R"({} has no "{}" field; it has {}. {}.{})", owner, printable(wanted, 200),
                     keys.empty() ? "no fields" : join(keys, ", "), remedy,
                     ignores_case_ ? " A table's first row must be its header." : "");
  }

  const DataSource& source() const { return source_; }

 private:
  static bool differ_in_case_at_most(std::string_view a, std::string_view b) {
    const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
    return std::ranges::equal(a, b, {}, lower, lower);
  }

  dom::object object_;
  const DataSource& source_;
  bool ignores_case_;
};

constexpr std::string_view rename_it = "Add it, or give its name in the source's `columns`";

std::string_view string_of(const Field& field) {
  std::string_view text;
  if (field.value->get(text) != simdjson::SUCCESS) {
    throw bad_input("\"{}\" is {}, not a string. Correct or remove the record.", field.name, shown(*field.value));
  }
  return text;
}

std::string_view string_or_empty(const Field& field) { return field.is_given() ? string_of(field) : ""; }

/// A CSV cell holds a list as JSON text. The list lasts until `cells` parses another.
dom::array list_of(const Field& field, std::string_view of_what, dom::parser& cells) {
  dom::array array;
  std::string_view cell;
  if (field.value->get(array) == simdjson::SUCCESS) return array;
  if (field.value->get(cell) == simdjson::SUCCESS &&
      cells.parse(cell.data(), cell.size()).get(array) == simdjson::SUCCESS)
    return array;
  throw bad_input(
      "\"{}\" is {}, not a list of {}. {}.", field.name, shown(*field.value), of_what,
      cell.starts_with('[') ? "Write it as JSON, with double quotes and commas" : "Correct or remove the record");
}

bool holds_something(const Field& field) {
  if (!field.is_given()) return false;
  const std::string json = simdjson::minify(*field.value);
  return json != "[]" && json != "{}" && json != R"("")" && json != R"("[]")" && json != "false";
}

/// Table libraries write 7 as 7.0.
std::optional<std::int64_t> whole_number(dom::element element) {
  if (element.is_int64()) return element.get_int64().value_unsafe();
  double real = 0;
  if (element.get(real) != simdjson::SUCCESS || std::trunc(real) != real || std::abs(real) > 0x1p53)
    return std::nullopt;
  return static_cast<std::int64_t>(real);
}

std::vector<std::int64_t> integers_of(const Field& field, dom::parser& cells, bool allow_booleans = false) {
  const dom::array array = list_of(field, "integers", cells);
  std::vector<std::int64_t> numbers;
  numbers.reserve(array.size());
  for (const dom::element element : array) {
    std::optional<std::int64_t> number = whole_number(element);
    if (allow_booleans && element.is_bool()) number = element.get_bool().value_unsafe() ? 1 : 0;
    if (!number) {
      throw bad_input("{}[{}] is {}, not an integer. Write one flat list of integers.", field.name, numbers.size(),
                      shown(element));
    }
    numbers.push_back(*number);
  }
  return numbers;
}

Record token_record(const Fields& fields, std::int64_t vocabulary, bool has_media, dom::parser& cells) {
  const Field ids_field = fields.find("input_ids");
  const Field labels_field = fields.optional("labels");
  const Field mask_field = fields.optional("attention_mask");
  const std::vector<std::int64_t> ids = integers_of(ids_field, cells);
  const auto beside_ids = [&](const Field& field, bool allow_booleans) {
    std::vector<std::int64_t> numbers = integers_of(field, cells, allow_booleans);
    if (numbers.size() != ids.size()) {
      throw bad_input(R"("{}" has length {} but "input_ids" has length {}. Give one value for each token.)", field.name,
                      numbers.size(), ids.size());
    }
    return numbers;
  };
  const auto labels = labels_field.value ? beside_ids(labels_field, false) : ids;
  const auto mask = mask_field.value ? beside_ids(mask_field, true) : std::vector<std::int64_t>(ids.size(), 1);
  const auto checked = [&](const Field& field, std::size_t at, std::int64_t id, std::string_view advice) {
    if (id < 0 || id >= vocabulary) {
      throw bad_input("{}[{}] is {}, outside the model's vocabulary of {} ids. Use this model's tokenizer{}.",
                      field.name, at, id, vocabulary, advice);
    }
    return static_cast<TokenId>(id);
  };

  Record record{.kind = RecordKind::token_ids};
  record.ids.reserve(ids.size());
  record.labels.reserve(ids.size());
  for (std::size_t at = 0; at < ids.size(); ++at) {
    if (mask[at] == 0) continue;
    if (mask[at] != 1) throw bad_input("attention_mask[{}] is {}. Write 1 for a token, 0 for padding.", at, mask[at]);
    if (has_media && is_marker(ids[at])) {
      record.ids.push_back(static_cast<TokenId>(ids[at]));
      record.labels.push_back(no_target);
      continue;
    }
    record.ids.push_back(checked(ids_field, at, ids[at], ""));
    record.labels.push_back(labels[at] == no_target ? no_target
                                                    : checked(labels_field, at, labels[at], ", and -100 for no label"));
  }
  return record;
}

void refuse_tools_and_sound(const Fields& fields) {
  if (const Field tools = fields.find(fields.name_of("tools", "tools", "functions")); holds_something(tools)) {
    throw bad_input(
        R"(the record has "{}", and keel does not train tool calls. Remove it, or to leave the field out set the source's )"
        R"(columns.tools to "".)",
        tools.name);
  }
  for (const char* name : {"audio", "audios"}) {
    if (holds_something(fields.find(name)))
      throw bad_input(R"(the record has "{}", and keel does not train on sound. Remove the field or the record.)",
                      name);
  }
}

std::vector<Medium> listed_media(const Fields& fields, dom::parser& cells) {
  std::vector<Medium> media;
  for (const MediumKind kind : {MediumKind::video, MediumKind::image}) {
    const std::string plural = std::string(name_of(kind)) + "s";
    const Field field = fields.find(fields.name_of(plural, name_of(kind), plural));
    if (!holds_something(field)) continue;
    if (std::string_view path; field.value->get(path) == simdjson::SUCCESS && !path.starts_with("[\"")) {
      media.push_back({kind, std::string(path)});
      continue;
    }
    for (const dom::element path : list_of(field, "paths", cells))
      media.push_back({kind, std::string(string_of({field.name, path}))});
  }
  return media;
}

std::optional<std::string> system_column(const Fields& fields) {
  const std::string_view system = string_or_empty(fields.column("system", "system"));
  return system.empty() ? std::nullopt : std::optional<std::string>(system);
}

std::string joined_lines(std::string_view prompt, std::string_view query) {
  return std::string(prompt).append(prompt.empty() || query.empty() ? "" : "\n").append(query);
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

bool has_messages(const Fields& fields) {
  return fields.find(fields.name_of("messages", "conversations", "messages")).is_given();
}

/// What LLaMA-Factory pre-trains on.
std::string whole_text(const Fields& fields, dom::parser& cells) {
  const Field prompt = fields.column("prompt", "text", "instruction");
  if (has_messages(fields) && (fields.is_renamed("messages") || !prompt.value)) {
    std::vector<Medium> unused;
    const std::vector<Turn> turns = listed_conversation(fields, cells, unused).turns;
    return turns.empty() ? "" : turns.front().prompt;
  }
  if (!prompt.value && !prompt.name.empty()) throw fields.lacks(prompt.name, rename_it);
  // Beside Alpaca's fields, "text" already holds the input.
  const bool is_complete = prompt.name == "text" && !fields.is_renamed("prompt");
  return joined_lines(string_or_empty(prompt), string_or_empty(fields.column("query", is_complete ? "" : "input")));
}

enum class Shape { token_ids, text, whole_text, alpaca, listed };

Shape shape_of(const Fields& fields) {
  const RecordFormat format = fields.source().format;
  if (format == RecordFormat::text) return Shape::whole_text;
  if (format == RecordFormat::alpaca) return Shape::alpaca;
  if (format == RecordFormat::sharegpt) return Shape::listed;
  const auto is_named = [&](const std::string& column) { return !fields.name_of(column, "").empty(); };
  if (is_named("messages")) return Shape::listed;
  if (is_named("prompt") || is_named("response")) return Shape::alpaca;
  if (fields.find("input_ids").is_given()) return Shape::token_ids;
  if (fields.find("text").is_given()) return Shape::text;
  if (has_messages(fields)) return Shape::listed;
  if (fields.optional("instruction").value) return Shape::alpaca;
  if (fields.optional("text").value) return Shape::text;
  throw fields.lacks(R"(text", "messages", "conversations", "instruction" or "input_ids)",
                     "Rename them, or say what they are with the source's `format` and `columns`");
}

}  // namespace

struct RecordParser::Buffers {
  dom::parser records;
  dom::parser cells;
  std::string text;
};

RecordParser::RecordParser(const DataSource& source, std::int64_t vocabulary, bool ignores_case, bool takes_media)
    : buffers_(std::make_unique<Buffers>()),
      source_(source),
      vocabulary_(vocabulary),
      ignores_case_(ignores_case),
      takes_media_(takes_media) {
  // Metadata may hold hashes too large for 64 bits.
  buffers_->records.number_as_string(true);
}

RecordParser::~RecordParser() = default;

Record RecordParser::parse(std::string_view json) {
  dom::object object;
  if (const auto code = buffers_->records.parse(json.data(), json.size()).get(object)) throw syntax_error(code, json);
  const Fields fields(object, source_, ignores_case_);
  dom::parser& cells = buffers_->cells;
  const Shape shape = shape_of(fields);
  if (shape == Shape::whole_text) return {.text = buffers_->text = whole_text(fields, cells)};
  // Beside a text or token ids, "image" is often only metadata.
  const bool is_conversation = shape == Shape::alpaca || shape == Shape::listed;
  std::vector<Medium> media = takes_media_ || is_conversation ? listed_media(fields, cells) : std::vector<Medium>();
  Record record;
  if (shape == Shape::token_ids) {
    record = token_record(fields, vocabulary_, !media.empty(), cells);
  } else if (shape == Shape::text) {
    const Field prompt = fields.optional("prompt");
    record.kind = prompt.value ? RecordKind::prompt_and_text : RecordKind::text;
    record.prompt = prompt.value ? string_of(prompt) : "";
    record.text = string_or_empty(fields.find("text"));
    if (has_placeholder(record.prompt) || has_placeholder(record.text)) media = listed_media(fields, cells);
  } else {
    refuse_tools_and_sound(fields);
    record.kind = RecordKind::conversation;
    record.conversation =
        shape == Shape::alpaca ? alpaca_conversation(fields, cells) : listed_conversation(fields, cells, media);
  }
  // Parts with no path stand for the files that the record lists.
  if (std::erase_if(media, [](const Medium& medium) { return medium.path.empty(); }) > 0 && media.empty())
    throw bad_input(R"(a message has an image or a video, but the record names no file. Give the part a "path".)");
  record.media = std::move(media);
  return record;
}

}  // namespace keel
