#include "data/records/record.h"

#include <set>

#include "data/records/conversations.h"
#include "data/records/preferences.h"
#include "data/records/refused_fields.h"
#include "data/records/token_ids.h"
#include "data/side_inputs/placeholders.h"

namespace keel::records {
namespace {

Error syntax_error(simdjson::error_code code, std::string_view json) {
  std::string_view cause = "a comma, colon, quote or bracket is missing or extra";
  switch (code) {
    case simdjson::UTF8_ERROR:
      return bad_input("the record is not valid UTF-8 at `{}`. Save the file as UTF-8.",
                       printable(json.substr(valid_utf8_length(json)), 20));
    case simdjson::MEMALLOC:
      throw std::bad_alloc();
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
      break;
  }
  return bad_input("the record is not valid JSON: {}. Correct or remove it. It starts `{}`.", cause,
                   printable(json, 60));
}

std::vector<SideInput> inputs_in_fields(const Fields& fields, dom::parser& cells) {
  std::vector<SideInput> inputs;
  for (const Modality& modality : modalities()) {
    const std::string name(modality.name);
    const std::string plural = name + "s";
    const Field field = fields.find(fields.name_of(plural, modality.name, plural));
    if (!holds_something(field)) continue;
    if (std::string_view path; field.value->get(path) == simdjson::SUCCESS && !path.starts_with("[\"")) {
      inputs.push_back({name, std::string(path)});
      continue;
    }
    for (const dom::element path : list_of(field, "paths", cells))
      inputs.push_back({name, std::string(string_of({field.name, path}))});
  }
  return inputs;
}

bool has_messages(const Fields& fields) {
  return fields.peek(fields.name_of("messages", "conversations", "messages")).is_given();
}

/// What LLaMA-Factory pre-trains on.
std::string whole_text(const Fields& fields, dom::parser& cells) {
  const Field prompt = fields.column("prompt", "text", "instruction");
  if (has_messages(fields) && (fields.is_renamed("messages") || !prompt.value)) {
    std::vector<SideInput> unused;
    const std::vector<Message> messages = listed_conversation(fields, cells, unused).messages;
    const auto first = std::ranges::find(messages, "user", &Message::role);
    return first == messages.end() ? "" : first->text();
  }
  if (!prompt.value && !prompt.name.empty()) throw fields.lacks(prompt.name, rename_it);
  // Beside Alpaca's fields, "text" already holds the input.
  const bool is_complete = prompt.name == "text" && !fields.is_renamed("prompt");
  return with_query(fields, text_of(prompt), text_of(fields.column("query", is_complete ? "" : "input")));
}

enum class RecordShape { token_ids, text, completion, whole_text, alpaca, listed, listed_completion };

RecordShape shape_of(const Fields& fields) {
  const RecordFormat format = fields.source().format;
  if (format == RecordFormat::text) return RecordShape::whole_text;
  if (format == RecordFormat::alpaca) return RecordShape::alpaca;
  if (format == RecordFormat::sharegpt) return RecordShape::listed;
  const auto is_named = [&](const std::string& column) { return !fields.name_of(column, "").empty(); };
  const auto has = [&](std::string_view name) { return fields.peek(name).is_given(); };
  if (is_named("messages")) return RecordShape::listed;
  if (is_named("prompt") || is_named("response")) return RecordShape::alpaca;
  if (has("input_ids")) return RecordShape::token_ids;
  if (fields.peek("prompt").value && has("completion")) {
    const bool is_listed = holds_messages(fields.peek("prompt")) || fields.peek("completion").value->is_array();
    return is_listed ? RecordShape::listed_completion : RecordShape::completion;
  }
  // A text beside a conversation is a copy or a title, which says nothing of what to label.
  const Field messages = fields.peek(fields.name_of("messages", "conversations", "messages"));
  if (has("text") ? holds_messages(messages) : messages.is_given()) return RecordShape::listed;
  if (has("instruction") && (has("output") || !has("text"))) return RecordShape::alpaca;
  if (has("text")) return RecordShape::text;
  refuse_other_methods(fields, true);
  if (fields.optional("instruction").value) return RecordShape::alpaca;
  if (fields.optional("text").value) return RecordShape::text;
  if (fields.optional("prompt").value && fields.optional("completion").value) return RecordShape::completion;
  throw fields.lacks(R"(text", "completion", "messages", "conversations", "instruction" or "input_ids)",
                     "Rename them, or say what they are with the source's `format` and `columns`");
}

Record text_record(const Fields& fields, std::string_view text_name) {
  const Field prompt = fields.optional("prompt");
  return {.kind = prompt.value ? RecordKind::prompt_and_text : RecordKind::text,
          .prompt = text_of(prompt),
          .text = text_of(fields.find(text_name)),
          .lacks_prompt = prompt.value && !prompt.is_given()};
}

Record conversation_record(const Fields& fields, RecordShape shape, dom::parser& cells,
                           std::vector<SideInput>& inputs) {
  Record record{.kind = RecordKind::conversation,
                .conversation = shape == RecordShape::alpaca   ? alpaca_conversation(fields, cells)
                                : shape == RecordShape::listed ? listed_conversation(fields, cells, inputs)
                                                               : completed_conversation(fields, cells, inputs)};
  read_template_inputs(fields, shape == RecordShape::alpaca || fields.peek("conversations").is_given(),
                       record.conversation);
  record.lacks_prompt = inputs.empty() && has_empty_prompt(record.conversation);
  return record;
}

/// Parts with no path stand for the files that the record lists.
void drop_pathless(std::vector<SideInput>& inputs) {
  if (std::erase_if(inputs, [](const SideInput& input) { return input.path.empty(); }) > 0 && inputs.empty())
    throw bad_input(R"(a message has {}, but the record names no file. Give the part a "path".)",
                    list_modalities("{article} {name}"));
}

Record record_to_imitate(const Fields& fields, const DatasetOptions& options, dom::parser& cells) {
  const RecordShape shape = shape_of(fields);
  const bool is_conversation = shape >= RecordShape::alpaca;
  if (shape != RecordShape::whole_text)
    refuse_other_methods(fields, is_conversation || shape == RecordShape::completion);
  if (is_conversation) refuse_sound(fields);
  // Beside a text or token ids, such a field is often only metadata.
  const bool reads_inputs = is_conversation || (!options.side_inputs.empty() && shape != RecordShape::whole_text);
  std::vector<SideInput> inputs = reads_inputs ? inputs_in_fields(fields, cells) : std::vector<SideInput>();
  Record record;
  if (shape == RecordShape::whole_text) {
    record.text = whole_text(fields, cells);
  } else if (shape == RecordShape::token_ids) {
    record = token_record(fields, options.vocabulary, !inputs.empty(), options.train_on_prompt, cells);
  } else if (is_conversation) {
    record = conversation_record(fields, shape, cells, inputs);
  } else {
    record = text_record(fields, shape == RecordShape::text ? "text" : "completion");
    if (has_placeholder(record.prompt) || has_placeholder(record.text)) inputs = inputs_in_fields(fields, cells);
  }
  record.side_inputs = std::move(inputs);
  return record;
}

}  // namespace
}  // namespace keel::records

