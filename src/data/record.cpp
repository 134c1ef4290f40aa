#include "data/record.h"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace keel {
namespace {

namespace dom = simdjson::dom;

struct Field {
  std::string_view name;
  std::optional<dom::element> value;
};

struct Fields {
  Field text{"text"};
  Field prompt{"prompt"};
  Field input_ids{"input_ids"};
  Field labels{"labels"};
  Field attention_mask{"attention_mask"};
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

Fields find_fields(dom::object object) {
  Fields fields;
  const std::array all{&fields.text, &fields.prompt, &fields.input_ids, &fields.labels, &fields.attention_mask};
  for (const auto [key, value] : object) {
    for (Field* field : all) {
      if (key != field->name) continue;
      if (field->value) throw bad_input("the record has \"{}\" twice. Keep one.", key);
      field->value = value;
    }
  }
  return fields;
}

/// Passing over "Prompt" as metadata would silently change what is trained.
void refuse_miscapitalised(dom::object object, const Field& field) {
  if (field.value) return;
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  for (const auto [key, value] : object) {
    if (std::ranges::equal(key, field.name, {}, lower)) {
      throw bad_input(R"(the record has "{}" but no "{}". Write the name in lower case.)", key, field.name);
    }
  }
}

Error unknown_shape(dom::object object) {
  constexpr std::string_view shapes = R"({"text"}, {"prompt", "text"} or {"input_ids", "labels"})";
  const auto has = [&](std::string_view key) { return object[key].error() == simdjson::SUCCESS; };
  std::string_view format;
  if (has("instruction")) format = "an Alpaca";
  if (has("conversations")) format = "a ShareGPT";
  if (has("messages")) format = R"(a "messages")";
  if (!format.empty()) return bad_input("this is {} record, which keel cannot read. Convert it to {}.", format, shapes);
  std::vector<std::string> keys;
  for (const auto [key, value] : object) {
    if (keys.size() < 8) keys.push_back('"' + printable(key, 30) + '"');
  }
  return bad_input(R"(the record has no "text" or "input_ids" field; it has {}. Write each record as {}.)",
                   keys.empty() ? "no fields" : join(keys, ", "), shapes);
}

std::string_view string_of(const Field& field) {
  std::string_view text;
  if (field.value->get(text) != simdjson::SUCCESS) {
    throw bad_input("\"{}\" is {}, not a string. Correct or remove the record.", field.name, shown(*field.value));
  }
  return text;
}

/// Table libraries write 7 as 7.0.
std::optional<std::int64_t> whole_number(dom::element element) {
  if (element.is_int64()) return element.get_int64().value_unsafe();
  double real = 0;
  if (element.get(real) != simdjson::SUCCESS || std::trunc(real) != real || std::abs(real) > 0x1p53)
    return std::nullopt;
  return static_cast<std::int64_t>(real);
}

std::vector<std::int64_t> integers_of(const Field& field, bool allow_booleans = false) {
  dom::array array;
  if (field.value->get(array) != simdjson::SUCCESS) {
    throw bad_input("\"{}\" is {}, not a list of integers. Correct or remove the record.", field.name,
                    shown(*field.value));
  }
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

Record token_record(const Fields& fields, std::int64_t vocabulary) {
  const std::vector<std::int64_t> ids = integers_of(fields.input_ids);
  const auto beside_ids = [&](const Field& field, bool allow_booleans) {
    std::vector<std::int64_t> numbers = integers_of(field, allow_booleans);
    if (numbers.size() != ids.size()) {
      throw bad_input(R"("{}" has length {} but "input_ids" has length {}. Give one value for each token.)", field.name,
                      numbers.size(), ids.size());
    }
    return numbers;
  };
  const auto labels = fields.labels.value ? beside_ids(fields.labels, false) : ids;
  const auto mask =
      fields.attention_mask.value ? beside_ids(fields.attention_mask, true) : std::vector<std::int64_t>(ids.size(), 1);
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
    record.ids.push_back(checked(fields.input_ids, at, ids[at], ""));
    record.labels.push_back(
        labels[at] == no_target ? no_target : checked(fields.labels, at, labels[at], ", and -100 for no label"));
  }
  return record;
}

}  // namespace

struct RecordParser::Buffers {
  dom::parser parser;
};

RecordParser::RecordParser(std::int64_t vocabulary) : buffers_(std::make_unique<Buffers>()), vocabulary_(vocabulary) {
  // Metadata may hold hashes too large for 64 bits.
  buffers_->parser.number_as_string(true);
}

RecordParser::~RecordParser() = default;

Record RecordParser::parse(std::string_view json) {
  dom::object object;
  if (const auto code = buffers_->parser.parse(json.data(), json.size()).get(object)) throw syntax_error(code, json);
  const Fields fields = find_fields(object);
  if (fields.input_ids.value) {
    refuse_miscapitalised(object, fields.labels);
    refuse_miscapitalised(object, fields.attention_mask);
    return token_record(fields, vocabulary_);
  }
  if (!fields.text.value) throw unknown_shape(object);
  refuse_miscapitalised(object, fields.prompt);
  Record record{.kind = fields.prompt.value ? RecordKind::prompt_and_text : RecordKind::text};
  if (fields.prompt.value) record.prompt = string_of(fields.prompt);
  if (!fields.text.value->is_null()) record.text = string_of(fields.text);
  return record;
}

}  // namespace keel
