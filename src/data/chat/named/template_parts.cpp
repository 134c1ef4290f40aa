#include "data/chat/named/template_parts.h"

#include <algorithm>
#include <regex>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "data/chat/template_source.h"

namespace keel {
namespace {

/// Texts and placeholders such as "{eos}", in order.
using Slots = std::vector<std::string>;

constexpr const char* placeholder_pattern = R"(\{[a-z_]{1,40}\})";

Slots read_part(const TemplateParts& parts, const std::string& key) {
  const bool takes_content = key == "system" || key == "user" || key == "assistant";
  if (!parts.contains(key)) {
    if (key != "user" && key != "assistant") return {};
    throw bad_input("data.template has no `{}` part. Add one, with {{content}} where the message goes.", key);
  }
  const std::string& text = parts.at(key);
  if (text.find("{{content}}") != std::string::npos)
    throw bad_input("data.template.{} has {{{{content}}}}. Write {{content}}, with single braces.", key);
  const std::regex placeholder(placeholder_pattern);
  Slots slots;
  const auto has = [&](const char* slot) { return std::ranges::count(slots, slot) > 0; };
  for (const std::string& slot : split_at_placeholders(text)) {
    const bool is_allowed = slot == "{bos}" || slot == "{eos}" ||
                            (slot == "{content}" && takes_content && !has("{content}")) ||
                            (slot == "{system}" && key == "user" && !has("{content}") && !has("{system}"));
    if (!is_allowed && std::regex_match(slot, placeholder)) {
      throw bad_input(
          "data.template.{} cannot have {} there. Any part may have {{bos}} and {{eos}}; system, user and assistant "
          "have {{content}} once; and user may have {{system}} before it.",
          key, slot);
    }
    slots.push_back(slot);
  }
  if (takes_content && !has("{content}"))
    throw bad_input("data.template.{} has no {{content}}. Write it where the message goes.", key);
  return slots;
}

/// The assistant's part around what the model writes.
struct AnswerSlots {
  Slots asking;
  Slots written;  ///< Up to and including the stop token.
  Slots after;
  std::string stop;
};

AnswerSlots split_answer(const TemplateParts& parts, const ChatTokens* tokens) {
  const Slots slots = read_part(parts, "assistant");
  auto start = std::ranges::find(slots, "{content}");
  const Slots closing(start + 1, slots.end());
  // A bare space before the answer is the model's to write.
  if (start - slots.begin() == 1 && slots.front() == " ") --start;
  AnswerSlots answer{{slots.begin(), start}, {start, slots.end() - std::ssize(closing)}};
  answer.stop = join(read_part(parts, "stop"), "");
  for (auto slot = closing.begin(); slot != closing.end(); ++slot) {
    const std::vector<Marker> markers = tokens != nullptr ? tokens->markers_in(*slot) : std::vector<Marker>();
    if (answer.stop.empty() && *slot == "{eos}") answer.stop = *slot;
    if (answer.stop.empty() && !markers.empty())
      answer.stop = slot->substr(markers[0].begin, markers[0].end - markers[0].begin);
    const std::size_t at = answer.stop.empty() ? std::string::npos : slot->find(answer.stop);
    answer.written.push_back(slot->substr(0, at == std::string::npos ? at : at + answer.stop.size()));
    if (at == std::string::npos) continue;
    answer.after.assign(slot, closing.end());
    answer.after.front().erase(0, at + answer.stop.size());
    return answer;
  }
  if (answer.stop.empty()) answer.stop = "{eos}";
  answer.written.push_back(answer.stop);
  return answer;
}

}  // namespace

std::vector<std::string> split_at_placeholders(const std::string& part) {
  const std::regex placeholder(placeholder_pattern);
  Slots slots(std::sregex_token_iterator(part.begin(), part.end(), placeholder, {-1, 0}), std::sregex_token_iterator());
  std::erase(slots, "");
  return slots;
}

NamedTemplate template_from_parts(const TemplateParts& parts, const TemplateManners& manners,
                                  const ChatTokens* tokens) {
  const Slots user = read_part(parts, "user");
  const bool system_is_in_prompt = std::ranges::count(user, "{system}") > 0;
  const std::string cut = manners.in_pieces ? "{{- cut }}" : "";
  const std::string trim = manners.trims ? " | trim" : "";
  const auto print = [&](const Slots& slots, const std::string& content = "") {
    std::string jinja;
    for (const std::string& slot : slots) {
      jinja += slot == "{content}"  ? "{{- " + content + " }}"
               : slot == "{system}" ? "{{- system_turn(system) if loop.first and system is not none }}"
               : slot == "{bos}"    ? "{{- bos_token }}"
               : slot == "{eos}"    ? fmt::format("{0}{{{{- eos_token }}}}{0}", cut)
                                    : "{{- " + jinja_string(slot) + " }}";
    }
    return jinja;
  };
  AnswerSlots answer = split_answer(parts, tokens);
  if (manners.in_pieces) std::ranges::move(std::exchange(answer.after, {}), std::back_inserter(answer.written));
  // Llama 2 trims the system message and the first prompt as one text.
  const std::string prompt = manners.trims && system_is_in_prompt
                                 ? "message.content.rstrip() if loop.first and system is not none else "
                                   "message.content | trim"
                                 : "message.content" + trim;
  const std::string system_turn =
      parts.contains("system")
          ? print(read_part(parts, "system"), system_is_in_prompt ? "content" : "content" + trim) + cut
          : "{{- raise_exception('it has no place for a system message') }}";
  const bool drops_empty_system = manners.in_pieces || !parts.contains("system");
  const std::vector<std::string> lines{
      "{%- macro system_turn(content) %}" + system_turn + "{%- endmacro %}",
      "{%- set has_system = messages and messages[0].role == 'system' %}",
      fmt::format("{{%- set system = messages[0].content{} if has_system else {} %}}",
                  drops_empty_system ? " or none" : "",
                  manners.default_system ? jinja_string(*manners.default_system) : "none"),
      print(read_part(parts, "prefix")) +
          (system_is_in_prompt ? "" : "{{- system_turn(system) if system is not none }}"),
      "{%- for message in (messages[1:] if has_system else messages) %}",
      "  {%- if not loop.first and loop.previtem.role == 'assistant' %}" + print(read_part(parts, "separator")) +
          "{%- endif %}",
      "  {%- if message.role == 'user' %}" + print(user, prompt),
      "  {%- elif message.role == 'assistant' %}" + print(answer.asking) + cut,
      "    {%- generation %}" + print(answer.written, "message.content" + trim) + "{%- endgeneration %}" +
          print(answer.after) + cut,
      system_is_in_prompt ? "" : "  {%- elif message.role == 'system' %}{{- system_turn(message.content) }}",
      "  {%- else %}{{- raise_exception('it has no place there for a message with the role ' + message.role) }}",
      "  {%- endif %}",
      "{%- endfor %}",
      "{%- if add_generation_prompt %}" + print(answer.asking) + "{%- endif %}\n"};
  return {join(lines, "\n"), answer.stop == "{eos}" ? "" : answer.stop};
}

}  // namespace keel
