#include "data/records/messages.h"

#include "data/formats/text_stream.h"
#include "data/jinja/json.h"
#include "data/records/tool_calls.h"
#include "data/side_inputs/modality.h"

namespace keel::records {
namespace {

/// Of a message whose content is the JSON of its calls.
constexpr std::string_view calling_role = "function_call";

std::string role_of(const Fields& fields, const std::string& where) {
  const Field field = fields.column("role_tag", "from", "role");
  if (!field.is_given())
    throw fields.lacks(fields.is_renamed("role_tag") ? field.name : R"(from" or "role)", rename_it, where);
  const std::string_view role = trim_end(trim_start(string_of(field)));
  if (fields.is_tag(role, "user_tag", {"user", "human"})) return "user";
  if (fields.is_tag(role, "assistant_tag", {"assistant", "gpt", "bot", "model"})) return "assistant";
  if (fields.is_tag(role, "system_tag", {"system"})) return "system";
  if (fields.is_tag(role, "function_tag", {"function_call", "tool_call"})) return std::string(calling_role);
  if (fields.is_tag(role, "observation_tag", {"tool", "observation", "function", "function_response", "tool_response"}))
    return "tool";
  // Some templates have roles of their own.
  if (fields.is_tag(role, "", {"developer", "ipython", "environment"})) return lower_case(std::string(role));
  throw bad_input(
      R"({} has the unknown role "{}". Correct it, or name it as user_tag, assistant_tag, system_tag, function_tag or )"
      "observation_tag in the source's `columns`.",
      where, printable(role, 30));
}

jinja::Value read_part(dom::element part, const std::string& where, std::vector<SideInput>& inputs) {
  std::string_view type = "text";
  std::string_view text;
  const bool is_typed = part["type"].get(type) == simdjson::SUCCESS;
  // LLaMA-Factory's v1 has a `value` in every part.
  if (type.ends_with("_url") && part["value"].is_string()) type.remove_suffix(4);
  if (is_typed && modality_named(type) != nullptr) {
    SideInput& input = inputs.emplace_back(SideInput{std::string(type)});
    for (const std::string_view key :
         {type, std::string_view("path"), std::string_view("url"), std::string_view("value")}) {
      if (part[key].get(text) == simdjson::SUCCESS) input.path = text;
    }
    // What follows it depends on the model.
    return with_member(text_part(modality_named(type)->placeholder()), "modality", jinja::text(input.modality));
  }
  if (type != "text" && type != "input_text" && type != "output_text") {
    throw bad_input(R"({} has a part of type "{}", not text, {}. Remove the part or the record.)", where,
                    printable(type, 30), list_modalities("{name}"));
  }
  if (part.get(text) != simdjson::SUCCESS && part["text"].get(text) != simdjson::SUCCESS &&
      part["value"].get(text) != simdjson::SUCCESS)
    throw bad_input(R"({} has the part {}. Write it as {{"type": "text", "text": "..."}}.)", where, shown(part));
  for (const char* name : {"train", "weight"}) {
    dom::element flag;
    if (part[name].get(flag) != simdjson::SUCCESS || flag.is_null() || truth_of({name, flag}) == true) continue;
    throw bad_input(R"({} has a part with "{}", and keel labels whole messages. Remove the field, or give "input_ids" )"
                    R"(and "labels".)",
                    where, name);
  }
  return text_part(std::string(text));
}

/// The text of a part of Mistral's type "thinking"; empty for any other.
std::optional<std::string_view> thought_in(dom::element part, bool opens_answer, const std::string& where) {
  std::string_view text;
  if (part["type"].get(text) != simdjson::SUCCESS || text != "thinking") return std::nullopt;
  if (opens_answer && part["thinking"].get(text) == simdjson::SUCCESS) return text;
  throw bad_input(
      R"({} has the part {}. Write reasoning as {{"type": "thinking", "thinking": "..."}}, first in an answer.)", where,
      shown(part));
}

/// The `value` of a part of that type, as LLaMA-Factory's v1 writes one.
std::optional<std::string> value_in(dom::element part, std::string_view type) {
  std::string_view text;
  if (part["type"].get(text) != simdjson::SUCCESS || text != type || part["value"].get(text) != simdjson::SUCCESS)
    return std::nullopt;
  return std::string(text);
}

/// Moves a part of v1's that is not content into the answer's fields. Returns whether it is one.
bool take_into_fields(dom::element part, Message& answer, Conversation& conversation, const std::string& where) {
  if (const auto call = value_in(part, "tool_call")) {
    add_calls(answer, {"assistant", jinja::text(""), {{"tool_calls", tool_calls_of(jinja::text(*call), where)}}});
    return true;
  }
  const std::optional<std::string> thought = value_in(part, "reasoning");
  if (!thought) return false;
  const jinja::Value earlier = answer.field("reasoning_content");
  const jinja::Value whole = jinja::text((earlier.is_text() ? std::string(earlier.as_text()) : "") + *thought);
  answer.fields = with_member(jinja::dict(answer.fields), "reasoning_content", whole).members();
  if (!thought->empty()) conversation.variables = {{"enable_thinking", jinja::boolean(true)}};
  return true;
}

/// Reasoning and calls among its parts go to the message's fields.
jinja::Value content_of(const Field& content, Message& owner, Conversation& conversation, const std::string& where,
                        std::vector<SideInput>& inputs) {
  const bool is_result = owner.role == calling_role || owner.role == "tool" || owner.role == "ipython";
  if (!content.is_given()) return content.value ? jinja::none() : jinja::Value();
  if (!content.value->is_array() && !content.value->is_object()) return jinja::text(text_of(content));
  const bool has_text_values =
      content.value->at(0).error() == simdjson::SUCCESS && value_in(content.value->at(0).value_unsafe(), "text");
  if (is_result && !has_text_values) return jinja::from_json(*content.value);
  if (content.value->is_object()) {
    throw bad_input(R"("{}" in {} is {}, not a string or a list of text parts. Correct or remove the record.)",
                    content.name, where, shown(*content.value));
  }
  const dom::array listed = content.value->get_array();
  jinja::Values parts;
  for (const dom::element part : listed) {
    if (const auto thought = thought_in(part, owner.is_answer() && parts.empty() && owner.fields.empty(), where)) {
      owner.fields.emplace_back("reasoning_content", jinja::text(std::string(*thought)));
    } else if (!owner.is_answer() || !take_into_fields(part, owner, conversation, where)) {
      parts.push_back(read_part(part, where, inputs));
    }
  }
  if (parts.empty()) return jinja::text("");
  const Message read{owner.role, jinja::list(std::move(parts))};
  return is_result ? jinja::text(read.text()) : read.content;
}

/// Whether the message's own flags let it be trained; empty if it has none.
std::optional<bool> training_flag(const Fields& fields, bool is_answer, const std::string& where) {
  for (const char* name : {"train_detail", "training_detail", "reasoning_training_detail", "mask"}) {
    if (!holds_something(fields.find(name))) continue;
    throw bad_input(
        R"({} has "{}", which keel does not follow. Give an answer "weight": 0 to leave it unlabelled, or give "input_ids" and "labels".)",
        where, name);
  }
  std::optional<bool> trains;
  for (const std::string_view name :
       {"weight", "loss_weight", "loss", "loss_scale", "loss_mask", "step_loss_mask", "train", "training", "masked"}) {
    const Field flag = fields.find(name);
    if (!flag.is_given()) continue;
    const std::optional<bool> truth = truth_of(flag);
    // The other tools read their flags on answers alone, but axolotl's would train a prompt.
    if (!is_answer && name.starts_with("train") && truth == true)
      throw bad_input(R"({} has "{}", but is no answer. Remove the field, or set data.train_on_prompt.)", where, name);
    if (!is_answer) continue;
    if (!truth)
      throw bad_input("{} has the {} {}. Write 1 to train on it, or 0 not to.", where, name, shown(*flag.value));
    trains = trains.value_or(true) && *truth != (name == "masked");
  }
  return trains;
}

Message read_message(const Fields& fields, const std::string& where, Conversation& conversation,
                     std::vector<SideInput>& inputs) {
  Message message{role_of(fields, where)};
  const bool is_call = message.role == calling_role;
  const Field content = fields.column("content_tag", fields.peek("role").is_given() ? "content" : "value", "content");
  const Field calls = fields.find(fields.name_of("", "tool_calls", "function_call"));
  message.content = content_of(content, message, conversation, where, inputs);
  if (is_call) {
    message = calls_in_content(message, where);
  } else if (holds_something(calls)) {
    message.fields.emplace_back("tool_calls", tool_calls_of(jinja::from_json(*calls.value), where));
  }
  const std::optional<bool> flag = training_flag(fields, message.is_answer(), where);
  conversation.chooses_labels = conversation.chooses_labels || flag == false;
  message.is_trained = message.is_answer() && flag.value_or(true);
  const std::vector<Field> others = fields.unused();
  // Parquet has no way to tell a null content from a missing one.
  if (!content.value && !holds_something(calls) && std::ranges::any_of(others, [](const Field& field) {
        return field.name == "text" || field.name == "message" || field.name == "value";
      })) {
    throw fields.lacks(content.name, rename_it, where);
  }
  for (const Field& field : others) {
    if (field.name == "reasoning_content" && message.field(field.name).is_text())
      throw bad_input(R"({} has both a "thinking" part and "reasoning_content". Remove one of them.)", where);
    message.fields.emplace_back(field.name, jinja::from_json(*field.value));
  }
  return message;
}

}  // namespace

void read_messages(const Field& list, const DataSource& source, dom::parser& cells, Conversation& conversation,
                   std::vector<SideInput>& inputs) {
  std::vector<Message>& messages = conversation.messages;
  std::size_t index = 0;
  for (const dom::element element : list_of(list, "messages", cells)) {
    const std::string where = fmt::format("{}[{}]", list.name, index++);
    dom::object object;
    if (element.get(object) != simdjson::SUCCESS)
      throw bad_input(R"({} is {}. Write it as {{"role": "...", "content": "..."}}.)", where, shown(element));
    const Fields fields(object, source);
    Message message = read_message(fields, where, conversation, inputs);
    // ms-swift gives each call of one turn a message.
    if (index > 1 && messages.back().is_answer() && role_of(fields, where) == calling_role) {
      add_calls(messages.back(), message);
    } else {
      messages.push_back(std::move(message));
    }
  }
}

void read_lone_message(const Field& field, const DataSource& source, Conversation& conversation,
                       std::vector<SideInput>& inputs) {
  const Fields fields(field.value->get_object().value_unsafe(), source);
  conversation.messages.push_back(read_message(fields, std::string(field.name), conversation, inputs));
}

}  // namespace keel::records