namespace keel {

struct RecordParser::Buffers {
  simdjson::dom::parser records;
  simdjson::dom::parser cells;
  std::set<std::string, std::less<>> unused_fields;
};

RecordParser::RecordParser(const DataSource& source, const DatasetOptions& options, bool ignores_case)
    : buffers_(std::make_unique<Buffers>()), source_(source), options_(options), ignores_case_(ignores_case) {
  // Metadata may hold hashes too large for 64 bits.
  buffers_->records.number_as_string(true);
  buffers_->cells.number_as_string(true);
}

RecordParser::~RecordParser() = default;

Record RecordParser::parse(std::string_view json) {
  using namespace records;
  dom::object object;
  if (const auto code = buffers_->records.parse(json.data(), json.size()).get(object)) throw syntax_error(code, json);
  const Fields fields(object, source_, ignores_case_);
  dom::parser& cells = buffers_->cells;
  if (options_.records != RecordUse::text) refuse_sound(fields);
  if (options_.records == RecordUse::prompts)
    return prompt_record(fields, options_.required_fields, cells, inputs_in_fields(fields, cells));
  Record record = has_answers(options_.records)
                      ? answers_record(fields, options_.records, cells, inputs_in_fields(fields, cells))
                      : record_to_imitate(fields, options_, cells);
  drop_pathless(record.side_inputs);
  for (Record& answer : record.answers) drop_pathless(answer.side_inputs);
  for (const Field& field : fields.unused()) {
    if (!buffers_->unused_fields.contains(field.name) && holds_something(field))
      record.unused_fields.push_back(*buffers_->unused_fields.emplace(field.name).first);
  }
  return record;
}

}  // namespace keel
