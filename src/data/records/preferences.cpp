#include "data/records/preferences.h"

#include <cmath>

#include "data/records/conversations.h"
#include "data/records/messages.h"
#include "data/side_inputs/modality.h"

namespace keel::records {
namespace {

bool is_in_messages(const Field& field) {
  return field.is_given() && (field.value->is_array() || field.value->is_object() || holds_messages(field));
}

/// The field is a text, a message or a list of them.
void add_messages(const Field& field, const char* role, const Fields& fields, dom::parser& cells, Record& record) {
  if (!is_in_messages(field)) {
    Message& message = record.conversation.messages.emplace_back(Message{role, jinja::text(text_of(field))});
    message.is_trained = message.is_answer();
    return;
  }
  if (field.value->is_object())
    return read_lone_message(field, fields.source(), record.conversation, record.side_inputs);
  read_messages(field, fields.source(), cells, record.conversation, record.side_inputs);
}

void train_only_from(std::size_t first, Conversation& conversation) {
  conversation.chooses_labels = true;
  for (Message& message : std::span(conversation.messages).first(first)) message.is_trained = false;
}

bool are_same_message(const Message& a, const Message& b) {
  const auto parts = [](const Message& message) { return jinja::list({message.content, jinja::dict(message.fields)}); };
  return a.role == b.role && parts(a) == parts(b);
}

/// Of the messages that all start with. Each keeps at least one of its own.
std::size_t common_messages(const std::vector<Record>& answers) {
  const std::vector<Message>& first = answers.front().conversation.messages;
  const std::vector<Message>& last = answers.back().conversation.messages;
  const std::size_t common = std::ranges::mismatch(first, last, are_same_message).in1 - first.begin();
  return std::min(common, std::max<std::size_t>(std::min(first.size(), last.size()), 1) - 1);
}

/// As in TRL, a space before the first difference belongs to the answers.
void split_off_common_text(Record& chosen, Record& rejected) {
  const std::string& text = chosen.text;
  std::size_t length = std::ranges::mismatch(text, rejected.text).in1 - text.begin();
  const std::size_t shorter = std::min(text.size(), rejected.text.size());
  if (length > 0 && (length == shorter || text[length - 1] == ' ')) --length;
  while (length > 0 && (text[length] & 0xC0) == 0x80) --length;
  chosen.prompt = rejected.prompt = text.substr(0, length);
  chosen.text.erase(0, length);
  rejected.text.erase(0, length);
}

/// Where a record has its prompt.
enum class PromptForm { alpaca, listed, field };

PromptForm prompt_form_of(const Fields& fields) {
  const RecordFormat format = fields.source().format;
  if (format == RecordFormat::alpaca) return PromptForm::alpaca;
  if (format == RecordFormat::sharegpt || fields.is_renamed("messages")) return PromptForm::listed;
  if (fields.is_renamed("prompt")) return PromptForm::alpaca;
  if (fields.peek("prompt").is_given()) return PromptForm::field;
  if (fields.peek(fields.name_of("messages", "conversations", "messages")).is_given()) return PromptForm::listed;
  return fields.peek("instruction").value ? PromptForm::alpaca : PromptForm::field;
}

class AnswerReader {
 public:
  AnswerReader(const Fields& fields, dom::parser& cells, const std::vector<SideInput>& inputs)
      : fields_(fields), cells_(cells), form_(prompt_form_of(fields)), inputs_(inputs) {}

  /// A record for each of the fields.
  std::vector<Record> read(const std::vector<Field>& answers) const {
    const bool is_plain = form_ == PromptForm::field && !is_in_messages(fields_.optional("prompt")) &&
                          std::ranges::none_of(answers, is_in_messages);
    return is_plain ? read_texts(answers) : read_conversations(answers);
  }

  /// KTO's record, whose answer may be the last of its messages.
  Record read_judged() const {
    if (form_ != PromptForm::listed || fields_.peek("completion").is_given())
      return read({required("response", form_ == PromptForm::alpaca ? "output" : "completion", "completion")}).front();
    Record record = prompt();
    train_only_from(std::max<std::size_t>(record.conversation.messages.size(), 1) - 1, record.conversation);
    complete(record);
    return record;
  }

  Record read_prompt() const {
    if (const Field text = fields_.optional("prompt");
        form_ == PromptForm::field && !is_in_messages(text) && !holds_something(fields_.peek("system"))) {
      Record record{.kind = RecordKind::prompt_and_text,
                    .prompt = text_of(required("prompt", "prompt", "")),
                    .side_inputs = inputs_};
      record.lacks_prompt = record.prompt.empty();
      return record;
    }
    Record record = prompt();
    complete(record);
    if (record.conversation.messages.empty() || record.conversation.messages.back().is_answer())
      throw bad_input("the record's messages do not end in a question, but the model is to answer them. Correct that.");
    return record;
  }

  Field required(const std::string& column, std::string_view usual, std::string_view other) const {
    const Field field = fields_.column(column, usual, other);
    if (field.value) return field;
    throw fields_.lacks(field.name.empty() ? usual : field.name,
                        fmt::format("This run's method needs it. {}", rename_it));
  }

 private:
  std::vector<Record> read_texts(const std::vector<Field>& answers) const {
    const Field given = answers.size() == 1 ? required("prompt", "prompt", "") : fields_.find("prompt");
    std::vector<Record> records;
    records.reserve(answers.size());
    for (const Field& answer : answers) {
      records.push_back({.kind = RecordKind::prompt_and_text,
                         .prompt = text_of(given),
                         .text = text_of(answer),
                         .side_inputs = inputs_});
    }
    if (!given.is_given() && records.size() == 2) split_off_common_text(records[0], records[1]);
    for (Record& record : records) record.lacks_prompt = record.prompt.empty();
    return records;
  }

