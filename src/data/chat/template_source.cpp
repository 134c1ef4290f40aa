#include "data/chat/template_source.h"

#include <map>
#include <regex>

#include "base/error.h"
#include "base/text.h"
#include "data/chat/chat_tokens.h"
#include "data/chat/conversation.h"
#include "data/chat/named/llama_factory_table.h"
#include "data/formats/json_text.h"
#include "data/jinja/json.h"
#include "tokenizer/loading.h"

namespace keel {
namespace {

using NamedSources = std::map<std::string, TemplateSource>;

NamedSources templates_in_files(const fs::path& tokenizer_path) {
  NamedSources found;
  for (const fs::path& file : tokenizer_files(tokenizer_path)) {
    if (file.extension() != ".jinja") continue;
    found[file.stem() == "chat_template" ? "default" : file.stem().string()] = {read_text_file(file), file};
  }
  return found;
}

NamedSources templates_in_json(const fs::path& tokenizer_path, std::string_view name) {
  const std::string origin = (fs::is_directory(tokenizer_path) ? tokenizer_path : tokenizer_path.parent_path()) / name;
  const jinja::Value given = read_tokenizer_json(tokenizer_path, name).find("chat_template");
  if (given.is_text()) return {{"default", {given.as_text(), origin}}};
  NamedSources found;
  if (!given.is_list()) return found;
  for (const jinja::Value& named : given.items()) {
    if (named.find("name").is_text() && named.find("template").is_text())
      found[named.find("name").as_text()] = {named.find("template").as_text(), origin};
  }
  return found;
}

/// Jinja drops the last line break of a template, which it would not do inside another.
std::string_view as_body(std::string_view jinja) {
  for (const char end : {'\n', '\r'}) {
    if (jinja.ends_with(end)) jinja.remove_suffix(1);
  }
  return jinja;
}

/// JSON is Jinja too, but for its null.
std::string as_literal(const jinja::Value& value) {
  std::vector<std::string> parts;
  if (value.is_list()) {
    for (const jinja::Value& item : value.items()) parts.push_back(as_literal(item));
    return "[" + join(parts, ", ") + "]";
  }
  if (value.is_dict()) {
    for (const auto& [key, member] : value.members()) parts.push_back(jinja_string(key) + ": " + as_literal(member));
    return "{" + join(parts, ", ") + " }";
  }
  return value.is_none() ? "none" : jinja::to_json(value);
}

}  // namespace

std::optional<TemplateSource> find_model_template(const fs::path& tokenizer_path) {
  NamedSources found = templates_in_files(tokenizer_path);
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    if (found.empty()) found = templates_in_json(tokenizer_path, name);
  }
  if (!found.contains("default")) return std::nullopt;
  TemplateSource usual = found.at("default");
  if (found.contains("tool_use")) {
    usual.jinja = fmt::format("{{% if tools is not none %}}\n{}{{%+ else %}}\n{}{{%+ endif %}}",
                              as_body(found.at("tool_use").jinja), as_body(usual.jinja));
  }
  return usual;
}

std::string with_defaults(const std::string& jinja, const TemplateSettings& settings, bool takes_text) {
  std::string defaults;
  for (const auto& [name, json] : settings.kwargs) {
    if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789") != std::string::npos)
      throw bad_input("data.template_kwargs has `{}`, which cannot be a variable. Correct it.", printable(name));
    // transformers gives these two as none, where other variables are undefined.
    const char* is_absent = name == "tools" || name == "documents" ? "is none" : "is not defined";
    defaults += fmt::format("{{%- if {0} {1} %}}{{%- set {0} = {2} %}}{{%- endif %}}\n", name, is_absent,
                            as_literal(jinja::from_json(json)));
  }
  if (settings.system && settings.choice.name.starts_with(llama_factory_prefix)) {
    // There it also takes the place of an empty system message.
    defaults += fmt::format("{{%- set default_system = {} %}}\n", jinja_string(*settings.system));
  } else if (settings.system) {
    // With tools there is a system turn in any case, and only an empty message keeps the default out of it.
    defaults += fmt::format(
        "{{%- if {}not (messages and messages[0].role in ['system', 'developer']) %}}"
        "{{%- set messages = [{{'role': 'system', 'content': {}}}] + messages %}}{{%- endif %}}\n",
        settings.system->empty() ? "tools and " : "",
        takes_text ? jinja_string(*settings.system) : as_literal(jinja::list({text_part(*settings.system)})));
  }
  return defaults + jinja;
}

std::string with_opening(const std::string& jinja, const DefaultOpening& opening) {
  // Inside a capture, marks would give the wrong places.
  const std::string unmarked =
      std::regex_replace(std::regex_replace(jinja, std::regex(R"((\{%[-+]?\s*)endgeneration\b)"), "$1endif"),
                         std::regex(R"((\{%[-+]?\s*)generation\b)"), "$1if true");
  return fmt::format(
      "{{%- set has_system = messages and messages[0].role == 'system' %}}{{%- set whole %}}\n{0}{{%+ endset %}}"
      "{{%- set head, tail = {1}, {2} %}}{{%- set rest = whole[head | length:] %}}"
      "{{{{- {3} + rest[rest.find(tail) + tail | length:]"
      " if not has_system and whole.startswith(head) and tail in rest else whole }}}}",
      as_body(unmarked), jinja_string(opening.head), jinja_string(opening.tail), jinja_string(opening.bare));
}

std::string jinja_string(std::string_view text) {
  std::string quoted;
  append_json_string(quoted, text);
  return quoted;
}

}  // namespace keel
