#include "data/record.h"

#include "data/media/placeholders.h"
#include "data/record_conversations.h"

namespace keel::records {
namespace {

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
}  // namespace keel::records

namespace keel {

struct RecordParser::Buffers {
  simdjson::dom::parser records;
  simdjson::dom::parser cells;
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
  using namespace records;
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