  std::vector<Record> read_conversations(const std::vector<Field>& answers) const {
    // Whole conversations have their prompt in them, of which a text beside them is a copy.
    const bool has_own_prompt =
        (form_ != PromptForm::field || !is_in_messages(fields_.peek("prompt"))) && opens_a_conversation(answers[0]);
    const Record start = has_own_prompt ? Record{.kind = RecordKind::conversation, .side_inputs = inputs_} : prompt();
    std::vector<Record> records(answers.size(), start);
    for (std::size_t i = 0; i < answers.size(); ++i) add_messages(answers[i], "assistant", fields_, cells_, records[i]);
    const std::size_t prompt_messages = has_own_prompt ? common_messages(records) : start.conversation.messages.size();
    for (Record& record : records) {
      train_only_from(prompt_messages, record.conversation);
      complete(record);
    }
    return records;
  }

  bool opens_a_conversation(const Field& answer) const {
    Record record;
    add_messages(answer, "assistant", fields_, cells_, record);
    return !record.conversation.messages.empty() && !record.conversation.messages.front().is_answer();
  }

  Record prompt() const {
    Record record{.kind = RecordKind::conversation, .side_inputs = inputs_};
    if (form_ == PromptForm::alpaca) {
      record.conversation = alpaca_prompt(fields_, cells_);
    } else if (form_ == PromptForm::listed) {
      record.conversation = listed_conversation(fields_, cells_, record.side_inputs);
    } else {
      add_messages(required("prompt", "prompt", ""), "user", fields_, cells_, record);
    }
    return record;
  }

  void complete(Record& record) const {
    add_system_column(fields_, record.conversation);
    read_template_inputs(fields_, form_ == PromptForm::alpaca || fields_.peek("conversations").is_given(),
                         record.conversation);
    record.lacks_prompt = record.side_inputs.empty() && has_empty_prompt(record.conversation);
  }

  const Fields& fields_;
  dom::parser& cells_;
  PromptForm form_;
  const std::vector<SideInput>& inputs_;
};

float margin_of(const Field& margin) {
  if (!margin.is_given()) return 0;
  const std::string text = margin.value->is_array() || margin.value->is_object() ? "" : text_of(margin);
  char* end = nullptr;
  const float number = std::strtof(text.c_str(), &end);
  if (!text.empty() && *end == '\0' && std::isfinite(number)) return number;
  throw bad_input(R"("margin" is {}, not a finite number. Correct or remove it.)", shown(*margin.value));
}

}  // namespace

Record answers_record(const Fields& fields, RecordUse use, dom::parser& cells, const std::vector<SideInput>& inputs) {
  if (fields.source().format == RecordFormat::text)
    throw bad_input("the source's `format` is text, but this run's method needs records with answers. Remove it.");
  const AnswerReader reader(fields, cells, inputs);
  Record record;
  const bool is_pair =
      use != RecordUse::verdicts || (!fields.peek(fields.name_of("kto_tag", "label", "kto_tag")).is_given() &&
                                     fields.peek(fields.name_of("chosen", "chosen", "chosen_response")).is_given());
  if (is_pair) {
    const bool is_listed = fields.peek("chosen_messages").is_given();
    record.answers =
        reader.read({reader.required("chosen", "chosen", is_listed ? "chosen_messages" : "chosen_response"),
                     reader.required("rejected", "rejected", is_listed ? "rejected_messages" : "rejected_response")});
    if (use == RecordUse::verdicts) record.answers[0].number = 1;
    if (use == RecordUse::scored_pairs) record.answers[0].number = margin_of(fields.optional("margin"));
  } else {
    const Field label = reader.required("kto_tag", "label", "kto_tag");
    const std::optional<bool> is_good = truth_of(label);
    if (!is_good)
      throw bad_input(R"("{}" is {}, not true or false. Correct or remove the record.)", label.name,
                      shown(*label.value));
    record.answers.push_back(reader.read_judged());
    record.answers[0].number = *is_good ? 1 : 0;
  }
  record.kind = record.answers[0].kind;
  return record;
}

Record prompt_record(const Fields& fields, const std::vector<std::string>& required, dom::parser& cells,
                     const std::vector<SideInput>& inputs) {
  if (fields.source().format == RecordFormat::text)
    throw bad_input("the source's `format` is text, but this run's method needs records with prompts. Remove it.");
  Record record = AnswerReader(fields, cells, inputs).read_prompt();
  if (!record.side_inputs.empty())
    throw bad_input("the record has {}, but this run's method takes only text. Remove the record.",
                    list_modalities("{article} {name}"));
  const auto keep = [&](const Field& field) {
    record.fields[std::string(field.name)] = simdjson::minify(*field.value);
  };
  for (const Field& field : fields.given()) keep(field);
  for (const std::string& name : required) {
    const Field field = fields.optional(name);
    if (!field.value) throw fields.lacks(name, "A reward reads it. Add it, or name another in method.rewards");
    if (!field.is_given() || (field.value->is_string() && string_of(field).empty()))
      throw bad_input(R"("{}" is empty, but a reward reads it. Fill it in, or remove the record.)", printable(name));
    keep(field);
  }
  return record;
}

}  // namespace keel::records
