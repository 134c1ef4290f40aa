#include "data/chat/conversation.h"

#include <algorithm>

#include "data/jinja/json.h"

namespace keel {

jinja::Value Message::field(std::string_view name) const {
  const auto found = std::ranges::find(fields, name, &jinja::Members::value_type::first);
  return found == fields.end() ? jinja::Value() : found->second;
}

std::string Message::text() const {
  if (content.is_text()) return content.as_text();
  if (content.is_undefined() || content.is_none()) return "";
  if (!is_list_of_text_parts(content)) return jinja::to_json(content);
  std::string whole;
  for (const jinja::Value& part : content.items()) whole += part.find("text").as_text();
  return whole;
}

bool is_list_of_text_parts(const jinja::Value& content) {
  return content.is_list() && std::ranges::all_of(content.items(), [](const jinja::Value& part) {
           return part.find("text").is_text() && part.find("type") == jinja::text("text");
         });
}

jinja::Value text_part(std::string text) {
  return jinja::dict({{"type", jinja::text("text")}, {"text", jinja::text(std::move(text))}});
}

jinja::Value as_function(const jinja::Value& bare) {
  if (bare.find("function").is_dict()) return bare;
  return jinja::dict({{"type", jinja::text("function")}, {"function", bare}});
}

jinja::Value with_member(const jinja::Value& dict, const std::string& key, jinja::Value value) {
  jinja::Members members = dict.members();
  const auto found = std::ranges::find(members, key, &jinja::Members::value_type::first);
  if (found == members.end()) {
    members.emplace_back(key, std::move(value));
  } else {
    found->second = std::move(value);
  }
  return jinja::dict(std::move(members));
}

}  // namespace keel
